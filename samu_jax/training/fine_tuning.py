"""Starts a run from what another has learnt."""

import re
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.models import recurrentgemma
from samu_jax.training.checkpoints import read_latest
from samu_jax.training.config import settings_of, unused_by_cell
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.task import Record, State, Task

# Without changing any shape. The first also covers its options.
_CHANGE_THE_CELL = "model.cell", "model.control_scale", "model.encoder", "model.activation"


def parent_record(config: ConfigDict) -> Record | None:
    """A checkpoint has none."""
    is_run = config.init_from and not recurrentgemma.is_checkpoint(config.init_from)
    return RunFolder(config.init_from).record() if is_run else None


class Inheritance:
    """The arrays of what `config.init_from` names, checked against the task's own."""

    def __init__(self, task: Task) -> None:
        self.summary: dict[str, Any] = {"started_from": task.config.init_from}
        self._arrays = self._of_run(task) if task.parent else self._of_checkpoint(task)

    def _of_checkpoint(self, task: Task) -> dict[str, Any]:
        model = recurrentgemma.architecture(name := task.config.init_from)
        if task.config.task != "text":
            raise UserError(f"config.init_from: {name} is a language model, for the task text")
        return _by_name({"params": recurrentgemma.read_params(name, model, lambda _, x: x)})

    def _of_run(self, task: Task) -> dict[str, Any]:
        folder = RunFolder(task.config.init_from)
        step, state = read_latest(folder.checkpoints, None, task.learnt)
        theirs, ours = _by_name(state), _by_name(task.shapes())
        heads = tuple(f"params/{head}/" for head in task.heads)
        in_head = {name for name in ours | theirs if f"{name}/".startswith(heads)}
        misfits = [x for x in ours | theirs if _described(ours.get(x)) != _described(theirs.get(x))]
        for name in sorted(set(misfits) - in_head, key=lambda x: (not x.startswith("params"), x)):
            there, here = _described(theirs.get(name)), _described(ours.get(name))
            raise UserError(
                f"config.init_from: {name.removeprefix('params/')} is {there} in {folder.path}, "
                f"but {here} in this model"
            )
        given, stored = settings_of(task.config), settings_of(folder.config())
        for key in sorted(x for x in given | stored if x.startswith(_CHANGE_THE_CELL)):
            if given.get(key) != stored.get(key) and key not in unused_by_cell(task.config):
                raise UserError(
                    f"config.init_from: {key} is {stored.get(key)!r} in {folder.path}, but "
                    f"{given.get(key)!r} here, so the weights would compute something else"
                )
        fresh = in_head if misfits or not task.keeps_head() else set()
        self.summary = {
            "started_from": f"step {step:,} of {folder.path}",
            "started_afresh": sorted(name.removeprefix("params/") for name in fresh & ours.keys()),
        }
        if pretrained := folder.checkpoint_behind():
            self.summary["pretrained"] = pretrained
        return {name: x for name, x in theirs.items() if name not in fresh}

    def applied_to(self, state: State) -> State:
        def pick(path: Any, own: jax.Array) -> jax.Array:
            name = re.sub("^latest/", "params/", _name(path))  # Under `keep_best`, both start so.
            return jax.numpy.asarray(self._arrays.get(name, own), own.dtype)

        return jax.tree.map_with_path(pick, state)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _by_name(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _described(array: Any) -> str:
    return "absent" if array is None else f"of shape {np.shape(array)}"
