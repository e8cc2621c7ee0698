"""Which implementations are tried on which workloads."""

import math
from collections.abc import Iterable, Iterator

import jax

from samu_jax.ops import Backend, Workload, records
from samu_jax.ops.backends import Associative, Pallas, Triton, Xla
from samu_jax.ops.checks import workers
from samu_jax.ops.checks.attempts import Attempt
from samu_jax.ops.records import Trial

_CHECKED_TOKENS = 1001  # Several chunks and a ragged end.


def calibrate(
    workloads: Iterable[Workload],
    *,
    processes: int | None = None,
    seconds: float = math.inf,
    interpret: bool = False,
) -> Iterator[Trial]:
    """Tries every candidate on each workload, and yields each trial once it is in the record.

    Args:
        workloads: In order of importance.
        processes: How many compile at once; by default one for each core, up to 14.
        seconds: When to stop, with whatever has been measured.
        interpret: Interprets the kernels, to try all this out with no GPU.
    """
    records.save([])  # A record that can't be written is an error now, and not after compiling.
    for attempt, result in workers.run_apart(_attempts(workloads, interpret), processes, seconds):
        trial = attempt.trial(result)
        records.save([trial])
        yield trial


def candidates(workload: Workload, interpret: bool = False) -> list[Backend]:
    """Those of each back end that can run here."""
    backends = Xla(), Associative(), Pallas(interpret=interpret), Triton()
    return [
        candidate
        for backend in backends
        if not (backend.not_installed() or backend.unsupported_device(jax.devices()[0]))
        for candidate in backend.candidates(workload)
        if not candidate.unsupported(workload)
    ]


def _attempts(workloads: Iterable[Workload], interpret: bool = False) -> Iterator[list[Attempt]]:
    """In groups that share a reference. Each kernel's variant is checked once with flags."""
    checked: set[tuple] = set()
    for workload in workloads:
        found, is_scan = candidates(workload, interpret), not workload.is_cell
        variant = records.variant(workload)
        unchecked = [i for i in filter(records.is_kernel, found) if (variant, i) not in checked]
        checked.update((variant, i) for i in unchecked)
        small = workload._replace(
            batch=70 if workload.time == 1 else 3, time=min(workload.time, _CHECKED_TOKENS)
        )
        yield [Attempt(small, is_scan, True, i) for i in unchecked]
        for training in (False, True) if is_scan else (False,):
            yield [Attempt(workload, training, False, i) for i in found]
