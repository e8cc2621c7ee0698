"""The generated memory tasks, trained at one length and tested at greater ones."""

import functools
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from samu_jax.data.memory import MEMORY_TASKS, MemoryTask
from samu_jax.errors import UserError
from samu_jax.models import Hawk
from samu_jax.training.findings import Classes, Findings, Values, sequences_to_profile
from samu_jax.training.settings import (
    FORWARD,
    HAWK,
    POSITIVE,
    TWO_OR_MORE,
    Setting,
    one_of,
    with_defaults,
)
from samu_jax.training.supervised import named_for
from samu_jax.training.task import Metrics, State, keys_for, seed_of
from samu_jax.training.tasks.causal import HawkTask

_key = keys_for("parameters", "train", "dropout", "validation", "test")
_SCORED_TOKENS = 2**16  # About how many at once
_LONGEST = 2**20
_LENGTHS = (
    "whole numbers with commas between",
    lambda x: bool(re.fullmatch(r"| *\d+ *(, *\d+ *)*", x)),
)


class Memory(HawkTask):
    """Sees new examples in every update."""

    name = "memory"
    settings = with_defaults(
        {
            **HawkTask.settings,
            **HAWK,
            **FORWARD,
            "memory.name": Setting(
                "selective_copying",
                "selective_copying, induction_heads or adding.",
                one_of(*MEMORY_TASKS),
            ),
            "memory.length": Setting(64, "The tokens in a training example, markers included."),
            "memory.test_lengths": Setting(
                "128,256,1024", "Further lengths to score at, with commas between.", _LENGTHS
            ),
            "memory.examples": Setting(512, "How many are scored at each length.", POSITIVE),
            "memory.symbols": Setting(
                16, "The kinds of token, but for blanks and markers.", TWO_OR_MORE
            ),
            "memory.copies": Setting(4, "The tokens to copy, in selective copying.", POSITIVE),
        },
        {
            "checkpoint_every": 1000,
            "model.state_size": 64,
            "model.r_min": 0.9,
            "model.r_max": 0.999,
            "model.max_phase": math.pi / 10,
            "optimizer.weight_decay": 0.01,
        },
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        memory = self.config.memory
        self._problem: MemoryTask = MEMORY_TASKS[memory.name](memory.symbols, memory.copies)
        self._longer = [int(length) for length in memory.test_lengths.split(",") if length]
        self._check_lengths(memory.length, *self._longer)
        self.higher_is_better = self._problem.vocabulary is not None
        self.score = "accuracy" if self.higher_is_better else "rmse"
        self._compiled_answers = jax.jit(self._answers, static_argnums=2)

    @functools.cached_property
    def model(self) -> Hawk:
        vocabulary = self._problem.vocabulary
        return self.hawk(vocabulary, self.config.memory.symbols if vocabulary else 1)

    @property
    def scan_shape(self) -> tuple[int, int]:
        return self.config.batch_size, self.config.memory.length

    def initial_params(self, key: Array) -> Any:
        inputs, _ = self._problem.example(key, self._problem.shortest)
        return self.model.initial_params(jax.random.fold_in(key, 0), inputs[None])

    def batch(self, step: int) -> Any:
        # The examples are made on the device.
        return seed_of(self.config), step, np.arange(self.config.batch_size)

    def loss(self, params: Any, batch: Any, key: Array) -> Array:
        (seed, step, rows), (count, length) = batch, self.scan_shape
        key, dropout_key = (
            jax.random.fold_in(_key(seed, use), step) for use in ("train", "dropout")
        )
        if len(rows) < count:  # Each micro-batch drops its own.
            dropout_key = jax.random.fold_in(dropout_key, rows[0])
        return self._answers(params, jax.random.split(key, count)[rows], length, dropout_key)[0]

    def scores(self, params: Any, split: str, seed: int | None = None) -> Metrics:
        scores = self._scores(params, split, seed, self.scan_shape[1])
        if split == "test":
            longer = {str(n): self._scores(params, split, seed, n) for n in self._longer}
            scores["by_length"] = {n: named_for(split, found) for n, found in longer.items()}
        return scores

    def evaluate(
        self, state: State, report: bool = False, length: int | None = None, seed: int | None = None
    ) -> Metrics:
        params = state["params"]
        if length is None:
            result = named_for("test", self.scores(params, "test", seed))
        else:
            self._check_lengths(length)
            result = named_for("test", self._scores(params, "test", seed, length))
        if report:
            result["findings"] = self._findings(params, seed, length or self.scan_shape[1])
        return result

    def unused_settings(self) -> dict[str, str]:
        name = self.config.memory.name
        keys = {"induction_heads": ["copies"], "adding": ["copies", "symbols"]}.get(name, [])
        return super().unused_settings() | {f"memory.{key}": f"{name} has none" for key in keys}

    def _check_lengths(self, *lengths: int) -> None:
        for length in lengths:
            if not (shortest := self._problem.shortest) <= length <= _LONGEST:
                raise UserError(
                    f"the length {length} is outside this task's {shortest} to {_LONGEST}"
                )

    def _examples(self, keys: Array, length: int) -> tuple[Array, Array]:
        return jax.vmap(lambda key: self._problem.example(key, length))(keys)

    def _answers(
        self, params: Any, keys: Array, length: int, dropout_key: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The loss, the targets and the model's answers."""
        inputs, targets = self._examples(keys, length)
        outputs = self.outputs(params, inputs, dropout_key)[:, -targets.shape[1] :]
        if self._problem.vocabulary is None:
            return optax.squared_error(outputs[..., 0], targets).mean(), targets, outputs[..., 0]
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, targets)
        return losses.mean(), targets, jnp.argmax(outputs, axis=-1)

    def _scored_keys(self, split: str, seed: int | None) -> Array:
        key = _key(self.config.seed if seed is None else seed, split)
        return jax.random.split(key, self.config.memory.examples)

    def _scored(self, params: Any, split: str, seed: int | None, length: int) -> list[np.ndarray]:
        at_once = math.gcd(
            self.config.memory.examples, 2 ** (_SCORED_TOKENS // length).bit_length()
        )
        batches = self._scored_keys(split, seed).reshape(-1, at_once)
        found = [self._compiled_answers(params, keys, length) for keys in batches]
        return [np.ravel(part) for part in zip(*found, strict=True)]

    def _scores(self, params: Any, split: str, seed: int | None, length: int) -> Metrics:
        losses, targets, answers = self._scored(params, split, seed, length)
        loss = losses.mean(dtype=float)
        return {
            "loss": loss,
            self.score: np.mean(targets == answers) if self.higher_is_better else loss**0.5,
        }

    def _findings(self, params: Any, seed: int | None, length: int) -> Findings:
        _, *pairs = self._scored(params, "test", seed, length)
        labels = [str(symbol) for symbol in range(self.config.memory.symbols)]
        errors = Classes(labels, *pairs) if self._problem.vocabulary else Values(*pairs)
        keys = self._scored_keys("test", seed)[: sequences_to_profile(length)]
        profiles = self.profiles(params, self._examples(keys, length)[0])
        source = f"test examples of length {length}"
        scored = f"{self.config.memory.examples} {source}"
        return Findings(errors, scored, profiles, f"{len(keys)} {source}")
