"""A column of times, as numbers. Dates and durations become seconds."""

import itertools

import numpy as np
import pandas as pd

from samu_jax.data import fields
from samu_jax.data.layout import Expectation

_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SHORT_COMPACT = "%y%m%d", "%H%M%S"  # Many a counter would fit these.
_IN_DIGITS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%Y/%m/%d",
    "%y/%m/%d",
    "%d/%b/%Y",
    "%d/%b/%y",
)
_DAYS = [day.replace("/", mark) for day in _IN_DIGITS for mark in "/.- "]
_DAYS += [
    "%G-W%V-%u",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d %B %Y",
    "%b %Y",
    "%B %Y",
    "%b-%y",
    "%m/%Y",
    "",
]
_CLOCKS = "", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S %Z", "%I:%M %p", "%I:%M:%S %p"
_FORMATS = [" ".join(pair).strip() for pair in itertools.product(_DAYS, _CLOCKS) if any(pair)]
_FORMATS += ["%M:%S.%f"]


def read_times(
    column: np.ndarray | None, mark: str, given: str, expected: Expectation | None
) -> tuple[np.ndarray | None, str]:
    """Also returns their format, which is the `given` one unless that is "auto"."""
    if column is None:
        return None, "number"
    (codes, texts), earlier = pd.factorize(column), expected.time_format if expected else None
    cells = pd.Series(texts, dtype=object)
    formats = _likely_formats(cells, mark, earlier) if given == "auto" else [given]
    readings = {f: _seconds(cells, f, mark) for f in formats}
    whole = [f for f, seconds in readings.items() if not np.isnan(seconds).any()]
    if not whole:
        raise fields.CellError(
            texts[max(np.isnan(seconds).argmax() for seconds in readings.values())],
            "is not a time in a known format, or in that of the others; give one such as "
            "'%d.%m.%Y %H:%M' in config.data.time_format",
        )
    # Times that are plain numbers, or durations, are what is left if they are no dates.
    first, *others = [f for f in whole if f not in ("number", "duration")] or whole
    chosen = earlier if earlier in whole else first
    others = [f for f in others if (readings[f] != readings[first]).any()]
    if first in _SHORT_COMPACT and given == "auto":
        others.append("number")
    if others and chosen != earlier:
        doubt = "a date or a number" if "number" in others else "day-first or month-first"
        advice = f"set config.data.time_format to {first!r} or {others[0]!r}"
        place = (readings[others[0]] != readings[first]).argmax()
        raise fields.CellError(texts[place], f"may be {doubt}; {advice}")
    return readings[chosen][codes], chosen


def _likely_formats(cells: pd.Series, mark: str, earlier: str | None) -> list[str]:
    def fits(time_format: str) -> bool:
        return not np.isnan(_seconds(cells[:1], time_format, mark)[0])

    if not fields.looks_like_number(cells[0]):
        return ["ISO8601"] if fits("ISO8601") else [*filter(fits, _FORMATS), "duration"]
    digits = len(cells[0].removesuffix(".0"))
    if earlier == "number" or not cells.str.fullmatch(rf"\d{{{digits}}}(\.0)?").all():
        return ["number"]
    formats = [_COMPACT[digits]] if digits in _COMPACT and cells.str.match("19|20").all() else []
    is_uneven = len(set(np.diff(np.sort(cells.astype(float))))) > 1
    is_uneven &= not (formats and not np.isnan(_seconds(cells, formats[0], mark)).any())
    return [*formats, *(_SHORT_COMPACT if digits == 6 and (is_uneven or earlier) else ()), "number"]


def _seconds(cells: pd.Series, time_format: str, mark: str) -> np.ndarray:
    """NaN where a cell is not in this format. A date is in UTC unless it has an offset."""
    if time_format == "number":
        return np.array(
            [fields.number(x, mark) if fields.looks_like_number(x) else np.nan for x in cells]
        )
    if "," in "".join(cells):  # As the decimal mark of the seconds
        cells = cells.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if time_format == "ISO8601" and "Q" in cells[0]:
        cells = cells.str.replace(r"-?Q([1-4])", lambda x: f"-{3 * int(x[1]) - 2:02}", regex=True)
    if time_format in (*_COMPACT.values(), *_SHORT_COMPACT):
        cells = cells.str.removesuffix(".0")
    if time_format == "duration":
        elapsed = pd.to_timedelta(cells, errors="coerce")
    else:
        dates = pd.to_datetime(cells, format=time_format, utc=True, errors="coerce")
        elapsed = dates.dt.as_unit("us") - pd.Timestamp("1970", tz="UTC")
    return elapsed.to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
