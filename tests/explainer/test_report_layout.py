"""A run's report on a phone and on a desktop. It is here to share the explainer's browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from samu_jax.training.findings import Classes, Findings
from samu_jax.training.report import write_report
from samu_jax.training.run_folder import RunFolder

pytestmark = pytest.mark.browser

RUN = Path(__file__).parents[1] / "training" / "run_format_2" / "series"
CUT_OFF = """() => [...document.querySelectorAll('body *')]
    .filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.tagName)"""
SCALES = "all => all.map(e => e.width / e.naturalWidth)"
LABEL_PIXELS = 22  # Of a figure's 10-point labels, in its PNG


def test_nothing_is_cut_off_and_the_curves_can_be_read(browser, tmp_path):
    folder = RunFolder(shutil.copytree(RUN, tmp_path / "run"))
    row = {"step": 1, "loss": 1.0, "validation_loss": 0.5, "validation_accuracy": 0.7}
    folder.metrics.write_text(json.dumps(row) + "\n")
    labels = [f"long_class_name_{index}" for index in range(20)]
    errors = Classes(labels, np.arange(40) % 20, np.array([*range(20), *range(1, 20), 0]))
    long_path = "/data" * 20
    scores = {"step": 1, "data": {long_path: [long_path]}}
    write_report(tmp_path / "a.html", folder, scores, "", Findings(errors, long_path, {}, ""))

    page = browser.new_page()
    page.goto((tmp_path / "a.html").as_uri())
    for width, errors_shown in (390, "Taken for long_class_name_19 (1)"), (1280, "Each row is"):
        page.set_viewport_size({"width": width, "height": 800})
        assert not page.evaluate(CUT_OFF)
        assert LABEL_PIXELS * min(page.eval_on_selector_all("img", SCALES)) > 11
        assert errors_shown in page.inner_text("body")
