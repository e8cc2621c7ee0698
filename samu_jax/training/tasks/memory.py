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
from ml_collections import ConfigDict

from samu_jax.analysis import profile_model
from samu_jax.data.memory import MEMORY_TASKS
from samu_jax.errors import UserError
from samu_jax.ops.sharding import split_batch
from samu_jax.training import learner
from samu_jax.training.config import CAUSAL, POSITIVE, Rule, cell_settings, locked, one_of
from samu_jax.training.findings import Classes, Findings, OnFindings, Values, sequences_to_profile
from samu_jax.training.learner import Metrics, SavedRun, Seed, State, Task

_key = learner.keys_for("parameters", "train", "dropout", "validation", "test")
_SCORED_EXAMPLES, _SCORED_TOKENS = 512, 2**16  # In all, and about how many tokens at once
_LONGEST = 2**20


def memory_config() -> ConfigDict:
    """Returns the defaults for the memory tasks; docs/language.md explains them."""
    return locked(
        task="memory",
        seed=0,
        steps=2000,
        batch_size=32,
        eval_every=250,
        checkpoint_every=1000,
        memory=dict(
            name="selective_copying", length=64, test_lengths="128,256,1024", symbols=16, copies=4
        ),
        model=dict(
            cell_settings(state_size=64, r_min=0.9, r_max=0.999, max_phase=math.pi / 10),
            width=32,
            layers=2,
            expansion=2,
            dropout=0.0,
            remat=False,
            bidirectional=False,
        ),
        optimizer=dict(learning_rate=1e-2, warmup_fraction=0.1, weight_decay=0.01, clip_norm=1.0),
    )


_RULES: dict[str, Rule] = {
    "memory.name": one_of(*MEMORY_TASKS),
    "memory.test_lengths": (
        "whole numbers with commas between",
        lambda x: not x or bool(re.fullmatch(r" *\d+ *(, *\d+ *)*", x)),
    ),
    "memory.symbols": ("2 or more", lambda x: x >= 2),
    "memory.copies": POSITIVE,
    "model.bidirectional": CAUSAL,
}


