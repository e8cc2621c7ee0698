"""Makes the tables from the results of `gpu.py`, however far that came.

python benchmarks/gpu_report.py FOLDER
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpu_baselines import PEERS
from gpu_cases import FORWARD, GOAL_SHAPES, LAYERS, MODELS, SCANS, STEPS

Row = dict[str, dict[str, Any]]  # One cell's results at one shape, by column


class Ratio(NamedTuple):
    """Between the kernels and the fastest of some other columns."""

    title: str
    others: tuple[str, ...]
    most: float | None = None  # The goal for ours over theirs
    least: float | None = None  # The goal for theirs over ours

    def of(self, row: Row, has_goal: bool) -> str:
        ours, theirs = _time(row, "pallas"), _time(row, *self.others)
        ratio = ours / theirs if self.title.startswith("pallas") else theirs / ours
        if math.isnan(ratio):
            return ""
        is_met = ratio <= self.most if self.most else ratio >= (self.least or 0)
        goal = has_goal and (self.most or self.least)
        return f"{ratio:.2f}" + (f" ({'meets' if is_met else 'MISSES'} {goal})" if goal else "")


_XLA = Ratio("XLA / pallas", ("xla", "associative"))
_SCAN_RATIOS = (
    Ratio("pallas / copy", ("copy",), most=1.25),
    Ratio("peer / pallas", (*PEERS,), least=2),
)
_RATIOS = {
    SCANS: (*_SCAN_RATIOS, _XLA),
    FORWARD: _SCAN_RATIOS,
    LAYERS: (
        Ratio("pallas / products", ("products",), most=1.5),
        Ratio("peer / pallas", ("recurrentgemma",), least=2),
        _XLA,
    ),
    MODELS: (_XLA,),
    STEPS: (_XLA,),
}


def write(folder: Path) -> str:
    """Writes `report.md`, and returns its text."""
    heading, *results = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    lines = [f"# {heading['device']}, jax {heading['jax']}", "", f"Tests: {heading['tests']}", ""]
    lines += ["Times are microseconds on the device. `pallas` is the default settings."]
    for section, ratios in _RATIOS.items():
        if rows := _rows([result for result in results if result["section"] == section]):
            lines += ["", f"## {section}", "", *_table(rows, ratios)]
    if faults := [json.dumps(result) for result in results if not result["microseconds"]]:
        lines += ["", "## Faults", "", *(f"- `{fault}`" for fault in faults)]
    text = "\n".join(lines) + "\n"
    (folder / "report.md").write_text(text)
    return text


def _rows(results: list[dict[str, Any]]) -> dict[tuple, Row]:
    """A peer's result stands beside every cell's of that shape."""
    rows: dict[tuple, Row] = {}
    for result in results:
        rows.setdefault((result["cell"], tuple(result["shape"])), {})[result["column"]] = result
    return {key: row | rows.get(("", key[1]), {}) for key, row in sorted(rows.items()) if key[0]}


def _time(row: Row, *columns: str) -> float:
    """The shortest, or NaN if none of these was timed."""
    times = (row[name]["microseconds"] for name in columns if name in row)
    return min(filter(None, times), default=math.nan)


def _table(rows: dict[tuple, Row], ratios: tuple[Ratio, ...]) -> Iterator[str]:
    def entry(result: dict[str, Any] | None) -> str:
        if result is None:
            return ""
        return f"{result['microseconds']:,.1f}" if result["microseconds"] else result["outcome"]

    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [["batch, time, states", *columns, *(ratio.title for ratio in ratios)]]
    lines.append(["---"] * len(lines[0]))
    for (cell, shape), row in rows.items():
        verdicts = (ratio.of(row, shape in GOAL_SHAPES) for ratio in ratios)
        lines.append([f"{cell} {shape}", *(entry(row.get(name)) for name in columns), *verdicts])
    return (f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    print(write(Path(sys.argv[1])))
