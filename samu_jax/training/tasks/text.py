"""A byte-level language model of any file."""

import codecs
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from samu_jax.analysis import profile_model
from samu_jax.data import text
from samu_jax.errors import UserError
from samu_jax.models import Hawk, generate
from samu_jax.ops.sharding import split_batch
from samu_jax.training import learner
from samu_jax.training.config import CAUSAL, FRACTION, POSITIVE, Rule, cell_settings, locked
from samu_jax.training.findings import Classes, Findings, OnFindings, sequences_to_profile
from samu_jax.training.learner import Metrics, SavedRun, Seed, State, Task
from samu_jax.training.progress import show_data

_BYTES = 256
_SCORED_STREAMS, _SCORED_CHUNK, _SHORTEST_STREAM = 16, 256, 4096
_MOST_VALIDATED = 2**18


def text_config() -> ConfigDict:
    """Returns the defaults for a language model; docs/language.md explains them."""
    return locked(
        task="text",
        seed=0,
        steps=1500,
        batch_size=16,
        eval_every=250,
        checkpoint_every=500,
        data=dict(train="", test="", test_fraction=0.1, validation_fraction=0.02, length=128),
        model=dict(
            cell_settings(state_size=128, r_min=0.5, r_max=0.99, max_phase=math.pi / 4),
            width=128,
            layers=2,
            expansion=2,
            dropout=0.0,
            remat=False,
            bidirectional=False,
        ),
        optimizer=dict(learning_rate=5e-3, warmup_fraction=0.05, weight_decay=0.2, clip_norm=1.0),
    )


_RULES: dict[str, Rule] = {
    "data.train": ("the path of a text file", bool),
    "data.test_fraction": FRACTION,
    "data.validation_fraction": FRACTION,
    "data.length": POSITIVE,
    "model.bidirectional": CAUSAL,
}


def _corpus(config: ConfigDict) -> text.Corpus:
    test_fraction = 0 if config.data.test else config.data.test_fraction
    content = text.read_bytes(config.data.train)
    return text.split_corpus(content, config.data.validation_fraction, test_fraction)


def _initial_params(model: Hawk, key: Array) -> Any:
    return model.initial_params(key, jnp.zeros((1, 1), jnp.int32))


@functools.partial(jax.jit, static_argnums=0)
def _nats(model: Hawk, params: Any, carry: Any, inputs: Array, targets: Array) -> tuple[Any, Array]:
    """Negative targets are padding."""
    outputs: Any = model.apply({"params": params}, carry, inputs)
    losses = optax.softmax_cross_entropy_with_integer_labels(outputs[1], jnp.maximum(targets, 0))
    return outputs[0], losses.sum(where=targets >= 0)


def score(model: Hawk, params: Any, content: np.ndarray, split: str) -> Metrics:
    """Predicts each byte but the first once, in a few long streams that each start afresh."""
    if (count := len(content) - 1) < 1:
        return {}
    streams = min(_SCORED_STREAMS, math.ceil(count / _SHORTEST_STREAM))
    length = math.ceil(count / streams / _SCORED_CHUNK) * _SCORED_CHUNK
    carry, totals = model.initialize_carry(streams), []
    for start in range(0, length, _SCORED_CHUNK):
        places = np.arange(streams)[:, None] * length + start + np.arange(_SCORED_CHUNK)
        inputs, targets = (content.take(places + i, mode="clip").astype(np.int32) for i in (0, 1))
        carry, total = _nats(model, params, carry, inputs, np.where(places < count, targets, -1))
        totals.append(total)
    nats = sum(map(float, totals))  # Only now, so that the device never waits for a chunk.
    return {f"{split}_loss": nats / count, f"{split}_bits_per_byte": nats / count / math.log(2)}


