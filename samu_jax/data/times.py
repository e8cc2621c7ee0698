"""A column of times, as numbers. Dates and durations become seconds."""

import itertools

import numpy as np
import pandas as pd

from samu_jax.data import fields
from samu_jax.data.layout import Expectation

_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_IN_DIGITS = "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y"
_DAYS = [day.replace("/", mark) for day in _IN_DIGITS for mark in "/.- "]
_DAYS += ["%G-W%V-%u", "%b %d, %Y", "%B %d, %Y", "%d %B %Y", "%b %Y", "%B %Y", "%m/%Y", ""]
_CLOCKS = "", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S %Z", "%I:%M %p", "%I:%M:%S %p"
_FORMATS = [" ".join(pair).strip() for pair in itertools.product(_DAYS, _CLOCKS) if any(pair)]


def read_times(
    column: np.ndarray | None, mark: str, given: str, expected: Expectation | None
) -> tuple[np.ndarray | None, str]:
    """Also returns their format, which is the `given` one unless that is "auto"."""
    if column is None:
        return None, "number"
    (codes, texts), earlier = pd.factorize(column), expected.time_format if expected else None
    cells = pd.Series(texts, dtype=object)
    if given != "auto":
        formats = [given]
    elif fields.looks_like_number(texts[0]):
        compact = _COMPACT.get(len(texts[0]))
        is_dated = compact and earlier != "number" and cells.str.fullmatch(r"(19|20)\d+").all()
        formats = [str(compact), "number"] if is_dated else ["number"]
    elif not np.isnan(_seconds(cells[:1], "ISO8601", mark)[0]):
        formats = ["ISO8601"]
    else:
        formats = [f for f in _FORMATS if not np.isnan(_seconds(cells[:1], f, mark)[0])]
    readings = {f: _seconds(cells, f, mark) for f in formats or ["duration"]}
    whole = [f for f, seconds in readings.items() if not np.isnan(seconds).any()]
    if not whole:
        raise fields.CellError(
            texts[max(np.isnan(seconds).argmax() for seconds in readings.values())],
            "is not a time in a known format, or in that of the others; give one such as "
            "'%d.%m.%Y %H:%M' in config.data.time_format",
        )
    chosen = earlier if earlier in whole else whole[0]
    differs = readings[whole[0]] != readings[whole[-1]]
    if differs.any() and chosen != earlier and "number" not in whole:
        advice = f"set config.data.time_format to {whole[0]!r} or {whole[-1]!r}"
        raise fields.CellError(
            texts[differs.argmax()], f"may be day-first or month-first; {advice}"
        )
    return readings[chosen][codes], chosen


def _seconds(cells: pd.Series, time_format: str, mark: str) -> np.ndarray:
    """NaN where a cell is not in this format. A date is in UTC unless it has an offset."""
    if time_format == "number":
        return np.array(
            [fields.number(x, mark) if fields.looks_like_number(x) else np.nan for x in cells]
        )
    if "," in "".join(cells):  # As the decimal mark of the seconds
        cells = cells.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if time_format == "duration":
        elapsed = pd.to_timedelta(cells, errors="coerce")
    else:
        dates = pd.to_datetime(cells, format=time_format, utc=True, errors="coerce")
        elapsed = dates.dt.as_unit("us") - pd.Timestamp("1970", tz="UTC")
    return elapsed.to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
