"""Classification and regression of time series, and of their steps."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from samu_jax import data
from samu_jax.data import arrays
from samu_jax.data import predictions as predictions_file
from samu_jax.data.features import traced_features
from samu_jax.data.sources import kind_of
from samu_jax.data.splits import units_of
from samu_jax.errors import UserError
from samu_jax.models import SeriesModel
from samu_jax.models.series import cropped
from samu_jax.paths import user_path
from samu_jax.training.findings import Classes, Findings, Values, sequences_to_profile
from samu_jax.training.progress import show_data
from samu_jax.training.supervised import Supervised, named_for
from samu_jax.training.task import Metrics, State
from samu_jax.training.tasks import series_bank, series_files, series_settings


class Series(Supervised):
    """Fits a class or some numbers to each series, or to each of its steps."""

    name, settings = "series", series_settings.SETTINGS
    heads, fixed = ("head", "bank"), ("bank",)

    @functools.cached_property
    def files(self) -> series_files.Splits:
        return series_files.Splits(self.config, self.stored, self.parent)

    @functools.cached_property
    def encoding(self) -> data.Encoding:
        return data.Encoding(**self.stored["encoding"]) if self.stored else self.files.encoding

    @functools.cached_property
    def model(self) -> SeriesModel:
        model, known = self.config.model, self.encoding
        shape = {key: model[key] for key in ("width", "layers", "bidirectional", "dropout")}
        if model.stride and not known.per_step:
            longest = known.longest_at_first or known.longest
            shape["stride"] = max(model.stride, math.ceil(longest / model.most_tokens))
        shape |= dict(channels=known.channels, own_scale=self._own_scale)
        shape["filters"] = model.filters * self._classifies_measurements
        tokens = (known.vocabulary,) * known.channels if known.vocabulary else ()
        return SeriesModel(
            self.spec, known.outputs, vocabularies=tokens, per_step=known.per_step, **shape
        )

    @property
    def higher_is_better(self) -> bool:  # type: ignore[override]
        return self.encoding.labels is not None

    @property
    def score(self) -> str:  # type: ignore[override]
        return "accuracy" if self.higher_is_better else "rmse"

    @property
    def splits(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(self._encoded) - {"train"}

    @property
    def scan_shape(self) -> tuple[int, int]:
        count, length, _ = self._encoded["train"].inputs.shape
        return min(self.config.batch_size, count), self.model.tokens(length)

    @property
    def labels(self) -> list | None:
        """Whole numbers stay numbers, except in a `.ts` file, whose labels are words."""
        labels = self.encoding.labels
        if labels and kind_of(self.config.data.train) != "ts":
            return arrays.as_written(labels)
        return labels

    @property
    def channels(self) -> list[str] | None:
        return self.encoding.channel_names

    def initial_params(self, key: Array) -> Any:
        example = jnp.zeros((1, 1, self.encoding.features), jnp.float32), jnp.ones(1, jnp.int32)
        return self.model.clone(spec=self.spec.for_init()).init(key, *example)["params"]

    def fitted(self, params: Any) -> dict[str, Any]:
        if "bank" not in params:
            return {}
        train, file = self._encoded["train"], self.files.train
        train = train._replace(inputs=train.inputs[..., : self.encoding.channels])
        units, seen = np.zeros(len(file.series), int), series_files.trained_on(self.parent)
        for number, members in enumerate(units_of(file)):
            units[members] = number
        is_new = np.array([series.digest() not in seen for series in file.series])
        return {"bank": series_bank.fitted(params["bank"], train, units, is_new, self.config.seed)}

    def batch(self, step: int) -> data.Encoded:
        train = self._encoded["train"]
        return train.take(
            data.batch_indices(len(train.lengths), self.scan_shape[0], self.config.seed, step)
        )

    def loss(self, params: Any, batch: Any, key: Array) -> Array:
        inputs, lengths, targets = batch
        if (crop := self.config.model.crop) and self._classifies_measurements:
            inputs = cropped(inputs, lengths, crop, jax.random.fold_in(key, 0))
        outputs: Any = self.model.apply(
            {"params": params}, inputs, lengths, train=True, rngs={"dropout": key}
        )
        if self.encoding.labels is None:
            is_known = ~jnp.isnan(targets)
            losses = optax.squared_error(outputs, jnp.nan_to_num(targets))
        else:
            is_known, one_hot = (
                jnp.asarray(targets) >= 0,
                jax.nn.one_hot(targets, outputs.shape[-1]),
            )
            smoothed = optax.smooth_labels(one_hot, self.config.optimizer.label_smoothing)
            losses = optax.softmax_cross_entropy(outputs, smoothed)
        return losses.sum(where=is_known) / jnp.maximum(is_known.sum(), 1)

    def weight(self, batch: Any) -> Array:
        return (batch.targets >= 0 if self.encoding.labels else ~jnp.isnan(batch.targets)).sum()

    def scores(self, params: Any, split: str) -> Metrics:
        return self._scores(
            self._outputs(params, self._encoded[split]), self._encoded[split].targets
        )

    def predict(self, params: Any, x: Any, lengths: Any = None, times: Any = None) -> Any:
        """Labels, or numbers in the targets' own units."""
        outputs, is_real = self._outputs_of_arrays(params, x, lengths, times)
        if self.labels is None:
            return arrays.numbers(self.encoding.in_own_units(outputs), is_real)
        return arrays.labels(self.labels, outputs.argmax(axis=-1), is_real)

    def predict_proba(self, params: Any, x: Any, lengths: Any = None, times: Any = None) -> Any:
        if self.labels is None:
            raise UserError("this run predicts numbers, which have no probabilities")
        outputs, is_real = self._outputs_of_arrays(params, x, lengths, times)
        softmax: Any = special.softmax if isinstance(outputs, np.ndarray) else jax.nn.softmax
        return arrays.padded(softmax(outputs, axis=-1), is_real)

    def metadata(self) -> dict[str, Any]:
        own = {"encoding": dataclasses.asdict(self.encoding), "own_scale": self._own_scale}
        return own | self.files.metadata()

    def fingerprints(self) -> dict[str, str | None]:
        return self.files.fingerprints()

    def summary(self) -> dict[str, Any]:
        return self.files.summary() | self._tokens(self.files.whole)

    def unused_settings(self) -> dict[str, str]:
        unused = self.files.unused_settings()
        if not self.model.stride:
            unused["model.most_tokens"] = "model.stride is 0"
        if self.encoding.per_step and self.config.model.stride:
            unused["model.stride"] = "each step has a label, and so is a token"
        if self.encoding.labels is None and self.config.optimizer.label_smoothing:
            unused["optimizer.label_smoothing"] = "the targets are numbers"
        for key in () if self._classifies_measurements else ("filters", "own_scale", "crop"):
            unused[f"model.{key}"] = "it is for measurements, with one class for a whole series"
        return unused

    def keeps_head(self) -> bool:
        known = (self.parent or {}).get("encoding")
        return bool(known) and self.encoding.has_outputs_of(data.Encoding(**known))  # type: ignore[arg-type]

    def evaluate(
        self,
        state: State,
        report: bool = False,
        source: str | Path | None = None,
        predictions: str | Path | None = None,
        labelled: bool | None = None,
    ) -> Metrics:
        file = self._file_to_score(source, labelled, needs_targets=not (predictions or report))
        series, trained_on = self.encoding.encode(file), series_files.trained_on(self.stored)
        summary = series_files.describe(file) | series_files.caveats(file, trained_on)
        show_data(summary := summary | self._tokens(file))
        outputs = self._outputs(state["params"], series)
        result = named_for(
            "test", self._scores(outputs, series.targets) if file.has_targets else {}
        )
        result["data"] = summary
        if predictions:
            predictions_file.write(user_path(predictions), file, self.encoding, outputs)
            result["predictions"] = str(predictions)
        if report:
            name = Path(source or self.config.data.test).name or "the test split"
            result["findings"] = self._findings(state["params"], series, outputs, name)
        return result

    @property
    def _classifies_measurements(self) -> bool:
        known = self.encoding
        return known.labels is not None and not (known.per_step or known.vocabulary)

    @property
    def _own_scale(self) -> bool:
        """In fine-tuning it goes with the weights, as the rest of the normalisation does."""
        if record := self.stored or self.parent:
            return record.get("own_scale", False)
        return self.config.model.own_scale and self._classifies_measurements

    @functools.cached_property
    def _encoded(self) -> dict[str, data.Encoded]:
        parts = {name: getattr(self.files, name) for name in ("train", "validation", "test")}
        return {name: self.encoding.encode(x) for name, x in parts.items() if x and x.has_targets}

    def _tokens(self, file: data.SeriesSet) -> dict[str, Any]:
        counts = [self.model.tokens(len(series.values)) for series in file.series]
        return {
            "stride": self.model.stride or 1,
            "tokens": series_files.span(min(counts), max(counts)),
        }

    def _outputs(self, params: Any, series: data.Encoded) -> np.ndarray:
        compiled, most = functools.partial(self.compiled_outputs, params), self.config.batch_size
        return series.in_batches(compiled, max(most, 32)).astype(np.float64)

    def _outputs_of_arrays(self, params: Any, x: Any, lengths: Any, times: Any) -> tuple[Any, Any]:
        """With an output for each step, also which steps aren't padding."""
        x, lengths, times = arrays.checked(
            self.encoding, x, lengths, times, self.config.data.time_axis
        )
        if any(isinstance(array, jax.core.Tracer) for array in (x, lengths, times)):
            inputs, lengths = traced_features(self.encoding, x, lengths, times)
            outputs, steps = self.outputs(params, inputs, lengths), jnp.arange(x.shape[1])
        else:
            series = self.encoding.encode(arrays.series_set(x, lengths, times), x.shape[1])
            outputs, lengths = self._outputs(params, series), series.lengths
            steps = np.arange(x.shape[1])  # type: ignore[assignment]
        return outputs, steps[None] < lengths[:, None] if self.encoding.per_step else None

    def _scores(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
        """The loss and the accuracy, or the loss and the RMSE in the targets' own units."""
        known = self.encoding
        if known.labels:
            logits, targets = outputs[targets >= 0], targets[targets >= 0]
            losses = special.logsumexp(logits, axis=1) - logits[np.arange(len(targets)), targets]
            return {"loss": losses.mean(), "accuracy": np.mean(logits.argmax(axis=1) == targets)}
        squares = np.ma.masked_invalid(np.where(np.isnan(targets), np.nan, outputs - targets) ** 2)
        squares.mask = np.isnan(targets)  # A diverged model's NaN must show.
        own = (squares * np.square(known.target_scale)).reshape(-1, known.outputs)
        each = zip(known.target_names or (), own.mean(axis=0) ** 0.5, strict=False)
        scores = {f"rmse_{name}": x for name, x in each if x is not np.ma.masked}
        return {"loss": squares.mean(), "rmse": own.mean() ** 0.5, **scores}

    def _file_to_score(
        self, source: str | Path | None, labelled: bool | None, needs_targets: bool
    ) -> data.SeriesSet:
        config, known = self.config, self.encoding
        if source:
            # Wrongly taken for labels, a file's first values are no known classes, but are numbers.
            is_presumed = needs_targets and known.labels is not None
            file = series_files.read(config, str(source), known, labelled, is_presumed)
            if needs_targets and not file.has_targets:
                raise UserError(f"{source} has no labels to score; name a file with --predictions")
            return file
        if labelled is not None:
            raise UserError("--labelled and --nolabelled are about the file that --data names")
        if config.data.test:
            file = series_files.read(config, config.data.test, known, presumed_labelled=True)
            self.check_unchanged("data.test", file.fingerprint())
            return file
        if config.data.test_fraction:
            self.check_unchanged("data.train", self.files.whole.fingerprint())
        if not (config.data.test_fraction and self.files.test):
            raise UserError("the run has no test data: name a file with --data")
        return self.files.test

    def _findings(
        self, params: Any, series: data.Encoded, outputs: np.ndarray, name: str
    ) -> Findings:
        known, targets = self.encoding, series.targets
        errors: Classes | Values
        if known.labels:
            errors = Classes(known.labels, targets[targets >= 0], outputs.argmax(-1)[targets >= 0])
        else:
            errors = Values(
                *(known.in_own_units(x)[~np.isnan(targets)] for x in (targets, outputs))
            )
        count = sequences_to_profile(self.model.tokens(series.inputs.shape[1]))
        sample = series.take(np.random.default_rng(0).permutation(len(outputs))[:count])
        profiled_on = f"{len(sample.lengths)} series of {name}"
        if (stride := self.model.stride) > 1:
            profiled_on += f". A token is {stride} steps of a series"
        profiles = self.profiles(params, sample.inputs, sample.lengths)
        return Findings(errors if len(errors.targets) else None, name, profiles, profiled_on)
