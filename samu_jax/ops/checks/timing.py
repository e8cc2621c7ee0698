"""Times a compiled program on the device, with its arguments out of the L2 cache."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

CALLS = 9
_BYTES_TO_EVICT_L2 = 3 * 64 * 2**20  # The cache holds up to 60 MB, and may keep what it likes.
_MOST_COPIES = 256


class Timing(NamedTuple):
    microseconds: float  # The median call's
    launches: int | None


def copies_to_rotate(argument_bytes: int) -> int:
    """How many copies of its arguments a program must take in turn, to find none in the cache."""
    return min(_MOST_COPIES, math.ceil(_BYTES_TO_EVICT_L2 / argument_bytes))


def from_kernel_times(microseconds: Sequence[float], calls: int) -> Timing:
    """A call's time is the sum of its kernels', without the gaps between them."""
    launches, uneven = divmod(len(microseconds), calls)
    if not launches:
        raise RuntimeError(f"the profiler saw {len(microseconds)} launches in {calls} calls")
    if uneven:  # The calls can't be told apart.
        return Timing(sum(microseconds) / calls, launches)
    sums = (sum(microseconds[i : i + launches]) for i in range(0, len(microseconds), launches))
    return Timing(statistics.median(sums), launches)


def measure(program: Callable[[Any], Any], arguments: Any) -> Timing:
    """Off a GPU it uses the host's clock, which serves to try a script out."""
    if jax.default_backend() != "gpu":
        start = time.perf_counter()
        jax.block_until_ready(program(arguments))
        return Timing(1e6 * (time.perf_counter() - start), None)
    from jax.experimental.mosaic.gpu import profiler

    copies = copies_to_rotate(sum(x.nbytes for x in jax.tree.leaves(arguments)))
    sets = [arguments, *(jax.device_put(arguments, may_alias=False) for _ in range(copies - 1))]
    calls = Calls(program, jax.block_until_ready(sets))
    _, kernels = profiler.measure(calls, aggregate=False)()
    return from_kernel_times([1e3 * milliseconds for _, milliseconds in kernels or ()], calls.count)


class Calls:
    """Calls a program on each set of arguments in turn, and on all at least once."""

    def __init__(self, program: Callable[[Any], Any], sets: Sequence[Any]) -> None:
        self._program, self._sets = program, itertools.cycle(sets)
        self.count = max(CALLS, len(sets))

    def __call__(self) -> None:
        for arguments in itertools.islice(self._sets, self.count):
            jax.block_until_ready(self._program(arguments))

    # With these it passes for a jitted function, which the profiler would otherwise make of it.
    trace = lower = __call__
