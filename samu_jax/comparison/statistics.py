"""Means over seeds, with Student's 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from samu_jax.comparison.records import Record


class Interval(NamedTuple):
    """`mean ± margin` holds the mean over all possible seeds, 19 times in 20."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Interval":
        """It leaves NaNs out. With fewer than two values the margin is infinite."""
        known = [value for value in values if not math.isnan(value)]
        if len(known) < 2:
            return cls(known[0] if known else math.nan, math.inf)
        error = np.std(known, ddof=1) / math.sqrt(len(known))
        return cls(float(np.mean(known)), float(stats.t.ppf(0.975, len(known) - 1) * error))


class Summary(NamedTuple):
    """One cell's runs."""

    runs: list[Record]
    score: Interval
    difference: Interval  # From the baseline's run with the same seed
    verdict: (
        str  # "baseline", "better", "worse", "tie", "diverged", or "unknown" if the baseline did
    )

    @property
    def cell(self) -> str:
        return self.runs[0].cell


def summarize(records: Sequence[Record], baseline: str | None = None) -> list[Summary]:
    """Sets each cell against the baseline, which by default is the first.

    Runs with one seed share their data, in the same order, so their scores are compared in pairs.
    A difference whose interval holds zero is a tie.
    """
    by_cell: dict[str, list[Record]] = {}
    for record in records:
        if record.purpose == "score":
            by_cell.setdefault(record.cell, []).append(record)
    baseline = baseline or next(iter(by_cell))
    reference = {run.seed: run.test for run in by_cell[baseline]}

    def summary(runs: list[Record]) -> Summary:
        difference = Interval.of(run.test - reference.get(run.seed, math.nan) for run in runs)
        if any(math.isnan(run.test) for run in runs):
            verdict = "diverged"
        elif runs[0].cell == baseline:
            verdict = "baseline"
        elif math.isinf(difference.margin) or any(map(math.isnan, reference.values())):
            verdict = "unknown"
        elif abs(difference.mean) > difference.margin:
            verdict = "better" if difference.mean * runs[0].sign > 0 else "worse"
        else:
            verdict = "tie"
        return Summary(runs, Interval.of(run.test for run in runs), difference, verdict)

    return [summary(runs) for runs in by_cell.values()]
