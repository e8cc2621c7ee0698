"""Gives each column of a table one role, and asks where that would be a guess."""

import fnmatch
import re
from typing import NamedTuple

import numpy as np

from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.table_rows import Table
from samu_jax.errors import UserError

_ROLES = "time", "series", "label", "group"
_USUAL_NAMES = {"series": ("series", "series_id", "id"), "label": ("label", "class", "target")}
_NAMELESS = re.compile(r"|unnamed: \d+(\.\d+)?|index|level_0|\.\.\.\d+")  # From pandas and R
_R_NAMELESS = re.compile(r"X(\.\d+)?")  # Or else a real channel
_NAMES_OF_IDS = re.compile(r"subject|participant|patient|user|session|trial|.*(_|\b)(id|no|nr)")
_NAMES_OF_DATES = "date", "time", "timestamp", "datetime", "ds"
_ENOUGH_ROWS = 10  # With fewer, a column may count them by chance.


class Columns(NamedTuple):
    names: list[str]  # With no header, "1", "2" and so on
    roles: dict[str, int]  # The time's, the series', the group's, and "label" or "label 0" and on
    values: list[int]
    nameless: list[int]  # Ignored, as are all the rest; but among the values they must be blank.


def header_names(layout: Layout) -> set[str]:
    """Casefolded names by which a header can be told from the data."""
    given = [getattr(layout, f"{role}_column").casefold() for role in _ROLES]
    given += map(str.strip, layout.label_column.casefold().split(","))
    if layout.is_timeline:
        return {*given, *_NAMES_OF_DATES} - {""}
    return {*given, *(name for names in _USUAL_NAMES.values() for name in names)} - {""}


def matches(setting: str, names: list[str]) -> dict[str, list[str]]:
    """The names that each entry of a setting stands for. Only `*` and `?` are special in it."""
    patterns = filter(None, map(str.strip, setting.casefold().split(",")))
    return {x: fnmatch.filter(names, x.replace("[", "[[]")) for x in patterns}


def columns_of(table: Table, layout: Layout, expected: Expectation | None) -> Columns:
    source, given = table.source, {role: getattr(layout, f"{role}_column") for role in _ROLES}
    header = table.header or [str(place) for place in range(1, table.width + 1)]
    if layout.is_timeline:
        usual = [name for name in header if name.casefold() in _NAMES_OF_DATES]
        header = header if usual or header[0] else ["time", *header[1:]]  # pandas' index of dates
        given = {"time": layout.time_column or [*usual, header[0]][0], "label": ""}
    elif table.header:
        if expected and expected.labelled is not None:
            raise UserError(f"{source} has a header, so --labelled and --nolabelled don't apply")
    elif expected and not _is_labelled(table, expected):
        given["label"] = ""
    elif given["label"] == "last":
        header = ["last", *header[:-1]]
    elif given["label"] in ("", "first") or (expected and expected.step_names):
        given["label"] = "1"
    names = [name.casefold() for name in header]
    listed = ", ".join(header[:12]) + ", ..." * (len(header) > 12)
    listed += "" if table.header else " (the file has no header)"
    if len(set(named := list(filter(None, names)))) < len(named):
        twice = next(name for i, name in enumerate(names) if name and name in names[:i])
        raise UserError(f"{source}: the header has the column {twice!r} twice")

    if "," in given["label"] and given["label"].casefold() not in names:
        several = [name.strip() for name in given.pop("label").split(",")]
        given |= {f"label {index}": name for index, name in enumerate(several)}
        if 0 < len({*map(str.casefold, several)} & {*names}) < len(several):
            raise UserError(f"{source} lacks some of config.data.label_column; it has {listed}")
    # A column's usual name gives it no role if it has been given another.
    spoken_for = set().union(*matches(layout.ignore_columns, names).values())
    spoken_for = set(map(str.casefold, expected.ignored)) if expected else spoken_for
    spoken_for |= set() if layout.time_column else {layout.group_column.casefold()}
    roles: dict[str, int] = {}
    for role, name in [("time", given["time"])] if layout.is_timeline else given.items():
        wanted = [name.casefold()] if name else set(_USUAL_NAMES.get(role, ())) - spoken_for
        found = [names.index(x) for x in wanted if x in names]
        is_needed = given["time"] and role in ("time", "series")
        is_needed = is_needed or (not expected and (name or role == "label"))
        is_taken = role != "group" and set(found) & set(roles.values())  # An id may be a group.
        if len(found) > 1 or (is_needed and not found) or is_taken:
            setting = f"config.data.{role.split()[0]}_column" + f" is {name!r}, but" * bool(name)
            raise UserError(f"{source}: {setting} must name one of the columns: {listed}")
        roles |= {role: found[0]} if found else {}

    def chosen(key: str) -> set[str]:
        found = matches(getattr(layout, key), names)
        if not expected and (absent := [x for x in found if not found[x]]):
            raise UserError(f"{source}: config.data.{key} has {absent[0]!r}, not among {listed}")
        return set().union(*found.values())

    kept = (chosen("channel_columns") or set(names)) - chosen("ignore_columns")
    kept -= set(map(str.casefold, expected.ignored if expected and table.header else ()))
    known = expected.value_names if expected else set()
    left = [i for i, name in enumerate(names) if name in kept and i not in roles.values()]
    if not (values := [i for i in left if names[i] in known or not _NAMELESS.fullmatch(names[i])]):
        raise UserError(f"{source}: none of the columns is left for the values: {listed}")
    nameless = [i for i in sorted(set(left) - set(values)) if i > values[0]]
    return Columns(header, roles, values, [*nameless, *range(len(names), table.width)])


