"""The one training loop."""

import contextlib
import copy
import math
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

import samu_jax
from samu_jax import calibration
from samu_jax.data.sources import absolute_source
from samu_jax.training.checkpoints import Checkpoints, open_checkpoints
from samu_jax.training.config import settings_of
from samu_jax.training.history import History
from samu_jax.training.learner import Learner, State
from samu_jax.training.progress import show_progress
from samu_jax.training.run_folder import FORMAT_VERSION, RunFolder, new_workdir
from samu_jax.training.tasks import checked_task

_RECORDED_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class NonFiniteError(ArithmeticError):
    """Training diverged. The checkpoints from before that are kept."""


def train(config: ConfigDict, workdir: str | Path | None = None) -> dict[str, Any]:
    """Trains, or resumes training, and returns what it writes to `result.json`.

    Args:
        config: From `load_config`, or a task's defaults such as `series_config()`.
        workdir: The run's folder; by default a new one under `runs/`.

    Raises:
        UserError: If the config, the data or the folder is at fault. Nothing has compiled yet.
        NonFiniteError: If the loss, the gradient or the parameters stop being finite.
    """
    task, config, settings = checked_task(config), copy.deepcopy(config), settings_of(config)
    config.update_from_flattened_dict({key: absolute_source(settings[key]) for key in task.files})
    horizon = RunFolder(workdir).horizon_for(config) if workdir else config.steps
    learner = task.learner(config, horizon)

    folder = RunFolder(workdir or new_workdir())
    with (
        folder.claim(config, horizon, learner.metadata()),
        open_checkpoints(folder.checkpoints) as checkpoints,
    ):
        calibration.calibrate_if_new(learner.workloads())
        state = _run_updates(config, learner, folder, checkpoints)
        versions = {name: metadata.version(name) for name in _RECORDED_PACKAGES}
        result = {
            "format_version": FORMAT_VERSION,
            "workdir": str(folder.path),
            "step": config.steps,
            **learner.report(state),
            "device": jax.devices()[0].device_kind,
            "versions": {"samu-jax": samu_jax.__version__, **versions},
        }
        folder.write_result(result)
    return result


def _run_updates(
    config: ConfigDict, learner: Learner, folder: RunFolder, checkpoints: Checkpoints
) -> State:
    start = checkpoints.latest_step or 0
    if start:
        state = checkpoints.restore(start, jax.eval_shape(learner.initial_state))
    else:
        state = jax.jit(learner.initial_state)()

    with (
        contextlib.closing(History(folder, start)) as history,
        show_progress(folder.path, start, config.steps) as advance,
    ):
        for step in range(start + 1, config.steps + 1):
            state, on_device = learner.update(state, step - 1)
            metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
            is_milestone = step % config.eval_every == 0 or step == config.steps
            if is_milestone:
                metrics |= learner.validate(state)
            if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
                history.plot()
                raise NonFiniteError(_describe_divergence(step, broken, checkpoints))
            history.append(step, metrics)
            advance(step, metrics, is_milestone)
            if step % config.checkpoint_every == 0 or step == config.steps:
                history.sync()
                history.plot()
                checkpoints.save(step, state)
    return state


def _describe_divergence(step: int, broken: list[str], checkpoints: Checkpoints) -> str:
    name, last = "loss" if "loss" in broken else broken[0], checkpoints.latest_step
    kept = f"the checkpoint of step {last} is kept" if last else "no checkpoint had been saved yet"
    return f"the {name.replace('_', ' ')} is not finite at step {step}; {kept}"
