"""The part of the report that shows how training went."""

from functools import partial
from typing import Any

from samu_jax.training.curves import Row, curve_names, draw_curve, metric_names
from samu_jax.training.report.markup import panel, paragraph


def curves_section(rows: list[Row], settings: dict[str, Any]) -> str:
    """A picture for each curve, so that a narrow screen can stack them."""
    if not rows:
        return paragraph("The run has no metrics.")
    metrics = metric_names(rows)
    panels = (
        panel(
            name.replace("_", " ").capitalize().replace("Rmse", "RMSE"),
            _caption(name, metrics, settings),
            partial(draw_curve, rows=rows, name=name),
        )
        for name in curve_names(rows)
    )
    return f'<div class="panels roomy">{"".join(panels)}</div>'


def _caption(name: str, metrics: set[str], settings: dict[str, Any]) -> str:
    if name not in metrics:
        return "On the validation data."
    caption = "In training, on each update's own data."
    if f"{name}_spread" in metrics:
        caption += " The band is the spread over the seeds."
    if name == "loss" and "validation_loss" in metrics and (added := _handicaps(metrics, settings)):
        caption += (
            f" Only the training loss is measured with {' and '.join(added)}, "
            "so it can stay above the validation loss."
        )
    return caption


def _handicaps(metrics: set[str], settings: dict[str, Any]) -> list[str]:
    """What raises the loss in training, and is off in validation."""
    amounts = {"dropout": settings.get("model.dropout")}
    if "validation_accuracy" in metrics:  # Numbers have no labels to smooth.
        amounts["label smoothing"] = settings.get("optimizer.label_smoothing")
    return [f"{name} of {amount:g}" for name, amount in amounts.items() if amount]
