"""Calibration records: what was measured to be right, and how fast, on a kind of GPU."""

import dataclasses
import functools
import hashlib
import importlib.util
import json
import logging
import math
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import jax

from samu_jax.ops import agreement
from samu_jax.ops.backends.associative import Associative
from samu_jax.ops.backends.base import Backend, Kernels
from samu_jax.ops.backends.pallas import Pallas
from samu_jax.ops.backends.triton import Triton
from samu_jax.ops.backends.xla import Xla
from samu_jax.ops.requests import Workload
from samu_jax.paths import cache_folder, user_path

SHIPPED = Path(__file__).with_name("calibrated")

_FARTHEST = 4  # A timing is reused only within this factor of its shape.
_WARP = 32  # Threads, each with one lane

_BACKENDS = {kind.__name__: kind for kind in (Xla, Associative, Pallas, Triton)}

_logger = logging.getLogger("samu_jax")


def shares_controls(workload: Workload) -> bool:
    """Whether SAMU's kernels share a token's controls, and don't hold them for each lane."""
    return workload.op != "samu" or workload.groups == 1 or workload.group_lanes % _WARP == 0


def variant(workload: Workload) -> tuple[Any, ...]:
    """Workloads with the same variant run the same kernels, but for their sizes."""
    return workload.op, workload.dtype, workload.time == 1, shares_controls(workload)


def is_kernel(backend: Backend) -> bool:
    return isinstance(backend, Kernels)


class Trial(NamedTuple):
    """One implementation's run on one workload."""

    workload: Workload
    training: bool  # Forward and backward
    flags: bool  # With resets, padding, biases and an output gate. Such a run is not timed.
    implementation: Backend
    # "unavailable" is a candidate that didn't compile or didn't fit, which shows no fault.
    outcome: Literal["right", "wrong", "crashed", "unavailable"]
    microseconds: float | None = None
    launches: int | None = None
    detail: str = ""


def fastest(workload: Workload, training: bool) -> Backend | None:
    """The winner for this workload on this machine's GPU, or None if no record covers it."""
    return winner(load(), workload, training)


def has_fault(kernel: Backend, workload: Workload) -> bool:
    """Whether any setting of this back end was wrong, or crashed, on any shape of this op."""
    return any((type(faulty), op) == (type(kernel), workload.op) for faulty, op in _faults(load()))


def _faults(trials: Sequence[Trial]) -> set[tuple[Backend, str]]:
    return {(t.implementation, t.workload.op) for t in trials if t.outcome in ("wrong", "crashed")}


def winner(trials: Sequence[Trial], workload: Workload, training: bool) -> Backend | None:
    """The fastest of the trusted implementations, on the nearest workload that was timed."""
    faults = _faults(trials)
    alike = [t for t in trials if variant(t.workload) == variant(workload)]
    checked = {
        t.implementation
        for t in alike
        if t.flags and t.outcome == "right" and t.training >= training
    }

    def is_trusted(backend: Backend) -> bool:
        is_sound = backend in checked and (backend, workload.op) not in faults
        can_run = not (backend.not_installed() or backend.unsupported(workload))
        return can_run and (is_sound or not is_kernel(backend))

    timed = [
        t
        for t in alike
        if t.microseconds and t.training == training and is_trusted(t.implementation)
    ]
    # A kernel is faster only where XLA was timed beside it.
    contested = {t.workload for t in timed if not is_kernel(t.implementation)}
    near = [
        t for t in timed if t.workload in contested and _distance(t.workload, workload) <= _FARTHEST
    ]
    if not near:
        return None
    best = min(near, key=lambda t: (_distance(t.workload, workload), t.workload, t.microseconds))
    return best.implementation


def can_calibrate() -> bool:
    """Whether JAX has an NVIDIA GPU, and is new enough for the kernels."""
    is_nvidia = (
        jax.default_backend() == "gpu" and "cuda" in jax.devices()[0].client.platform_version
    )
    return is_nvidia and not Pallas().not_installed()


def path() -> Path:
    """The user's record for this GPU, this JAX and these kernels. No other one is read."""
    device = re.sub(r"\W+", "-", jax.devices()[0].device_kind)
    name = f"{device}_jax-{jax.__version__}_kernels-{_kernels_digest()}.json"
    return user_path(os.environ.get("SAMU_CALIBRATION_DIR") or cache_folder()) / name


@functools.cache
def load() -> tuple[Trial, ...]:
    """The shipped record's trials, and in their place the user's where there are any."""
    local = _merged(_read(SHIPPED / path().name), _read(path()))
    return tuple(_parse(agreement.propose(path().name, _as_text(local))))


def save(trials: Iterable[Trial]) -> None:
    """Adds to the user's record, which other processes may be reading or adding to."""
    file = path()
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(file.with_suffix(".lock")):
        text = _as_text(_merged(_read(file), trials))
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            draft = Path(scratch, file.name)
            draft.write_text(text)
            draft.replace(file)
    load.cache_clear()


def _merged(old: Iterable[Trial], new: Iterable[Trial]) -> tuple[Trial, ...]:
    return tuple({trial[:4]: trial for trial in (*old, *new)}.values())


def _as_text(trials: Iterable[Trial]) -> str:
    def line(trial: Trial) -> str:
        backend: Any = trial.implementation
        implementation = type(backend).__name__, dataclasses.asdict(backend)
        nested = {"workload": trial.workload._asdict(), "implementation": implementation}
        return json.dumps(trial._asdict() | nested)

    return "[\n" + ",\n".join(map(line, trials)) + "\n]\n"


def _parse(text: str) -> list[Trial]:
    def trial(workload: Any, implementation: Any, microseconds: Any, **rest: Any) -> Trial:
        kind, settings = implementation
        rest["microseconds"] = None if microseconds is None else float(microseconds)
        return Trial(Workload(**workload), implementation=_BACKENDS[kind](**settings), **rest)

    return [trial(**entry) for entry in json.loads(text)]


def _read(file: Path) -> list[Trial]:
    try:
        return _parse(file.read_text())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, TypeError, KeyError) as error:
        _logger.warning("Ignoring the calibration record %s: %s", file, error)
        return []


def _distance(a: Workload, b: Workload) -> float:
    """The largest factor between two workloads' sizes. A scan's sequences and lanes are alike."""

    def sizes(w: Workload) -> tuple[int, ...]:
        weights = w.width * w.features // (w.groups if w.op == "rglru_cell" else 1)
        return (w.batch, w.time, weights) if w.is_cell else (w.batch * w.width, w.time)

    pairs = zip(sizes(a), sizes(b), strict=True)
    return max(max(x, y) / min(x, y) if x and y else math.inf for x, y in pairs)


@functools.cache
def _kernels_digest() -> str:
    spec: Any = importlib.util.find_spec("samu_kernels")
    sources = sorted(Path(spec.origin).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
