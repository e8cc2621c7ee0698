"""Draws a run's metrics against its updates, for `curves.png` and the report."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samu_jax.analysis.plots import legend_above

Row = dict[str, Any]


def metric_names(rows: list[Row]) -> set[str]:
    return {name for row in rows for name in row}


def curve_names(rows: list[Row]) -> list[str]:
    """The loss, and then each score."""
    names = metric_names(rows)
    validated = {name.removeprefix("validation_") for name in names if "validation_" in name}
    return ["loss", *sorted((validated | names & {"return"}) - {"loss"})]


def draw_curve(axes: Axes, rows: list[Row], name: str) -> None:
    """In training and in validation, with a band for any spread over seeds."""
    names = metric_names(rows)
    if name in names:
        steps, values = _column(rows, name)
        axes.plot(steps, values, color="C0", linewidth=0.8, label="training")
        if f"{name}_spread" in names:
            spread = _column(rows, f"{name}_spread")[1]
            axes.fill_between(steps, values - spread, values + spread, color="C0", alpha=0.2)
    if f"validation_{name}" in names:
        axes.plot(*_column(rows, f"validation_{name}"), color="C1", marker=".", label="validation")
    if name == "accuracy":
        axes.set_ylim(0, 1.02)
    axes.set(xlabel="update", ylabel=name.replace("_", " "), xlim=(0, 1.02 * rows[-1]["step"]))
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.grid(alpha=0.3)
    legend_above(axes)


def curves_png(rows: list[Row]) -> bytes:
    """All the curves, side by side."""
    names = curve_names(rows)
    figure = Figure(figsize=(5.5 * len(names), 3.8), layout="constrained")
    for index, name in enumerate(names, start=1):
        draw_curve(figure.add_subplot(1, len(names), index), rows, name)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _column(rows: list[Row], name: str) -> np.ndarray:
    return np.transpose([(row["step"], row[name]) for row in rows if name in row])
