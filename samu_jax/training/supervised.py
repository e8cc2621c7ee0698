"""Supervised learning: one learner, to which a task gives its model, batches, loss and scores."""

import abc
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.analysis import Profile, profile_model
from samu_jax.ops.sharding import split_batch
from samu_jax.training import optimizers
from samu_jax.training.findings import Findings
from samu_jax.training.settings import OF_SUPERVISED_TASKS, Settings
from samu_jax.training.task import (
    Learner,
    Metrics,
    Seed,
    State,
    Task,
    compile_update,
    parameter_count,
    seed_of,
)


class Supervised(Task):
    """A subclass writes `model`, `batch`, `loss` and `scores`. docs/extending.md has an example."""

    settings: ClassVar[Settings] = OF_SUPERVISED_TASKS

    @property
    @abc.abstractmethod
    def model(self) -> Any:
        """A Flax module."""

    @abc.abstractmethod
    def batch(self, step: int) -> Any:
        """The model's input, and then whatever else the loss needs, such as the targets.

        It must depend on `step` and `config.seed` alone, so that a resume is exact.
        """

    @abc.abstractmethod
    def loss(self, params: Any, batch: Any, key: Array) -> Any:
        """It runs under `jit`. `key` is new in each update, for dropout."""

    @abc.abstractmethod
    def scores(self, params: Any, split: str) -> Metrics:
        """Numbers by name, on the data of the split "validation" or "test"."""

    def initial_params(self, key: Array) -> Any:
        shape, dtype = self._input
        return self.model.init(key, jnp.zeros(shape, dtype))["params"]

    def initial_extras(self) -> State:
        """State beside the parameters. If there is any, `loss` takes it and returns it as well."""
        return {}

    @property
    def scan_shape(self) -> tuple[int, int]:
        """The (batch, time) that the cells see in training."""
        batch, time, *_ = *self._input[0], 1
        return batch, time

    def outputs(self, params: Any, *inputs: Any) -> Any:
        return self.model.apply({"params": params}, *inputs)

    def predict(self, params: Any, x: Any) -> Any:
        """What `run.predict` returns."""
        return self.compiled_outputs(params, x)

    def profiles(self, params: Any, *inputs: Any) -> dict[str, Profile]:
        return profile_model(self.model, {"params": params}, *inputs)

    def metadata(self) -> dict[str, Any]:
        return {"input": self._input}

    def evaluate(self, state: State, report: bool = False) -> Metrics:
        for key, fingerprint in self.fingerprints().items():
            self.check_unchanged(key, fingerprint)
        result = named_for("test", self.scores(state["params"], "test"))
        if report:
            profiles = self.profiles(state["params"], self.batch(0)[0])
            result["findings"] = Findings(None, "", profiles, "the first training batch")
        return result

    def learner(self, horizon: int) -> "SupervisedLearner":
        return SupervisedLearner(self, horizon)

    def shapes(self) -> State:
        return {"params": jax.eval_shape(lambda: self.initial_params(jax.random.key(0)))}

    @functools.cached_property
    def compiled_outputs(self) -> Any:
        return jax.jit(self.outputs)

    @functools.cached_property
    def _input(self) -> tuple[tuple[int, ...], str]:
        """Its shape and dtype are stored, so that a run loads with its data gone."""
        if self.stored:
            return self.stored["input"]
        return (x := self.batch(0)[0]).shape, np.dtype(x.dtype).name


class SupervisedLearner(Learner):
    def __init__(self, task: Supervised, horizon: int) -> None:
        self._task, self.scan_shape = task, task.scan_shape
        self.state_bytes = getattr(task.model, "state_bytes", task.spec.state_bytes)
        self.most_devices = self.scan_shape[0]
        self._schedule = optimizers.cosine_schedule(task.config, horizon)
        self._optimizer = optimizers.make_optimizer(task.config, self._schedule)
        self._compiled_update = compile_update(self._update)

    def initial_state(self, seed: Seed) -> State:
        params = self._task.initial_params(jax.random.key(seed))
        state = {"params": params, "optimizer": self._optimizer.init(params)}
        return state | self._task.initial_extras()

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        return self._compiled_update(
            state, self._task.batch(step), seed_of(self._task.config), step
        )

    def validate(self, state: State) -> Metrics:
        return self._scores(state, "validation")

    def result(self, state: State) -> Metrics:
        count = parameter_count(state["params"])
        return self._scores(state, "test") | self.validate(state) | {"parameter_count": count}

    def _scores(self, state: State, split: str) -> Metrics:
        has_data = split in self._task.splits
        return named_for(split, self._task.scores(state["params"], split)) if has_data else {}

    def _update(self, state: State, batch: Any, seed: Seed, step: Array) -> tuple[State, Metrics]:
        batch = jax.tree.map(lambda x: split_batch(x) if jnp.ndim(x) else x, batch)
        extras = {name: x for name, x in state.items() if name not in ("params", "optimizer")}
        differentiate = jax.value_and_grad(self._task.loss, has_aux=bool(extras))
        key = jax.random.fold_in(jax.random.key(seed), step)
        found, gradients = differentiate(state["params"], batch, key, **extras)
        loss, extras = found if extras else (found, {})
        state, norms = optimizers.descend(self._optimizer, state | extras, gradients)
        return state, {"loss": loss, **norms, "learning_rate": self._schedule(step)}


def named_for(split: str, scores: Metrics) -> Metrics:
    """A table of further scores keeps its name."""
    tables = {name: x for name, x in scores.items() if isinstance(x, dict)}
    return {
        f"{split}_{name}": float(x) for name, x in scores.items() if name not in tables
    } | tables