def _batches(seed: int, split: str, length: int) -> Array:
    """The keys of the scored examples, a batch in each row."""
    at_once = math.gcd(_SCORED_EXAMPLES, 2 ** (_SCORED_TOKENS // length).bit_length())
    return jax.random.split(_key(seed, split), _SCORED_EXAMPLES).reshape(-1, at_once)


class MemoryLearner(learner.Learner):
    """Sees new examples in every update."""

    splits = frozenset({"validation", "test"})

    def __init__(self, config: ConfigDict, horizon: int, stored: Metrics | None = None) -> None:
        self._config, settings = config, config.memory
        self._task = MEMORY_TASKS[settings.name](settings.symbols, settings.copies)
        self._longer = [int(length) for length in settings.test_lengths.split(",") if length]
        for length in (settings.length, *self._longer):
            self.check_length(length)
        outputs = 1 if self._task.vocabulary is None else settings.symbols
        self._model = learner.hawk(config, self._task.vocabulary, outputs)
        self.spec, self.state_bytes = self._model.spec, self._model.state_bytes
        self.scan_shape, self.most_devices = (config.batch_size, settings.length), config.batch_size
        self._descent = learner.Descent(config.optimizer, horizon, self.spec)
        self._compiled_update = learner.compile_update(self._update)

    def check_length(self, length: int) -> None:
        if not self._task.shortest <= length <= _LONGEST:
            raise UserError(
                f"the length {length} is outside this task's {self._task.shortest} to {_LONGEST}"
            )

    def metadata(self) -> dict[str, Any]:
        return {"fingerprints": {}}

    def unused_settings(self) -> dict[str, str]:
        name = self._config.memory.name
        keys = {
            "selective_copying": [],
            "induction_heads": ["copies"],
            "adding": ["copies", "symbols"],
        }
        return {f"memory.{key}": f"{name} has none" for key in keys[name]}

    def initial_state(self, seed: Seed) -> State:
        key = _key(seed, "parameters")
        inputs, _ = self._task.example(key, self._task.shortest)
        return self._descent.start(self._model.initial_params(key, inputs[None]))

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        return self._compiled_update(state, learner.seed_of(self._config), step)

    def validate(self, state: State) -> Metrics:
        return self.score(state["params"], self._config.seed, "validation", self.scan_shape[1])

    def report(self, state: State) -> Metrics:
        count = learner.parameter_count(state["params"])
        return self.test(state["params"], self._config.seed) | {"parameter_count": count}

    def test(self, params: Any, seed: int) -> Metrics:
        by_length = {str(n): self.score(params, seed, "test", n) for n in self._longer}
        return self.score(params, seed, "test", self.scan_shape[1]) | {"by_length": by_length}

    def score(self, params: Any, seed: int, split: str, length: int) -> Metrics:
        means = [self._scored(params, keys, length) for keys in _batches(seed, split, length)]
        loss, accuracy = np.mean(means, axis=0, dtype=float).tolist()
        if self._task.vocabulary is None:
            return {f"{split}_loss": loss, f"{split}_rmse": loss**0.5}
        return {f"{split}_loss": loss, f"{split}_accuracy": accuracy}

    def findings(self, params: Any, seed: int, length: int) -> Findings:
        batches, answer = _batches(seed, "test", length), jax.jit(self._answers, static_argnums=2)
        answers = zip(*(answer(params, keys, length, None) for keys in batches), strict=True)
        outputs, targets = map(np.concatenate, answers)
        errors: Classes | Values = Values(targets.ravel(), outputs.ravel())
        if self._task.vocabulary is not None:
            labels = [str(symbol) for symbol in range(outputs.shape[-1])]
            errors = Classes(labels, targets.ravel(), outputs.argmax(axis=-1).ravel())
        keys = batches.ravel()[: sequences_to_profile(length)]
        model = self._model.clone(remat=False)
        carry, inputs = model.initialize_carry(len(keys)), self._examples(keys, length)[0]
        profiles = profile_model(model, {"params": params}, carry, inputs)
        source = f"test examples of length {length}"
        return Findings(errors, f"{_SCORED_EXAMPLES} {source}", profiles, f"{len(keys)} {source}")

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def _scored(self, params: Any, keys: Array, length: int) -> tuple[Array, Array]:
        return self._loss(params, keys, length, None)

    def _examples(self, keys: Array, length: int) -> tuple[Array, Array]:
        return jax.vmap(lambda key: self._task.example(key, length))(keys)

    def _answers(
        self, params: Any, keys: Array, length: int, dropout_key: Array | None
    ) -> tuple[Array, Array]:
        """The outputs that have targets, and those targets."""
        examples = self._examples(keys, length)
        (inputs, targets), carry = split_batch((examples, self._model.initialize_carry(len(keys))))
        rngs = None if dropout_key is None else {"dropout": dropout_key}
        results: Any = self._model.apply(
            {"params": params}, carry, inputs, train=bool(rngs), rngs=rngs
        )
        return results[1][:, -targets.shape[1] :], targets

    def _loss(
        self, params: Any, keys: Array, length: int, dropout_key: Array | None
    ) -> tuple[Array, Array]:
        """Also returns the share of targets that are met."""
        outputs, targets = self._answers(params, keys, length, dropout_key)
        if self._task.vocabulary is None:
            return optax.squared_error(outputs[..., 0], targets).mean(), jnp.zeros(())
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, targets)
        return losses.mean(), (outputs.argmax(axis=-1) == targets).mean()

    def _update(self, state: State, seed: Seed, step: Array) -> tuple[State, Metrics]:
        key, dropout_key = (
            jax.random.fold_in(_key(seed, use), step) for use in ("train", "dropout")
        )
        count, length = self.scan_shape
        (loss, _), gradients = jax.value_and_grad(self._loss, has_aux=True)(
            state["params"], jax.random.split(key, count), length, dropout_key
        )
        return self._descent.step(state, loss, gradients, step)


def evaluate(
    run: SavedRun,
    *,
    length: int | None = None,
    seed: int | None = None,
    on_findings: OnFindings = None,
) -> Metrics:
    task = MemoryLearner(run.config, run.metadata["horizon"])
    if length is not None:
        task.check_length(length)
    params = run.restore({"params": jax.eval_shape(task.initial_state, 0)["params"]})["params"]
    seed = run.config.seed if seed is None else seed
    if on_findings:
        on_findings(task.findings(params, seed, length or run.config.memory.length))
    return task.test(params, seed) if length is None else task.score(params, seed, "test", length)


TASK = Task(memory_config, _RULES, MemoryLearner, evaluate)
