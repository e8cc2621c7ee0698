"""CSV and TSV files, with one series a row (as in the UCR archive) or one time step a row."""

import array
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

import numpy as np

from samu_jax.data import fields
from samu_jax.data.fields import LineError, quote
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet
from samu_jax.data.table_columns import Columns, columns_of, header_names
from samu_jax.data.table_rows import Table
from samu_jax.data.targets import with_targets
from samu_jax.errors import UserError


class _Record(NamedTuple):
    line: int
    name: str | None
    time: float | None
    label: str | None
    values: list[float]


def read(
    source: str, open: Callable[[], TextIO], layout: Layout, expected: Expectation | None
) -> SeriesSet:
    """Raises a UserError with the source, the line and the cause, if the file is malformed."""
    table = Table.find(source, open, header_names(layout))
    columns = columns_of(table, layout, expected)
    mark = layout.decimal
    if mark == "auto":
        cells = (
            (line, cell)
            for line, row in table.rows()
            for cell in [
                *_pick(row, columns.values),
                _cell(row, columns.label),
                _cell(row, columns.time),
            ]
        )
        mark = fields.decimal_mark(source, cells, expected.decimal if expected else None)

    records = _records(table, columns, mark)
    names = _pick(table.header, columns.values) if table.header else None
    if columns.time is None:
        steps = names and [name.casefold() for name in names]
        data = SeriesSet(source, _series_of_rows(source, records), None, None, steps, mark)
    else:
        data = SeriesSet(source, _series_of_steps(source, records), None, names, None, mark)
    if not data.series:
        raise UserError(f"{source}: the file has a header but no rows")
    return with_targets(data, layout, expected)


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _pick(cells: list[str], columns: list[int] | slice) -> list[str]:
    return cells[columns] if isinstance(columns, slice) else [_cell(cells, i) for i in columns]


def _records(table: Table, columns: Columns, mark: str) -> Iterator[_Record]:
    for line, cells in table.rows():
        try:
            if table.header and len(cells) > len(table.header):
                raise LineError(
                    f"the row has {len(cells)} cells, but the header has {len(table.header)}; "
                    "each column needs a name, and a decimal comma needs quotes"
                )
            time = None if columns.time is None else _time(_cell(cells, columns.time), mark)
            values = [fields.number(cell, mark) for cell in _pick(cells, columns.values)]
        except LineError as error:
            hint = table.header and str(error).endswith("not a number")
            advice = "; config.data.ignore_columns leaves a column out" if hint else ""
            raise UserError(f"{table.source}, line {line}: {error}{advice}") from None
        name, label = (
            None if i is None else _cell(cells, i) for i in (columns.series, columns.label)
        )
        yield _Record(line, name, time, label, values)


def _time(text: str, mark: str) -> float:
    return fields.number(text, mark) if fields.looks_like_number(text) else fields.seconds(text)


def _series_of_rows(source: str, records: Iterator[_Record]) -> list[Series]:
    series, names = [], set()
    for line, name, _, label, values in records:
        while values and math.isnan(values[-1]):  # That is how a table pads a short series.
            values.pop()
        if not values:
            raise UserError(f"{source}, line {line}: the series has no values")
        if name and name in names:
            raise UserError(
                f"{source}, line {line}: the series {quote(name)} has a second row; for one time "
                "step a row, set config.data.time_column"
            )
        names.add(name)
        series.append(Series(np.array(values)[:, None], None, label, line, name))
    return series


@dataclasses.dataclass
class _Steps:
    line: int
    label: str | None
    rows: array.array  # Each step's line, time and values


def _series_of_steps(source: str, records: Iterator[_Record]) -> list[Series]:
    found: dict[str, _Steps] = {}
    for line, name, time, label, values in records:
        if not name:
            raise UserError(f"{source}, line {line}: the row names no series")
        steps = found.setdefault(name, _Steps(line, label, array.array("d")))
        steps.label = steps.label or label  # One row of a series is enough to label it.
        if label and label.casefold() != str(steps.label).casefold():
            raise UserError(
                f"{source}, line {line}: the series {quote(name)} is labelled {quote(label)} here "
                f"and {quote(str(steps.label))} above, but a series has one label"
            )
        steps.rows.extend([line, time, *values])

    series = []
    for name, steps in found.items():
        rows = np.array(steps.rows).reshape(-1, 2 + len(values))
        rows = rows[np.argsort(rows[:, 1], kind="stable")]
        if len(repeats := np.flatnonzero(np.diff(rows[:, 1]) == 0)):
            first, second = rows[repeats[0] : repeats[0] + 2, 0].astype(int)
            raise UserError(
                f"{source}, line {second}: the series {quote(name)} had this time on line {first}"
            )
        series.append(Series(rows[:, 2:], rows[:, 1], steps.label, steps.line, name))
    return series
