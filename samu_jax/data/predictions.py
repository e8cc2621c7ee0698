"""Writes predictions as a CSV file that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from samu_jax.data import fields
from samu_jax.data.encoding import Encoding
from samu_jax.data.series import SeriesSet


def write(path: Path, file: SeriesSet, known: Encoding, outputs: np.ndarray) -> None:
    """A row for each series, or for each step, from the model's outputs on the file."""
    is_named = file.series[0].name is not None
    names = [series.name if is_named else series.line for series in file.series]
    columns: dict[str, Any] = {"series" if is_named else file.unit: names}
    if known.per_step:
        steps = [range(len(x.values)) if x.stamps is None else x.stamps for x in file.series]
        columns = {key: np.repeat(x, list(map(len, steps))).tolist() for key, x in columns.items()}
        columns["time" if file.has_times else "step"] = [step for own in steps for step in own]
        outputs = np.concatenate([x[: len(own)] for x, own in zip(outputs, steps, strict=True)])
    if known.labels:
        columns["prediction"] = [known.labels[index] for index in outputs.argmax(axis=1)]
        columns["probability"] = special.softmax(outputs, axis=1).max(axis=1).round(6).tolist()
    else:
        headings = [f"prediction_{name}" for name in known.target_names or ()] or ["prediction"]
        columns |= zip(headings, known.in_own_units(outputs).T.tolist(), strict=True)
    write_predictions(path, columns)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    is_risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_risky and not fields.looks_like_number(value) else value


def write_predictions(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """It never overwrites. The byte-order mark is how Excel knows that the file is UTF-8."""
    with path.open("x", encoding="utf-8-sig", newline="") as file:
        # Quoted, so that no text is split at another program's separator.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(map(_as_text, row) for row in zip(*columns.values(), strict=True))
