"""A language model of any text."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.data import documents, text, tokenizer
from samu_jax.data.sources import path_of
from samu_jax.errors import UserError
from samu_jax.models import Hawk, generate
from samu_jax.models.generation import ENDED
from samu_jax.training.findings import Classes, Findings, sequences_to_profile
from samu_jax.training.progress import show_data
from samu_jax.training.supervised import named_for
from samu_jax.training.task import Metrics, State
from samu_jax.training.tasks import text_settings
from samu_jax.training.tasks.causal import HawkTask
from samu_jax.training.tasks.text_scores import score

_MOST_VALIDATED = 2**18
_SPLITS = "train", "validation", "test"


class Text(HawkTask):
    """Learns from random windows of the tokens, each from a fresh carry."""

    name, settings = "text", text_settings.SETTINGS
    kept_files = (("data.tokenizer", tokenizer.FILE),)

    @functools.cached_property
    def tokenizer(self) -> tokenizer.Bytes:
        name = self.config.data.tokenizer
        return tokenizer.Pieces(name) if name else tokenizer.Bytes()

    @functools.cached_property
    def model(self) -> Hawk:
        size, head = self._vocabulary or self.tokenizer.size, self.config.model
        return self.hawk(size, size, tied=head.tied, logit_cap=head.logit_cap)

    @property
    def score(self) -> str:  # type: ignore[override]
        suffixes = {Path(self.config.data[split]).suffix.lower() for split in _SPLITS}
        return "perplexity" if self._vocabulary and suffixes & {*text.OF_IDS} else "bits_per_byte"

    @property
    def scan_shape(self) -> tuple[int, int]:
        return self.config.batch_size, self.config.data.length

    @property
    def splits(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(x for x in ("validation", "test") if len(self._part(x)) > 1)

    def initial_params(self, key: Array) -> Any:
        return self.model.initial_params(key, jnp.zeros((1, 1), jnp.int32))

    def batch(self, step: int) -> text.Batch:
        return self._part("train").windows(*self.scan_shape, self.config.seed, step)

    def loss(self, params: Any, batch: Any, key: Array) -> Array:
        hidden = self.outputs(params, batch.inputs, key, reset=batch.reset, method="hidden")
        return self.model.total_nats(params, hidden, batch.targets) / self.weight(batch).clip(1)

    def weight(self, batch: Any) -> Array:
        return (batch.targets >= 0).sum()

    def scores(self, params: Any, split: str) -> Metrics:
        return self._scores(params, self._part(split))

    def fingerprints(self) -> dict[str, str | None]:
        found = {f"data.{x}": self._file(x)[1] if self.config.data[x] else None for x in _SPLITS}
        if not self.stored:
            self._check_apart(found)
        ours = self.tokenizer.fingerprint
        if self.parent and ours != self.parent["fingerprints"].get("data.tokenizer"):
            raise UserError(
                f"config.init_from: {self.config.init_from} has other tokens; set data.tokenizer "
                f"to its {tokenizer.FILE}, or leave it out if there is none"
            )
        return found | {"data.tokenizer": ours}

    def kept_file(self, key: str) -> bytes:
        return self.tokenizer.content  # type: ignore[attr-defined]

    def summary(self) -> dict[str, Any]:
        parts, (windows, length) = list(map(self._part, _SPLITS)), self.scan_shape
        unit = "tokens" if self._vocabulary else "bytes"
        kind = f"{self._vocabulary:,} kinds" if self._vocabulary else "bytes"
        found = {
            "read": Path(self.config.data.train).name,
            "splits": "{1:,} {0} to train on, {2:,} to validate and {3:,} to test".format(
                unit, *map(len, parts)
            ),
            "tokens": f"{kind}, in {windows} windows of {length} for each update",
        }
        if len(parts[0]) <= length:
            raise UserError(
                f"{self.config.data.train} leaves {len(parts[0])} {unit} to train on, but "
                f"config.data.length is {length}"
            )
        for split, part in zip(_SPLITS[1:], parts[1:], strict=True):
            if share := text.share_within(part, parts[0]):
                found[f"{split}_text_in_training"] = f"about {share:.0%}"
        return found

    def unused_settings(self) -> dict[str, str]:
        files = self.config.data
        given = (x for x in ("validation", "test") if files[x] and files[f"{x}_fraction"])
        return super().unused_settings() | {
            f"data.{x}_fraction": f"there is a {x} file" for x in given
        }

    def generate(
        self,
        params: Any,
        prompts: Sequence[str],
        length: int = 500,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop: str | None = None,
    ) -> list[Iterator[str]]:
        """Each prompt's continuation, piece by piece."""
        if min(length, top_k) < 0 or not (0 <= temperature < math.inf and 0 < top_p <= 1):
            raise UserError(
                "length, temperature and top_k must be 0 or more, and top_p above 0 and at most 1"
            )
        own = self.tokenizer
        if self._vocabulary and not self.config.data.tokenizer:
            raise UserError("this model has token ids and no tokenizer, so it can't read a prompt")
        opening = [] if own.start is None else [own.start]
        starts = [opening + self._encoded(x) or self._encoded("\n") for x in prompts]
        if len(ends := [own.end] if stop is None else self._encoded(stop)) != 1:
            raise UserError(f"stop is {stop!r}, which is {len(ends)} tokens, but must be one")
        key, sampling = jax.random.key(seed), (length, temperature, top_k, top_p, ends[0])
        bursts = itertools.tee(generate(self.model, params, starts, key, *sampling), len(starts))

        def tokens(index: int) -> Iterator[int]:
            every = itertools.chain.from_iterable(burst[index] for burst in bursts[index])
            return itertools.takewhile(lambda token: token != ENDED, every)

        return [own.decode(tokens(index), start) for index, start in enumerate(starts)]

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
        stop: str | None = None,
    ) -> Metrics:
        """Scores a file; or with a prompt, continues it and passes each new piece to `on_text`."""
        given = dict(temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, stop=stop)
        sampling: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        if prompt is None:
            if sampling:
                raise UserError(f"--{min(sampling)} is for generating, with --prompt")
            return self._score_file(state["params"], source, length, report)
        if source or report:
            raise UserError(
                "--prompt continues a text, so it goes with neither --data nor --report"
            )
        if temperature == 0 and (idle := sampling.keys() - {"stop", "temperature"}):
            raise UserError(f"--{min(idle)} would have no effect, since --temperature is 0")
        sampling |= {} if length is None else {"length": length}
        shown, (pieces,) = [], self.generate(state["params"], [prompt], **sampling)
        for piece in itertools.chain([prompt], pieces):
            on_text(piece)
            shown.append(piece)
        return {"text": "".join(shown)}

    @functools.cached_property
    def _vocabulary(self) -> int:
        """0 for bytes."""
        given = self.config.data.vocabulary
        if not self.config.data.tokenizer:
            return given
        if 0 < given < self.tokenizer.size:
            raise UserError(
                f"config.data.vocabulary is {given}, but the tokenizer has "
                f"{self.tokenizer.size} ids"
            )
        return given or self.tokenizer.size

    @functools.cached_property
    def _file(self) -> Callable[[str], tuple[text.Tokens, str]]:
        """The tokens and the fingerprint of the file that a split's setting names."""
        is_raw = (self.stored or {}).get("began_in_format") == 2  # Which knew no documents
        return functools.cache(lambda split: self._read(self.config.data[split], is_raw))

    def _read(self, source: str, is_raw: bool = False) -> tuple[text.Tokens, str]:
        return text.read_tokens(source, self.tokenizer, self._vocabulary, is_raw)

    def _check_apart(self, fingerprints: dict[str, str | None]) -> None:
        files = {
            key: {file.resolve() for file in documents.files_of(path_of(self.config[key]))}
            for key, found in fingerprints.items()
            if found
        }
        for one, other in itertools.combinations(files, 2):
            if fingerprints[one] == fingerprints[other]:
                raise UserError(f"config.{other} has the same text as {self.config[one]}")
            if both := files[one] & files[other]:
                raise UserError(f"{min(both)} is in both config.{one} and {other}; move it")

    def _part(self, split: str) -> text.Tokens:
        """The test tokens are the training file's last, and the validation ones precede them."""
        files, most = self.config.data, _MOST_VALIDATED if split == "validation" else None
        if split != "train" and files[split]:
            return self._file(split)[0][:most]
        ends = [len(whole := self._file("train")[0])]
        for held in "test", "validation":
            ends.insert(
                0, ends[0] if files[held] else int(ends[0] * (1 - files[f"{held}_fraction"]))
            )
        return whole[slice(*[0, *ends][_SPLITS.index(split) :][:2])][:most]

    def _encoded(self, prompt: str) -> list[int]:
        errors = "replace" if self._vocabulary else "surrogateescape"
        return next(self.tokenizer.encode([prompt.encode(errors=errors)]))[0].tolist()

    def _scores(self, params: Any, tokens: text.Tokens, length: int | None = None) -> Metrics:
        # Over a long stream, global attention would take quadratic time, at places it never saw.
        own = self.config.data.length if self.model.is_global else None
        return score(self.model, params, tokens, length or own)

    def _score_file(
        self, params: Any, source: str | Path | None, length: int | None, report: bool
    ) -> Metrics:
        files, split = self.config.data, "test" if self.config.data.test else "train"
        if length is not None and length < 1:
            raise UserError(f"--length is {length}, but must be positive")
        if files[split] and not source:
            self.check_unchanged(f"data.{split}", self._file(split)[1])
        if not (source or files[split]) or (not source and len(self._part("test")) < 2):
            raise UserError("the run has no test data: name a file with --data")
        tokens = self._read(str(source))[0] if source else self._part("test")
        name, unit = Path(source or files[split]).name, "tokens" if self._vocabulary else "bytes"
        show_data(summary := {"read": name, "tokens": f"{len(tokens):,} {unit}"})
        result = named_for("test", self._scores(params, tokens, length)) | {"data": summary}
        return result | {"findings": self._findings(params, tokens)} if report else result

    def _findings(self, params: Any, tokens: text.Tokens) -> Findings:
        length = min(self.config.data.length, len(tokens) - 1)
        count = min(sequences_to_profile(length), (len(tokens) - 1) // length)
        batch = tokens.take(np.linspace(0, len(tokens) - length - 1, count).astype(int), length)

        @jax.jit
        def likeliest(params: Any) -> Array:
            hidden = self.outputs(params, batch.inputs, reset=batch.reset, method="hidden")
            head = functools.partial(self.model.apply, {"params": params}, method="logits")
            return jax.lax.map(lambda x: head(x).argmax(axis=-1), hidden.swapaxes(0, 1)).T  # type: ignore[union-attr]

        pairs = np.stack([batch.targets, likeliest(params)])[:, batch.targets >= 0]
        seen, classes = np.unique(pairs, return_inverse=True)
        has_names = self.config.data.tokenizer or not self._vocabulary
        labels = [self.tokenizer.label(x) if has_names else str(x) for x in seen.tolist()]
        source = f"{count} windows of {length} tokens from across the test text"
        profiles = self.profiles(params, batch.inputs, batch.reset)
        return Findings(Classes(labels, *classes.reshape(2, -1)), source, profiles, source)
