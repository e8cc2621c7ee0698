"""A comparison as a Markdown table, and as a plot."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samu_jax.comparison.records import Record
from samu_jax.comparison.statistics import Interval, Summary

_COLORS = {
    "baseline": "C0",
    "better": "C2",
    "worse": "C3",
    "tie": "0.35",
    "diverged": "C4",
    "unknown": "C7",
}
_PANELS_ACROSS = 3


def markdown(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def shown(interval: Interval, decimals: int = 3, sign: str = "") -> str:
    if math.isnan(interval.mean):
        return ""
    return f"{interval.mean:{sign}z.{decimals}f} ± {interval.margin:.{decimals}f}"


def score_title(run: Record) -> str:
    score, direction = run.score, "higher" if run.sign > 0 else "lower"
    name = score.upper() if score in ("rmse", "mse") else score.replace("_", " ")
    return f"Test {name} ({direction} is better)"


def table(summaries: Sequence[Summary]) -> str:
    first = summaries[0].runs[0]
    largest = max((abs(s.score.mean) for s in summaries if s.score.mean**2 > 0), default=1)
    decimals = 3 if first.score == "accuracy" else max(0, 3 - math.floor(math.log10(largest)))

    def row(summary: Summary) -> dict[str, str]:
        run, lost = summary.runs[0], sum(math.isnan(run.test) for run in summary.runs)
        difference = shown(summary.difference, decimals, "+") if run.cell != first.cell else ""
        return {
            "Cell": f"`{run.cell}`",
            score_title(run): shown(summary.score, decimals),
            f"Minus `{first.cell}`": difference,
            "Verdict": f"{lost} diverged" if lost else summary.verdict,
            **({"Tuned": run.tuned} if any(s.runs[0].tuned for s in summaries) else {}),
            "Parameters": f"{run.parameters:,}",
            "State bytes": f"{run.state_bytes:,}",
            "Training s": f"{run.seconds:.{1 if run.seconds < 10 else 0}f}",
        }

    rows = [row(summary) for summary in summaries]
    note = (
        f"Means of {len(summaries[0].runs)} seeds, with 95% intervals. Differences are between "
        "runs with the same seed; one whose interval holds zero is a tie."
    )
    return f"{markdown(list(rows[0]), (list(row.values()) for row in rows))}\n{note}\n"


def plot(comparisons: Mapping[str, Sequence[Summary]]) -> bytes:
    """A PNG with a panel for each title. They have the same cells."""
    columns = min(len(comparisons), _PANELS_ACROSS)
    rows, cells = math.ceil(len(comparisons) / columns), max(map(len, comparisons.values()))
    size = 3 + 3.6 * columns, 0.5 + rows * (0.9 + 0.26 * cells)
    figure = Figure(figsize=size, layout="constrained")
    keys: dict[str, Any] = {}
    for index, (title, summaries) in enumerate(comparisons.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=title)
        _draw(axes, summaries)
        axes.tick_params(labelleft=index % columns == 0)
        handles, verdicts = axes.get_legend_handles_labels()
        keys |= dict(zip(verdicts, handles, strict=True))
    figure.legend(
        keys.values(), list(keys), loc="outside lower center", ncols=len(keys), frameon=False
    )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _draw(axes: Axes, summaries: Sequence[Summary]) -> None:
    for place, summary in enumerate(summaries):
        (mean, margin), color = summary.score, _COLORS[summary.verdict]
        marker = {"better": "^", "worse": "v", "diverged": "X"}.get(summary.verdict, "o")
        margin = margin if math.isfinite(margin) else 0
        axes.errorbar(mean, place, xerr=margin, fmt=marker, color=color, label=summary.verdict)
        scores = [run.test for run in summary.runs]
        axes.plot(scores, [place] * len(scores), "|", color=color, alpha=0.5)
    axes.axvline(summaries[0].score.mean, color="C0", linewidth=0.8, alpha=0.5)
    axes.set_yticks(range(len(summaries)), [summary.cell for summary in summaries])
    axes.set(xlabel=score_title(summaries[0].runs[0]), ylim=(len(summaries) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x", alpha=0.3)
