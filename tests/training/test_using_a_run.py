"""Loading a run, predicting with it, and starting another from it."""

import csv
import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from jobs import changed, saved_state, tiny_config, tiny_ppo

from samu_jax import data, training
from samu_jax.errors import UserError
from samu_jax.models.generation import sample

pytestmark = pytest.mark.thorough

FROZEN = Path(__file__).parent
RNG = np.random.default_rng(0)
X = 1000 + 50 * RNG.normal(size=(40, 9, 2))
X[0, 3:5, 0] = X[1, 0, 1] = X[2, 6:] = X[3, :, 1] = np.nan
Y = 10 + np.arange(40) % 3


def config_for(folder, name="a.npz", **arrays_and_settings):
    arrays = {key: arrays_and_settings.pop(key, {"x": X, "y": Y}[key]) for key in "xy"}
    np.savez(folder / name, **arrays)
    files = dict(data__train=str(folder / name), data__test="", data__validation_fraction=0.0)
    shape = dict(model__stride=2, model__most_tokens=3, data__differences=True, checkpoint_every=99)
    return tiny_config(**files | shape | arrays_and_settings)


def predictions_of(run, source, folder):
    training.evaluate(run, source, predictions=folder / "out.csv")
    return pd.read_csv(folder / "out.csv")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    training.train(config_for(folder), folder / "run")
    (folder / "a.npz").rename(folder / "moved.npz")
    return folder / "run"


def test_predictions_are_those_of_eval_in_the_users_own_labels(classifier, tmp_path, caplog):
    run, expected = (
        training.load(classifier),
        predictions_of(classifier, classifier.parent / "moved.npz", tmp_path),
    )
    assert run.labels == [10, 11, 12]
    np.testing.assert_array_equal(run.predict(X), expected.prediction, strict=True)
    with jax.log_compiles():
        odds = run.predict_proba(X)
        padded = run.predict_proba(np.where(np.arange(9)[:, None] < 6, X, 7), np.full(40, 6))
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(odds.max(axis=1), expected.probability, atol=1e-6)
    np.testing.assert_array_equal(padded[2], odds[2])
    np.testing.assert_array_equal(run.predict_proba([X[0], X[1], X[2, :6], *X[3:]]), odds)
    with pytest.raises(UserError, match=r"must be \[series, time, 2\]"):
        run.predict(X[0])
    with pytest.raises(UserError, match="has no generate"):
        run.generate("a")


