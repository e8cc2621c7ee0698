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
    "data.time_axis": ("0 (by the shape), 1 or 2", lambda x: x in (0, 1, 2)),
    "model.stride": NOT_NEGATIVE,
    "model.most_tokens": POSITIVE,
    "data.validation_fraction": FRACTION,
}


def _layout(config: ConfigDict) -> data.Layout:
    return data.Layout(**{f.name: config.data[f.name] for f in dataclasses.fields(data.Layout)})


def _own_test_split(
    config: ConfigDict, whole: data.SeriesSet
) -> tuple[data.SeriesSet, data.SeriesSet | None]:
    """The same series for every seed, so that tuning on one seed never sees another's test data."""
    return data.hold_out(whole, 0 if config.data.test else config.data.test_fraction, seed=0)


class SeriesScorer:
    """The model that a config describes, and its scores on encoded series."""

    def __init__(self, config: ConfigDict, encoding: data.Encoding) -> None:
        shape = {k: config.model[k] for k in ("width", "layers", "bidirectional", "dropout")}
        if stride := config.model.stride:
            shape["stride"] = max(stride, math.ceil(encoding.longest / config.model.most_tokens))
        self.model = SeriesModel(learner.cell_spec(config), encoding.outputs, **shape)
        self.encoding, self._batch_size = encoding, config.batch_size
        self._layout = _layout(config)
        self._predict = jax.jit(lambda params, *x: self.model.apply({"params": params}, *x))

    def initial_params(self, key: Array) -> Any:
        example = jnp.zeros((1, 1, self.encoding.features), jnp.float32), jnp.ones(1, jnp.int32)
        return self.model.clone(spec=self.model.spec.for_init()).init(key, *example)["params"]

    def read(self, source: str, labelled: bool | None = True) -> data.SeriesSet:
        """Reads a later file as the training file was read."""
        known = self.encoding
        length = known.longest if known.shortest == known.longest else None
        target = "number" if known.labels is None else "class"
        # The training data's labels settle which spellings are one class.
        layout = dataclasses.replace(self._layout, target=target, label_case="keep")
        return data.read_series(
            source, layout, data.Expectation(length, labelled, known.step_names, known.decimal)
        )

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

    def __init__(self, config: ConfigDict, horizon: int) -> None:
        self._config = config
        whole = data.read_series(config.data.train, _layout(config))
        rest, test = _own_test_split(config, whole)
        if config.data.test_fraction and not (test or config.data.test):
            raise UserError(
                f"{whole.source} has too few series of each class to hold some out; name a "
                "config.data.test, or set config.data.test_fraction to 0"
            )
        train, validation = data.hold_out(rest, config.data.validation_fraction, config.seed)
        encoding = data.Encoding.fit(train, config.data.differences)
        self._scorer = SeriesScorer(config, encoding)
        if config.data.test and not (test := self._scorer.read(config.data.test)).has_targets:
            raise UserError(f"{config.data.test} has no labels; eval.py --predictions can label it")
        self._train = encoding.encode(train)
        self._validation = encoding.encode(validation) if validation else None
        self._test = encoding.encode(test) if test else None
        held_out = {"validation": validation, "test": test}
        self.splits = frozenset(name for name, series in held_out.items() if series)
        self._fingerprints = {
            "data.train": whole.fingerprint(),
            "data.test": test.fingerprint() if test and config.data.test else None,
        }

        model = self._scorer.model
        self._batch_size = self.most_devices = min(config.batch_size, len(train.series))
        self.scan_shape = self._batch_size, model.tokens(self._train.inputs.shape[1])
        self.spec, self.state_bytes = model.spec, model.state_bytes
        self._descent = learner.Descent(config.optimizer, horizon)
        self._compiled_update = learner.compile_update(self._update)

    def metadata(self) -> dict[str, Any]:
        encoding = dataclasses.asdict(self._scorer.encoding)
        return {"fingerprints": self._fingerprints, "encoding": encoding}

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
    if source := source or run.config.data.test:
        found = scorer.read(str(source), True if labelled is None and needs_targets else labelled)
    else:
        found = _held_out_again(run)
    if needs_targets and not found.has_targets:
        raise UserError(f"{source} has no labels to score; name a file with --predictions")
    series = scorer.encoding.encode(found)

    shapes = {"params": jax.eval_shape(scorer.initial_params, jax.random.key(0))}
    params = run.restore(shapes)["params"]
    result = scorer.score(params, series, "test") if found.has_targets else {}
    if predictions:
        if found.series[0].name is None:
            columns: dict[str, list] = {found.unit: [one.line for one in found.series]}
        else:
            columns = {"series": [one.name for one in found.series]}
        write_predictions(user_path(predictions), columns | scorer.predictions(params, series))
        result["predictions"] = str(predictions)
    if on_findings:
        name = Path(source).name if source else "the test split"
        on_findings(_findings(scorer, params, series, name, found.has_targets))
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


def _held_out_again(run: SavedRun) -> data.SeriesSet:
    if run.config.data.test_fraction:
        whole = data.read_series(run.config.data.train, _layout(run.config))
        if whole.fingerprint() != run.metadata["fingerprints"]["data.train"]:
            raise UserError(f"{whole.source} has changed, so its test split is lost: use --data")
        if test := _own_test_split(run.config, whole)[1]:
            return test
    raise UserError("the run has no test data: name a file with --data")


TASK = Task(series_config, _RULES, SeriesLearner, evaluate, ("data.train", "data.test"))