class TextLearner(learner.Learner):
    """Learns from random windows of the text, each from a fresh carry."""

    def __init__(self, config: ConfigDict, horizon: int, stored: Metrics | None = None) -> None:
        for source in () if stored else filter(None, [config.data.train, config.data.test]):
            text.check_is_text(source)
        self._config, self._corpus = config, _corpus(config)
        if len(self._corpus.train) <= config.data.length:
            raise UserError(
                f"{config.data.train} leaves {len(self._corpus.train)} bytes to train on, but "
                f"config.data.length is {config.data.length}"
            )
        self._test = text.read_bytes(config.data.test) if config.data.test else self._corpus.test
        if not stored and text.fingerprint(self._test) == self._corpus.fingerprint:
            raise UserError(f"config.data.test has the same text as {config.data.train}")
        held_out = {"validation": self._corpus.validation, "test": self._test}
        self.splits = frozenset(name for name, content in held_out.items() if len(content) > 1)
        self._model = learner.hawk(config, _BYTES, _BYTES)
        self.spec, self.state_bytes = self._model.spec, self._model.state_bytes
        self.scan_shape, self.most_devices = (
            (config.batch_size, config.data.length),
            config.batch_size,
        )
        self._descent = learner.Descent(config.optimizer, horizon, self.spec)
        self._compiled_update = learner.compile_update(self._update)

    def metadata(self) -> dict[str, Any]:
        test = text.fingerprint(self._test) if self._config.data.test else None
        return {"fingerprints": {"data.train": self._corpus.fingerprint, "data.test": test}}

    def summary(self) -> dict[str, Any]:
        corpus, (windows, length) = self._corpus, self.scan_shape
        sizes = map(len, [corpus.train, corpus.validation, self._test])
        found = {
            "read": Path(self._config.data.train).name,
            "splits": "{:,} bytes to train on, {:,} to validate and {:,} to test".format(*sizes),
            "tokens": f"bytes, in {windows} windows of {length} for each update",
        }
        if self._config.data.test and (share := text.share_within(self._test, corpus.train)):
            found["test_text_in_training"] = f"about {share:.0%}"
        return found

    def unused_settings(self) -> dict[str, str]:
        is_unused = self._config.data.test and self._config.data.test_fraction
        return {"data.test_fraction": "there is a test file"} if is_unused else {}

    def initial_state(self, seed: Seed) -> State:
        return self._descent.start(_initial_params(self._model, jax.random.key(seed)))

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        batch = text.windows(self._corpus.train, *self.scan_shape, self._config.seed, step)
        return self._compiled_update(
            state, batch.astype(np.int32), learner.seed_of(self._config), step
        )

    def validate(self, state: State) -> Metrics:
        content = self._corpus.validation[:_MOST_VALIDATED]
        return score(self._model, state["params"], content, "validation")

    def report(self, state: State) -> Metrics:
        return {
            **score(self._model, state["params"], self._test, "test"),
            **self.validate(state),
            "parameter_count": learner.parameter_count(state["params"]),
        }

    def _update(self, state: State, batch: Array, seed: Seed, step: Array) -> tuple[State, Metrics]:
        batch, carry = split_batch((batch, self._model.initialize_carry(len(batch))))
        rngs = {"dropout": jax.random.fold_in(jax.random.key(seed), step)}

        def loss_of(params: Any) -> Array:
            variables = {"params": params}
            outputs: Any = self._model.apply(variables, carry, batch[:, :-1], train=True, rngs=rngs)
            return optax.softmax_cross_entropy_with_integer_labels(outputs[1], batch[:, 1:]).mean()

        loss, gradients = jax.value_and_grad(loss_of)(state["params"])
        return self._descent.step(state, loss, gradients, step)


def evaluate(
    run: SavedRun,
    *,
    source: str | Path | None = None,
    prompt: str | None = None,
    length: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    on_text: Callable[[str], Any] = len,
    on_findings: OnFindings = None,
) -> Metrics:
    """Scores a file; or with a prompt, continues it and passes each new piece to `on_text`."""
    if prompt is None and (length, temperature, seed) != (None, None, None):
        raise UserError("--length, --temperature and --seed are for generating, with --prompt")
    if temperature == 0 and seed is not None:
        raise UserError("--seed would have no effect, since --temperature is 0")
    length, temperature = (
        500 if length is None else length,
        0.8 if temperature is None else temperature,
    )
    if length < 0 or not 0 <= temperature < math.inf:
        raise UserError(
            f"--length is {length} and --temperature {temperature}; both must be 0 or more"
        )
    if (source or on_findings) and prompt is not None:
        raise UserError("--prompt continues a text, so it goes with neither --data nor --report")
    model = learner.hawk(run.config, _BYTES, _BYTES)
    shapes = {"params": jax.eval_shape(lambda: _initial_params(model, jax.random.key(0)))}
    if prompt is None:
        content = _test_bytes(run, source)
        summary = {"read": Path(source or run.config.data.test or run.config.data.train).name}
        show_data(summary := summary | {"tokens": f"{len(content):,} bytes"})
        params = run.restore(shapes)["params"]
        if on_findings:
            on_findings(_findings(model, params, content, run.config.data.length))
        return score(model, params, content, "test") | {"data": summary}

    start = (prompt or "\n").encode(errors="surrogateescape")
    tokens = generate(
        model, run.restore(shapes)["params"], start, jax.random.key(seed or 0), temperature
    )
    pieces = (bytes([token]) for token in itertools.islice(tokens, length))
    shown = []
    for piece in itertools.chain([prompt], codecs.iterdecode(pieces, "utf-8", "replace")):
        on_text(piece)
        shown.append(piece)
    return {"text": "".join(shown)}


def _findings(model: Hawk, params: Any, content: np.ndarray, length: int) -> Findings:
    length = min(length, len(content) - 1)
    if length < 1:
        raise UserError("a report needs at least two bytes of text")
    count = min(sequences_to_profile(length), (len(content) - 1) // length)
    starts = np.linspace(0, len(content) - length - 1, count).astype(int)
    windows = content[starts[:, None] + np.arange(length + 1)].astype(np.int32)
    call = {"params": params}, model.initialize_carry(count), windows[:, :-1]
    outputs: Any = jax.jit(model.apply)(*call)
    labels = [repr(bytes([byte]))[2:-1].replace(" ", "␣") for byte in range(_BYTES)]
    errors = Classes(labels, windows[:, 1:].ravel(), np.ravel(outputs[1].argmax(axis=-1)))
    source = f"{count} windows of {length} bytes from across the test text"
    return Findings(errors, source, profile_model(model.clone(remat=False), *call), source)


def _test_bytes(run: SavedRun, source: str | Path | None) -> np.ndarray:
    if source:
        text.check_is_text(str(source))
        return text.read_bytes(str(source))
    if run.config.data.test:
        content = text.read_bytes(run.config.data.test)
        run.check_unchanged("data.test", text.fingerprint(content))
        return content
    corpus = _corpus(run.config)
    run.check_unchanged("data.train", corpus.fingerprint)
    if len(corpus.test) < 2:
        raise UserError("the run has no test data: name a file with --data")
    return corpus.test


TASK = Task(text_config, _RULES, TextLearner, evaluate, ("data.train", "data.test"))
