"""Saves and restores a learner's state. Orbax commits a checkpoint by renaming its folder."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from samu_jax.errors import UserError
from samu_jax.training.learner import State

_KEPT = 2
# Orbax globs a path, turns its backslashes into slashes, and takes `gs:` or a leading `/s3/` for a
# bucket. TensorStore refuses `.__lock`, and bytes that aren't UTF-8.
_MISREAD = re.compile(r"[*?[\\\ud800-\udfff]|(gs|s3):/|\.__lock|^/(gs|gcs|s3|az|hf)/")


class Checkpoints:
    """The checkpoints in a folder, by the number of updates made.

    Args:
        folder: Any path.
        is_trainer: Whether this process trains there, and may clear away what a kill left.
    """

    def __init__(self, folder: Path, is_trainer: bool = False) -> None:
        self._folder, self._is_trainer = folder, is_trainer

    def latest_step(self) -> int | None:
        with self._open() as checkpointer:
            return None if checkpointer.latest is None else checkpointer.latest.step

    def save(self, step: int, state: State) -> None:
        with self._open() as checkpointer:
            # As NumPy arrays, which record no devices, so that any machine can restore them.
            checkpointer.save_checkpointables(step, jax.device_get(state))
        # The next save deletes the checkpoint before this one, so this one must be readable.
        self._read(step, state)

    def restore(self, step: int, shapes: State) -> State:
        """Returns those parts of the state that `shapes` has. An empty axis may have grown."""
        return jax.device_put(self._read(step, shapes))

    def _read(self, step: int, shapes: State) -> State:
        like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        folder = self._folder / str(step)
        with self._open() as checkpointer:
            try:
                state: Any = checkpointer.load_checkpointables(step, like)
            except Exception as error:  # Orbax and TensorStore share no base class.
                raise UserError(
                    f"the checkpoint {folder} is damaged, or is not of the model in config.json. "
                    "Move it away to use the one before it"
                ) from error
        if not jax.tree.all(jax.tree.map(_fits, state, like)):
            raise UserError(f"the checkpoint {folder} is not of the model in config.json")
        return state

    @contextlib.contextmanager
    def _open(self) -> Iterator[ocp.training.Checkpointer]:
        """For one operation, since a temporary link might not outlast a long run."""
        context = ocp.Context()
        if self._is_trainer:
            self._folder.mkdir(exist_ok=True)
            if jax.process_count() > 1:  # Or Orbax would wait for the others.
                context.multiprocessing.active_processes = {0}
        with (
            context,
            _plain_path(self._folder) as path,
            ocp.training.Checkpointer(
                path,
                preservation_policy=ocp.training.preservation_policies.LatestN(_KEPT),
                cleanup_tmp_directories=self._is_trainer,
            ) as checkpointer,
        ):
            yield checkpointer


def read_latest(folder: Path, shapes: State) -> tuple[int, State]:
    """Returns the latest step and its state. It changes nothing, so a trainer may be at work."""
    checkpoints = Checkpoints(folder)
    if folder.is_dir() and (step := checkpoints.latest_step()) is not None:
        return step, checkpoints.restore(step, shapes)
    raise UserError(f"{folder} has no checkpoint yet")


def _fits(stored: np.ndarray, like: np.ndarray) -> bool:
    axes = zip(np.shape(stored), like.shape, strict=True)
    return np.ndim(stored) == like.ndim and all(size in (0, found) for found, size in axes)


@contextlib.contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """Yields the folder's absolute path, or a temporary link to it if Orbax would misread that."""
    folder = folder.resolve()
    if not _MISREAD.search(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as parent:
        link = Path(parent, "checkpoints")
        if _MISREAD.search(link.as_posix()):
            raise UserError(f"{folder} needs a TMPDIR with no special characters, not {parent}")
        link.symlink_to(folder, target_is_directory=True)
        yield link
