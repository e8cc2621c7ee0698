"""What the training loop asks of a task, and what tasks share."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import optax
from flax.traverse_util import path_aware_map
from jax import Array
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.models import CELLS, CellSpec, Hawk
from samu_jax.ops import backends
from samu_jax.ops.sharding import replicate
from samu_jax.training.config import Rule

State = dict[str, Any]  # A pytree of arrays, with the model's parameters under "params".
Metrics = dict[str, Any]
Seed = Any  # An int, or `seed_of(config)` as it passes through `jit`

_FINAL_LEARNING_RATE = 0.01  # Of the peak. Not zero, so that a run that is extended still learns.


class Learner(Protocol):
    """A task, a model and an optimiser. Everything that changes is in the state."""

    spec: CellSpec
    scan_shape: tuple[int, int]  # The (batch, time) of the cell's input in training
    state_bytes: int  # For one sequence, over all layers, directions and buffers
    splits: frozenset[str]  # Which of "validation" and "test" it has data for
    most_devices: int  # The update can be spread over any number of devices that divides this.
    # Whether an update calls a simulator, which must never be sent a diverged policy's actions.
    steps_on_host: bool = False

    def metadata(self) -> dict[str, Any]:
        """JSON that evaluation needs beside the config.

        Under "fingerprints" it has a hash of the data for each config key that names a file.
        """
        ...

    def summary(self) -> dict[str, Any]:
        """What was read, for the user to check. Each value is a number, a text or some texts."""
        return {}

    def unused_settings(self) -> dict[str, str]:
        """The keys that have no effect on this job, each with the reason."""
        return {}

    def initial_state(self, seed: Seed) -> State:
        """Compiled functions take the seed as an argument, so that all seeds share their code."""
        ...

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        """Queues update number `step`, counted from 0, and doesn't wait for the device."""
        ...

    def summarize(self, metrics: Metrics, step: int) -> dict[str, float]:
        """The row that is logged, from that update's metrics as NumPy arrays."""
        return {name: float(value) for name, value in metrics.items()}

    def validate(self, state: State) -> Metrics: ...

    def report(self, state: State) -> Metrics:
        """The result of the run, and the only use of test data."""
        ...

    def close(self) -> None:
        """Lets go of whatever it holds, such as simulators, however the run ended."""
        return


class SavedRun(NamedTuple):
    """A run folder, open for evaluation."""

    path: Path
    config: ConfigDict
    metadata: dict[str, Any]
    restore: Callable[[State], State]  # From the shapes of some parts of the state, those parts

    def check_unchanged(self, key: str, fingerprint: str) -> None:
        """Of the file that this setting names."""
        if fingerprint != self.metadata["fingerprints"][key]:
            raise UserError(
                f"{self.config[key]} has changed since training, so it no longer has the run's "
                "test data; name a file to score with --data"
            )


class Task(NamedTuple):
    defaults: Callable[[], ConfigDict]
    rules: Mapping[str, Rule]  # For the settings that are the task's own
    # From the config and the schedule's horizon; on a resume, also from the stored `metadata`.
    learner: Callable[..., Learner]
    # It takes a `SavedRun`, `eval.py`'s options as keywords, and `on_findings` for a report.
    evaluate: Callable[..., Metrics]
    files: tuple[str, ...] = ()  # The settings that are paths


def cell_spec(config: ConfigDict) -> CellSpec:
    """The cell that `config.model` describes, if this machine and this task can run it."""
    try:
        spec = CellSpec(**{f.name: config.model[f.name] for f in dataclasses.fields(CellSpec)})
    except ValueError as error:
        raise UserError(f"config.model: {error}") from error
    if config.get("credit") == "real_time" and not spec.has_tracer:
        raise UserError(
            f"config.credit is 'real_time', but {spec.cell!r} is not a linear cell with a tracer"
        )
    _check_device(spec.implementation)
    return spec


