"""CSV and TSV files, with one series a row (as in the UCR archive) or one time step a row."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from samu_jax.data import fields, table_doubts
from samu_jax.data.fields import CellError, quote
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet
from samu_jax.data.table_columns import Columns, columns_of, header_names, numbers_rows
from samu_jax.data.table_rows import Table
from samu_jax.data.table_steps import arrange_steps
from samu_jax.data.targets import with_targets
from samu_jax.data.times import read_times
from samu_jax.errors import UserError


def read(source: str, text: str, layout: Layout, expected: Expectation | None) -> SeriesSet:
    """Raises a UserError with the source, the line and the cause, if the file is malformed."""
    table = Table(source, text, header_names(layout), layout.label_column == "last")
    columns, mark = columns_of(table, layout, expected), layout.decimal
    lines, *cells = table.texts([-1, *columns.roles.values(), *columns.nameless]).T
    texts = dict(zip(columns.roles, cells, strict=False)) | {"line": lines.astype(int)}
    for place, column in zip(columns.nameless, cells[len(columns.roles) :], strict=True):
        if column.any():
            raise UserError(
                f"{source}, line {lines[column != ''][0]}: column {place + 1} has values, but no "
                "name of its own; a decimal comma needs quotes"
            )
    try:
        if mark == "auto":
            mark = fields.decimal_mark(_spellings(table, columns), table.separator, expected)
        values = _values(table, columns.values, mark)
        times, time_format = read_times(texts.get("time"), mark, layout.time_format, expected)
    except CellError as error:
        searched = columns.values + _numeric_roles(columns)
        row, place = np.argwhere(table.texts(searched) == error.text)[0].tolist()
        where = f"line {lines[row]}, column {columns.names[searched[place]]!r}"
        raise UserError(f"{source}, {where}: {error}") from None

    known = expected.value_names if expected else set()
    is_settled = layout.channel_columns or (expected and expected.length == len(columns.values))
    if layout.is_timeline:
        texts["series"] = np.full(len(lines), "the file", object)
    ids = None if times is None else texts["series"]
    places = {
        name: index
        for index, name in enumerate(columns.names[i].casefold() for i in columns.values)
        if name in known or is_settled or not numbers_rows(source, columns, index, values, ids)
    }
    used = {*columns.roles.values(), *(columns.values[index] for index in places.values())}
    ignored = [name or f"column {i + 1}" for i, name in enumerate(columns.names) if i not in used]
    data = SeriesSet(source, [], None, decimal=mark, time_format=time_format, ignored=ignored)
    several = [columns.names[i] for role, i in columns.roles.items() if role.startswith("label ")]
    data = dataclasses.replace(
        data, target_names=several or None, per_step=layout.labels_per == "step"
    )
    if times is None:
        if data.per_step:
            raise UserError(f"{source}: a label for each step needs config.data.time_column")
        data, order = arrange_steps(data, list(places), table.header is not None, layout, expected)
        series = _series_of_rows(source, texts, values[:, np.vectorize(places.get)(order)])
    else:  # By name, so that the order of the columns changes nothing.
        channels = [places[name] for name in sorted(places)]
        names = [columns.names[columns.values[index]] for index in channels]
        time_column = columns.names[columns.roles["time"]]
        data = dataclasses.replace(data, channel_names=names, time_column=time_column)
        series = _series_of_steps(data, texts, times, values[:, channels], layout)
    data = dataclasses.replace(data, series=list(series))
    table_doubts.check_last_row(data)
    is_presumed = expected.step_names if expected else not layout.label_column
    if not table.header and "label" in texts and is_presumed:
        table_doubts.check_labels_are_first(data)
    if not table.header and "label" in texts and expected and expected.labelled is None:
        table_doubts.check_labels_are_no_index(data)
    return with_targets(data, layout, expected)


def _numeric_roles(columns: Columns) -> list[int]:
    return [i for role, i in columns.roles.items() if role.startswith(("label", "time"))]


def _spellings(table: Table, columns: Columns) -> Iterator[np.ndarray]:
    """Each channel's distinct cells. A corner of the table mostly settles the decimal mark."""
    for values, count in (columns.values[:100], 10), (columns.values, None):
        cells = table.texts(values + _numeric_roles(columns), count)
        steps = 1 if "time" in columns.roles else len(values)
        yield from map(pd.unique, [cells[:, :steps].ravel(), *cells[:, steps:].T])


