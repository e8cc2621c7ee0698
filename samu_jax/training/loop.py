"""The one training loop."""

import contextlib
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

import samu_jax
from samu_jax import hub
from samu_jax.data.sources import absolute_source
from samu_jax.errors import NonFiniteError
from samu_jax.models.recurrentgemma import is_checkpoint
from samu_jax.training import devices
from samu_jax.training.config import changed, settings_of, unused_by_cell
from samu_jax.training.config_files import refuse_unused
from samu_jax.training.fine_tuning import Inheritance
from samu_jax.training.journal import Journal, open_journal
from samu_jax.training.resuming import records_for, settled, with_lost_files
from samu_jax.training.run_folder import FORMAT_VERSION
from samu_jax.training.task import Learner, Metrics, State, seed_of
from samu_jax.training.tasks import checked_task

_RECORDED_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def train(config: ConfigDict, workdir: str | Path | None = None) -> dict[str, Any]:
    """Trains, or resumes training, and returns what it writes to `result.json`.

    It uses every device that JAX has. After `jax.distributed.initialize`, each process calls it.

    Args:
        config: From `load_config`, or a task's defaults such as `series_config()`.
        workdir: The run's folder; by default a new one under `runs/`.

    Raises:
        UserError: If the config, the data or the folder is at fault. Nothing has compiled yet.
        NonFiniteError: If the loss, the gradient or the parameters stop being finite.
    """
    return run(config, workdir, refuses_unused=True)


def run(config: ConfigDict, workdir: str | Path | None, refuses_unused: bool) -> dict[str, Any]:
    """As `train`. A comparison checks its settings itself, since some are for only some cells."""
    with devices.all_or_none():
        kind, settings = checked_task(config), settings_of(config)
        paths = [key for key, setting in kind.settings.items() if setting.is_file]
        is_on_hub = hub.is_hub_name(config.init_from) and is_checkpoint(config.init_from)
        paths += [] if is_on_hub else ["init_from"]
        config = changed(config, {key: absolute_source(settings.pop(key)) for key in paths})
        records = None
        if devices.is_leader():
            config = settled(config, workdir)
            records = records_for(config, workdir)
        own = {k: x for k, x in settings_of(config).items() if x != settings.get(k, x)}
    # Only the leader reads the folder, and so knows which settings the run keeps.
    (horizon, stored, parent, has_begun), own = devices.json_from_leader([records, own])
    config = changed(config, {key: x for key, x in own.items() if key in settings})

    with contextlib.ExitStack() as stack:
        with devices.all_or_none():
            task = kind(with_lost_files(config, workdir), stored, parent)
            fingerprints, summary = task.fingerprints(), task.summary()
            learner = stack.enter_context(contextlib.closing(task.learner(horizon)))
            if refuses_unused and not stored:
                unused = unused_by_cell(config) | task.unused_settings()
                if config.get("keep_best") and "validation" not in task.splits:
                    unused["keep_best"] = "there is no validation data"
                refuse_unused(config, unused)
            spread = spread_for(config, learner)
            is_inheriting = config.init_from and not has_begun and devices.is_leader()
            inheritance = Inheritance(task) if is_inheriting else None
            files = {name: task.kept_file(key) for key, name in task.kept_files if config[key]}
        devices.check_same([settings, fingerprints])
        parts = spread.count * config.get("accumulate", 1)
        scan_shape = learner.scan_shape[0] // parts, learner.scan_shape[1]
        origin = inheritance.summary if inheritance else (stored or {}).get("origin", {})
        metadata = {"fingerprints": fingerprints, "origin": origin, **task.record()}

        journal, start, state = None, 0, None
        with devices.all_or_none(), spread.staging():
            if devices.is_leader():
                opening = open_journal(
                    workdir, config, horizon, metadata, files, summary | origin, learner
                )
                journal, start, state = stack.enter_context(opening)
            if state is None:
                state = jax.jit(learner.initial_state)(seed_of(config))
                state = inheritance.applied_to(state) if inheritance else state
                state = learner.begun(state) if journal else state
        state = spread.everywhere(state)
        steps = range(int(devices.from_leader(start)) + 1, config.steps + 1)
        state = run_updates(config, learner, spread, journal, state, steps)

        versions = {name: version(name) for name in _RECORDED_PACKAGES}
        result = {
            "format_version": FORMAT_VERSION,
            "workdir": str(journal.folder.path) if journal else None,
            "step": config.steps,
            **learner.result(spread.here(state)),
            "data": summary | origin,
            "implementation": task.spec.resolved_implementation(*scan_shape),
            "state_bytes": learner.state_bytes,
            "device": jax.devices()[0].device_kind,
            "device_count": spread.count,
            "versions": {"samu-jax": samu_jax.__version__, **versions},
        }
        if journal:
            journal.finish(result)
    return result


def spread_for(config: ConfigDict, learner: Learner) -> devices.Spread:
    is_interpreted = config.model.implementation == "pallas_interpret"
    return devices.Spread(1 if is_interpreted else learner.most_devices, config.get("shard", False))


def run_updates(
    config: ConfigDict,
    learner: Learner,
    spread: devices.Spread,
    journal: Journal | None,
    state: State,
    steps: range,
) -> State:
    """Makes the updates with these numbers, counted from 1.

    Each is queued before the metrics of the one before are read, so the device computes while the
    host logs and builds a batch. That costs at most one update after a non-finite loss.
    """

    def record(step: int, on_device: Metrics, validated: State | None = None) -> Metrics:
        metrics = learner.summarize(jax.device_get(on_device), step - 1)
        if validated is not None:
            metrics |= learner.validate(validated)
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            name = ("loss" if "loss" in broken else broken[0]).replace("_", " ")
            kept = f"; {journal.abandon()}" if journal else ""
            raise NonFiniteError(f"the {name} is not finite at step {step}{kept}")
        if journal:
            journal.record(step, metrics, is_milestone=validated is not None)
        return metrics

    unread: Metrics | None = None
    for step in steps:
        with spread.in_force():
            state, on_device = learner.update(state, step - 1)
        jax.copy_to_host_async(on_device)
        if unread is not None:
            record(step - 1, unread)
        unread = on_device

        is_milestone = step == config.steps or step % config.eval_every == 0
        is_saved = step == config.steps or step % config.checkpoint_every == 0
        # The next update overwrites the state, and only one that is known to be finite is saved.
        if is_milestone or is_saved or step == steps[-1] or learner.steps_on_host:
            whole = spread.here(state) if is_milestone or is_saved else state
            metrics, unread = record(step, on_device, whole if is_milestone else None), None
            after = learner.after_validation(whole, metrics, step) if is_milestone else whole
            state = state if after is whole else spread.everywhere(after)
            if journal and is_saved:
                journal.save(step, after)
    return state
