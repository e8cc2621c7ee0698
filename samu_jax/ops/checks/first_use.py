"""Whether a kernel is right, and faster than XLA, on this kind of card. It is found out once.

This runs while the user's program is being traced. So it does no work on the GPU in this process,
and no failure of it is an error.
"""

import contextlib
import functools
import json
import logging
import time
from pathlib import Path
from typing import NamedTuple

import filelock
import jax

from samu_jax.ops import agreement, records
from samu_jax.ops.backends.base import Backend
from samu_jax.ops.backends.pallas import Pallas
from samu_jax.ops.records import Trial
from samu_jax.ops.requests import Workload

_SECONDS_TO_CHECK = 240
_SECONDS_TO_WAIT = 300  # For another process's check
_SECONDS_TO_KEEP_A_FAILURE = 3600  # So that jobs that start together choose alike

_logger = logging.getLogger("samu_jax")


class Verdict(NamedTuple):
    is_approved: bool
    reason: str
    is_lasting: bool = True  # False for what may pass, such as a shortage of memory


def sample_for(workload: Workload) -> Workload:
    """A modest workload that runs the same kernels. Its last tile of time is partly empty."""
    op, dtype, groups = workload.op, workload.dtype, min(workload.groups, 2)
    if not workload.is_cell:
        groups = groups if records.shares_controls(workload) else 96
        # At this width the three schedules take the three widths of tile. A smaller convolution
        # would time little but its launches.
        return Workload(op, dtype, 16 if op == "convolution" else 4, 1001, 768, groups)
    batch, time = (70, 1) if workload.time == 1 else (5, 21)
    return Workload(op, dtype, batch, time, 1024, 4 if op == "rglru_cell" else groups, 1024)


def settings_to_check(kernel: Backend, sample: Workload) -> list[Backend]:
    """Each of the kernels among which `kernel` picks by shape."""
    found = [c for c in kernel.candidates(sample) if not c.unsupported(sample)]
    if not isinstance(kernel, Pallas):
        return found
    # Of its candidates, those that name a schedule and nothing more, or else one launch.
    return [
        c
        for c in found
        if isinstance(c, Pallas) and (c.fused or (c.schedule and not (c.time_tile or c.mode_tile)))
    ]


@functools.cache
def approves(kernel: Backend, xla: Backend, sample: Workload) -> bool:
    """Every process on this machine, or of this distributed job, gets the same answer."""
    folder = records.path().with_suffix("")
    file = folder / f"{'_'.join(map(str, (kernel.name, *sample)))}.json"
    key = f"{folder.name}/{file.name}"
    text = agreement.agreed(key) or agreement.propose(
        key, json.dumps(_read(file) or _check_once(file, kernel, xla, sample))
    )
    verdict = Verdict(*json.loads(text))
    if verdict.is_approved:
        _logger.info("samu-jax runs %s: %s.", _subject(kernel, sample), verdict.reason)
    else:
        _logger.warning(
            "samu-jax runs XLA in place of %s: %s. %s",
            _subject(kernel, sample),
            verdict.reason,
            f"To check again, delete {file}" if _read(file) else "The next run checks again.",
        )
    return verdict.is_approved


def _subject(kernel: Backend, sample: Workload) -> str:
    what = ("step" if sample.time == 1 else "prefill") if sample.is_cell else "scan"
    what = sample.op if sample.op == "convolution" else f"{sample.recurrence} {what}"
    return f"the {kernel.name} kernel for the {sample.dtype} {what}"


def _read(file: Path) -> Verdict | None:
    try:
        verdict = Verdict(**json.loads(file.read_bytes()))
        is_recent = time.time() - file.stat().st_mtime < _SECONDS_TO_KEEP_A_FAILURE
    except (OSError, ValueError, TypeError):  # It is absent, half written or damaged.
        return None
    return verdict if verdict.is_lasting or is_recent else None


def _check_once(file: Path, kernel: Backend, xla: Backend, sample: Workload) -> Verdict:
    """One process on a machine checks, while the others wait to read its verdict."""
    start = time.monotonic()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        _logger.warning(
            "samu-jax is checking %s, once for this %s. SAMU_AUTO_KERNELS=0 keeps to XLA instead.",
            _subject(kernel, sample),
            jax.devices()[0].device_kind,
        )
        with filelock.FileLock(file.with_suffix(".lock"), timeout=_SECONDS_TO_WAIT):
            if not (verdict := _read(file)):
                verdict = _check(kernel, xla, sample)
                file.write_text(json.dumps(verdict._asdict()))
    except OSError as error:  # A lock's time-out is one too.
        return Verdict(False, f"it could not be checked ({error})", is_lasting=False)
    if verdict.is_approved:
        seconds = time.monotonic() - start
        _logger.warning("samu-jax will run it: %s. The check took %.0f s.", verdict.reason, seconds)
    return verdict


def _check(kernel: Backend, xla: Backend, sample: Workload) -> Verdict:
    # They call `backends.run`, whose module imports this one.
    from samu_jax.ops.checks import attempts, workers

    modes = (False,) if sample.is_cell else (True, False)
    timed = [attempts.Attempt(sample, modes[0], False, backend) for backend in (kernel, xla)]
    settings = settings_to_check(kernel, sample) or [kernel]
    waiting = timed + [attempts.Attempt(sample, m, True, s) for m in modes for s in settings]
    trials: dict[attempts.Attempt, Trial] = {}
    deadline = time.monotonic() + _SECONDS_TO_CHECK

    # This process may hold most of the card's memory, and leave room for only one other.
    for processes in (workers.default_processes(), 1):
        groups = [waiting[i::processes] for i in range(processes)]
        results = workers.run_apart(groups, processes, deadline - time.monotonic())
        with contextlib.closing(results):
            for attempt, result in results:
                trial = trials[attempt] = attempt.trial(result)
                if trial.outcome in ("wrong", "crashed"):
                    return _failure(trial)
        waiting = [a for a in waiting if a not in trials or trials[a].outcome != "right"]

    for attempt in waiting + [a for a in timed if a in trials and not trials[a].microseconds]:
        if attempt in trials:
            return _failure(trials[attempt])
    if waiting:
        return Verdict(False, "its check ran out of time", is_lasting=False)
    ours, theirs = (trials[attempt].microseconds or 0 for attempt in timed)
    return Verdict(ours < theirs, f"it is right, and takes {ours:,.0f} us to XLA's {theirs:,.0f}")


def _failure(trial: Trial) -> Verdict:
    """Only a wrong result lasts. A crash or a hang may be the fault of a busy machine."""
    reason = f"the check of {trial.implementation} failed ({trial.detail})"
    return Verdict(False, reason, is_lasting=trial.outcome == "wrong")
