"""A byte-level language model of any text."""

import codecs
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from samu_jax.data import text
from samu_jax.errors import UserError
from samu_jax.models import Hawk, generate
from samu_jax.training.findings import Classes, Findings, sequences_to_profile
from samu_jax.training.progress import show_data
from samu_jax.training.settings import FORWARD, FRACTION, HAWK, POSITIVE, Setting, with_defaults
from samu_jax.training.supervised import named_for
from samu_jax.training.task import Metrics, State
from samu_jax.training.tasks.causal import Causal

_BYTES = 256
_SCORED_STREAMS, _SCORED_CHUNK, _SHORTEST_STREAM = 16, 256, 4096
_MOST_VALIDATED = 2**18


@functools.partial(jax.jit, static_argnums=0)
def _nats(model: Hawk, params: Any, carry: Any, inputs: Array, targets: Array) -> tuple[Any, Array]:
    """Negative targets are padding."""
    outputs: Any = model.apply({"params": params}, carry, inputs)
    losses = optax.softmax_cross_entropy_with_integer_labels(outputs[1], jnp.maximum(targets, 0))
    return outputs[0], losses.sum(where=targets >= 0)


def score(model: Hawk, params: Any, content: np.ndarray) -> Metrics:
    """Predicts each byte but the first once, in a few long streams that each start afresh."""
    count = len(content) - 1
    streams = min(_SCORED_STREAMS, math.ceil(count / _SHORTEST_STREAM))
    length = math.ceil(count / streams / _SCORED_CHUNK) * _SCORED_CHUNK
    carry, totals = model.initialize_carry(streams), []
    for start in range(0, length, _SCORED_CHUNK):
        places = np.arange(streams)[:, None] * length + start + np.arange(_SCORED_CHUNK)
        inputs, targets = (content.take(places + i, mode="clip").astype(np.int32) for i in (0, 1))
        carry, total = _nats(model, params, carry, inputs, np.where(places < count, targets, -1))
        totals.append(total)
    nats = sum(map(float, totals))  # Only now, so that the device never waits for a chunk.
    return {"loss": nats / count, "bits_per_byte": nats / count / math.log(2)}


