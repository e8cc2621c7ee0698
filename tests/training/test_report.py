"""The report of a run, as its reader sees it."""

import csv
import json
import re
import shutil
import sys
from collections import Counter
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from training.jobs import changed, contents, tiny_config, tiny_ppo, write_series

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.training import cli
from samu_jax.training.findings import Classes, Findings, Returns
from samu_jax.training.report import write_report
from samu_jax.training.report.errors import errors_section
from samu_jax.training.report.learning import curves_section
from samu_jax.training.run_folder import RunFolder

HOSTILE = "<script>$x$&amp"


def confusion(page):
    """The table's counts, by the true and the predicted label."""
    heading, *rows = (
        [unescape(text) for text in re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row)]
        for row in re.findall(r"<tr>(.*?)</tr>", page)
    )
    cells = ((row[0], *pair) for row in rows for pair in zip(heading[1:-1], row[1:-1], strict=True))
    return {(target, predicted): int(count) for target, predicted, count in cells if count}


def figures(page):
    return re.findall(r'<img alt="(.*?)" src="data:image/png;base64,', page)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for name, seed in ("train", 0), ("test", 1):
        file = Path(write_series(folder / f"{name}.ts", 24, seed))
        file.write_text(file.read_text().replace("rising", HOSTILE))
    files = {"data.train": str(folder / "train.ts"), "data.test": str(folder / "test.ts")}
    training.train(tiny_config(**files, model__bidirectional=True), folder / "run")
    return folder / "run"


@pytest.fixture
def legends(monkeypatch):
    """For each legend that is drawn, whether it is clear of its axes and within its figure."""
    verdicts, save = [], Figure.savefig

    def save_and_look(figure, *args, **options):
        save(figure, *args, **options)
        for axes in filter(lambda axes: axes.get_legend(), figure.axes):
            box = axes.get_legend().get_window_extent()
            is_whole = all(figure.bbox.contains(*corner) for corner in box.corners())
            verdicts.append(is_whole and not box.fully_overlaps(axes.bbox.padded(-1)))

    monkeypatch.setattr(Figure, "savefig", save_and_look)
    return verdicts


@pytest.mark.thorough
def test_the_page_stands_alone_and_agrees_with_the_predictions(run, tmp_path, monkeypatch, legends):
    copy = shutil.copytree(run, tmp_path / "run")
    flags = [f"--workdir={copy}", "--report", f"--predictions={tmp_path / 'p.csv'}"]
    monkeypatch.setattr(sys, "argv", ["eval.py", *flags])
    cli.eval_main()
    after = contents(copy)
    page = after.pop("report.html").decode()
    assert after == contents(run)

    lines = (run.parent / "test.ts").read_text().splitlines()[2:]
    with (tmp_path / "p.csv").open(encoding="utf-8-sig") as file:
        predicted = [row["prediction"] for row in csv.DictReader(file)]
    assert confusion(page) == Counter(zip((x.split(":")[1] for x in lines), predicted, strict=True))
    assert "<script" not in page
    assert not re.search(r'href=|url\(|src="(?!data:)', page)
    assert re.findall("<code>(.*?)</code>", page) == ["layer_0/forward", "layer_0/backward"]
    layer = ["Spectrum", "Time scales", "Frequencies", "Gain on slow input", "State variance"]
    assert figures(page) == ["Loss", "Accuracy", *2 * [*layer, "Controller"]]
    assert "dropout of 0.4 and label smoothing of 0.1, so it can stay above" in page
    assert legends == 10 * [True]


def test_the_legend_of_many_seeds_covers_no_returns(legends):
    errors_section(Returns({seed: np.linspace(-2000, -100, 9) for seed in range(10)}), "these")
    assert legends == [True]


def test_the_loss_is_not_put_down_to_what_the_run_does_not_use():
    rows = [{"step": 1, "loss": 1.0, "validation_loss": 0.5}]  # Of numbers, with no labels
    section = curves_section(rows, {"model.dropout": 0.0, "optimizer.label_smoothing": 0.1})
    assert figures(section) == ["Loss"]
    assert "stay above" not in section


