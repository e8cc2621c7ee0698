"""Puts the study's raw results into docs/choosing-a-cell.md: its tables, and its plot.

Usage: python benchmarks/study_tables.py
"""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from samu_jax.comparison import Record, Summary, presentation, summarize
from samu_jax.comparison.records import from_row

PAGE = Path(__file__).parents[1] / "docs" / "choosing-a-cell.md"
RESULTS = PAGE.with_suffix(".csv")
CELLS = {
    "samu": "SAMU",
    "samu:activation=relu": "SAMU, ReLU",
    "samu:groups=32": "SAMU, M groups",
    "samu:control_scale=1": "SAMU, wide",
    "rtu": "RTU",
    "lru": "LRU",
    "rglru": "RG-LRU",
    "mingru": "minGRU",
    "gru": "GRU",
    "lstm": "LSTM",
    "none": "No recurrence",
}
PROFILED = "samu", "samu:control_scale=1"
USES = "eta_use", "delta_use"

# Each question sets a cell against a baseline.
_PAIRS = [
    ("samu", "rtu"),
    ("samu", "samu:activation=relu"),
    ("samu:groups=32", "samu"),
    ("samu:control_scale=1", "samu"),
]
_MARKS = {"better": " ▲", "worse": " ▼", "diverged": " (diverged)"}


class Study:
    def __init__(self) -> None:
        with RESULTS.open(newline="") as file:
            self._rows = list(csv.DictReader(file))
        self.records: dict[str, list[Record]] = {}
        for row in self._rows:
            self.records.setdefault(row["task"], []).append(from_row(row))

    def against(self, baseline: str, cell: str) -> list[Summary]:
        """The cell's summary on each task."""
        each = (summarize(records, baseline) for records in self.records.values())
        return [summary for summaries in each for summary in summaries if summary.cell == cell]

    def tables(self) -> Iterator[str]:
        """In the order of the page."""
        yield self._by_cell(lambda s: presentation.shown(s.score) + _MARKS.get(s.verdict, ""))
        yield presentation.markdown(
            ["Gain of", *self.records], (self._pair(*pair) for pair in _PAIRS)
        )
        yield presentation.markdown(["Range used: η, δ", *self.records], map(self._uses, PROFILED))
        yield self._by_cell(lambda s: f"{s.runs[0].parameters / 1000:.1f}k")

    def plot(self) -> bytes:
        def named(records: list[Record]) -> list[Summary]:
            return summarize([r._replace(cell=CELLS[r.cell]) for r in records if r.cell != "none"])

        return presentation.plot({task: named(records) for task, records in self.records.items()})

    def _by_cell(self, entry: Callable[[Summary], str]) -> str:
        rows = ([name, *map(entry, self.against("samu", cell))] for cell, name in CELLS.items())
        return presentation.markdown(["", *self.records], rows)

    def _pair(self, cell: str, baseline: str) -> list[str]:
        def entry(own: Summary) -> str:
            gain = own.difference._replace(mean=own.runs[0].sign * own.difference.mean)
            return presentation.shown(gain, sign="+") + _MARKS.get(own.verdict, "")

        return [f"{CELLS[cell]} over {CELLS[baseline]}", *map(entry, self.against(baseline, cell))]

    def _uses(self, cell: str) -> list[str]:
        rows = (row for row in self._rows if row["cell"] == cell and row[USES[0]])
        return [CELLS[cell], *(", ".join(f"{float(row[k]):.0%}" for k in USES) for row in rows)]


def with_current_tables(page: str) -> str:
    """Replaces each table that follows the marker."""
    tables = Study().tables()
    return re.sub(r"(<!-- study_tables.py -->\n)(\|.*\n)*", lambda m: m[1] + next(tables), page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
    PAGE.with_suffix(".png").write_bytes(Study().plot())