def _is_labelled(table: Table, expected: Expectation) -> bool:
    by_width = expected.length and {0: False, 1: True}.get(table.top_width - expected.length)
    for answer in expected.labelled, by_width, expected.presumed_labelled or None:
        if answer is not None:
            return bool(answer)
    raise UserError(
        f"{table.source} has no header: if it has labels pass --labelled, or else --nolabelled"
    )


def numbers_rows(
    source: str, columns: Columns, index: int, values: np.ndarray, ids: np.ndarray | None
) -> bool:
    """Whether this column of `values` does. In a sorted file, that gives the class away.

    It asks about one that may number the rows, or the series that `ids` give for a long table.
    """
    column, name = values[:, index], columns.names[columns.values[index]]
    if (column % 1 != 0).any() or len(columns.values) == 1:
        return False
    count, kinds = len(column), len(set(column))
    is_sorted = abs(np.sign(np.diff(column)).sum()) == count - 1
    is_dense = np.ptp(column) < 20 * count
    is_leading = all(columns.values[index] < i for i in columns.roles.values())
    if kinds == count and is_leading and (is_sorted or is_dense) and _R_NAMELESS.fullmatch(name):
        return True
    if kinds < count:
        series = 0 if ids is None else len(set(ids))
        is_id = series >= _ENOUGH_ROWS and (
            kinds == series or _NAMES_OF_IDS.fullmatch(name.lower())
        )
        is_doubtful = is_id and len(set(zip(ids, column, strict=True))) == series  # type: ignore[arg-type]
    elif count < _ENOUGH_ROWS:
        return False
    elif ids is None:  # Among steps, it must be unlike the others.
        others = np.delete(values[:, :20], min(index, 19), axis=1)
        are_sorted = abs(np.sign(np.diff(others, axis=0)).sum(axis=0)) == count - 1
        is_doubtful = (others % 1 > 0).any(axis=0).all() or (is_sorted and not are_sorted.any())
    else:
        is_doubtful = is_sorted or is_dense or is_leading
    if is_doubtful and kinds == count and column.min() in (0, 1) and np.ptp(column) == count - 1:
        return True
    if is_doubtful:
        raise UserError(
            f"{source}: the column {name!r} may number the rows or the series; name it in "
            "config.data.ignore_columns or group_column, or list the values in channel_columns"
        )
    return False
