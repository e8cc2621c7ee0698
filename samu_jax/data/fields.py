"""Numbers and times, as text files spell them."""

import datetime
import math
import re
from collections.abc import Iterable

import numpy as np

from samu_jax.errors import UserError

LARGEST = float(np.finfo(np.float32).max)
MISSING = {"", "?", "nan", "na", "n/a", "#n/a", "null", "none"}


class LineError(Exception):
    """A fault in the line being read."""


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _pattern(mark: str, groupers: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groupers}' \u00a0\u202f]\d{{3}})+|\d+"
    return re.compile(rf"[+\-\u2212]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_SPELLINGS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(f"{other}' \u00a0\u202f", ""))
    for mark, other in (".,", ",.")
}


def looks_like_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _SPELLINGS.values())


def decimal_mark(source: str, cells: Iterable[tuple[int, str]], earlier: str | None) -> str:
    """That of the first unambiguous number. `cells` have their lines; `earlier` is training's."""
    doubt = None
    for line, text in cells:
        marks = [mark for mark, pattern in _SPELLINGS.items() if pattern.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
        if marks and "," in text:
            doubt = doubt or f"{source}, line {line}: the comma in {quote(text)}"
    if earlier == ",":
        return earlier
    if doubt:
        raise UserError(
            f"{doubt} may mark decimals or thousands; set config.data.decimal to ',' or '.'"
        )
    return "."


def number(text: str, mark: str) -> float:
    """NaN if the value is missing."""
    if _SPELLINGS[mark].fullmatch(text):
        if abs(value := float(text.translate(_TO_PYTHON[mark]))) > LARGEST:
            raise LineError(f"{quote(text)} is too large for float32; leave a missing value blank")
        return value
    if text.lower() in MISSING:
        return math.nan
    if looks_like_number(text):
        raise LineError(f"{quote(text)} does not have the file's decimal mark, {mark!r}")
    raise LineError(f"{quote(text)} is not a number")


def seconds(date: str) -> float:
    """Of an ISO 8601 date, in UTC unless it has an offset."""
    try:
        moment = datetime.datetime.fromisoformat(date)
    except ValueError:
        raise LineError(
            f"the timestamp {quote(date)} is neither a number nor an ISO 8601 date, "
            "such as 2024-03-01 12:00:00"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
