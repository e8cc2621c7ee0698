"""Writes predictions as a CSV file that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from samu_jax.data import fields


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
