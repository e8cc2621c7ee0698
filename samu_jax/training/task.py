"""What the trainer asks of a task. `supervised.py` answers most of it for all but PPO."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.models import CellSpec
from samu_jax.ops.sharding import replicate, share_out
from samu_jax.paths import file_hash, user_path
from samu_jax.training.config import cell_spec, make_config
from samu_jax.training.settings import OF_EVERY_TASK, Settings

State = dict[str, Any]  # A pytree of arrays, with the model's parameters under "params"
Metrics = dict[str, Any]
Record = dict[str, Any]  # A run's `run.json`, with its task's `metadata`
Seed = Any  # An int, or `seed_of(config)` as it passes through `jit`

_KEYS_OF_RECORD = {"format_version", "horizon", "fingerprints", "origin", "input"}


class Learner(abc.ABC):
    """Trains a task's model. Everything that changes is in the state."""

    scan_shape: tuple[int, int]  # The (batch, time) of the cell's input
    state_bytes: int  # For one sequence, over all layers, directions and buffers
    most_devices: int  # The update can be spread over any number of devices that divides this.
    # Whether an update calls a simulator, which must never be sent a diverged policy's actions.
    steps_on_host = False

    @abc.abstractmethod
    def initial_state(self, seed: Seed) -> State:
        """Compiled functions take the seed as an argument, so that all seeds share their code."""

    def begun(self, state: State) -> State:
        """The last touch to a new run's state, outside `jit` and after any inheritance."""
        return state

    @abc.abstractmethod
    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        """Queues update number `step`, counted from 0, and doesn't wait for the device."""

    def summarize(self, metrics: Metrics, step: int) -> dict[str, float]:
        """The row that is logged, from that update's metrics as NumPy arrays."""
        return {name: float(value) for name, value in metrics.items()}

    @abc.abstractmethod
    def validate(self, state: State) -> Metrics: ...

    def after_validation(self, state: State, metrics: Metrics, step: int) -> State:
        return state

    @abc.abstractmethod
    def result(self, state: State) -> Metrics:
        """The only use of test data."""

    def close(self) -> None:
        """Lets go of whatever it holds, such as simulators, however the run ended."""
        return


class Task(abc.ABC):
    """A problem, its model and its scores. It reads no file until one is needed.

    Attributes:
        config: The run's settings.
        stored: What `metadata` returned when the run began; None while it is beginning.
        parent: Likewise, of the run that `config.init_from` names.
    """

    name: ClassVar[str]
    settings: ClassVar[Settings] = OF_EVERY_TASK
    score = "loss"  # That by which cells are compared
    higher_is_better = False
    splits = frozenset({"validation", "test"})  # Those for which there is data
    heads: tuple[str, ...] = ("head",)  # The parameters that may start afresh in fine-tuning
    learnt: tuple[str, ...] = ("params",)  # The parts of the state that using the model needs
    # Each a setting and a file name. The run folder keeps a copy, and a loaded run uses that.
    kept_files: tuple[tuple[str, str], ...] = ()
    model: Any

    def __init__(
        self, config: ConfigDict, stored: Record | None = None, parent: Record | None = None
    ) -> None:
        self.config, self.stored, self.parent = config, stored, parent

    @classmethod
    def default_config(cls) -> ConfigDict:
        """Returns a config with the task's defaults."""
        return make_config(vars(cls).get("name", f"{cls.__module__}:{cls.__name__}"), cls.settings)

    @classmethod
    def resolved(cls, config: ConfigDict) -> ConfigDict:
        """With the values that the task picks for itself, as the run folder keeps them."""
        return config

    @functools.cached_property
    def spec(self) -> CellSpec:
        """The cell that the config describes. `spec.build()` makes one."""
        return cell_spec(self.config)

    @abc.abstractmethod
    def learner(self, horizon: int) -> Learner:
        """`horizon` is the length of the learning rate's schedule."""

    @abc.abstractmethod
    def shapes(self) -> State:
        """Of the `learnt` parts of the state."""

    @abc.abstractmethod
    def evaluate(self, state: State, report: bool = False) -> Metrics:
        """Any further keywords are `samu-eval`'s options. For a report, it adds "findings"."""

    def metadata(self) -> dict[str, Any]:
        """JSON that using the run needs beside the config, such as a normalisation."""
        return {}

    def record(self) -> Record:
        """The task's part of `run.json`."""
        if taken := (metadata := self.metadata()).keys() & _KEYS_OF_RECORD:
            raise UserError(
                f"the task's metadata() has the key {min(taken)!r}, which the trainer uses"
            )
        return metadata

    def fingerprints(self) -> dict[str, str | None]:
        """A hash of the data, for each setting that names a file."""
        paths = {key: self.config[key] for key, setting in self.settings.items() if setting.is_file}
        return {key: file_hash(path) if path else None for key, path in paths.items()}

    def kept_file(self, key: str) -> bytes:
        return user_path(self.config[key]).read_bytes()

    def summary(self) -> dict[str, Any]:
        """What was read, for the user to check. Each value is a number, a text or some texts."""
        return {}

    def unused_settings(self) -> dict[str, str]:
        """The keys that have no effect on this job, each with the reason."""
        return {}

    def keeps_head(self) -> bool:
        """Whether the outputs of the parent's head mean what this one's must, if its shape fits."""
        return True

    def check_unchanged(self, key: str, fingerprint: str | None) -> None:
        """Of the file that this setting names."""
        if self.stored and fingerprint != self.stored["fingerprints"][key]:
            raise UserError(
                f"{self.config[key]} has changed since training, so it no longer has the run's "
                "test data; name a file to score with --data"
            )


def seed_of(config: ConfigDict) -> np.uint32:
    return np.uint32(config.seed)  # `jit` would take an int for a signed one.


def keys_for(*uses: str) -> Callable[[Seed, str], Array]:
    """Returns `key(seed, use)`, which is independent for each use. Stored runs fix their order."""
    return lambda seed, use: jax.random.fold_in(jax.random.key(seed), uses.index(use))


def compile_update(
    update: Callable[..., tuple[State, Metrics]], shard: bool = False
) -> Callable[..., Any]:
    """It takes the state first, and reuses its memory. Every device gets all of the metrics."""

    def placed(*arguments: Any) -> tuple[State, Metrics]:
        state, metrics = update(*arguments)
        return share_out(state) if shard else replicate(state), replicate(metrics)

    return jax.jit(placed, donate_argnums=0)


def parameter_count(params: Any) -> int:
    return sum(x.size for x in jax.tree.leaves(params))
