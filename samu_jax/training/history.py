"""A run's metrics over time: `metrics.jsonl`, TensorBoard events and `curves.png`."""

import json
import os

from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from samu_jax.training.curves import curves_png
from samu_jax.training.run_folder import RunFolder, write_atomically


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
            write_atomically(self._folder.curves, curves_png(rows))

    def close(self) -> None:
        self._file.close()
        self._events.close()
