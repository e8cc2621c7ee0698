"""Supervised learning: one learner, to which a task gives its model, batches, loss and scores."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from samu_jax.analysis import Profile, profile_model
from samu_jax.errors import UserError
from samu_jax.ops.sharding import share_out, split_batch
from samu_jax.training import optimizers
from samu_jax.training.findings import Findings
from samu_jax.training.settings import OF_SUPERVISED_TASKS, Settings
from samu_jax.training.task import (
    Learner,
    Metrics,
    Record,
    Seed,
    State,
    Task,
    compile_update,
    parameter_count,
    seed_of,
)

_LEARNERS_OWN = "params", "optimizer", "latest", "best"


class Supervised(Task):
    """A subclass writes `model`, `batch`, `loss` and `scores`. docs/extending.md has an example."""

    settings: ClassVar[Settings] = OF_SUPERVISED_TASKS
    fixed: tuple[str, ...] = ()  # The entries of the parameters that no update changes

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

    def fitted(self, params: Any) -> dict[str, Any]:
        """Entries of the parameters that are found from the data, once, as a run begins."""
        return {}

    def initial_extras(self) -> State:
        """State beside the parameters. If there is any, `loss` takes it and returns it as well."""
        return {}

    @property
    def scan_shape(self) -> tuple[int, int]:
        """The (batch, time) that the cells see in training."""
        batch, time, *_ = *self._input[0], 1
        return batch, time

    @property
    def state_bytes(self) -> int:
        return getattr(self.model, "state_bytes", self.spec.state_bytes)

    def weight(self, batch: Any) -> Any:
        """What the loss is a mean over, if batches differ in it. It runs under `jit`."""
        return 1

    def kept(self, params: Any) -> Any:
        """What `keep_best` keeps of the parameters that have just validated best."""
        return params

    def outputs(self, params: Any, *inputs: Any) -> Any:
        return self.model.apply({"params": params}, *inputs)

    def predict(self, params: Any, x: Any) -> Any:
        """What `run.predict` returns."""
        return self.compiled_outputs(params, np.asarray(x) if isinstance(x, list) else x)

    def profiles(self, params: Any, *inputs: Any) -> dict[str, Profile]:
        return profile_model(self.model, {"params": params}, *inputs)

    def record(self) -> Record:
        has_own_start = type(self).initial_params is not Supervised.initial_params
        is_needed = "_input" in vars(self) or not has_own_start
        return super().record() | ({"input": self._input} if is_needed else {})

    def evaluate(self, state: State, report: bool = False) -> Metrics:
        if "test" not in self.splits:
            raise UserError(f"the task {self.config.task} has no test data to score")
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
        return {"params": jax.eval_shape(lambda: nn.unbox(self.initial_params(jax.random.key(0))))}

    @functools.cached_property
    def compiled_outputs(self) -> Any:
        return jax.jit(self.outputs)

    @functools.cached_property
    def _input(self) -> tuple[tuple[int, ...], str]:
        """Its shape and dtype are stored, so that a run loads with its data gone."""
        if self.stored:
            return self.stored["input"]
        if not isinstance(batch := self.batch(0), tuple | list):
            raise UserError("the task's batch() must return a tuple, with the model's input first")
        return (x := batch[0]).shape, np.dtype(x.dtype).name


class SupervisedLearner(Learner):
    """With `keep_best`, "latest" is what it trains, and "params" what has validated best so far."""

    def __init__(self, task: Supervised, horizon: int) -> None:
        self._task, self.scan_shape = task, task.scan_shape
        self.state_bytes = task.state_bytes
        self._parts = task.config.accumulate
        if self.scan_shape[0] % self._parts:
            raise UserError(
                f"config.accumulate is {self._parts}, but must divide a batch of "
                f"{self.scan_shape[0]}"
            )
        if self._parts > 1 and jax.eval_shape(task.initial_extras):
            raise UserError(
                "config.accumulate must be 1, since this task carries state between updates"
            )
        self.most_devices = self.scan_shape[0] // self._parts
        self._keeps_best = task.config.keep_best and "validation" in task.splits
        self._trained = "latest" if self._keeps_best else "params"
        self._schedule = optimizers.cosine_schedule(task.config, horizon)
        self._optimizer = optimizers.make_optimizer(task.config, self._schedule)
        self.compiled_update = compile_update(self._update, task.config.shard)

    def initial_state(self, seed: Seed) -> State:
        params = nn.unbox(self._task.initial_params(jax.random.key(seed)))  # We shard by batch.
        state = {"params": params, "optimizer": self._optimizer.init(self._free(params))}
        if self._keeps_best:
            state |= {
                "latest": params,
                "best": {"score": jnp.float32(jnp.nan), "step": jnp.int32(0)},
            }
        return state | self._task.initial_extras()

    def begun(self, state: State) -> State:
        found = self._task.fitted(state["params"])
        like = {name: state["params"][name] for name in found}
        found = jax.tree.map(lambda x, old: np.asarray(x, old.dtype), found, like)
        return state | {key: state[key] | found for key in {"params", self._trained}}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        return self.compiled_update(state, self._task.batch(step), seed_of(self._task.config), step)

    def validate(self, state: State) -> Metrics:
        return self._scores(state[self._trained], "validation")

    def after_validation(self, state: State, metrics: Metrics, step: int) -> State:
        if not self._keeps_best:
            return state
        key, best = f"validation_{self._task.score}", jax.device_get(state["best"])
        if np.isnan(best["score"]):  # The parameters that it started with are a candidate too.
            best["score"] = self._scores(jax.device_get(state["params"]), "validation")[key]
        if (metrics[key] - best["score"]) * (1 if self._task.higher_is_better else -1) >= 0:
            state, best = (
                state | {"params": self._task.kept(jax.device_get(state["latest"]))},
                {"score": metrics[key], "step": step},
            )
        return state | {
            "best": {"score": np.float32(best["score"]), "step": np.int32(best["step"])}
        }

    def result(self, state: State) -> Metrics:
        result = self._scores(state["params"], "test") | self._scores(state["params"], "validation")
        result |= {"best_step": int(state["best"]["step"])} if self._keeps_best else {}
        return result | {"parameter_count": parameter_count(state["params"])}

    def _free(self, params: Any) -> Any:
        return {name: x for name, x in params.items() if name not in self._task.fixed}

    def _scores(self, params: Any, split: str) -> Metrics:
        has_data = split in self._task.splits
        return named_for(split, self._task.scores(params, split)) if has_data else {}

    def _update(self, state: State, batch: Any, seed: Seed, step: Array) -> tuple[State, Metrics]:
        extras = {name: x for name, x in state.items() if name not in _LEARNERS_OWN}
        params, key = state[self._trained], jax.random.fold_in(jax.random.key(seed), step)
        before = {"params": self._free(params), "optimizer": state["optimizer"]}

        def loss_of(free: Any, batch: Any, key: Array) -> tuple[Array, State]:
            batch = jax.tree.map(lambda x: split_batch(x) if jnp.ndim(x) else x, batch)
            found = self._task.loss(params | free, batch, key, **extras)
            return found if extras else (found, {})

        differentiate = functools.partial(
            jax.value_and_grad(loss_of, has_aux=True), before["params"]
        )
        if self._parts == 1:
            (loss, extras), gradients = differentiate(batch, key)
        else:
            (loss, extras), gradients = self._accumulated(differentiate, batch, key)
        after, norms = optimizers.descend(self._optimizer, before, gradients)
        state = state | extras | {self._trained: params | after.pop("params")} | after
        return state, {"loss": loss, **norms, "learning_rate": self._schedule(step)}

    def _accumulated(self, differentiate: Callable[..., Any], batch: Any, key: Array) -> Any:
        """The weighted mean over micro-batches. Their rows interleave, so each device has some."""

        def part(index: Any) -> Any:
            return jax.tree.map(
                lambda x: x.reshape(-1, self._parts, *x.shape[1:])[:, index] if x.ndim else x, batch
            )

        def add(total: Any, index: Array) -> tuple[Any, None]:
            found = differentiate(part(index), jax.random.fold_in(key, index))
            total = optax.tree.add_scale(total, shares[index], found)
            return share_out(total) if self._task.config.shard else total, None

        indices = jnp.arange(self._parts)
        weights = jax.vmap(lambda index: jnp.float32(self._task.weight(part(index))))(indices)
        shares = weights / weights.sum().clip(1e-30)
        zeros = optax.tree.zeros_like(jax.eval_shape(differentiate, part(0), key))
        return jax.lax.scan(add, zeros, indices)[0]


def named_for(split: str, scores: Metrics) -> Metrics:
    """A table of further scores keeps its name."""
    tables = {name: x for name, x in scores.items() if isinstance(x, dict)}
    return {
        f"{split}_{name}": float(x) for name, x in scores.items() if name not in tables
    } | tables
