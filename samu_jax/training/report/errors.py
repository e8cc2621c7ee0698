"""The part of the report that shows where the model goes wrong."""

import functools
from html import escape

import numpy as np
from matplotlib.axes import Axes

from samu_jax.analysis.plots import legend_above
from samu_jax.training.findings import Classes, Forecasts, Returns, Values
from samu_jax.training.report.markup import panel, paragraph

_MOST_CLASSES = 24
_MOST_SEEDS = 10  # In a legend; beyond this the colours repeat.
_MOST_MIX_UPS = 3  # Named for each class in the list
_LEVEL_HEADINGS = 60  # Characters. Beyond this, the columns' headings stand upright.


def errors_section(errors: Classes | Values | Returns | Forecasts | None, source: str) -> str:
    match errors:
        case Classes():
            return _confusion(errors, source)
        case Values():
            caption = f"On {source}. A perfect model would be on the line."
            figure = panel("Predictions", caption, lambda axes: _scatter(axes, errors))
        case Returns():
            caption = f"Of {source}."
            if len(errors.by_seed) <= _MOST_SEEDS:
                caption += " The legend gives each seed's mean."
            figure = panel("Returns", caption, lambda axes: _histogram(axes, errors))
        case Forecasts():
            figure = "".join(
                panel(
                    title,
                    f"One of the {source}.",
                    functools.partial(_forecast, errors=errors, row=row),
                )
                for row, title in enumerate(errors.titles)
            )
        case None:
            return paragraph("The data has no labels to check the predictions against.")
    return f'<div class="panels roomy">{figure}</div>'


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
    right = np.bincount(place[targets[targets == predictions]], minlength=len(names))
    wrong = (targets != predictions).sum()
    summary = paragraph(f"On {source}, {wrong:,} of {len(targets):,} predictions are wrong.")
    return summary + _matrix(names, counts, right, len(kept)) + _by_class(names, counts, right)


def _matrix(names: list[str], counts: np.ndarray, right: np.ndarray, unshared: int) -> str:
    """The first `unshared` names are single classes."""

    def row(index: int) -> str:
        total, cells = counts[index].sum(), []
        for column, count in enumerate(counts[index]):
            kind = "wrong" if column != index else "right" if index < unshared else "mixed"
            shade = f' class="{kind}" style="--share:{(count / total) ** 0.5:.2f}"' if count else ""
            cells.append(f"<td{shade}>{count or ''}</td>")
        recall = f"{right[index] / total:.0%}" if total else ""
        return f'<tr><th scope="row">{names[index]}</th>{"".join(cells)}<td>{recall}</td></tr>'

    heading = "".join(f'<th scope="col">{name}</th>' for name in [*names, "Right"])
    rows = "".join(map(row, range(len(names))))
    is_crowded = sum(map(len, names)) > _LEVEL_HEADINGS and max(map(len, names)) > 3
    table = f'<table class="confusion{" upright" * is_crowded}"><tr><td></td>{heading}</tr>{rows}'
    guide = paragraph("Each row is a true class, and each column a predicted one.")
    return f'<div class="matrix" tabindex="0">{guide}{table}</table></div>'


def _by_class(names: list[str], counts: np.ndarray, right: np.ndarray) -> str:
    """Stands in for the matrix on a screen too narrow for it."""

    def item(index: int) -> str:
        total, mistakes = counts[index].sum(), counts[index].copy()
        mistakes[index] -= right[index]
        worst = np.argsort(-mistakes, kind="stable")[: np.count_nonzero(mistakes)]
        named = [f"<b>{names[other]}</b> ({mistakes[other]:,})" for other in worst[:_MOST_MIX_UPS]]
        if rest := mistakes[worst[_MOST_MIX_UPS:]].sum():
            named.append(f"and the rest ({rest:,})")
        score = f"{right[index]:,} of {total:,} right ({right[index] / total:.0%})"
        mix_ups = f"<small>Taken for {', '.join(named)}</small>" if named else ""
        return f"<li>Class <b>{names[index]}</b>: {score}{mix_ups}</li>"

    items = (item(index) for index in range(len(names)) if counts[index].any())
    return f'<ul class="by-class">{"".join(items)}</ul>'


def _scatter(axes: Axes, errors: Values) -> None:
    ends = np.min(errors), np.max(errors)
    axes.plot(ends, ends, color="0.4", linewidth=0.8)
    axes.plot(*errors, ".", alpha=0.6)
    axes.set(xlabel="target", ylabel="prediction")
    axes.grid(alpha=0.3)


def _forecast(axes: Axes, errors: Forecasts, row: int) -> None:
    horizon = errors.targets.shape[1]
    past = errors.contexts[row, -max(horizon, 24) :]
    truth = np.append(past, errors.targets[row])
    axes.plot(range(1 - len(past), horizon + 1), truth, color="0.2", linewidth=1, label="actual")
    for rank, (method, forecasts) in enumerate(errors.by_method.items()):
        style: dict = {"linewidth": 0.8 if rank else 1.6, "marker": "." if horizon < 10 else ""}
        axes.plot(
            range(1, horizon + 1),
            forecasts[row],
            label=method.replace("seasonal_", ""),
            zorder=5 - rank,
            **style,
        )
    axes.set(xlabel="steps ahead")
    axes.grid(alpha=0.3)
    legend_above(axes)


def _histogram(axes: Axes, errors: Returns) -> None:
    labels = [f"seed {seed}: {returns.mean():.4g}" for seed, returns in errors.by_seed.items()]
    axes.hist(list(errors.by_seed.values()), bins=20, stacked=True, label=labels)
    axes.set(xlabel="return", ylabel="episodes")
    if len(labels) <= _MOST_SEEDS:
        legend_above(axes)
