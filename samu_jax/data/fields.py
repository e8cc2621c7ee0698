"""Numbers, as text files spell them."""

import math
import re
from collections.abc import Iterable

import numpy as np

from samu_jax.data.layout import Expectation

LARGEST = float(np.finfo(np.float32).max)
MISSING = {"", "?", "nan", "na", "n/a", "#n/a", "null", "none"}
BOOLEANS = {"false": 0.0, "true": 1.0}


class CellError(Exception):
    """A fault in some text. Whoever catches it knows where that text is."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"{quote(text)} {problem}")
        self.text = text


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _pattern(mark: str, groupers: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groupers}' \u00a0\u202f]\d{{3}})+|\d+"
    return re.compile(rf"[+\-\u2212]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


# pandas' own `thousands` drops the separator wherever it stands, and would read 1,5 as 15.
_SPELLINGS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(f"{other}' \u00a0\u202f", ""))
    for mark, other in (".,", ",.")
}


def looks_like_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _SPELLINGS.values())


def decimal_mark(channels: Iterable[Iterable[str]], gap: str, expected: Expectation | None) -> str:
    """That of the first number that has one reading, or else the training file's."""
    doubt, earlier = None, expected.decimal if expected else None
    for cells in channels:
        marked, has_bare = None, False
        for text in cells:
            marks = [mark for mark, pattern in _SPELLINGS.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
            if marks and ("," in text or "." in text):
                marked = marked or text
            else:
                has_bare |= bool(marks)
        # What writes three decimals writes them always, so 980 beside 1.250 hints at thousands.
        if marked and ("," in marked or (not earlier and (has_bare or gap == ";"))):
            doubt = doubt or marked
    if doubt and earlier != ",":
        advice = "set config.data.decimal to ',' or '.'"
        raise CellError(doubt, f"may have decimals or thousands; {advice}")
    return earlier or "."


def number(text: str, mark: str) -> float:
    """NaN if the value is missing."""
    if _SPELLINGS[mark].fullmatch(text):
        if abs(value := float(text.translate(_TO_PYTHON[mark]))) > LARGEST:
            raise CellError(text, "is too large for float32; leave a missing value blank")
        return value
    if text.lower() in MISSING:
        return math.nan
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if looks_like_number(text):
        raise CellError(text, f"does not have the file's decimal mark, {mark!r}")
    advice = "config.data.ignore_columns leaves a column out, and label_column names the labels'"
    raise CellError(text, f"is not a number; {advice}")
