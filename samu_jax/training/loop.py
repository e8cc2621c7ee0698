"""The one training loop, and the evaluation of what it saved."""

import contextlib
import copy
import math
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

import samu_jax
from samu_jax import calibration, data
from samu_jax.data.sources import absolute_source
from samu_jax.errors import UserError
from samu_jax.training.checkpoints import Checkpoints, open_checkpoints, read_latest
from samu_jax.training.config import check_config
from samu_jax.training.history import History
from samu_jax.training.learner import Learner, State, parameter_count
from samu_jax.training.progress import show_progress
from samu_jax.training.run_folder import FORMAT_VERSION, RunFolder, new_workdir
from samu_jax.training.supervised import SeriesLearner, SeriesScorer

_RECORDED_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class NonFiniteError(ArithmeticError):
    """Training diverged. The checkpoints from before that are kept."""


def train(config: ConfigDict, workdir: str | Path | None = None) -> dict[str, Any]:
    """Trains, or resumes training, and returns what it writes to `result.json`.

    Args:
        config: From `load_config` or `series_config`.
        workdir: The run's folder; by default a new one under `runs/`.

    Raises:
        UserError: If the config, the data or the folder is at fault. Nothing has compiled yet.
        NonFiniteError: If the loss, the gradient or the parameters stop being finite.
    """
    check_config(config)
    config = copy.deepcopy(config)
    config.data.train, config.data.test = map(
        absolute_source, (config.data.train, config.data.test)
    )
    horizon = RunFolder(workdir).horizon_for(config) if workdir else config.steps
    learner = SeriesLearner(config, horizon)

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
            "parameter_count": parameter_count(state),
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


def evaluate(
    workdir: str | Path, source: str | Path | None = None, implementation: str | None = None
) -> dict[str, Any]:
    """Scores a run's latest checkpoint, and changes nothing in its folder.

    Args:
        workdir: The run's folder.
        source: A `.ts` file to score; by default the run's test file.
        implementation: The scan to use in place of the run's, as on a machine with no GPU.
    """
    folder = RunFolder(workdir)
    record, config = folder.record(), folder.config()
    check_config(config)
    config.model.implementation = implementation or config.model.implementation
    scorer = SeriesScorer.from_metadata(config, record)
    if not (source := source or config.data.test):
        raise UserError(f"the run in {folder.path} has no test file: name one with --data")
    series = scorer.encoding.encode(data.read_series(str(source)))

    shapes = {"params": jax.eval_shape(scorer.initial_params, jax.random.key(0))}
    step, state = read_latest(folder.checkpoints, shapes)
    return {"step": step, **scorer.score(state["params"], series, "test")}