def test_an_exported_classifier_normalises_and_fills_gaps_itself(classifier):
    run, x = training.load(classifier), X.astype(np.float32)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("series, time, 2"), np.float32)
    exported = jax.export.export(jax.jit(run.predict_proba))(shape)
    np.testing.assert_allclose(exported.call(x), run.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("name", ["run_format_1", "run_format_2/series"])
def test_a_stored_run_predicts_what_it_scored(name):
    run = training.load(FROZEN / name)
    test = data.read_series("bundled:JapaneseVowels_TEST.ts").series
    right = run.predict([series.values for series in test]) == [series.target for series in test]
    assert right.mean() == json.loads((FROZEN / name / "result.json").read_text())["test_accuracy"]


def test_generating_gives_evals_text_and_compiles_once(caplog):
    folder = FROZEN / "run_format_2/text"
    text = training.evaluate(folder, prompt="ab", length=9, seed=3)["text"]
    run = training.load(folder)
    first, second = run.generate(["ab", "ab"], length=9, seed=3)
    with jax.log_compiles():
        assert run.generate(["a", "abc"], length=20)[0]
        assert run.generate("ab", length=9, seed=3, temperature=0) != first
    assert "Compiling jit(_" not in caplog.text.replace("jit(_threefry", "")
    assert "ab" + first == text != "ab" + second
    with pytest.raises(UserError, match="from 0 to 255"):
        run.predict([[3, -1]])


@pytest.mark.parametrize(
    ("limits", "kept"), [((2, 1.0), 2), ((4, 0.75), 3), ((4, 0.3), 1), ((4, 1.0), 4)]
)
def test_sampling_keeps_the_likeliest_tokens_in_proportion(limits, kept):
    odds, keys = np.array([0.1, 0.4, 0.2, 0.3]), jax.random.split(jax.random.key(0), 4000)
    draw = jax.jit(jax.vmap(sample, (None, 0, None, None)))
    expected = np.where(odds >= np.sort(odds)[-kept], odds, 0)
    shares = np.bincount(draw(np.log(odds), keys, 1.0, limits), minlength=4) / 4000
    np.testing.assert_allclose(shares, expected / expected.sum(), rtol=0.15)


def test_fine_tuning_keeps_the_weights_their_normalisation_and_their_stride(classifier, tmp_path):
    frozen = dict(init_from=str(classifier), optimizer__learning_rate=1e-30)
    config = config_for(tmp_path, x=np.concatenate([X, X + 500], axis=1), **frozen)
    summary = training.train(config, tmp_path / "run")["data"]
    assert (summary["started_afresh"], summary["stride"]) == ([], 3)
    old, new = training.load(classifier), training.load(tmp_path / "run")
    np.testing.assert_allclose(new.predict_proba(X), old.predict_proba(X), atol=1e-6)
    assert saved_state(tmp_path / "run", 4)["optimizer"][1][0]["count"] == 4


def test_a_head_for_other_classes_starts_afresh_even_if_its_shape_fits(classifier, tmp_path):
    parent = shutil.copytree(classifier, tmp_path / "parent")
    config = config_for(tmp_path, y=Y + 1, init_from=str(parent), optimizer__learning_rate=1e-30)
    result = training.train(config, tmp_path / "run")
    assert result["data"]["started_afresh"] == ["head/bias", "head/kernel"]
    old, new = (dict(training.load(x).params) for x in (parent, tmp_path / "run"))
    assert np.abs(old.pop("head")["bias"]).min() > np.abs(new.pop("head")["bias"]).max()
    chex.assert_trees_all_close(old, new)
    shutil.rmtree(parent)
    assert training.train(config, tmp_path / "run") == result


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__width": 6}, r"encoder/bias is of shape \(8,\) in .* but of shape \(6,\)"),
        ({"model__layers": 2}, "layer_1/.* is absent in"),
        ({"model__cell": "rtu"}, "_direction is of shape .* but absent in this model"),
        ({"model__activation": "relu"}, "activation is 'none' in .* but 'relu' here"),
        ({"x": X[..., :1]}, r"encoder/kernel is for 2 channel\(s\)"),
    ],
)
def test_any_other_mismatch_names_the_parameter(classifier, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        training.train(config_for(tmp_path, init_from=str(classifier), **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_agent_is_fine_tuned_with_its_observations_moments(tmp_path):
    training.train(tiny_ppo(), tmp_path / "a")
    config = tiny_ppo(init_from=str(tmp_path / "a"), optimizer__learning_rate=1e-30)
    training.train(config, tmp_path / "b")
    old, new = (training.load(tmp_path / name).state for name in "ab")
    chex.assert_trees_all_close(old["params"], new["params"])
    np.testing.assert_allclose(new["observations"][0], 2 * old["observations"][0], rtol=1e-3)


def test_a_label_for_each_step_is_learnt_from_the_labelled_ones(tmp_path):
    x = RNG.normal(size=(40, 9))
    y = np.where(np.roll(x, 1, axis=1) > 0, "up", "down")  # The step before tells.
    given = np.where((RNG.random(x.shape) < 0.5) & (np.arange(9) > 0), y, "")
    columns = dict(id=np.arange(40).repeat(9), day=[f"2024-03-0{i + 1}" for i in range(9)] * 40)
    pd.DataFrame(columns | dict(x=x.ravel(), label=given.ravel()))[:-2].to_csv(tmp_path / "a.csv")
    config = tiny_config(
        data__train=str(tmp_path / "a.csv"), data__test="", steps=150, batch_size=16
    )
    changed(
        config, data__time_column="day", model__dropout=0.0, eval_every=150, checkpoint_every=150
    )
    with pytest.raises(UserError, match="labels_per to 'step'"):
        training.train(config, tmp_path / "run")
    assert (
        training.train(changed(config, data__labels_per="step"), tmp_path / "run")["test_accuracy"]
        > 0.85
    )

    rows = predictions_of(tmp_path / "run", tmp_path / "a.csv", tmp_path)
    assert (list(rows.series), list(rows.time)) == (list(columns["id"][:-2]), columns["day"][:-2])
    days = np.array(columns["day"], "datetime64[D]").reshape(40, 9)
    found = training.load(tmp_path / "run").predict(x, [9] * 39 + [7], times=days)
    assert found.ravel().tolist() == [*rows.prediction, None, None]
    frame = pd.read_csv(tmp_path / "a.csv")[:9]
    assert (training.load(tmp_path / "run").predict([frame], times=days[:1]) == found[:1]).all()


def test_several_targets_of_token_ids_are_scored_each_in_its_own_units(tmp_path):
    x = RNG.integers(5, size=(60, 4))
    y = np.column_stack([1000 + 100.5 * (x[:, 0] == 2), 0.01 * (x[:, 1] == 3)])
    y[::4, 0] = np.nan
    settings = dict(data__vocabulary=5, data__differences=False, model__dropout=0.0, batch_size=16)
    config = config_for(tmp_path, x=x, y=y, steps=150, eval_every=150, **settings)
    training.train(config, tmp_path / "run")
    run, scores = (
        training.load(tmp_path / "run"),
        training.evaluate(tmp_path / "run", tmp_path / "a.npz", predictions=tmp_path / "out.csv"),
    )
    errors = np.sqrt(np.nanmean((run.predict(x) - y) ** 2, axis=0))
    np.testing.assert_allclose([scores["test_rmse_0"], scores["test_rmse_1"]], errors, rtol=1e-4)
    assert (errors < 0.5 * np.nanstd(y, axis=0)).all()
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.reader(file)) == ["series", "prediction_0", "prediction_1"]
    with pytest.raises(UserError, match="whole number from 0 to 4"):
        run.predict(x + 1)
