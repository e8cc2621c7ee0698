"""Decides what each column of a table is for, and stops where that would be a guess."""

import itertools
import re
from typing import NamedTuple

from samu_jax.data import fields
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.table_rows import Table
from samu_jax.errors import UserError

# What a column is taken for if the config names none.
_USUAL_NAMES = {"series": ("series", "series_id", "id"), "label": ("label", "class", "target")}
_NAMES_OF_TIME = {"time", "t", "timestamp", "date", "datetime", "step"}
_ROW_NUMBER = re.compile(r"|unnamed: \d+(\.\d+)?|index")
_COUNTED = re.compile(r"(|\D*[^\d.,-])(\d+)")  # A stem and a count; not a fraction, nor a lag
_PLACES = "first", "last"


class Columns(NamedTuple):
    series: int | None
    time: int | None
    label: int | None
    values: list[int] | slice


def header_names(layout: Layout) -> set[str]:
    """Casefolded names by which a header can be told from the data."""
    given = layout.series_column, layout.time_column, layout.label_column
    return {name.casefold() for name in itertools.chain(given, *_USUAL_NAMES.values()) if name}


def columns_of(table: Table, layout: Layout, expected: Expectation | None) -> Columns:
    if table.header is None:
        return _by_place(table, layout, expected)
    return _by_name(table, table.header, layout, expected)


def _by_place(table: Table, layout: Layout, expected: Expectation | None) -> Columns:
    labelled, top = expected.labelled if expected else True, table.top()
    if labelled is None and expected and expected.length:
        labelled = {expected.length: False, expected.length + 1: True}.get(max(map(len, top)))
    label = "" if layout.label_column in _PLACES or not labelled else layout.label_column
    if name := layout.series_column or layout.time_column or label:
        raise UserError(f"{table.source}: found no header with the column {name!r}")
    if labelled is None:
        raise UserError(
            f"{table.source} has no header: say with --labelled or --nolabelled whether it has a "
            "column of labels"
        )
    if not labelled:
        return Columns(None, None, None, slice(None))
    if layout.label_column == "last":
        return Columns(None, None, -1, slice(-1))

    def are_classes(cells: list[str]) -> bool:
        is_whole = all(re.fullmatch(r"-?\d+([.,]0*(e\+00)?)?", cell) for cell in cells)
        return is_whole or not any(map(fields.looks_like_number, cells))

    first, second, last = ([row[i] for row in top if len(row) > 2] for i in (0, 1, -1))
    is_backwards = are_classes(last) and not are_classes(first) and not are_classes(second)
    if is_backwards and not (layout.label_column or expected):
        raise UserError(
            f"{table.source}: the labels seem to be in the last column; set "
            "config.data.label_column to 'last', or to 'first' if they aren't"
        )
    return Columns(None, None, 0, slice(1, None))


def _by_name(
    table: Table, header: list[str], layout: Layout, expected: Expectation | None
) -> Columns:
    source, names = table.source, [name.casefold() for name in header]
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
    label = find("label", expected is None)
    ignored = {name.strip().casefold() for name in layout.ignore_columns.split(",")}
    if expected is None and (absent := ignored - {"", *names}):
        raise UserError(f"{source}: the column to ignore, {min(absent)!r}, is not among {listed}")
    left = [i for i in range(len(names)) if i not in (series, time, label)]
    values = [i for i in left if names[i] not in ignored and not _ROW_NUMBER.fullmatch(names[i])]
    if not values:
        raise UserError(f"{source}: none of the columns is left for the values: {listed}")
    for i in left:
        is_unnamed = (
            i > values[0] and _ROW_NUMBER.fullmatch(names[i]) and names[i] not in ignored - {""}
        )
        if is_unnamed and any(row[i] for row in table.top() if len(row) > i):
            raise UserError(f"{source}: column {i + 1} has values, but no name of its own")

    if time is not None:  # So that the order of the columns changes nothing.
        return Columns(series, time, label, sorted(values, key=names.__getitem__))
    steps = _in_order(source, [names[i] for i in values], expected.step_names if expected else None)
    place = {name: i for i, name in enumerate(names)}
    return Columns(series, None, label, [place[name] for name in steps])


def _in_order(source: str, names: list[str], known: list[str] | None) -> list[str]:
    """Of the columns that hold one series' steps."""
    if times := _NAMES_OF_TIME.intersection(names):
        raise UserError(
            f"{source} has the column {min(times)!r}: for one time step a row, set "
            "config.data.time_column; or else add it to config.data.ignore_columns"
        )
    words = [name for name in names if not re.search(r"\d", name)]
    strangers = [name for name in words if name not in known] if known else []
    if not known and len(names) - len(words) > max(len(words), 1):
        strangers = words
    if strangers:
        raise UserError(
            f"{source}: the column {strangers[0]!r} doesn't look like a time step; remove it, or "
            "name it in config.data.ignore_columns, series_column or label_column"
        )
    if known and set(names) <= set(known):
        return sorted(names, key={name: i for i, name in enumerate(known)}.__getitem__)
    counts = {name: match for name in names if (match := _COUNTED.fullmatch(name))}
    if len(counts) == len(names) and len({match[1] for match in counts.values()}) == 1:
        return sorted(names, key=lambda name: int(counts[name][2]))
    return names
