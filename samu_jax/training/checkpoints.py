"""Saves and restores a learner's state."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from samu_jax.errors import UserError
from samu_jax.training.task import State

_KEPT = 2
_UNCHECKED, _DISCARDED = "unchecked", "discarded"
# Orbax globs a path, turns its backslashes into slashes, and takes `gs:` or a leading `/s3/` for a
# bucket. TensorStore refuses `.__lock`, and bytes that aren't UTF-8.
_MISREAD = re.compile(r"[*?[\\\ud800-\udfff]|(gs|s3):/|\.__lock|^/(gs|gcs|s3|az|hf)/")


class Checkpoints:
    """The checkpoints in a folder, each named for the number of updates made.

    One gets that name only after it has been read back, and loses it before it is deleted.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def steps(self) -> list[int]:
        paths = self._folder.iterdir() if self._folder.is_dir() else ()
        return sorted(int(path.name) for path in paths if path.name.isdecimal())

    def latest_step(self) -> int | None:
        return max(self.steps(), default=None)

    def save(self, step: int, state: State) -> None:
        self._folder.mkdir(exist_ok=True)
        self._clear_leftovers()
        # As NumPy arrays, which record no devices, so that any machine can restore them.
        state = jax.tree.map(np.asarray, state)
        try:
            (self._folder / _UNCHECKED).mkdir()
            # `ocp.save_checkpointables` would wait for the other processes, which save nothing.
            with self._open() as folder, ocp.training.Checkpointer(folder / _UNCHECKED) as writer:
                writer.save_checkpointables(step, jax.tree.map(_storable, state))
            found = jax.tree.leaves(self._read(f"{_UNCHECKED}/{step}", state))
            if [x.tobytes() for x in found] != [x.tobytes() for x in jax.tree.leaves(state)]:
                raise ValueError("it reads back with other values")
        except Exception as error:  # Orbax and TensorStore share no base class.
            self._clear_leftovers()
            raise UserError(
                f"the checkpoint of step {step} could not be saved in {self._folder}, and the ones "
                f"before it are kept: {str(error).partition(chr(10))[0]}"
            ) from error
        (self._folder / _UNCHECKED / str(step)).rename(self._folder / str(step))
        self._clear_leftovers()
        for old in self.steps()[:-_KEPT]:
            shutil.rmtree((self._folder / str(old)).rename(self._folder / _DISCARDED))

    def restore(self, step: int, shapes: State | None, parts: Collection[str] = ()) -> State:
        """Returns those parts of the state that `shapes` has; or with none, `parts` as they are.

        An empty axis may have grown.
        """
        try:
            if shapes is None:
                with self._open() as folder:
                    parts = [part for part in parts if (folder / str(step) / part).exists()]
                    return ocp.load_checkpointables(folder / str(step), dict.fromkeys(parts))
            return jax.device_put(self._read(str(step), shapes))
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"the checkpoint {self._folder / str(step)} is damaged, or is not of the model in "
                "config.json. Move it away to use the one before it"
            ) from error

    def _read(self, name: str, shapes: State) -> State:
        like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        with self._open() as folder:
            state: Any = ocp.load_checkpointables(folder / name, jax.tree.map(_storable, like))
        state = jax.tree.map(_from_stored, state, like)
        if not jax.tree.all(jax.tree.map(_fits, state, like)):
            raise UserError(
                f"the checkpoint {self._folder / name} is not of the model in config.json"
            )
        return state

    def _clear_leftovers(self) -> None:
        """Those of a kill. Orbax writes to a folder of its own, and then renames that."""
        for path in self._folder.iterdir():
            if path.name in (_UNCHECKED, _DISCARDED) or ".orbax-checkpoint-tmp" in path.name:
                shutil.rmtree(path)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Path]:
        """For one operation, since a temporary link might not outlast a long run."""
        context = ocp.Context()
        if jax.process_count() > 1:  # Or Orbax would wait for the others.
            context.multiprocessing.primary_host = jax.process_index()
            context.multiprocessing.active_processes = {jax.process_index()}
        with context, _plain_path(self._folder) as path:
            yield path


def read_latest(
    folder: Path, shapes: State | None, parts: Collection[str] = ()
) -> tuple[int, State]:
    """Returns the latest step and its state. It changes nothing, so a trainer may be at work."""
    checkpoints = Checkpoints(folder)
    if (step := checkpoints.latest_step()) is None:
        raise UserError(f"{folder} has no checkpoint yet")
    return step, checkpoints.restore(step, shapes, parts)


def _storable(array: np.ndarray) -> np.ndarray:
    """Orbax refuses an empty array."""
    return array if array.size else np.zeros(1, array.dtype)


def _from_stored(stored: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Undoes `_storable`. An array that starts empty and grows must have two axes or more."""
    return like if like.size == 0 and stored.shape == (1,) else stored


def _fits(stored: np.ndarray, like: np.ndarray) -> bool:
    axes = zip(stored.shape, like.shape, strict=True)
    return stored.ndim == like.ndim and all(size in (0, found) for found, size in axes)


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
