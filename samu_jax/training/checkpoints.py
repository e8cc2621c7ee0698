"""Saves and restores a learner's state. Orbax commits a checkpoint by renaming its folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from samu_jax.errors import UserError
from samu_jax.training.learner import State

_KEPT = 2


class Checkpoints:
    """The checkpoints in a folder, by the number of updates made."""

    def __init__(self, checkpointer: ocp.training.Checkpointer) -> None:
        self._checkpointer = checkpointer

    @property
    def latest_step(self) -> int | None:
        latest = self._checkpointer.latest
        return None if latest is None else latest.step

    def save(self, step: int, state: State) -> None:
        # As NumPy arrays, which record no devices, so that any machine can restore them.
        self._checkpointer.save_checkpointables(step, jax.device_get(state))

    def restore(self, step: int, shapes: State) -> State:
        """Returns those parts of the state that `shapes` has."""
        like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        folder = self._checkpointer.directory / str(step)
        try:
            state: Any = self._checkpointer.load_checkpointables(step, like)
        except Exception as error:  # Orbax and TensorStore share no base class.
            raise UserError(
                f"the checkpoint {folder} is damaged, or is not of the model in config.json. "
                "Move it away to use the one before it"
            ) from error
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, like):
            raise UserError(f"the checkpoint {folder} is not of the model in config.json")
        return jax.device_put(state)


@contextlib.contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """For the one process that trains in a folder. It clears away what a kill left unfinished."""
    context = ocp.Context()
    if jax.process_count() > 1:  # Or Orbax would wait for the others.
        context.multiprocessing.active_processes = {0}
    with (
        context,
        ocp.training.Checkpointer(
            folder.resolve(),
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEPT),
            cleanup_tmp_directories=True,
        ) as checkpointer,
    ):
        yield Checkpoints(checkpointer)


def read_latest(folder: Path, shapes: State) -> tuple[int, State]:
    """Returns the latest step and its state. It changes nothing, so a trainer may be at work."""
    if folder.is_dir():
        with ocp.training.Checkpointer(folder.resolve()) as checkpointer:
            checkpoints = Checkpoints(checkpointer)
            if (step := checkpoints.latest_step) is not None:
                return step, checkpoints.restore(step, shapes)
    raise UserError(f"{folder} has no checkpoint yet")
