"""Classification and regression of time series."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from samu_jax import data
from samu_jax.analysis import profile_model
from samu_jax.data.layout import is_time_format
from samu_jax.data.predictions import write_predictions
from samu_jax.errors import UserError
from samu_jax.models import SeriesModel
from samu_jax.ops.sharding import split_batch
from samu_jax.paths import user_path
from samu_jax.training import learner
from samu_jax.training.config import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Rule,
    cell_settings,
    locked,
    one_of,
)
from samu_jax.training.findings import Classes, Findings, OnFindings, Values, sequences_to_profile
from samu_jax.training.learner import Metrics, SavedRun, Seed, State, Task
from samu_jax.training.progress import show_data
from samu_jax.training.tasks import series_files


def series_config() -> ConfigDict:
    """Returns the defaults for classification and regression; docs/series.md explains them."""
    return locked(
        task="series",
        seed=0,
        steps=2000,
        batch_size=32,
        eval_every=100,
        checkpoint_every=500,
        data=dict(
            train="",
            test="",
            test_fraction=0.2,
            validation_fraction=0.1,
            differences=False,
            **dataclasses.asdict(data.Layout()),
        ),
        model=dict(
            cell_settings(state_size=32, r_min=0.5, r_max=0.99, max_phase=math.pi / 2),
            width=32,
            layers=2,
            bidirectional=True,
            dropout=0.2,
            stride=0,
            most_tokens=128,
        ),
        optimizer=dict(
            learning_rate=1e-2,
            warmup_fraction=0.1,
            weight_decay=0.05,
            clip_norm=1.0,
            label_smoothing=0.1,
        ),
    )


_RULES: dict[str, Rule] = {
    "data.train": ("the path of a file of series", bool),
    "data.test_fraction": FRACTION,
    "data.target": one_of("auto", "class", "number"),
    "data.label_case": one_of("auto", "fold", "keep"),
    "data.decimal": one_of("auto", ".", ","),
    "data.time_format": (
        "auto, number, duration, ISO8601, or a format such as %d/%m/%Y",
        is_time_format,
    ),
    "data.time_axis": ("0 (by the shape), 1 or 2", lambda x: x in (0, 1, 2)),
    "model.stride": NOT_NEGATIVE,
    "model.most_tokens": POSITIVE,
    "data.validation_fraction": FRACTION,
}


class SeriesScorer:
    """The model that a config describes, and its scores on encoded series."""

    def __init__(self, config: ConfigDict, encoding: data.Encoding) -> None:
        shape = {k: config.model[k] for k in ("width", "layers", "bidirectional", "dropout")}
        if stride := config.model.stride:
            shape["stride"] = max(stride, math.ceil(encoding.longest / config.model.most_tokens))
        self.model = SeriesModel(learner.cell_spec(config), encoding.outputs, **shape)
        self.encoding, self._batch_size = encoding, config.batch_size
        self._predict = jax.jit(lambda params, *x: self.model.apply({"params": params}, *x))

    def initial_params(self, key: Array) -> Any:
        example = jnp.zeros((1, 1, self.encoding.features), jnp.float32), jnp.ones(1, jnp.int32)
        return self.model.clone(spec=self.model.spec.for_init()).init(key, *example)["params"]

    def labelled(self, file: data.SeriesSet) -> data.Encoded:
        has_target = [series.target is not None for series in file.series]
        return self.encoding.encode(file.subset(np.flatnonzero(has_target)))

    def tokens(self, file: data.SeriesSet) -> dict[str, Any]:
        """What the cells see of it."""
        counts = [self.model.tokens(len(series.values)) for series in file.series]
        return {
            "stride": self.model.stride or 1,
            "tokens": series_files.span(min(counts), max(counts)),
        }

    def outputs(self, params: Any, series: data.Encoded) -> np.ndarray:
        count = len(series.targets)
        size = min(count, max(self._batch_size, 32))
        # The last batch wraps round, so that one shape is compiled.
        batches = (series.take(np.arange(i, i + size) % count) for i in range(0, count, size))
        outputs = np.concatenate([self._predict(params, b.inputs, b.lengths) for b in batches])
        return outputs[:count].astype(np.float64)

    def predictions(self, params: Any, series: data.Encoded) -> dict[str, list]:
        outputs, known = self.outputs(params, series), self.encoding
        if known.labels is None:
            return {"prediction": (outputs[:, 0] * known.target_scale + known.target_mean).tolist()}
        probability = np.exp(outputs.max(axis=1) - np.logaddexp.reduce(outputs, axis=1))
        labels = [known.labels[index] for index in outputs.argmax(axis=1)]
        return {"prediction": labels, "probability": probability.round(6).tolist()}

    def score(self, params: Any, series: data.Encoded, split: str) -> Metrics:
        """Returns the loss and the accuracy, or the loss and the RMSE in the targets' own units."""
        outputs, count = self.outputs(params, series), len(series.targets)
        if self.encoding.labels is None:
            loss = float(np.mean((outputs[:, 0] - series.targets) ** 2))
            return {f"{split}_loss": loss, f"{split}_rmse": loss**0.5 * self.encoding.target_scale}
        losses = np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(count), series.targets]
        accuracy = np.mean(outputs.argmax(axis=1) == series.targets)
        return {f"{split}_loss": float(losses.mean()), f"{split}_accuracy": float(accuracy)}


