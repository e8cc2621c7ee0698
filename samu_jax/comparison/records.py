"""A comparison's raw results: one row for each run."""

import csv
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from samu_jax.errors import UserError
from samu_jax.paths import user_path


class Record(NamedTuple):
    """The scores of a run that diverged are NaN, and so is the test score of a trial."""

    cell: str
    tuned: str  # The values of the tuned settings
    purpose: str  # "tuning" for a trial of those values, or "score"
    seed: int
    score: str  # Its name, such as "accuracy"
    validation: float
    test: float
    parameters: int
    state_bytes: int
    seconds: float  # Of training, less compilation, validation and checkpoints
    sign: int = 1  # Of an improvement in the score


def to_csv(rows: Iterable[tuple], fields: Iterable[str] = Record._fields) -> bytes:
    def shown(value: object) -> object:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.6g}"
        return value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([fields, *(map(shown, row) for row in rows)])
    return text.getvalue().encode()


def from_row(row: dict[str, str]) -> Record:
    # A file from a release whose only tasks were its own has no column of signs.
    row = {"sign": "1" if row["score"] in ("accuracy", "return") else "-1"} | row
    kinds = Record.__annotations__.items()
    return Record(
        *(kind(row[name] or "nan" if kind is float else row[name]) for name, kind in kinds)
    )


def read_records(path: str | Path) -> list[Record]:
    """Reads a `comparison.csv`, as `compare` wrote it."""
    try:
        with user_path(path).open(encoding="utf-8-sig", newline="") as file:
            return [from_row(row) for row in csv.DictReader(file)]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not as samu-compare wrote it ({error!r}); the same command writes it again"
        ) from error
