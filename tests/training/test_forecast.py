"""From one table of dated rows to its next horizon."""

import jax
import numpy as np
import pandas as pd
import pytest
from jobs import changed, metrics_of

from samu_jax import training
from samu_jax.errors import UserError


def logistic_map(count):
    """No linear map can forecast it, but each value fixes the next."""
    values = [0.3]
    for _ in range(count - 1):
        values.append(3.99 * values[-1] * (1 - values[-1]))
    return np.array(values)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    days = pd.date_range("2020-01-01", periods=600, name="day")
    frame = pd.DataFrame(
        {"sales": 1000 + 50 * logistic_map(600), "rain": logistic_map(601)[1:]}, days
    )
    frame.iloc[[50, 520], 0] = np.nan
    frame.drop(days[100]).to_csv(folder / "a.csv")
    config = changed(training.load_config("forecast"), data__train=str(folder / "a.csv"))
    changed(
        config,
        data__horizon=2,
        data__context=8,
        data__split="399,100,100",
        steps=400,
        eval_every=100,
    )
    changed(config, model__layers=1, model__state_size=16, model__dropout=0.0, batch_size=32)
    training.train(changed(config, optimizer__learning_rate=0.02), folder / "run")
    return folder


def test_the_scores_are_those_of_every_test_window_and_the_cells_add_to_the_linear_map(folder):
    scores, run = training.evaluate(folder / "run"), training.load(folder / "run")
    frame = pd.read_csv(folder / "a.csv", index_col=0)[run.channels]
    values, scale = frame.to_numpy(), frame[:399].std(ddof=0).to_numpy()
    contexts = np.stack([frame.ffill().to_numpy()[i - 8 : i] for i in range(499, 598)])
    targets = np.stack([values[i : i + 2] for i in range(499, 598)])
    errors = (run.predict(contexts) - targets) / scale
    assert scores["test_mse"] == pytest.approx(np.nanmean(errors**2), rel=1e-4)
    assert scores["test_mae"] == pytest.approx(np.nanmean(abs(errors)), rel=1e-4)
    naive = np.nanmean(((contexts[:, -7:-5] - targets) / scale) ** 2)
    assert scores["seasonal_naive"]["test_mse"] == pytest.approx(naive, rel=1e-4)
    assert scores["test_mse"] < 0.6 * scores["linear"]["test_mse"]
    np.testing.assert_allclose(
        jax.jit(run.predict)(contexts), run.predict(contexts), rtol=1e-3, atol=1e-3
    )


@pytest.mark.thorough
def test_predictions_continue_the_file_with_its_dates_and_the_report_plots_some(folder, tmp_path):
    page = training.evaluate(
        folder / "run", predictions=tmp_path / "next.csv", report=tmp_path / "a.html"
    )
    ahead = pd.read_csv(tmp_path / "next.csv", index_col="day")
    assert list(ahead.index) == ["2021-08-23", "2021-08-24"]
    expected = training.load(folder / "run").predict(pd.read_csv(folder / "a.csv"))[0]
    np.testing.assert_allclose(ahead[["rain", "sales"]], expected, rtol=1e-6)
    assert (tmp_path / "a.html").read_text().count(", from step") == 8  # A caption and an alt each
    assert page["data"]["absent_rows"] == 1


def test_another_file_is_scored_only_after_the_training_rows(folder):
    assert training.evaluate(folder / "run", folder / "a.csv")["data"]["scored_windows"] == 2 * 199


def test_the_run_keeps_the_parameters_that_validated_best(folder, tmp_path):
    config = changed(training.load(folder / "run").config, init_from=str(folder / "run"))
    result = training.train(
        changed(config, steps=4, eval_every=2, optimizer__learning_rate=5.0), tmp_path
    )
    assert result["best_step"] == 0
    assert result["test_mse"] == result["linear"]["test_mse"]
    assert result["validation_mse"] < metrics_of(tmp_path)[-1]["validation_mse"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data__horizon": 500}, "too few for a context"),
        ({"data__horizon": 96}, "60 steps for the validation part"),
        ({"data__split": "500,100,100"}, "700 rows, but"),
        ({"data__split": "0.9,0.2,0.1"}, "three shares"),
    ],
)
def test_a_split_that_does_not_fit_is_named(folder, tmp_path, settings, message):
    config = changed(
        training.load_config("forecast"), data__train=str(folder / "a.csv"), **settings
    )
    with pytest.raises(UserError, match=message):
        training.train(config, tmp_path)
