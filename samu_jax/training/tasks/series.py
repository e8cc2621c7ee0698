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
from samu_jax.errors import UserError
from samu_jax.models import SeriesModel
from samu_jax.ops.records import Workload
from samu_jax.training import learner
from samu_jax.training.config import FRACTION, Rule, cell_settings, locked
from samu_jax.training.learner import Metrics, SavedRun, State, Task


def series_config() -> ConfigDict:
    """Returns the defaults for classification and regression; docs/training.md explains them."""
    return locked(
        task="series",
        seed=0,
        steps=2000,
        batch_size=32,
        eval_every=100,
        checkpoint_every=500,
        data=dict(train="", test="", validation_fraction=0.1),
        model=dict(
            cell_settings(state_size=32, r_min=0.5, r_max=0.99, max_phase=math.pi / 2),
            width=32,
            layers=2,
            bidirectional=True,
            dropout=0.2,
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
    "data.train": ("the path of a .ts file", bool),
    "data.validation_fraction": FRACTION,
}


class SeriesScorer:
    """The model that a config describes, and its scores on encoded series."""

    def __init__(self, config: ConfigDict, encoding: data.Encoding) -> None:
        shape = {k: config.model[k] for k in ("width", "layers", "bidirectional", "dropout")}
        self.model = SeriesModel(learner.cell_spec(config), encoding.outputs, **shape)
        self.encoding, self._batch_size = encoding, config.batch_size
        self._predict = jax.jit(lambda params, *x: self.model.apply({"params": params}, *x))

    def initial_params(self, key: Array) -> Any:
        example = jnp.zeros((1, 1, self.encoding.features), jnp.float32), jnp.ones(1, jnp.int32)
        return self.model.clone(spec=self.model.spec.for_init()).init(key, *example)["params"]

    def score(self, params: Any, series: data.Encoded, split: str) -> Metrics:
        """Returns the loss and the accuracy, or the loss and the RMSE in the targets' own units."""
        count = len(series.targets)
        size = min(count, max(self._batch_size, 32))
        # The last batch wraps round, so that one shape is compiled.
        batches = (series.take(np.arange(i, i + size) % count) for i in range(0, count, size))
        outputs = np.concatenate([self._predict(params, b.inputs, b.lengths) for b in batches])
        outputs = outputs[:count].astype(np.float64)

        if self.encoding.labels is None:
            loss = float(np.mean((outputs[:, 0] - series.targets) ** 2))
            return {f"{split}_loss": loss, f"{split}_rmse": loss**0.5 * self.encoding.target_scale}
        losses = np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(count), series.targets]
        accuracy = np.mean(outputs.argmax(axis=1) == series.targets)
        return {f"{split}_loss": float(losses.mean()), f"{split}_accuracy": float(accuracy)}


class SeriesLearner:
    """A `learner.Learner` that fits one target for each series. It reads its files when made."""

    def __init__(self, config: ConfigDict, horizon: int) -> None:
        self._config = config
        whole = data.read_series(config.data.train)
        train, validation = data.hold_out(whole, config.data.validation_fraction, config.seed)
        encoding = data.Encoding.fit(train)
        self._train = encoding.encode(train)
        self._validation = encoding.encode(validation) if validation else None
        test = data.read_series(config.data.test) if config.data.test else None
        self._test = encoding.encode(test) if test else None
        self._fingerprints = {
            "data.train": whole.fingerprint(),
            "data.test": test.fingerprint() if test else None,
        }

        self._scorer = SeriesScorer(config, encoding)
        self._batch_size = min(config.batch_size, len(train.series))
        self._shape = self._batch_size, self._train.inputs.shape[1]
        self._schedule = learner.cosine_schedule(config.optimizer, horizon)
        self._optimizer = learner.make_optimizer(config.optimizer, self._schedule)
        self._compiled_update = jax.jit(self._update, donate_argnums=0)

    def metadata(self) -> dict[str, Any]:
        encoding = dataclasses.asdict(self._scorer.encoding)
        return {"fingerprints": self._fingerprints, "encoding": encoding}

    def workloads(self) -> list[Workload]:
        return self._scorer.model.spec.workloads(*self._shape)

    def initial_state(self) -> State:
        params = self._scorer.initial_params(jax.random.key(self._config.seed))
        return {"params": params, "optimizer": self._optimizer.init(params)}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        count = len(self._train.targets)
        indices = data.batch_indices(count, self._batch_size, self._config.seed, step)
        return self._compiled_update(state, self._train.take(indices), step)

    def validate(self, state: State) -> Metrics:
        if self._validation is None:
            return {}
        return self._scorer.score(state["params"], self._validation, "validation")

    def report(self, state: State) -> Metrics:
        return {
            **(self._scorer.score(state["params"], self._test, "test") if self._test else {}),
            **self.validate(state),
            "implementation": self._scorer.model.spec.resolved_implementation(*self._shape),
            "state_bytes": self._scorer.model.state_bytes,
            "parameter_count": learner.parameter_count(state["params"]),
        }

    def _update(self, state: State, batch: data.Encoded, step: Array) -> tuple[State, Metrics]:
        dropout_key = jax.random.fold_in(jax.random.key(self._config.seed), step)
        loss, gradients = jax.value_and_grad(self._loss)(state["params"], batch, dropout_key)
        state, norms = learner.descend(self._optimizer, state, gradients)
        return state, {"loss": loss, **norms, "learning_rate": self._schedule(step)}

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


def evaluate(run: SavedRun, *, source: str | Path | None = None) -> Metrics:
    scorer = SeriesScorer(run.config, data.Encoding(**run.metadata["encoding"]))
    if not (source := source or run.config.data.test):
        raise UserError("the run has no test file: name one with --data")
    series = scorer.encoding.encode(data.read_series(str(source)))
    state = run.restore({"params": jax.eval_shape(scorer.initial_params, jax.random.key(0))})
    return scorer.score(state["params"], series, "test")


TASK = Task(series_config, _RULES, SeriesLearner, evaluate, ("data.train", "data.test"))
