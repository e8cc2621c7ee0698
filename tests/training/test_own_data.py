"""From a user's table to predictions."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from jobs import changed, tiny_config

from samu_jax import data, training
from samu_jax.errors import UserError
from samu_jax.training import migrations
from samu_jax.training.tasks.series import Series

RECORD_OF_FORMAT_2 = Path(__file__).parent / "run_format_2/misread_table.json"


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


def test_one_file_is_split_scored_and_used_to_label_another(tmp_path, capsys):
    write_table(tmp_path / "all.csv", 0)
    labels = write_table(tmp_path / "new.csv", 1, labelled=False)
    config = tiny_config(data__train=str(tmp_path / "all.csv"), data__test="", steps=60)
    changed(config, eval_every=60, checkpoint_every=60, model__stride=2, data__differences=True)
    run, new, out = tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv"
    result = training.train(config, run)
    assert result["test_accuracy"] == 1
    assert result["data"] == {
        "read": "60 series from all.csv",
        "channels": 1,
        "lengths": "21",
        "classes": ["=up (40)", "down (20)"],
        "splits": "43 to train on, 5 to validate and 12 to test",
        "stride": 2,
        "tokens": "11",
    }
    assert "Classes: =up (40), down (20)\n" in capsys.readouterr().err
    assert training.evaluate(run)["test_loss"] == result["test_loss"]

    with pytest.raises(UserError, match="no labels to score"):
        training.evaluate(run, new)
    assert "test_accuracy" not in training.evaluate(run, new, predictions=out)
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [row["prediction"].lstrip("'") for row in rows] == labels
    assert (rows[1]["series"], rows[1]["prediction"]) == ("s1", "'=up")
    with pytest.raises(UserError, match="already exists"):
        training.evaluate(run, new, predictions=new)

    header, first, *rows = (tmp_path / "all.csv").read_text().splitlines()
    new.write_text("\n".join([header, first.removesuffix("down"), *rows]))
    scores = training.evaluate(run, new, predictions=tmp_path / "some.csv")
    assert scores["test_accuracy"] == 1
    assert (scores["data"]["scored_series"], scores["data"]["unlabelled_series"]) == (59, 1)
    assert scores["data"]["test_series_in_training"] in (42, 43)  # The first may be among them.
    with pytest.raises(UserError, match="has a header, so --labelled"):
        training.evaluate(run, new, labelled=True)

    write_table(tmp_path / "all.csv", 2)
    with pytest.raises(UserError, match="has changed"):
        training.evaluate(run)


def test_the_test_split_is_stratified_and_has_no_say_in_training(tmp_path):
    write_table(tmp_path / "all.csv", 0)
    rest, test = data.hold_out(data.read_series(str(tmp_path / "all.csv")), 0.2, seed=0)
    assert sorted(series.target for series in test.series) == ["=up"] * 8 + ["down"] * 4

    config = tiny_config(data__train=str(tmp_path / "all.csv"), data__test="", seed=5)
    config.data.validation_fraction = 0.0
    task = Series(config)
    assert task.metadata()["encoding"]["mean"] == data.Encoding.fit(rest).mean


def test_a_test_file_is_checked_against_the_training_file_and_against_itself(tmp_path):
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    write_table(train, 0)
    write_table(test, 1)
    rows = train.read_text().splitlines()
    test.write_text(test.read_text() + "".join(f"copy-{row}\n" for row in rows[1:4]))
    config = tiny_config(data__train=str(train), data__test=str(test), data__validation_fraction=0)
    assert training.train(config, tmp_path / "run")["data"]["test_series_in_training"] == 3

    test.write_text("\n".join([rows[0], *reversed(rows[1:])]))
    with pytest.raises(UserError, match=r"test\.csv has changed"):
        training.evaluate(tmp_path / "run")
    with pytest.raises(UserError, match="has the same series as"):
        training.train(config, tmp_path / "other")


def test_groups_from_a_table_or_from_arrays_stay_together(tmp_path):
    x, y, who = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2, np.arange(40) // 8
    np.savez(tmp_path / "a.npz", x=x, y=y, who=who)
    table = np.column_stack([x, y, who])
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="t0,t1,label,who")
    for name in "a.npz", "a.csv":
        config = tiny_config(data__train=str(tmp_path / name), data__test="")
        changed(
            config,
            data__group_column="who",
            data__test_fraction=0.25,
            data__validation_fraction=0.3,
        )
        summary = Series(config).summary()
        assert (summary["groups"], summary["splits"]) == (
            5,
            "24 to train on, 8 to validate and 8 to test",
        )


def test_the_summary_gives_the_stride_in_force(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(10, 2000)), y=[0, 1] * 5)
    config = changed(training.load_config("series"), data__train=str(tmp_path / "a.npz"))
    summary = Series(config).summary()
    assert (config.model.stride, summary["stride"], summary["tokens"]) == (2, 16, "125")


def test_a_run_of_format_2_keeps_its_reading_and_its_split(tmp_path):
    """Format 2 took these columns for one channel, the ages for classes, and split the copies."""
    table = np.column_stack([np.random.default_rng(0).normal(size=(12, 5)), 20 + np.arange(12)])
    np.savetxt(
        tmp_path / "a.csv", np.tile(table, (5, 1)), delimiter=",", header="...1,x0,y0,x1,y1,label"
    )
    config = tiny_config(data__train=str(tmp_path / "a.csv"), data__test="")
    stored = json.loads(RECORD_OF_FORMAT_2.read_text())
    task = Series(config, migrations.record_from_format_2(stored))
    assert task.fingerprints() == stored["fingerprints"]
    assert data.Encoding.fit(task.files.train).mean == stored["encoding"]["mean"]