class SeriesLearner(learner.Learner):
    """Fits one target for each series. It reads its files when made."""

    def __init__(self, config: ConfigDict, horizon: int, stored: Metrics | None = None) -> None:
        self._config, self._files = config, series_files.Splits(config, stored)
        train, validation, test = self._files.train, self._files.validation, self._files.test
        self._scorer = SeriesScorer(config, self._files.encoding)
        self._train, self._metadata = self._scorer.labelled(train), self._files.metadata()
        self._validation = self._scorer.labelled(validation) if validation else None
        self._test = self._scorer.labelled(test) if test else None
        held_out = {"validation": validation, "test": test}
        self.splits = frozenset(name for name, series in held_out.items() if series)

        model = self._scorer.model
        self._batch_size = self.most_devices = min(config.batch_size, len(train.series))
        self.scan_shape = self._batch_size, model.tokens(self._train.inputs.shape[1])
        self.spec, self.state_bytes = model.spec, model.state_bytes
        self._descent = learner.Descent(config.optimizer, horizon, self.spec)
        self._compiled_update = learner.compile_update(self._update)

    def metadata(self) -> dict[str, Any]:
        return self._metadata

    def summary(self) -> dict[str, Any]:
        return self._files.summary() | self._scorer.tokens(self._files.whole)

    def unused_settings(self) -> dict[str, str]:
        unused = self._files.unused_settings()
        if not self._config.model.stride:
            unused["model.most_tokens"] = "model.stride is 0"
        if self._files.encoding.labels is None and self._config.optimizer.label_smoothing:
            unused["optimizer.label_smoothing"] = "the targets are numbers"
        return unused

    def initial_state(self, seed: Seed) -> State:
        return self._descent.start(self._scorer.initial_params(jax.random.key(seed)))

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        count = len(self._train.targets)
        indices = data.batch_indices(count, self._batch_size, self._config.seed, step)
        batch = self._train.take(indices)
        return self._compiled_update(state, batch, learner.seed_of(self._config), step)

    def validate(self, state: State) -> Metrics:
        if self._validation is None:
            return {}
        return self._scorer.score(state["params"], self._validation, "validation")

    def report(self, state: State) -> Metrics:
        return {
            **(self._scorer.score(state["params"], self._test, "test") if self._test else {}),
            **self.validate(state),
            "parameter_count": learner.parameter_count(state["params"]),
        }

    def _update(
        self, state: State, batch: data.Encoded, seed: Seed, step: Array
    ) -> tuple[State, Metrics]:
        dropout_key = jax.random.fold_in(jax.random.key(seed), step)
        loss, gradients = jax.value_and_grad(self._loss)(
            state["params"], split_batch(batch), dropout_key
        )
        return self._descent.step(state, loss, gradients, step)

    def _loss(self, params: Any, batch: data.Encoded, dropout_key: Array) -> Array:
        outputs: Any = self._scorer.model.apply(
            {"params": params},
            batch.inputs,
            batch.lengths,
            train=True,
            rngs={"dropout": dropout_key},
        )
        if self._scorer.encoding.labels is None:
            return optax.squared_error(outputs[:, 0], batch.targets).mean()
        one_hot = jax.nn.one_hot(batch.targets, outputs.shape[-1])
        targets = optax.smooth_labels(one_hot, self._config.optimizer.label_smoothing)
        return optax.softmax_cross_entropy(outputs, targets).mean()


