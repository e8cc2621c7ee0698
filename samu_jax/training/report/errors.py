"""The part of the report that shows where the model goes wrong."""

from html import escape

import numpy as np
from matplotlib.axes import Axes

from samu_jax.training.findings import Classes, Returns, Values
from samu_jax.training.report.markup import panel, paragraph

_MOST_CLASSES = 24


def errors_section(errors: Classes | Values | Returns | None, source: str) -> str:
    match errors:
        case Classes():
            return _confusion(errors, source)
        case Values():
            caption = f"On {source}. A perfect model would be on the line."
            figure = panel("Predictions", caption, lambda axes: _scatter(axes, errors), 4.6)
        case Returns():
            caption = f"Of {source}."
            figure = panel("Returns", caption, lambda axes: _histogram(axes, errors), 4.6)
        case None:
            return paragraph("The data has no labels to check the predictions against.")
    return f'<div class="alone">{figure}</div>'


def _confusion(errors: Classes, source: str) -> str:
    """Of many classes, the commonest keep a row and a column, and the rest share one."""
    labels, targets, predictions = errors
    sizes = np.bincount(targets, minlength=len(labels))
    kept = np.arange(len(labels))
    if len(labels) > _MOST_CLASSES:
        kept = np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_CLASSES, (sizes > 0).sum())])
    place = np.full(len(labels), len(kept))
    place[kept] = range(len(kept))
    names = [escape(labels[i]) for i in kept.tolist()] + ["<i>others</i>"] * (
        len(kept) < len(labels)
    )
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (place[targets], place[predictions]), 1)
    right = np.bincount(place[targets], targets == predictions, len(names))

    def row(index: int) -> str:
        total, cells = counts[index].sum(), []
        for column, count in enumerate(counts[index]):
            kind = "wrong" if column != index else "right" if index < len(kept) else "mixed"
            shade = f' class="{kind}" style="--share:{(count / total) ** 0.5:.2f}"' if count else ""
            cells.append(f"<td{shade}>{count or ''}</td>")
        recall = f"{right[index] / total:.0%}" if total else ""
        return f'<tr><th scope="row">{names[index]}</th>{"".join(cells)}<td>{recall}</td></tr>'

    heading = "".join(f'<th scope="col">{name}</th>' for name in [*names, "Right"])
    summary = (
        f"On {source}, {(targets != predictions).sum():,} of {len(targets):,} predictions are "
        "wrong. Each row is a true class, and each column a predicted one."
    )
    rows = "".join(map(row, range(len(names))))
    table = f'<table class="confusion"><tr><td></td>{heading}</tr>{rows}</table>'
    return f'{paragraph(summary)}<div class="wide" tabindex="0">{table}</div>'


def _scatter(axes: Axes, errors: Values) -> None:
    ends = np.min(errors), np.max(errors)
    axes.plot(ends, ends, color="0.4", linewidth=0.8)
    axes.plot(*errors, ".", alpha=0.6)
    axes.set(xlabel="target", ylabel="prediction")
    axes.grid(alpha=0.3)


def _histogram(axes: Axes, errors: Returns) -> None:
    labels = [f"seed {seed}: mean {returns.mean():.3g}" for seed, returns in errors.by_seed.items()]
    axes.hist(list(errors.by_seed.values()), bins=20, stacked=True, label=labels)
    axes.set(xlabel="return", ylabel="episodes")
    if len(labels) <= 10:
        axes.legend(fontsize="small")
