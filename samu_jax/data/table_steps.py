"""With one series a row: which channel and which step each column of values holds."""

import calendar
import collections
import dataclasses
import re

import numpy as np

from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import SeriesSet
from samu_jax.data.table_columns import matches
from samu_jax.data.table_rows import is_monotonic
from samu_jax.errors import UserError

_NAMES_OF_TIME = {"time", "t", "timestamp", "date", "datetime", "step"}
_MONTHS = {
    x[i].lower(): i for x in (calendar.month_name, calendar.month_abbr) for i in range(1, 13)
}
_NUMBER = re.compile(
    rf"[+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?|(?<![a-z])(?:{'|'.join(_MONTHS)})(?![a-z])"
)
_COUNTED = re.compile(r"(|\D*[^\d.,-])\d+")  # A stem and a count; not a fraction, nor a lag
_STRAY = (
    "doesn't look like a time step; name it in config.data.ignore_columns, series_column or "
    "group_column, or list the steps in config.data.channel_columns"
)


def arrange_steps(
    data: SeriesSet,
    names: list[str],
    has_header: bool,
    layout: Layout,
    expected: Expectation | None,
) -> tuple[SeriesSet, np.ndarray]:
    """Names the data's steps and channels. Also returns the columns' names, as [time, channels]."""
    source, known = data.source, (expected.step_names or []) if expected and has_header else []
    if expected and set(names) <= set(known):
        found = {}
        order = np.reshape(known, (-1, expected.channels))[: -(-len(names) // expected.channels)]
    else:
        found = {x: _in_order(ns) for x, ns in matches(layout.channel_columns, names).items()}
        found = found or (_by_family(source, names) if has_header else {"": names})
        order = np.array(list(zip(*found.values(), strict=False)), str)
    steps = order.ravel().tolist()
    if expected and known and (set(names) & set(known) or not _NUMBER.search(names[0])):
        # It may only stop where a training series did.
        needed = known[: max(len(names), expected.shortest * expected.channels)]
        if lacking := sorted(set(needed) - set(names), key=known.index):
            raise UserError(f"{source} lacks the training file's column {lacking[0]!r}")
    if expected and len(steps) < (expected.length or 0):
        raise UserError(f"{source} has {len(steps)} values in a row, not {expected.length}")
    if sorted(steps) != sorted(names):
        raise UserError(f"{source}: config.data.channel_columns must give each as many columns")
    channels = list(found) if len(found) > 1 else None
    return dataclasses.replace(
        data, step_names=steps if has_header else None, channel_names=channels
    ), order


def _by_family(source: str, names: list[str]) -> dict[str, list[str]]:
    """A family is the names that differ only in their numbers. Names with none are one family."""
    if times := _NAMES_OF_TIME.intersection(names):
        raise UserError(
            f"{source} has the column {min(times)!r}: for one time step a row, set "
            "config.data.time_column; or else add it to config.data.ignore_columns"
        )
    families = collections.defaultdict(list)
    for name in names:
        families[_NUMBER.sub("*", name) if _NUMBER.search(name) else ""].append(name)
    found = {family: _in_order(families[family]) for family in sorted(families)}
    numbers = {family: [_NUMBER.findall(x) for x in found[family]] for family in found}
    main = max(found, key=lambda family: len(found[family]))
    if strays := [found[family][0] for family in found if numbers[family] != numbers[main]]:
        raise UserError(f"{source}: the column {strays[0]!r} {_STRAY}")
    if re.search("[a-z_]", main) and ":" not in main and _is_grid(found[main]):
        raise UserError(
            f"{source}: the column {found[main][0]!r} may be of one channel or of several; give a "
            "pattern for each in config.data.channel_columns, such as 'ch1_*,ch2_*', or '*'"
        )
    return found


def _is_grid(names: list[str]) -> bool:
    """Whether two numbers vary freely, other than a year and its parts, or a number's digits."""
    parts = [
        part
        for part in map(set, zip(*map(re.compile(r"\d+").findall, names), strict=False))
        if len(part) > 1
    ]
    if len(parts) != 2 or len(parts[0]) * len(parts[1]) != len(names):
        return False
    is_one_number = len(_NUMBER.findall(names[0])) == 1 and is_monotonic(
        x[0] for x in map(_numbers, names)
    )
    return not is_one_number and not re.fullmatch(r"(19|20)\d\d", min(parts[0]))


def _numbers(name: str) -> list[float]:
    return [_MONTHS.get(text) or float(text.replace(",", ".")) for text in _NUMBER.findall(name)]


def _in_order(names: list[str]) -> list[str]:
    """By number if they count the steps, or are in the alphabet's order, as from a pivot."""
    is_one_family = len({_NUMBER.sub("*", name) for name in names}) == 1
    varying = sum(len(set(x)) > 1 for x in zip(*map(_numbers, names), strict=False))
    if (
        is_one_family
        and varying == 1
        and (names == sorted(names) or all(map(_COUNTED.fullmatch, names)))
    ):
        ordered = sorted(names, key=_numbers)
        return names if names == ordered[::-1] == sorted(names) else ordered  # As t-1, t-2, t-3
    return names