def evaluate(
    run: SavedRun,
    *,
    source: str | Path | None = None,
    predictions: str | Path | None = None,
    labelled: bool | None = None,
    on_findings: OnFindings = None,
) -> Metrics:
    scorer = SeriesScorer(run.config, data.Encoding(**run.metadata["encoding"]))
    if predictions and user_path(predictions).exists():
        raise UserError(f"{predictions} already exists; name a new file with --predictions")
    needs_targets = not (predictions or on_findings)
    if source:
        # Wrongly taken for labels, a file's first values are no known classes, but are numbers.
        is_presumed = needs_targets and scorer.encoding.labels is not None
        found = series_files.read(run.config, str(source), scorer.encoding, labelled, is_presumed)
    elif labelled is not None:
        raise UserError("--labelled and --nolabelled are about the file that --data names")
    else:
        found = _test_series(run, scorer.encoding)
    if needs_targets and not found.has_targets:
        raise UserError(f"{source} has no labels to score; name a file with --predictions")
    series = scorer.encoding.encode(found)
    scored = series.take(np.flatnonzero([one.target is not None for one in found.series]))
    trained_on = set(run.metadata.get("trained_on", "").split())
    show_data(
        summary := series_files.describe(found)
        | series_files.caveats(found, trained_on)
        | scorer.tokens(found)
    )

    shapes = {"params": jax.eval_shape(scorer.initial_params, jax.random.key(0))}
    params = run.restore(shapes)["params"]
    result = scorer.score(params, scored, "test") if found.has_targets else {}
    result["data"] = summary
    if predictions:
        if found.series[0].name is None:
            columns: dict[str, list] = {found.unit: [one.line for one in found.series]}
        else:
            columns = {"series": [one.name for one in found.series]}
        write_predictions(user_path(predictions), columns | scorer.predictions(params, series))
        result["predictions"] = str(predictions)
    if on_findings:
        name = Path(source or run.config.data.test).name or "the test split"
        on_findings(
            _findings(
                scorer, params, scored if found.has_targets else series, name, found.has_targets
            )
        )
    return result


def _findings(
    scorer: SeriesScorer, params: Any, series: data.Encoded, name: str, has_targets: bool
) -> Findings:
    known, outputs = scorer.encoding, scorer.outputs(params, series)
    errors: Classes | Values
    if known.labels is None:
        standardised = series.targets, outputs[:, 0]
        errors = Values(*(x * known.target_scale + known.target_mean for x in standardised))
    else:
        errors = Classes(known.labels, series.targets, outputs.argmax(axis=1))
    count = sequences_to_profile(scorer.model.tokens(series.inputs.shape[1]))
    sample = series.take(np.random.default_rng(0).permutation(len(outputs))[:count])
    profiles = profile_model(scorer.model, {"params": params}, sample.inputs, sample.lengths)
    profiled_on = f"{len(sample.lengths)} series of {name}"
    if (stride := scorer.model.stride) > 1:
        profiled_on += f". A token is {stride} steps of a series"
    return Findings(errors if has_targets else None, name, profiles, profiled_on)


def _test_series(run: SavedRun, encoding: data.Encoding) -> data.SeriesSet:
    config = run.config
    if config.data.test:
        test = series_files.read(config, config.data.test, encoding, presumed_labelled=True)
        run.check_unchanged("data.test", test.fingerprint())
        return test
    if config.data.test_fraction:
        splits = series_files.Splits(config, run.metadata)
        run.check_unchanged("data.train", splits.whole.fingerprint())
        if splits.test:
            return splits.test
    raise UserError("the run has no test data: name a file with --data")


TASK = Task(series_config, _RULES, SeriesLearner, evaluate, ("data.train", "data.test"))
