"""Supervised learning on endless streams, one chunk for each update."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from samu_jax.cells.base import Carry
from samu_jax.data.streams import NO_TARGET, DelayedRecall
from samu_jax.errors import UserError
from samu_jax.models import StreamModel
from samu_jax.ops.sharding import split_batch
from samu_jax.training.findings import Classes, Findings, sequences_to_profile
from samu_jax.training.settings import (
    CREDIT,
    FORWARD,
    NOT_NEGATIVE,
    POSITIVE,
    TWO_OR_MORE,
    Setting,
    with_defaults,
)
from samu_jax.training.supervised import named_for
from samu_jax.training.task import Metrics, State, keys_for, seed_of
from samu_jax.training.tasks.causal import Causal

_key = keys_for("parameters", "train", "validation", "test")
_SCORED_STREAMS, _SCORED_PERIODS = 128, 9


def _totals(logits: Array, targets: Array) -> Array:
    """Over the queries: the losses' sum, the right answers, and how many there are."""
    is_query = targets != NO_TARGET
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(targets, 0))
    is_right = logits.argmax(axis=-1) == targets
    return jnp.stack([losses.sum(where=is_query), is_right.sum(), is_query.sum()])


class Stream(Causal):
    """The carry runs on from one update to the next, and is never reset."""

    name, score, higher_is_better = "stream", "accuracy", True
    settings = with_defaults(
        {
            **Causal.settings,
            **FORWARD,
            **CREDIT,
            "stream.chunk": Setting(8, "The tokens of each stream that an update reads.", POSITIVE),
            "stream.delay": Setting(
                64, "The distractors between a cue and its query.", NOT_NEGATIVE
            ),
            "stream.symbols": Setting(8, "The kinds of cue.", TWO_OR_MORE),
        },
        {
            "steps": 4000,
            "batch_size": 64,
            "eval_every": 500,
            "checkpoint_every": 2000,
            "credit": "real_time",
            "model.r_min": 0.97,
            "model.r_max": 0.995,
            "model.max_phase": math.pi,
            "optimizer.warmup_fraction": 0.05,
        },
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config, spec = self.config, self.spec
        self._data = DelayedRecall(config.stream.symbols, config.stream.delay)
        if spec.input_size and spec.input_size < self._data.vocabulary:
            raise UserError(
                f"config.model.state_size is {spec.state_size}, but {spec.cell} needs at least the "
                f"stream's {self._data.vocabulary} tokens"
            )
        if config.steps * config.stream.chunk + self._data.period >= 2**31:
            raise UserError("config.steps * config.stream.chunk must be less than 2**31")
        self._learning_model = self.model.clone(real_time=config.credit == "real_time")
        self._fresh_totals = jax.jit(self._totals_on_fresh_streams)

    @functools.cached_property
    def model(self) -> StreamModel:
        return StreamModel(
            self.spec, self._data.vocabulary, self._data.symbols, self.config.model.width
        )

    @property
    def scan_shape(self) -> tuple[int, int]:
        return self.config.batch_size, self.config.stream.chunk

    def initial_params(self, key: Array) -> Any:
        model = self.model.clone(spec=self.spec.for_init())
        example = model.initialize_carry(1), jnp.zeros((1, 1), jnp.int32)
        return model.init(jax.random.fold_in(key, 0), *example)["params"]

    def initial_extras(self) -> State:
        return {"carry": [self._learning_model.initialize_carry(self.config.batch_size)]}

    def batch(self, step: int) -> Any:
        return seed_of(self.config), step  # The tokens are made on the device.

    def loss(self, params: Any, batch: Any, key: Array, **extras: Any) -> tuple[Array, State]:
        (seed, step), (streams, chunk) = batch, self.scan_shape
        tokens, targets = split_batch(
            self._data.read(_key(seed, "train"), streams, step * chunk, chunk)
        )
        outputs: Any = self._learning_model.apply({"params": params}, extras["carry"][0], tokens)
        loss, _, count = _totals(outputs[1], targets)
        return loss / jnp.maximum(count, 1), {"carry": [outputs[0]]}

    def scores(self, params: Any, split: str, seed: int | None = None) -> Metrics:
        key = _key(self.config.seed if seed is None else seed, split)
        loss, right, count = self._fresh_totals(params, key).tolist()
        return {"loss": loss / count, "accuracy": right / count}

    def evaluate(self, state: State, report: bool = False, seed: int | None = None) -> Metrics:
        result = named_for("test", self.scores(state["params"], "test", seed))
        if report:
            result["findings"] = self._findings(
                state["params"], self.config.seed if seed is None else seed
            )
        return result

    def _findings(self, params: Any, seed: int) -> Findings:
        count = sequences_to_profile(length := _SCORED_PERIODS * self._data.period)
        tokens, targets = self._data.read(_key(seed, "test"), count, 0, length)
        answers = self.compiled_outputs(params, tokens).argmax(axis=-1)
        labels = [str(cue) for cue in range(self._data.symbols)]
        errors = Classes(labels, *(np.asarray(x[targets != NO_TARGET]) for x in (targets, answers)))
        source = f"{count} test streams of {length} tokens"
        return Findings(errors, source, self.profiles(params, tokens), source)

    def _totals_on_fresh_streams(self, params: Any, key: Array) -> Array:
        period = self._data.period

        def read(carry: Carry, start: Array) -> tuple[Carry, Array]:
            tokens, targets = self._data.read(key, _SCORED_STREAMS, start, period)
            outputs: Any = self.model.apply({"params": params}, carry, tokens)
            return outputs[0], _totals(outputs[1], targets)

        starts = period * jnp.arange(_SCORED_PERIODS)
        return lax.scan(read, self.model.initialize_carry(_SCORED_STREAMS), starts)[1].sum(axis=0)
