"""CSV and TSV files, with one series a row (as in the UCR archive) or one time step a row."""

import array
import dataclasses
import itertools
import math
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

import numpy as np

from samu_jax.data import fields
from samu_jax.data.fields import LineError, quote
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet
from samu_jax.data.table_rows import Table
from samu_jax.data.targets import with_targets
from samu_jax.errors import UserError

# What a column is taken for if the config names none.
_USUAL_NAMES = {"series": ("series", "series_id", "id"), "label": ("label", "class", "target")}


class _Columns(NamedTuple):
    series: int | None
    time: int | None
    label: int | None
    values: list[int] | slice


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
    given = layout.series_column, layout.time_column, layout.label_column
    names = {name.casefold() for name in itertools.chain(given, *_USUAL_NAMES.values()) if name}
    table = Table.find(source, open, names)
    if table.header is None:
        columns = _unnamed_columns(table, layout, expected)
    else:
        columns = _named_columns(source, table.header, layout, needs_labels=expected is None)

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
        mark = fields.decimal_mark(source, cells)

    records, channels = _records(table, columns, mark), None
    if columns.time is None:
        series = _series_of_rows(source, records)
    else:
        series = _series_of_steps(source, records)
        channels = _pick(table.header or [], columns.values)
    if not series:
        raise UserError(f"{source}: the file has a header but no rows")
    if expected and not any(one.target for one in series):  # The column is there, to be filled in.
        series = [one._replace(target=None) for one in series]
    return with_targets(SeriesSet(source, series, None, channels), layout, mark)


def _unnamed_columns(table: Table, layout: Layout, expected: Expectation | None) -> _Columns:
    if name := layout.series_column or layout.time_column or layout.label_column:
        raise UserError(f"{table.source}: found no header with the column {name!r}")
    labelled = expected.labelled if expected else True
    if expected and expected.length and labelled is not False:
        widths = {len(cells) for _, cells in itertools.islice(table.rows(), 50)}
        labelled = {expected.length: False, expected.length + 1: True}.get(max(widths), labelled)
    if labelled is None:
        raise UserError(
            f"{table.source} has no header: say with --labelled or --nolabelled whether its first "
            "column holds labels"
        )
    return _Columns(None, None, 0 if labelled else None, slice(int(labelled), None))


def _named_columns(source: str, header: list[str], layout: Layout, needs_labels: bool) -> _Columns:
    names = [name.casefold() for name in header]
    listed = ", ".join(header[:12]) + (", ..." if len(header) > 12 else "")
    if len(set(named := list(filter(None, names)))) < len(named):
        twice = next(name for i, name in enumerate(names) if name and name in names[:i])
        raise UserError(f"{source}: the header has the column {twice!r} twice")

    def find(role: str, is_needed: bool) -> int | None:
        given = getattr(layout, f"{role}_column")
        wanted = [given.casefold()] if given else _USUAL_NAMES.get(role, ())
        found = [names.index(name) for name in wanted if name in names]
        if len(found) > 1 or (is_needed and not found):
            problem = f"is {given!r}, but must name" if given else "must name"
            raise UserError(
                f"{source}: config.data.{role}_column {problem} one of the columns: {listed}"
            )
        return found[0] if found else None

    time = find("time", bool(layout.time_column))
    series = find("series", bool(layout.series_column or layout.time_column))
    label = find("label", needs_labels)
    ignored = {name.strip().casefold() for name in layout.ignore_columns.split(",")}
    if needs_labels and (absent := ignored - {"", *names}):
        raise UserError(f"{source}: the column to ignore, {min(absent)!r}, is not among {listed}")
    # A column with no name is a row number, or a margin.
    taken = series, time, label
    values = [i for i, name in enumerate(names) if name and name not in ignored and i not in taken]
    if not values:
        raise UserError(f"{source}: none of the columns is left for the values: {listed}")
    # So that the order of the columns changes nothing, where their names give one.
    if time is not None:
        values.sort(key=names.__getitem__)
    elif len(stems := {names[i].rstrip(string.digits) for i in values}) == 1:
        start = len(stems.pop())
        values.sort(key=lambda i: int(names[i][start:] or 0))
    return _Columns(series, time, label, values)


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _pick(cells: list[str], columns: list[int] | slice) -> list[str]:
    return cells[columns] if isinstance(columns, slice) else [_cell(cells, i) for i in columns]


def _records(table: Table, columns: _Columns, mark: str) -> Iterator[_Record]:
    for line, cells in table.rows():
        try:
            if table.header and len(cells) > len(table.header):
                raise LineError(
                    f"the row has {len(cells)} cells, but the header has {len(table.header)}; a "
                    "decimal comma needs quotes, or another separator"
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
