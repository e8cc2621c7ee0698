"""Compiles every kernel on a machine with no GPU, and prints what it takes of a multiprocessor.

python benchmarks/compile_kernels.py [--json] [mosaic] [triton]
"""

import functools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import offline
from timing import print_row

from samu_jax.ops import Implementation, Pallas, Workload
from samu_jax.ops.checks import programs
from samu_jax.ops.requests import Op

# Of an H100's multiprocessor. The driver takes 1 KiB of shared memory for each block.
_REGISTERS, _SHARED_BYTES, _RESERVED_BYTES, _MOST_BLOCKS = 65536, 228 * 1024, 1024, 32


class Case(NamedTuple):
    workload: Workload
    implementation: Implementation = Pallas()
    flags: bool = False  # Resets and padding
    extras: bool = False  # Biases, the output gate, and SAMU's ReLU
    major: int = 9  # Of the compute capability


def mosaic_cases() -> Iterator[Case]:
    """The defaults of each schedule, and the variants that need the most of a multiprocessor."""
    ops: tuple[Op, ...] = "samu", "rglru", "mingru", "real"
    for op in ops:
        yield Case(Workload(op, "bfloat16", 1, 32768, 1024), extras=op != "real")
    for op in ops[:2]:
        yield Case(Workload(op, "bfloat16", 8, 2048, 1024), flags=op == "samu")
        yield Case(Workload(op, "bfloat16", 32, 2048, 2048), extras=True)
        yield Case(Workload(op, "bfloat16", 8, 2001, 1000), flags=True, extras=True)
        yield Case(Workload(op, "float32", 32, 2048, 2048), flags=True, extras=True)
    yield Case(Workload("samu", "float32", 8, 2048, 96, 48), flags=True, extras=True)
    yield Case(Workload("samu", "bfloat16", 8, 2048, 1024), Pallas(mode_tile=256), flags=True)
    yield Case(Workload("convolution", "bfloat16", 8, 2048, 1024), extras=True)
    yield Case(Workload("convolution", "float32", 8, 2001, 1000), flags=True, extras=True)

    for op in ("samu_cell", "rglru_cell"):
        yield Case(Workload(op, "bfloat16", 8, 1, 1024, 1, 1024))
        yield Case(Workload(op, "bfloat16", 100, 1, 1024, 4, 1024), Pallas(step_tile=64), True)
    widest = Workload("samu_cell", "bfloat16", 32, 2, 1024, 1, 8192)
    yield Case(widest, flags=True)
    yield Case(widest._replace(time=1), Pallas(step_tile=64), flags=True)
    yield Case(Workload("samu_cell", "bfloat16", 3, 100, 1024, 2, 1024), Pallas(fused=True), True)


def triton_cases() -> Iterator[Case]:
    yield Case(Workload("samu", "bfloat16", 8, 2001, 1000), "triton", True, True, major=8)
    yield Case(Workload("rglru", "bfloat16", 8, 2001, 1024), "triton", True, True, major=8)
    yield Case(Workload("samu", "float32", 256, 64, 960, 48), "triton", major=8)
    yield Case(Workload("samu", "bfloat16", 8, 2048, 1024), "triton")
    yield Case(Workload("mingru", "float32", 64, 2048, 1024), "triton", extras=True)
    yield Case(Workload("real", "bfloat16", 64, 2048, 1024), "triton")


def rows(compiler: offline.Compiler, case: Case) -> Iterator[dict[str, Any]]:
    workload, is_triton = case.workload, case.implementation == "triton"
    make = functools.partial(programs.random_arguments, workload, case.flags, extras=case.extras)
    function = functools.partial(programs.run, workload, not workload.is_cell, case.implementation)
    if is_triton:
        kernels = compiler.triton(function, jax.eval_shape(make, 0), case.major)
    else:
        kernels = sorted(compiler.mosaic(function, jax.eval_shape(make, 0)))
    for kernel in kernels:
        registers = -(-kernel.registers // 8) * 8 * (32 if is_triton else 128)
        yield {
            "workload": " ".join(
                map(str, (*workload[:6], *["flags"] * case.flags, *["extras"] * case.extras))
            ),
            "implementation": str(case.implementation),
            "kernel": kernel.name,
            "architecture": kernel.architecture,
            "registers": kernel.registers,
            "spilled bytes": kernel.spilled_bytes,
            "shared bytes": kernel.shared_bytes,
            "blocks that fit": min(
                _REGISTERS // registers,
                _SHARED_BYTES // (kernel.shared_bytes + _RESERVED_BYTES),
                _MOST_BLOCKS,
            ),
        }


def main() -> None:
    back_ends = {"mosaic": mosaic_cases, "triton": triton_cases}
    chosen = [name for name in back_ends if name in sys.argv] or back_ends
    with tempfile.TemporaryDirectory() as scratch:
        compiler = offline.Compiler(Path(scratch))
        table = [
            row for name in chosen for case in back_ends[name]() for row in rows(compiler, case)
        ]
    if "--json" in sys.argv:
        print(json.dumps(table))
    else:
        for cells in (table[0].keys(), ["---"] * len(table[0]), *(row.values() for row in table)):
            print_row(*cells)


if __name__ == "__main__":
    main()
