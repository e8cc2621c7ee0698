"""Compiles every kernel on a machine with no GPU, and prints its size. These are not timings.

python benchmarks/compile_kernels.py [--json] [mosaic] [triton]
"""

import collections
import functools
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import offline
from floor import floor_bytes
from timing import print_row

from samu_jax.calibration import Workload
from samu_jax.ops import Implementation, Pallas
from samu_jax.ops.checks import programs
from samu_jax.ops.requests import Op


class Case(NamedTuple):
    workload: Workload
    implementation: Implementation
    flags: bool = False
    training: bool = True
    major: int = 9  # Of the compute capability


def _scan(op: Op, dtype: str = "bfloat16", width: int = 1024, groups: int = 1) -> Workload:
    return Workload(op, dtype, 8, 2048, width, groups)


def _cell(op: Op, batch: int, time: int, groups: int = 1) -> Workload:
    return Workload(op, "bfloat16", batch, time, 1024, groups, 1024)


def mosaic_cases() -> Iterator[Case]:
    ops: tuple[Op, ...] = "samu", "rglru", "real"
    for op in ops:
        for schedule in ("serial", "chunked", "joined"):
            yield Case(_scan(op), Pallas(schedule=schedule), training=False)
            yield Case(_scan(op), Pallas(schedule=schedule))
        # The variants that need the most registers or shared memory. Their loops are not counted.
        yield Case(_scan(op), Pallas(schedule="joined", mode_tile=256), flags=True)
        yield Case(_scan(op), Pallas(chunk=8, mode_tile=256), flags=True)
        yield Case(_scan(op, "float32", width=96), Pallas(chunk=32), flags=True)
        yield Case(_scan(op, "float32", width=96), Pallas(schedule="joined"), flags=True)
    for op in ("samu_cell", "rglru_cell"):
        yield Case(_cell(op, 8, 1), Pallas(fused=True), training=False)
        yield Case(_cell(op, 100, 1, 4), Pallas(fused=True, step_tile=64), True, training=False)
    widest = _cell("samu_cell", 32, 2)._replace(features=8192)
    yield Case(widest, Pallas(fused=True), flags=True, training=False)
    yield Case(widest._replace(time=1), Pallas(step_tile=64), flags=True, training=False)
    yield Case(_cell("samu_cell", 32, 64), Pallas(fused=True), training=False)
    yield Case(_cell("samu_cell", 3, 100, 2), Pallas(fused=True), flags=True, training=False)


def triton_cases() -> Iterator[Case]:
    for major in (8, 9):
        for workload in (
            _scan("samu"),
            _scan("rglru"),
            _scan("real"),
            _scan("samu", "float32", 96, 48),
        ):
            yield Case(workload, "triton", major=major)


def _lane_tokens(op: str, kernel: str, loop: list[str]) -> float:
    """The tokens of one lane that a thread takes in one turn of a loop, or 0 if it takes none."""
    count = collections.Counter(loop)
    if op == "real":  # It has no exp, but loads a write and in the backward pass a cotangent.
        loads = count["LDS.U16"] + count["LDG.E.U16"]
        return math.ceil(loads / 2) if kernel.endswith("backward") else loads
    if op == "rglru":  # A gradient's summary needs no input gate and no square root.
        return count["MUFU.EX2"] / (2 if count["MUFU.EX2"] == 2 * count["MUFU.RSQ"] else 3)
    return count["MUFU.EX2"]


def _sizes(op: str, kernel: offline.Kernel, counts_loops: bool) -> dict[str, Any]:
    per_token, special, per_product = 0.0, 0.0, 0
    for loop in kernel.inner_loops if counts_loops else ():
        if any(opcode.startswith("HGMMA") for opcode in loop):
            per_product += len(loop)
        elif tokens := _lane_tokens(op, kernel.name, loop):
            per_token += len(loop) / tokens
            special += sum(opcode.startswith("MUFU") for opcode in loop) / tokens
    return {
        "kernel": kernel.name,
        "architecture": kernel.architecture,
        "registers": kernel.registers,
        "spilled bytes": kernel.spilled_bytes,
        "instructions per lane and token": round(per_token) or "",
        "special functions": round(special) or "",
        "instructions per turn of the product": per_product or "",
    }


def rows(compiler: offline.Compiler, case: Case) -> Iterator[dict[str, Any]]:
    workload = case.workload
    arguments = jax.eval_shape(
        functools.partial(programs.random_arguments, workload, case.flags), 0
    )
    function = functools.partial(programs.run, workload, case.training, case.implementation)
    if case.implementation == "triton":
        program = compiler.triton(function, arguments, case.major)
    else:
        program = compiler.mosaic(function, arguments)
    passes = "forward and backward" if case.training else "forward"
    for kernel in sorted(program.kernels):
        yield {
            "workload": " ".join(map(str, (*workload[:6], *["flags"] * case.flags))),
            "implementation": str(case.implementation),
            "passes": passes,
            "bytes over the floor": round(
                program.kernel_bytes / floor_bytes(workload, case.training), 2
            ),
            "XLA launches": program.other_launches,
            **_sizes(workload.op, kernel, counts_loops=not case.flags),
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
