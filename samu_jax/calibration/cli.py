"""The command `samu-calibrate`."""

import argparse
import itertools
import sys
import typing
from collections.abc import Iterator, Sequence

from samu_jax.calibration.campaign import calibrate
from samu_jax.ops import Pallas, Workload, records
from samu_jax.ops.records import Trial
from samu_jax.ops.requests import Op

# As (batch, time, real states). A timing is reused within a factor of 4 of its shape.
_SCAN_SHAPES = [
    *((batch, time, 1024) for time in (2048, 256, 16) for batch in (8, 1, 128)),
    *((batch, 32768, 1024) for batch in (1, 8)),
    *((32, time, 64) for time in (2048, 256, 16)),
]
_CELL_SHAPES = [(batch, time, 1536) for time in (1, 4, 64) for batch in (2, 32, 128)]
_GATE_BLOCK = 256  # RecurrentGemma's


def main(argv: Sequence[str] | None = None) -> None:
    """Checks and times the kernels on this GPU, and writes the record that `auto` reads."""
    parser = argparse.ArgumentParser("samu-calibrate", description=main.__doc__)
    ops, dtypes = typing.get_args(Op), ("bfloat16", "float32", "float16")
    parser.add_argument(
        "--ops",
        nargs="+",
        choices=ops,
        default=[op for op in ops if op not in ("real", "convolution")],
        help="by default all but real and convolution",
    )
    parser.add_argument(
        "--dtypes",
        nargs="+",
        choices=dtypes,
        default=dtypes[:2],
        help="by default bfloat16 and float32",
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=_shape,
        metavar="BATCH,TIME,WIDTH",
        help="the width counts real states; by default a grid",
    )
    parser.add_argument("--groups", type=_positive, default=1, help="SAMU's controllers")
    parser.add_argument("--processes", type=_positive, help="how many compile at once")
    options = parser.parse_args(argv)
    try:
        workloads = list(grid(options.ops, options.dtypes, options.shapes, options.groups))
    except ValueError as error:
        parser.error(str(error))
    if not workloads:
        parser.error("the one-launch kernels take none of these shapes and dtypes")
    if not records.can_calibrate():
        sys.exit("error: calibration needs an NVIDIA GPU, the `cuda` extra and jax 0.11 or later")

    try:
        for trial in calibrate(workloads, processes=options.processes):
            print(describe(trial), flush=True)
    except OSError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. What was measured is in {records.path()}")
    for workload in workloads:
        for training in (False,) if workload.is_cell else (False, True):
            choice = records.fastest(workload, training) or "its default"
            print(f"{_title(workload, training)}: auto runs {choice}")
    print(f"The record is {records.path()}")


def grid(
    ops: Sequence[Op], dtypes: Sequence[str], shapes: Sequence[tuple[int, ...]] | None, groups: int
) -> Iterator[Workload]:
    """A cell's input is as wide as its state. One that can't run in one launch is left out."""
    for dtype, op in itertools.product(dtypes, ops):
        for batch, time, width in shapes or (
            _CELL_SHAPES if op.endswith("_cell") else _SCAN_SHAPES
        ):
            workload = Workload(op, dtype, batch, time, width)
            if op.startswith("samu"):
                if width % (2 * groups):
                    raise ValueError(f"SAMU's width is {width}, no multiple of twice its groups")
                workload = workload._replace(groups=groups)
            if op == "rglru_cell" and width % _GATE_BLOCK == 0:
                workload = workload._replace(groups=width // _GATE_BLOCK)
            if workload.is_cell:
                workload = workload._replace(features=width)
            if not Pallas(fused=True).unsupported(workload):
                yield workload


def describe(trial: Trial) -> str:
    result = (
        f"{trial.microseconds:,.1f} us" if trial.microseconds else f"{trial.outcome} {trial.detail}"
    )
    flags = ", with resets and padding" if trial.flags else ""
    title = _title(trial.workload, trial.training)
    return f"{title}{flags}: {trial.implementation}: {result}".rstrip()


def _title(workload: Workload, training: bool) -> str:
    passes = "forward and backward" if training else "forward"
    return f"{workload.op} {workload.dtype} {workload[2:5]} {passes}"


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    if text.count(",") != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not BATCH,TIME,WIDTH, as in 8,2048,1024")
    return tuple(map(_positive, text.split(",")))
