"""Questions about a table whose rows and columns may not be what they were taken for."""

import collections

import numpy as np

from samu_jax.data import fields
from samu_jax.data.series import SeriesSet
from samu_jax.data.table_rows import is_monotonic
from samu_jax.errors import UserError

_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}


def check_last_row(data: SeriesSet) -> None:
    *rest, last = data.series
    if data.per_step:
        return
    names = {str(text).casefold() for text in (last.name, last.target)} & _TOTALS
    if names and len(rest) > 2 and not any(str(x.target).casefold() in names for x in rest):
        raise UserError(f"{data.place_of(last)} looks like a row of totals; remove it")


def check_labels_are_first(data: SeriesSet) -> None:
    _check_first_row(data)
    _check_last_column(data)


def check_labels_are_no_index(data: SeriesSet) -> None:
    labels = [str(series.target) for series in data.series]
    if len(labels) > 2 and labels in [[str(i + x) for i in range(len(labels))] for x in (0, 1)]:
        raise UserError(
            f"{data.source}: the labels count the rows; if they are right, pass --labelled"
        )


def _check_first_row(data: SeriesSet) -> None:
    """A header of numbers, such as wavelengths, looks like the only series of its class."""
    first, *rest = data.series
    counts = collections.Counter(str(series.target) for series in rest)
    if first.target in counts or fields.looks_like_number(str(first.target)) or not rest:
        return
    is_scale = [len(x.values) > 3 and is_monotonic(x.values[:, 0]) for x in data.series[:3]]
    others_recur = len(counts) > 1 and min(counts.values()) > 2
    are_numbers = len(rest) > 2 and all(map(fields.looks_like_number, counts))
    if (is_scale[0] and not all(is_scale)) or others_recur or are_numbers:
        raise UserError(
            f"{data.place_of(first)} may be a header: if so, set config.data.label_column to "
            f"{first.target!r}; if it is a series, to 'first'"
        )


def _check_last_column(data: SeriesSet) -> None:
    """Labels stand apart from the readings beside them."""
    rows = [series for series in data.series if len(series.values) > 2]
    last, *before = np.reshape([x.values[:-4:-1, 0] for x in rows], (-1, 3)).T
    second = np.array([series.values[0, 0] for series in rows])

    def is_whole(column: np.ndarray) -> bool:
        return bool((column % 1 == 0).all())

    try:
        first_may_be_labels = is_whole(
            np.array([fields.number(str(x.target), data.decimal) for x in rows])
        )
        first_stands_apart = first_may_be_labels and not is_whole(second)
    except fields.CellError:
        first_stands_apart = True
    kinds = [len(np.unique(column)) for column in (last, before[0])]
    is_apart = is_whole(last) and not (before[0] % 1 == 0).any()
    if len(rows) >= 10 and not first_stands_apart:
        jumps = np.abs(last - before[0]).mean(), np.abs(before[0] - before[1]).mean()
        is_apart |= (
            2 * kinds[0] <= kinds[1]
            or jumps[0] > 3 * jumps[1]
            or is_whole(last) > is_whole(before[0])
        )
    if is_apart and kinds[0] > 1 and (len(rows) >= 10 or not first_stands_apart):
        raise UserError(
            f"{data.source}: the labels seem to be in the last column; set "
            "config.data.label_column to 'last', or to 'first' if they aren't, or add a header"
        )
