"""The trainer learns, from a config object and with no `app.run`, as in a notebook."""

import json

import jax
import numpy as np
import pytest
from jobs import metrics_of, saved_state, tiny_config, write_series

from samu_jax import training
from samu_jax.models import CELLS, CellSpec, SeriesModel


def test_the_default_job_reaches_96_percent_and_eval_agrees(tmp_path):
    result = training.train(training.load_config("vowels"), tmp_path)
    assert result["test_accuracy"] >= 0.96
    assert training.evaluate(tmp_path)["test_accuracy"] == result["test_accuracy"]
    assert json.loads((tmp_path / "result.json").read_text()) == result
    assert (result["format_version"], result["implementation"]) == (3, "xla")
    params = saved_state(tmp_path, result["step"])["params"]
    assert result["parameter_count"] == sum(x.size for x in jax.tree.leaves(params))
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert b"validation_accuracy" in next(tmp_path.glob("events.out.tfevents.*")).read_bytes()


def ramps(folder, regression=False, **settings):
    train = write_series(folder / "train.ts", 100, 0, regression=regression)
    test = write_series(folder / "test.ts", 45, 1, regression=regression)
    schedule = {"steps": 150, "batch_size": 16, "eval_every": 150, "checkpoint_every": 150}
    return tiny_config(data__train=train, data__test=test, **schedule | settings)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [
        ("samu", "bfloat16"),
        ("rglru", "float32"),
        *(
            pytest.param(name, "float32", marks=pytest.mark.thorough)
            for name in CELLS
            if name not in ("samu", "rglru", "none")
        ),
    ],
)
def test_every_cell_learns_what_only_order_tells(tmp_path, cell, dtype):
    config = ramps(tmp_path, model__cell=cell, model__dtype=dtype, model__state_size=12)
    assert training.train(config, tmp_path / "run")["test_accuracy"] >= 0.95


def test_regression_is_scored_in_the_targets_own_units(tmp_path):
    result = training.train(ramps(tmp_path, regression=True), tmp_path / "run")
    assert 1 < result["test_rmse"] < 25  # The targets' deviation is 76.
    assert training.evaluate(tmp_path / "run")["test_rmse"] == result["test_rmse"]


def test_test_data_has_no_say_in_training(tmp_path):
    config = ramps(tmp_path, steps=4, eval_every=2, data__test_fraction=0.0)
    training.train(config, tmp_path / "with")
    config.data.test = ""
    result = training.train(config, tmp_path / "without")
    assert metrics_of(tmp_path / "with") == metrics_of(tmp_path / "without")
    assert "test_accuracy" not in result


@pytest.mark.parametrize("cell", CELLS)
def test_state_bytes_count_every_layer_and_direction(cell):
    spec = CellSpec(cell, state_size=12)
    carry = spec.build().initialize_carry(jax.random.key(0), (5,))
    state = carry.state if cell == "rglru" else carry
    one_cell = sum(x.nbytes for x in jax.tree.leaves(state))
    assert SeriesModel(spec, 2, width=5, layers=3, bidirectional=True).state_bytes == 6 * one_cell


@pytest.mark.parametrize("stride", [0, 3])
def test_a_prediction_does_not_depend_on_the_padding(stride):
    model = SeriesModel(
        CellSpec("samu", 8), outputs=3, width=8, layers=2, bidirectional=True, stride=stride
    )
    xs, lengths = np.random.default_rng(0).normal(size=(1, 9, 2)), np.array([4])
    params, predict = jax.jit(model.init)(jax.random.key(0), xs, lengths), jax.jit(model.apply)
    np.testing.assert_allclose(
        predict(params, xs, lengths), predict(params, xs[:, :4], lengths), 1e-4
    )


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param("pallas_interpret", marks=pytest.mark.slow_kernel),
        pytest.param("pallas", marks=pytest.mark.gpu),
    ],
)
def test_the_vowels_job_has_the_same_losses_on_the_kernel(tmp_path, kernel):
    losses = {}
    for implementation in ("xla", kernel):
        config = training.load_config("vowels")
        config.steps, config.batch_size, config.data.test = 3, 4, ""
        config.model.implementation = implementation
        result = training.train(config, tmp_path / implementation)
        assert result["implementation"] == implementation
        rows = metrics_of(tmp_path / implementation)
        losses[implementation] = [row["loss"] for row in rows] + [result["validation_loss"]]
    np.testing.assert_allclose(losses[kernel], losses["xla"], rtol=1e-4)


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param("pallas_interpret", marks=pytest.mark.slow_kernel),
        pytest.param("pallas", marks=pytest.mark.gpu),
    ],
)
def test_a_bfloat16_text_job_has_the_same_losses_on_the_kernels(tmp_path, kernel):
    (tmp_path / "text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 8)
    losses = {}
    for implementation in ("xla", kernel):
        config = training.load_config("text")
        config.steps, config.batch_size, config.optimizer.learning_rate = 3, 1, 0.03
        config.data.update(train=str(tmp_path / "text.txt"), length=20)
        config.data.update(validation_fraction=0.0, test_fraction=0.0)
        config.model.update(width=16, state_size=64, layers=1, dtype="bfloat16")
        config.model.implementation = implementation
        assert training.train(config, tmp_path / implementation)["implementation"] == implementation
        losses[implementation] = [row["loss"] for row in metrics_of(tmp_path / implementation)]
    assert losses["xla"][-1] < losses["xla"][0] - 0.5
    np.testing.assert_allclose(losses[kernel], losses["xla"], rtol=5e-3)


@pytest.mark.gpu
def test_the_whole_vowels_job_on_the_kernel(tmp_path):
    config = training.load_config("vowels")
    config.model.implementation = "pallas"
    assert training.train(config, tmp_path)["test_accuracy"] >= 0.96