def _values(table: Table, columns: list[int], mark: str) -> np.ndarray:
    with contextlib.suppress(ValueError):  # For thousands separators, or a fault to be named
        if not (np.abs(values := table.numbers(columns, mark)) > fields.LARGEST).any():
            return values
    codes, cells = pd.factorize(table.texts(columns).ravel())
    return np.array([fields.number(cell, mark) for cell in cells])[codes].reshape(-1, len(columns))


def _series_of_rows(source: str, texts: dict, values: np.ndarray) -> Iterator[Series]:
    names = set()
    for row, line in enumerate(texts["line"].tolist()):
        name, group, label = _identity(source, texts, [row])
        if not len(present := np.flatnonzero(~np.isnan(values[row]).all(axis=1))):
            raise UserError(f"{source}, line {line}: the series has no values")
        if name and name in names:
            advice = "for one time step a row, set config.data.time_column"
            raise UserError(f"{source}, line {line}: {quote(name)} has a second row; {advice}")
        names.add(name)
        # Blank cells at the end are how a table pads a short series.
        yield Series(values[row, : present[-1] + 1].copy(), None, label, line, name, group)


def _series_of_steps(
    data: SeriesSet, texts: dict, times: np.ndarray, values: np.ndarray, layout: Layout
) -> Iterator[Series]:
    source, lines = data.source, texts["line"]
    is_clock = data.time_format.startswith(("%H", "%I"))
    for rows in pd.Series(lines).groupby(pd.factorize(texts["series"])[0]).indices.values():
        line, order = int(lines[rows[0]]), rows[np.argsort(times[rows], kind="stable")]
        name, group, label = _identity(source, texts, rows, data.per_step)
        if not name:
            raise UserError(f"{source}, line {line}: the row names no series")
        if not (gaps := np.diff(times[order])).all():
            first, second = lines[order[gaps.argmin() :][:2]]
            raise UserError(f"{source}, line {second}: {quote(name)} had this time on line {first}")
        if is_clock and (gaps > 12 * 3600).any() and (order != rows).any():
            raise UserError(f"{source}, line {line}: {quote(name)} may cross midnight; add dates")
        stamps = texts["time"][order] if data.per_step or layout.is_timeline else None
        if data.per_step and (labels := [texts[x][order] for x in texts if x.startswith("label")]):
            label = np.column_stack(labels)
        yield Series(values[order], times[order], label, line, name, group, stamps)


def _identity(source: str, texts: dict, rows: Any, per_step: bool = False) -> tuple[Any, Any, Any]:
    """A series' one name, group, and label or labels. One of its rows is enough to give each."""
    found = {}
    for role in [
        x for x in texts if x in ("series", "group") or (x[:5] == "label" and not per_step)
    ]:
        cells = dict.fromkeys(texts[role][rows])
        first, *others = [x for x in cells if x.lower() not in fields.MISSING] or [max(cells)]
        for cell in [x for x in [first, *others] if x.casefold() != first.casefold() or "\n" in x]:
            line = texts["line"][rows][texts[role][rows] == cell][0]
            problem = f"the series' {role} is {quote(cell)} here and {quote(first)} above"
            problem += "; for one at each step, set config.data.labels_per to 'step'" * (
                role != "group"
            )
            problem = "a quotation mark is not closed" if "\n" in cell else problem
            raise UserError(f"{source}, line {line}: {problem}")
        found[role] = first
    name, group = found.pop("series", None), found.pop("group", None)
    return name, group, np.array([*found.values()]) if len(found) > 1 else found.get("label")
