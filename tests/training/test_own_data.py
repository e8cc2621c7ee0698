"""From a user's table to predictions."""

import csv

import numpy as np
import pytest
from jobs import changed, tiny_config

from samu_jax import data, training
from samu_jax.errors import UserError


def write_table(path, seed, labelled=True):
    rng = np.random.default_rng(seed)
    labels = ["=up" if i % 3 else "down" for i in range(60)]
    rows = [["id", *map("t{}".format, range(21)), "label"]]
    for i, label in enumerate(labels):
        values = np.linspace(-1, 1, 21) * (1 if label == "=up" else -1) + rng.normal(0, 0.1, 21)
        rows.append([f"s{i}", *values.round(3), label])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(row if labelled else row[:-1] for row in rows)
    return labels


def test_one_file_is_split_scored_and_used_to_label_another(tmp_path):
    write_table(tmp_path / "all.csv", 0)
    labels = write_table(tmp_path / "new.csv", 1, labelled=False)
    config = tiny_config(data__train=str(tmp_path / "all.csv"), data__test="", steps=60)
    changed(config, eval_every=60, checkpoint_every=60, model__stride=2, data__differences=True)
    run, new, out = tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv"
    result = training.train(config, run)
    assert result["test_accuracy"] == 1
    assert training.evaluate(run)["test_loss"] == result["test_loss"]

    with pytest.raises(UserError, match="no labels to score"):
        training.evaluate(run, new)
    assert "test_accuracy" not in training.evaluate(run, new, predictions=out)
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [row["prediction"].lstrip("'") for row in rows] == labels
    assert (rows[1]["series"], rows[1]["prediction"]) == ("s1", "'=up")
    with pytest.raises(UserError, match="already exists"):
        training.evaluate(run, new, predictions=new)

    write_table(tmp_path / "all.csv", 2)
    with pytest.raises(UserError, match="has changed"):
        training.evaluate(run)


def test_the_test_split_is_stratified_and_has_no_say_in_training(tmp_path):
    write_table(tmp_path / "all.csv", 0)
    rest, test = data.hold_out(data.read_series(str(tmp_path / "all.csv")), 0.2, seed=0)
    assert sorted(series.target for series in test.series) == ["=up"] * 8 + ["down"] * 4

    config = tiny_config(data__train=str(tmp_path / "all.csv"), data__test="", seed=5)
    config.data.validation_fraction = 0.0
    learner = training.tasks.series.SeriesLearner(config, 4)
    assert learner.metadata()["encoding"]["mean"] == data.Encoding.fit(rest).mean