def unused_by_cell(config: ConfigDict) -> dict[str, str]:
    cell = config.model.cell
    of_others = {key for entry in CELLS.values() for key in entry.settings} - {
        *CELLS[cell].settings
    }
    return {f"model.{key}": f"the cell {cell} has no such setting" for key in sorted(of_others)}


def hawk(config: ConfigDict, vocabulary: int | None, outputs: int) -> Hawk:
    shape = {key: config.model[key] for key in ("width", "layers", "expansion", "dropout", "remat")}
    return Hawk(cell_spec(config), vocabulary, outputs, **shape)


def seed_of(config: ConfigDict) -> np.uint32:
    return np.uint32(config.seed)  # `jit` would take an int for a signed one.


def keys_for(*uses: str) -> Callable[[Seed, str], Array]:
    """Returns `key(seed, use)`, which is independent for each use. Stored runs fix their order."""
    return lambda seed, use: jax.random.fold_in(jax.random.key(seed), uses.index(use))


def linear_schedule(config: ConfigDict, horizon: int) -> optax.Schedule:
    """A linear decay over `horizon` updates, and constant after that."""
    peak = config.learning_rate
    return optax.linear_schedule(peak, _FINAL_LEARNING_RATE * peak, horizon)


def cosine_schedule(config: ConfigDict, horizon: int) -> optax.Schedule:
    """A linear warm-up and a cosine decay over `horizon` updates, and constant after that."""
    warmup, peak = int(config.warmup_fraction * horizon), config.learning_rate
    return optax.warmup_cosine_decay_schedule(
        peak / (warmup + 1), peak, warmup, horizon, _FINAL_LEARNING_RATE * peak
    )


def make_optimizer(
    config: ConfigDict, schedule: optax.Schedule, spec: CellSpec
) -> optax.GradientTransformation:
    """Clipped AdamW. It decays matrices alone, since decay would bias time scales and offsets."""
    spared = "embedding", *CELLS[spec.cell].undecayed

    def is_decayed(params: Any) -> Any:
        return path_aware_map(lambda path, x: x.ndim > 1 and path[-1] not in spared, params)

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        optax.adamw(schedule, weight_decay=config.weight_decay, mask=is_decayed),
    )


def descend(
    optimizer: optax.GradientTransformation, state: State, gradients: Any
) -> tuple[State, Metrics]:
    """Returns the state with new "params" and "optimizer", and the norms that show divergence."""
    updates, slots = optimizer.update(gradients, state["optimizer"], state["params"])
    params = optax.apply_updates(state["params"], updates)
    norms = {"gradient_norm": optax.tree.norm(gradients), "parameter_norm": optax.tree.norm(params)}
    return state | {"params": params, "optimizer": slots}, norms


def compile_update(update: Callable[..., tuple[State, Metrics]]) -> Callable[..., Any]:
    """It takes the state first, and reuses its memory. Every device gets all of the results."""
    return jax.jit(lambda *arguments: replicate(update(*arguments)), donate_argnums=0)


class Descent:
    """Supervised learning's optimiser, on a cosine schedule over `horizon` updates."""

    def __init__(self, config: ConfigDict, horizon: int, spec: CellSpec) -> None:
        self._schedule = cosine_schedule(config, horizon)
        self._optimizer = make_optimizer(config, self._schedule, spec)

    def start(self, params: Any) -> State:
        return {"params": params, "optimizer": self._optimizer.init(params)}

    def step(self, state: State, loss: Array, gradients: Any, step: Array) -> tuple[State, Metrics]:
        state, norms = descend(self._optimizer, state, gradients)
        return state, {"loss": loss, **norms, "learning_rate": self._schedule(step)}


def parameter_count(params: Any) -> int:
    return sum(x.size for x in jax.tree.leaves(params))


def _check_device(implementation: str) -> None:
    """Refuses a kernel that this machine can lower but not run."""
    if reason := backends.resolve(implementation).unsupported_device(jax.devices()[0]):
        raise UserError(f"implementation {implementation!r} {reason}")
