"""Makes the table and the plot from the results of `gpu.py`, however far that came.

python benchmarks/gpu_report.py FOLDER
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_workloads import TARGET_SHAPES
from matplotlib.figure import Figure

from samu_jax.calibration import Workload

Rows = dict[str, dict[str, Any]]  # One workload's, by column.
Results = dict[tuple[Workload, bool], Rows]

_OWN_COLUMNS = "copy", "pallas", "unfused", "triton", "associative", "xla"
_SECTIONS = {
    "Scan, forward": lambda w, training: not w.is_cell and not training,
    "Scan, forward and backward": lambda w, training: training,
    "Decode and prefill": lambda w, training: w.is_cell,
}


def write(folder: Path) -> str:
    """Writes `report.md` and `report.png`, and returns the first's text."""
    heading, *rows = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    results = _by_workload([row for row in rows if "column" in row])
    sections = {
        title: {key: columns for key, columns in results.items() if belongs(*key)}
        for title, belongs in _SECTIONS.items()
    }
    sections = {title: section for title, section in sections.items() if section}
    lines = [f"# {heading['device']}, jax {heading['jax']}", "", f"Tests: {heading['tests']}", ""]
    lines += ["Times are microseconds on the device. A star marks what `auto` runs."]
    for title, section in sections.items():
        lines += ["", f"## {title}", "", *_table(section)]
    faults = [row["fault"] for row in rows if "fault" in row]
    faults += [json.dumps(row) for row in rows if "column" in row and not row["microseconds"]]
    if faults:
        lines += ["", "## Faults", "", *(f"- `{fault}`" for fault in faults)]
    text = "\n".join(lines) + "\n"
    (folder / "report.md").write_text(text)
    if sections:
        _plot(sections, heading["device"]).savefig(folder / "report.png", dpi=130)
    return text


def _by_workload(rows: list[dict[str, Any]]) -> Results:
    """A peer's row stands beside both cells' scans of that shape."""
    results: Results = {}
    for row in rows:
        results.setdefault((Workload(**row["workload"]), row["training"]), {})[row["column"]] = row
    return {
        (w, training): columns
        | ({} if w.is_cell else results.get((w._replace(op="real"), training), {}))
        for (w, training), columns in results.items()
        if w.op != "real"
    }


def _time(rows: Rows, *columns: str) -> float:
    """The shortest, or NaN if none of these was timed."""
    times = (rows[name]["microseconds"] for name in columns if name in rows)
    return min(filter(None, times), default=math.nan)


def _columns(section: Results) -> list[str]:
    present = {name for rows in section.values() for name in rows}
    return [name for name in _OWN_COLUMNS if name in present] + sorted(present - {*_OWN_COLUMNS})


def _label(workload: Workload) -> str:
    return f"{workload.op.removesuffix('_cell')} {workload[2:5]}"


def _ratios(workload: Workload, training: bool, rows: Rows) -> Iterator[str]:
    """The kernels against the floor, XLA and the peers, each with its target if it has one."""
    ours, is_target = _time(rows, "pallas"), workload[2:5] in TARGET_SHAPES
    over_floor = ours / _time(rows, "copy")
    over_xla = _time(rows, "xla", "associative") / ours
    over_peers = _time(rows, *(rows.keys() - {*_OWN_COLUMNS})) / ours
    most, least = 2 if training else 1.75, 1.5 if workload.time == 1 else 3
    for ratio, is_met, target, applies in (
        (over_floor, over_floor <= most, most, is_target),
        (over_xla, over_xla >= least, least, is_target or workload.time == 1),
        (over_peers, over_peers > 1, 1, is_target),
    ):
        verdict = f" ({'meets' if is_met else 'MISSES'} {target})" if applies else ""
        yield "" if math.isnan(ratio) else f"{ratio:.2f}{verdict}"


def _table(section: Results) -> Iterator[str]:
    def cell(row: dict[str, Any] | None) -> str:
        if row is None:
            return ""
        return (
            f"{row['microseconds']:,.1f}{' *' * row.get('auto', 0)}"
            if row["microseconds"]
            else row["outcome"]
        )

    columns = _columns(section)
    ratios = "pallas / copy", "best XLA / pallas", "best peer / pallas"
    lines = [["batch, time, states", *columns, *ratios, "setting"]]
    lines.append(["---"] * len(lines[0]))
    for (workload, training), rows in section.items():
        times, setting = (
            (cell(rows.get(name)) for name in columns),
            rows.get("pallas", {}).get("setting", ""),
        )
        lines.append([_label(workload), *times, *_ratios(workload, training, rows), setting])
    return (f"| {' | '.join(line)} |" for line in lines)


def _plot(sections: dict[str, Results], device: str) -> Figure:
    heights = [len(section) + 2 for section in sections.values()]
    figure = Figure((9, 1 + 0.27 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(sections), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    everything = {key: rows for section in sections.values() for key, rows in section.items()}
    columns = [name for name in _columns(everything) if name != "copy"]
    for axes, (title, section) in zip(panels, sections.items(), strict=True):
        labels = [_label(workload) for workload, _ in section]
        for name, marker in zip(columns, "osD^v<>PX*", strict=False):
            ratios = [_time(rows, name) / _time(rows, "copy") for rows in section.values()]
            axes.plot(ratios, labels, marker, label=name)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", title=title, ylim=(len(labels) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel(f"Time over that of a copy of the fewest bytes, on {device}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


if __name__ == "__main__":
    print(write(Path(sys.argv[1])))
