"""Supervised learning on endless streams, one chunk for each update."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from ml_collections import ConfigDict

from samu_jax.analysis import profile_model
from samu_jax.cells.base import Carry
from samu_jax.data.streams import NO_TARGET, DelayedRecall
from samu_jax.errors import UserError
from samu_jax.models import StreamModel
from samu_jax.ops.sharding import split_batch
from samu_jax.training import learner
from samu_jax.training.config import CAUSAL, NOT_NEGATIVE, POSITIVE, Rule, cell_settings, locked
from samu_jax.training.findings import Classes, Findings, OnFindings, sequences_to_profile
from samu_jax.training.learner import Metrics, SavedRun, Seed, State, Task

_key = learner.keys_for("parameters", "train", "validation", "test")
_SCORED_STREAMS, _SCORED_PERIODS = 128, 9


def stream_config() -> ConfigDict:
    """Returns the defaults for delayed recall; docs/stream.md explains them."""
    return locked(
        task="stream",
        seed=0,
        steps=4000,
        batch_size=64,
        eval_every=500,
        checkpoint_every=2000,
        credit="real_time",
        stream=dict(chunk=8, delay=64, symbols=8),
        model=dict(
            cell_settings(state_size=32, r_min=0.97, r_max=0.995, max_phase=math.pi),
            width=32,
            bidirectional=False,
        ),
        optimizer=dict(learning_rate=1e-2, warmup_fraction=0.05, weight_decay=0.0, clip_norm=1.0),
    )


_RULES: dict[str, Rule] = {
    "model.bidirectional": CAUSAL,
    "stream.chunk": POSITIVE,
    "stream.delay": NOT_NEGATIVE,
    "stream.symbols": ("2 or more", lambda x: x >= 2),
}


def _totals(logits: Array, targets: Array) -> Array:
    """Over the queries: the losses' sum, the right answers, and how many there are."""
    is_query = targets != NO_TARGET
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(targets, 0))
    is_right = logits.argmax(axis=-1) == targets
    return jnp.stack([losses.sum(where=is_query), is_right.sum(), is_query.sum()])


class StreamLearner(learner.Learner):
    """The carry runs on from one update to the next, and is never reset."""

    splits = frozenset({"validation", "test"})

    def __init__(self, config: ConfigDict, horizon: int, stored: Metrics | None = None) -> None:
        self._config, self._data = config, DelayedRecall(config.stream.symbols, config.stream.delay)
        spec, vocabulary = learner.cell_spec(config), self._data.vocabulary
        if (spec.input_size or vocabulary) < vocabulary:
            raise UserError(
                f"config.model.state_size is {spec.state_size}, but {spec.cell} needs at least the "
                f"stream's {vocabulary} tokens"
            )
        if config.steps * config.stream.chunk + self._data.period >= 2**31:
            raise UserError("config.steps * config.stream.chunk must be less than 2**31")
        real_time = config.credit == "real_time"
        self._model = StreamModel(
            spec, vocabulary, self._data.symbols, config.model.width, real_time
        )
        self.spec, self.scan_shape = spec, (config.batch_size, config.stream.chunk)
        self.state_bytes, self.most_devices = spec.state_bytes, config.batch_size
        self._descent = learner.Descent(config.optimizer, horizon, self.spec)
        self._compiled_update = learner.compile_update(self._update)
        self._fresh_totals = jax.jit(self._totals_on_fresh_streams)

    def metadata(self) -> dict[str, Any]:
        return {"fingerprints": {}}

    def initial_state(self, seed: Seed) -> State:
        model = self._model.clone(spec=self._model.spec.for_init(), real_time=False)
        example = model.initialize_carry(1), jnp.zeros((1, 1), jnp.int32)
        params = model.init(_key(seed, "parameters"), *example)["params"]
        carry = self._model.initialize_carry(self._config.batch_size)
        return self._descent.start(params) | {"carry": [carry]}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        return self._compiled_update(state, learner.seed_of(self._config), step)

    def validate(self, state: State) -> Metrics:
        return self.score(state["params"], self._config.seed, "validation")

    def report(self, state: State) -> Metrics:
        return {
            **self.score(state["params"], self._config.seed, "test"),
            "parameter_count": learner.parameter_count(state["params"]),
        }

    def score(self, params: Any, seed: int, split: str) -> Metrics:
        loss, right, count = self._fresh_totals(params, _key(seed, split)).tolist()
        return {f"{split}_loss": loss / count, f"{split}_accuracy": right / count}

    def findings(self, params: Any, seed: int) -> Findings:
        model, length = self._model.clone(real_time=False), _SCORED_PERIODS * self._data.period
        count = sequences_to_profile(length)
        tokens, targets = self._data.read(_key(seed, "test"), count, 0, length)
        call = {"params": params}, model.initialize_carry(count), tokens
        outputs: Any = jax.jit(model.apply)(*call)
        is_query, labels = targets != NO_TARGET, [str(cue) for cue in range(self._data.symbols)]
        answers = (np.asarray(x[is_query]) for x in (targets, outputs[1].argmax(axis=-1)))
        source = f"{count} test streams of {length} tokens"
        return Findings(Classes(labels, *answers), source, profile_model(model, *call), source)

    def _totals_on_fresh_streams(self, params: Any, key: Array) -> Array:
        model, period = self._model.clone(real_time=False), self._data.period

        def read(carry: Carry, start: Array) -> tuple[Carry, Array]:
            tokens, targets = self._data.read(key, _SCORED_STREAMS, start, period)
            outputs: Any = model.apply({"params": params}, carry, tokens)
            return outputs[0], _totals(outputs[1], targets)

        starts = period * jnp.arange(_SCORED_PERIODS)
        return lax.scan(read, model.initialize_carry(_SCORED_STREAMS), starts)[1].sum(axis=0)

    def _update(self, state: State, seed: Seed, step: Array) -> tuple[State, Metrics]:
        streams, chunk = self.scan_shape
        key = _key(seed, "train")
        tokens, targets = split_batch(self._data.read(key, streams, step * chunk, chunk))

        def loss_of(params: Any) -> tuple[Array, Carry]:
            outputs: Any = self._model.apply({"params": params}, state["carry"][0], tokens)
            loss, _, count = _totals(outputs[1], targets)
            return loss / jnp.maximum(count, 1), outputs[0]

        (loss, carry), gradients = jax.value_and_grad(loss_of, has_aux=True)(state["params"])
        return self._descent.step(state | {"carry": [carry]}, loss, gradients, step)


def evaluate(run: SavedRun, *, seed: int | None = None, on_findings: OnFindings = None) -> Metrics:
    task = StreamLearner(run.config, run.metadata["horizon"])
    state = run.restore({"params": jax.eval_shape(task.initial_state, 0)["params"]})
    seed = run.config.seed if seed is None else seed
    if on_findings:
        on_findings(task.findings(state["params"], seed))
    return task.score(state["params"], seed, "test")


TASK = Task(stream_config, _RULES, StreamLearner, evaluate)
