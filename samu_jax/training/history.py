"""A run's metrics over time: `metrics.jsonl`, TensorBoard events and `curves.png`."""

import io
import json
import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from samu_jax.training.run_folder import RunFolder, write_atomically

Row = dict[str, Any]


class History:
    """Appends one row for each update. Rows after `start`, the resumed checkpoint, are dropped."""

    def __init__(self, folder: RunFolder, start: int) -> None:
        self._folder = folder
        kept = (json.dumps(row) + "\n" for row in folder.rows() if row["step"] <= start)
        write_atomically(folder.metrics, "".join(kept).encode())
        self._file = folder.metrics.open("a", buffering=1)
        # The suffix keeps a quick restart from overwriting the events of the same second.
        earlier = len(list(folder.path.glob("events.out.tfevents.*")))
        self._events = SummaryWriter(
            str(folder.path.resolve()), purge_step=start + 1, filename_suffix=f".{earlier}"
        )

    def append(self, step: int, metrics: dict[str, float]) -> None:
        self._file.write(json.dumps({"step": step, **metrics}) + "\n")
        # One event for the row: an event for each value takes longer than a small update.
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._events.file_writer.add_summary(Summary(value=values), step)

    def sync(self) -> None:
        """Puts the rows so far on disk, ahead of the checkpoint that stands for them."""
        os.fsync(self._file.fileno())
        self._events.flush()

    def plot(self) -> None:
        if rows := self._folder.rows():
            write_atomically(self._folder.curves, curves(rows))

    def close(self) -> None:
        self._file.close()
        self._events.close()


def _column(rows: list[Row], name: str) -> np.ndarray:
    return np.transpose([(row["step"], row[name]) for row in rows if name in row])


def curves(rows: list[Row]) -> bytes:
    """One panel for the loss and one for each score, with a band for any spread over seeds."""
    names = {name for row in rows for name in row}
    validated = {name.removeprefix("validation_") for name in names if "validation_" in name}
    panels = ["loss", *sorted((validated | names & {"return"}) - {"loss"})]

    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for index, score in enumerate(panels, start=1):
        title = score.replace("_", " ")
        axes = figure.add_subplot(1, len(panels), index, title=title, xlabel="update")
        if score in names:
            steps, values = _column(rows, score)
            axes.plot(steps, values, color="C0", linewidth=0.8, label="training")
            if f"{score}_spread" in names:
                spread = _column(rows, f"{score}_spread")[1]
                axes.fill_between(steps, values - spread, values + spread, color="C0", alpha=0.2)
        if score in validated:
            curve = _column(rows, f"validation_{score}")
            axes.plot(*curve, color="C1", marker=".", label="validation")
        if score == "accuracy":
            axes.set_ylim(0, 1.02)
        axes.set_xlim(0, 1.02 * rows[-1]["step"])
        axes.grid(alpha=0.3)
        axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
