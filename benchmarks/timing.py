"""Times several programs against each other in one run."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

_ROUNDS = 9


class Measurement(NamedTuple):
    seconds: float  # The median of the rounds
    compile_seconds: float  # Tracing, lowering and compiling
    bytes: int  # Temporaries and outputs, as XLA plans them
    outputs: Any


def measure(
    programs: Mapping[str, Callable[..., Any]],
    *arguments: Any,
    rounds: int = _ROUNDS,
    compared: Callable[[Any], Any] = lambda x: x,
) -> dict[str, Measurement]:
    """The programs take turns, so that a slow spell of the machine falls on them all."""
    compiled, compile_seconds = {}, {}
    for name, program in programs.items():
        jax.clear_caches()
        start = time.perf_counter()
        compiled[name] = jax.jit(program).lower(*arguments).compile()
        compile_seconds[name] = time.perf_counter() - start

    outputs = {name: program(*arguments) for name, program in compiled.items()}
    for name, found in outputs.items():
        _check_agreement(name, compared(found), compared(next(iter(outputs.values()))))

    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(rounds):
        for name, program in compiled.items():
            # Untimed, so that no program pays for the memory that the one before it let go.
            jax.block_until_ready(program(*arguments))
            start = time.perf_counter()
            jax.block_until_ready(program(*arguments))
            seconds[name].append(time.perf_counter() - start)

    def planned_bytes(name: str) -> int:
        memory: Any = compiled[name].memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes

    return {
        name: Measurement(
            statistics.median(seconds[name]),
            compile_seconds[name],
            planned_bytes(name),
            outputs[name],
        )
        for name in programs
    }


def _check_agreement(name: str, actual: Any, expected: Any) -> None:
    """A fast program that computes something else is no result."""
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if not abs(x - y).max() <= 1e-3 * abs(y).max():
            raise AssertionError(f"{name} disagrees with the first program")


def print_heading(*columns: str) -> None:
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