def test_the_data_has_a_section_from_the_scores_or_else_the_result(run, tmp_path):
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))
    folder.metrics.write_text("")

    def sections(in_result, in_scores):
        (folder.path / "result.json").write_text(json.dumps(in_result))
        nothing = Findings(None, "", {}, "")
        write_report(tmp_path / "a.html", folder, {"step": 4} | in_scores, "", nothing)
        headline, *rest = (tmp_path / "a.html").read_text().split("<h2>")
        assert "<dt>Data" not in headline
        assert "<script" not in headline + "".join(rest)
        parts = (section.split("</h2>") for section in rest)
        return {name: unescape(re.sub("(<.*?>)+", "|", body)).strip() for name, body in parts}

    trained = {"data": {"series": 1270, "ignored columns": ["X", HOSTILE], HOSTILE: "12"}}
    assert sections(trained, {})["Data"] == (
        f"|Series|1,270|Ignored columns|X, {HOSTILE}|{HOSTILE}|12|"
    )
    assert sections(trained, {"data": {"Series": 5}})["Data"] == "|Series|5|"
    assert "Data" not in sections({}, {})


@pytest.mark.parametrize(
    ("name", "message"),
    [("mine.html", "is not a report"), ("data.csv", "must end in .html"), ("no/a.html", "folder")],
)
def test_a_report_overwrites_nothing_else(run, tmp_path, name, message):
    (tmp_path / "mine.html").write_text("<!doctype html>\n<p>Mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=message):
        training.evaluate(run, report=tmp_path / name)
    assert contents(tmp_path) == before


def test_rare_classes_share_a_row_in_which_a_mix_up_is_still_wrong():
    targets = np.array([*range(24), *range(24), 28, 29])
    predictions = np.array([*range(24), *range(24), 29, 29])
    section = errors_section(Classes([f"c{i}" for i in range(30)], targets, predictions), "these")
    assert confusion(section)["<i>others</i>", "<i>others</i>"] == 2
    assert "1 of 50 predictions" in section
    assert "<td>50%</td>" in section
    assert 'class="wrong"' not in section
    assert "1 of 2 right (50%)<small>Taken for <b><i>others</i></b> (1)" in section


@pytest.mark.thorough
def test_a_report_on_other_data_says_so_and_needs_no_labels(run, tmp_path):
    (tmp_path / "new.ts").write_text("@classLabel false\n@data\n1,2,3,4\n")
    training.evaluate(run, tmp_path / "new.ts", report=tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert f"--data={tmp_path / 'new.ts'}" in page
    assert "has no labels" in page


def small(name, **settings):
    sizes = dict(steps=2, batch_size=4, model__state_size=32, model__width=8)
    return changed(training.load_config(name), **sizes | settings)


def hawk(name, **settings):
    return small(name, model__layers=1, model__remat=True, **settings)


def regression(folder):
    train = write_series(folder / "a.ts", 30, 0, regression=True)
    return tiny_config(data__train=train, data__test="", model__cell="lstm")


# A config, the cells' paths, and a figure or a label that only that task's errors have
OTHER_RUNS = {
    "regression": (regression, ["layer_0/forward"], 'alt="Predictions"'),
    "no cell": (lambda _: tiny_config(model__cell="none"), [], "of 370 predictions"),
    "text": (
        lambda _: hawk("text", data__train=__file__, data__length=16, model__cell="rglru"),
        ["layer_0/block/rg_lru"],
        ">␣<",
    ),
    "copying": (
        lambda _: hawk("memory", memory__test_lengths="", model__cell="mingru"),
        ["layer_0/block/cell"],
        "of 2,048 predictions",
    ),
    "adding": (
        lambda _: hawk("memory", memory__name="adding", memory__test_lengths="", model__cell="lru"),
        ["layer_0/block/cell"],
        'alt="Predictions"',
    ),
    "stream": (lambda _: small("stream", stream__delay=4, model__cell="rtu"), ["cell"], ">7<"),
    "ppo": (lambda _: tiny_ppo(seeds=2, credit="real_time"), ["cell"], 'alt="Returns"'),
    "gymnasium": (
        lambda _: tiny_ppo(env__name="gymnasium:CartPole-v1", model__cell="gru"),
        ["cell"],
        'alt="Returns"',
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("case", OTHER_RUNS)
def test_every_task_has_a_report(case, tmp_path):
    config_in, paths, sign = OTHER_RUNS[case]
    result = training.train(config_in(tmp_path), tmp_path / "run")
    (tmp_path / "old.html").write_text(
        '<!doctype html>\n<html lang="en" data-made-by="samu-jax">\n'
    )
    scores = training.evaluate(tmp_path / "run", report=tmp_path / "old.html")
    page = Path(scores.pop("report")).read_text()
    scores.pop("data", None)  # That of the test data alone
    assert scores == {key: result[key] for key in scores}
    assert re.findall("<code>(.*?)</code>", page) == paths
    assert sign in page
    assert not re.search(r"<dd>[^<]*nan", page)