class Text(Causal):
    """Learns from random windows of the text, each from a fresh carry."""

    name, score = "text", "bits_per_byte"
    settings = with_defaults(
        {
            **Causal.settings,
            **HAWK,
            **FORWARD,
            "data.train": Setting(
                "", "A text file.", ("the path of a text file", bool), is_file=True
            ),
            "data.test": Setting("", "Another, to score at the end.", is_file=True),
            "data.test_fraction": Setting(
                0.1, "With no test file, this last part of the text is scored.", FRACTION
            ),
            "data.validation_fraction": Setting(
                0.02, "The last part of the rest. Its first 256 KiB are scored.", FRACTION
            ),
            "data.length": Setting(128, "The bytes in each random window of an update.", POSITIVE),
        },
        {
            "steps": 1500,
            "batch_size": 16,
            "model.activation": "none",
            "model.state_size": 128,
            "model.width": 128,
            "model.r_min": 0.5,
            "model.r_max": 0.99,
            "model.max_phase": math.pi / 4,
            "optimizer.learning_rate": 5e-3,
            "optimizer.warmup_fraction": 0.05,
            "optimizer.weight_decay": 0.2,
        },
    )

    @functools.cached_property
    def model(self) -> Hawk:
        return self.hawk(_BYTES, _BYTES)

    @property
    def scan_shape(self) -> tuple[int, int]:
        return self.config.batch_size, self.config.data.length

    @property
    def splits(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(x for x in ("validation", "test") if len(self._held_out(x)) > 1)

    def initial_params(self, key: Array) -> Any:
        return self.model.initial_params(key, jnp.zeros((1, 1), jnp.int32))

    def batch(self, step: int) -> np.ndarray:
        return text.windows(self._corpus.train, *self.scan_shape, self.config.seed, step).astype(
            np.int32
        )

    def loss(self, params: Any, batch: Array, key: Array) -> Array:
        logits = self.outputs(params, batch[:, :-1], key)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

    def scores(self, params: Any, split: str) -> Metrics:
        return score(self.model, params, self._held_out(split))

    def fingerprints(self) -> dict[str, str | None]:
        test = text.fingerprint(self._test_file) if self.config.data.test else None
        if test == self._corpus.fingerprint and not self.stored:
            raise UserError(f"config.data.test has the same text as {self.config.data.train}")
        return {"data.train": self._corpus.fingerprint, "data.test": test}

    def summary(self) -> dict[str, Any]:
        corpus, test, (windows, length) = self._corpus, self._held_out("test"), self.scan_shape
        sizes = map(len, [corpus.train, corpus.validation, test])
        found = {
            "read": Path(self.config.data.train).name,
            "splits": "{:,} bytes to train on, {:,} to validate and {:,} to test".format(*sizes),
            "tokens": f"bytes, in {windows} windows of {length} for each update",
        }
        if share := text.share_within(test, corpus.train):
            found["test_text_in_training"] = f"about {share:.0%}"
        return found

    def unused_settings(self) -> dict[str, str]:
        is_unused = self.config.data.test and self.config.data.test_fraction
        return {"data.test_fraction": "there is a test file"} if is_unused else {}

    def generate(
        self,
        params: Any,
        prompt: str,
        length: int = 500,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        index: int = 0,
    ) -> Iterator[str]:
        """The continuation, piece by piece. Each `index` has a sample of its own."""
        if min(length, top_k) < 0 or not (0 <= temperature < math.inf and 0 < top_p <= 1):
            raise UserError(
                "length, temperature and top_k must be 0 or more, and top_p above 0 and at most 1"
            )
        key = jax.random.fold_in(jax.random.key(seed), index) if index else jax.random.key(seed)
        start = (prompt or "\n").encode(errors="surrogateescape")
        tokens = generate(self.model, params, start, key, temperature, top_k, top_p)
        pieces = (bytes([token]) for token in itertools.islice(tokens, length))
        return codecs.iterdecode(pieces, "utf-8", "replace")

    def evaluate(
        self,
        state: State,
        report: bool = False,
        source: str | Path | None = None,
        prompt: str | None = None,
        on_text: Callable[[str], Any] = len,
        length: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Metrics:
        """Scores a file; or with a prompt, continues it and passes each new piece to `on_text`."""
        given = dict(length=length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        sampling: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        if prompt is None:
            if sampling:
                raise UserError(f"--{min(sampling)} is for generating, with --prompt")
            return self._score_file(state["params"], source, report)
        if source or report:
            raise UserError(
                "--prompt continues a text, so it goes with neither --data nor --report"
            )
        if temperature == 0 and (idle := sampling.keys() - {"length", "temperature"}):
            raise UserError(f"--{min(idle)} would have no effect, since --temperature is 0")
        shown = []
        for piece in itertools.chain([prompt], self.generate(state["params"], prompt, **sampling)):
            on_text(piece)
            shown.append(piece)
        return {"text": "".join(shown)}

    @functools.cached_property
    def _corpus(self) -> text.Corpus:
        files = self.config.data
        test_fraction = 0 if files.test else files.test_fraction
        corpus = text.split_corpus(
            self._read(files.train), files.validation_fraction, test_fraction
        )
        if len(corpus.train) <= files.length:
            raise UserError(
                f"{files.train} leaves {len(corpus.train)} bytes to train on, but "
                f"config.data.length is {files.length}"
            )
        return corpus

    @functools.cached_property
    def _test_file(self) -> np.ndarray:
        return self._read(self.config.data.test)

    def _read(self, source: str) -> np.ndarray:
        if not self.stored:
            text.check_is_text(source)
        return text.read_bytes(source)

    def _held_out(self, split: str) -> np.ndarray:
        if split == "validation":
            return self._corpus.validation[:_MOST_VALIDATED]
        return self._test_file if self.config.data.test else self._corpus.test

    def _score_file(self, params: Any, source: str | Path | None, report: bool) -> Metrics:
        files = self.config.data
        if source:
            text.check_is_text(str(source))
        elif files.test:
            self.check_unchanged("data.test", text.fingerprint(self._test_file))
        else:
            self.check_unchanged("data.train", self._corpus.fingerprint)
        if len(content := text.read_bytes(str(source)) if source else self._held_out("test")) < 2:
            raise UserError("the run has no test data: name a file with --data")
        name = Path(source or files.test or files.train).name
        show_data(summary := {"read": name, "tokens": f"{len(content):,} bytes"})
        result = named_for("test", score(self.model, params, content)) | {"data": summary}
        return result | {"findings": self._findings(params, content)} if report else result

    def _findings(self, params: Any, content: np.ndarray) -> Findings:
        length = min(self.config.data.length, len(content) - 1)
        count = min(sequences_to_profile(length), (len(content) - 1) // length)
        starts = np.linspace(0, len(content) - length - 1, count).astype(int)
        windows = content[starts[:, None] + np.arange(length + 1)].astype(np.int32)
        answers = self.compiled_outputs(params, windows[:, :-1]).argmax(axis=-1)
        labels = [repr(bytes([byte]))[2:-1].replace(" ", "␣") for byte in range(_BYTES)]
        errors = Classes(labels, windows[:, 1:].ravel(), np.ravel(answers))
        source = f"{count} windows of {length} bytes from across the test text"
        return Findings(errors, source, self.profiles(params, windows[:, :-1]), source)
