"""Which implementations are tried on which workloads."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence

import jax

from samu_jax.calibration import workers
from samu_jax.calibration.attempts import Attempt
from samu_jax.ops import Implementation, Pallas, fused, implementations, records
from samu_jax.ops.records import Trial, Workload

_LONGEST_SEQUENTIAL_XLA = 4096  # It launches kernels for each token, and far from wins by then.
_CHECKED_TOKENS = 1001  # Several chunks and a ragged end.

_logger = logging.getLogger("samu_jax")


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


def calibrate_if_new(workloads: Sequence[Workload]) -> None:
    """Calibrates the workloads that this GPU's record doesn't hold in full, if there is a GPU."""
    if not records.can_calibrate():
        return
    tried = {trial[:4] for trial in records.load()}
    new = [
        w for w in workloads if any(a[:4] not in tried for a in itertools.chain(*_attempts([w])))
    ]
    if not new:
        return
    _logger.warning("Timing the GPU kernels on this job's shapes, once, for %s", records.path())
    try:
        for _ in calibrate(new):
            pass
    except OSError as error:
        _logger.warning("Going on without that, since the record can't be written: %s", error)


def candidates(workload: Workload, interpret: bool = False) -> list[Implementation]:
    """XLA's paths, and the kernels that this card can run, with a few settings of each."""
    found: list[Implementation] = []
    if workload.time <= _LONGEST_SEQUENTIAL_XLA:
        found.append("xla")
    if workload.time > 1:
        found.append("associative")
    capability = getattr(jax.devices()[0], "compute_capability", "")
    if interpret or capability.startswith(("9.", "10.")):
        settings = _cell_settings(workload) if workload.is_cell else _scan_settings(workload)
        found += [dataclasses.replace(s, interpret=interpret) for s in settings]
    if capability and not workload.is_cell and implementations.is_installed("triton"):
        found.append("triton")
    return found


def _cell_settings(workload: Workload) -> list[Pallas]:
    tiles = (16, 32, 64) if workload.time == 1 else (None,)
    one_launch = [Pallas(fused=True, step_tile=t) for t in tiles if not fused.obstacle(workload, t)]
    return [Pallas(fused=False), *one_launch]


def _scan_settings(workload: Workload) -> list[Pallas]:
    settings = [Pallas(schedule="serial")]
    if workload.time <= 32:
        return settings
    chunk = 32 if workload.time <= 256 else 256
    settings += [Pallas(schedule="chunked"), Pallas(chunk=chunk), Pallas(schedule="joined")]
    if workload.dtype != "float32" and workload.group_lanes % 256 == 0:
        settings += [Pallas(schedule=s, mode_tile=256) for s in ("chunked", "joined")]
    return settings


def _attempts(workloads: Iterable[Workload], interpret: bool = False) -> Iterator[list[Attempt]]:
    """In groups that share a reference. Each kernel's variant is checked once with flags."""
    checked: set[tuple] = set()
    for workload in workloads:
        found, is_scan = candidates(workload, interpret), not workload.is_cell
        unchecked = [
            i
            for i in filter(implementations.is_kernel, found)
            if workload.variant(i) not in checked
        ]
        checked.update(map(workload.variant, unchecked))
        small = workload._replace(
            batch=70 if workload.time == 1 else 3, time=min(workload.time, _CHECKED_TOKENS)
        )
        yield [Attempt(small, is_scan, True, i) for i in unchecked]
        for training in (False, True) if is_scan else (False,):
            yield [Attempt(workload, training, False, i) for i in found]
