"""One table of dated rows, on a regular grid of time."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from samu_jax.data.fields import CellError
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import SeriesSet, check_size
from samu_jax.data.sources import kind_of, read_series
from samu_jax.data.times import read_times
from samu_jax.errors import UserError

_DAY = 86_400
_JITTER = 0.25  # Of a step. Summer time moves a daily row by less.
_MOST_STEPS_A_ROW = 20
# pandas' names for steps of unequal lengths, and how many of them make a season
_CALENDARS = {
    "B": 5,
    "BMS": 12,
    "BME": 12,
    "MS": 12,
    "ME": 12,
    "3MS": 4,
    "3ME": 4,
    "12MS": 1,
    "12ME": 1,
}


@dataclasses.dataclass(frozen=True)
class TimelineLayout(Layout):
    is_timeline: ClassVar[bool] = True


@dataclasses.dataclass(frozen=True)
class Timeline:
    file: SeriesSet  # As it was read
    values: np.ndarray  # [steps, channels], with NaN for a blank cell or an absent row
    places: np.ndarray  # The step of each of the file's rows
    step: float | str  # In the times' unit, or one of `_CALENDARS`

    @property
    def season(self) -> int | None:
        """The steps in a day, a week or a year."""
        if isinstance(self.step, str):
            return _CALENDARS[self.step]
        if self.file.time_format == "number":
            return None
        return {_DAY: 7, 7 * _DAY: 52}.get(int(self.step)) or round(_DAY / self.step) or None

    def next_times(self, count: int) -> list:
        """Those of the steps after the last row, spelt as the file spells them."""
        series: Any = self.file.series[0]
        spelling, last = self.file.time_format, series.stamps[-1]
        if isinstance(self.step, str):
            local = _local_dates(series.stamps[-1:], series.times[-1:], spelling)
            dates = _calendar(local[0], self.step, periods=count + 1)[1:]
        else:
            times = series.times[-1] + self.step * np.arange(1, count + 1)
            if spelling == "number":
                return [int(x) if x.is_integer() else x for x in times.round(9).tolist()]
            if spelling == "duration":
                return list(map(str, pd.to_timedelta(times.round(6), "s")))
            dates = _date(times)
        if spelling != "ISO8601":
            return dates.strftime(spelling).tolist()
        if "Q" in last:
            return list(map(str, dates.to_period("Q")))
        if len(last) <= len("2024-01-31"):
            return dates.strftime("%Y-%m-%d"[: {4: 2, 7: 5}.get(len(last), 8)]).tolist()
        if zone := pd.Timestamp(last).tz:
            dates = dates.tz_localize(zone if isinstance(self.step, str) else "UTC").tz_convert(
                zone
            )
        return [date.isoformat("T" if "T" in last else " ") for date in dates]


def read_timeline(source: str, layout: TimelineLayout, expected: Expectation | None) -> Timeline:
    if kind_of(source) != "table":
        raise UserError(f"{source} must be a .csv, .tsv or .txt file, with one time step a row")
    file = read_series(source, layout, expected)
    series: Any = file.series[0]
    if len(series.times) < 2:
        raise UserError(f"{source} has a single row")
    step, places = _grid(file, series.times)
    if places[-1] > _MOST_STEPS_A_ROW * len(places):
        stamp = series.stamps[np.diff(places).argmax()]
        raise UserError(f"{source}: the gap after {stamp} is far longer than all the rows")
    check_size(source, places[-1] + 1, file.channels)
    values = np.full((places[-1] + 1, file.channels), np.nan)
    values[places] = series.values
    return Timeline(file, values, places, step)


def same_step(first: float | str, second: float | str) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return first == second or {first, second} == {"B", _DAY}  # A few days may show no weekend.
    return abs(first / second - 1) < _JITTER


def regular(frame: pd.DataFrame, column: str, time_format: str, step: float | str) -> pd.DataFrame:
    """A frame that has its times, in order and with a blank row for each absent one."""
    names = {str(name).casefold(): name for name in frame.columns}
    if column.casefold() in names:
        frame = frame.set_index(names[column.casefold()])
    if isinstance(frame.index, pd.DatetimeIndex):
        time_format = "ISO8601"
    elif str(frame.index.name).casefold() != column.casefold() or not len(frame):
        return frame
    stamps = frame.index.astype(str).to_numpy(object)
    try:
        times: Any = read_times(stamps, ".", time_format, None)[0]
    except CellError as error:
        raise UserError(f"the DataFrame's times aren't like the training file's: {error}") from None
    order = times.argsort()
    if isinstance(step, str):
        dates = _local_dates(stamps[order], times[order], time_format)
        counts = np.diff(_calendar(dates[0], step, end=dates[-1]).get_indexer(dates)).astype(float)
    else:
        counts = np.diff(times[order]) / step
    is_off = (counts.round() < 1) | (np.abs(counts - counts.round()) > _JITTER)
    if is_off.any() or counts.sum() > _MOST_STEPS_A_ROW * len(frame):
        raise UserError(f"the DataFrame's rows aren't spaced by the training file's step, {step}")
    places = np.r_[0, counts.round().cumsum()].astype(int)
    return frame.iloc[order].set_axis(places).reindex(range(places[-1] + 1))


def _local_dates(stamps: Any, times: np.ndarray, time_format: str) -> pd.DatetimeIndex:
    """A calendar goes by the clock on the wall, whatever its offset."""
    if time_format != "ISO8601":
        return _date(times)
    bare = pd.Series(np.ravel(stamps)).str.replace(
        r"(:\d\d[.,\d]*) ?[+-][\d:]+$", r"\1", regex=True
    )
    return _date(read_times(bare.to_numpy(object), ".", time_format, None)[0])


def _calendar(first: pd.Timestamp, name: str, **extent: Any) -> pd.DatetimeIndex:
    """Months count from their start even if the rows are on, say, the 15th of each."""
    is_shifted = name.endswith("MS") and name != "BMS" and first.day <= 28
    shift = pd.Timedelta(days=(first.day - 1) * is_shifted)
    return pd.date_range(first - shift, freq=name, **extent) + shift


def _grid(file: SeriesSet, times: np.ndarray) -> tuple[float | str, np.ndarray]:
    """The step, and each row's place in steps from the first."""
    gaps = np.diff(times)
    usual = float(np.quantile(gaps, 0.25, method="lower"))
    if file.time_format not in ("number", "duration") and usual >= 0.9 * _DAY and len(times) > 7:
        dates = _local_dates(file.series[0].stamps, times, file.time_format)
        names = ["B"] if usual < 1.1 * _DAY else [x for x in reversed(_CALENDARS) if "M" in x]
        for name in names if usual < 1.1 * _DAY or usual > 27 * _DAY else ():
            places = _calendar(dates[0], name, end=dates[-1]).get_indexer(dates)
            if (places >= 0).all():
                return name, places
    counts = np.round(gaps / usual)
    step = float(f"{(times[-1] - times[0]) / counts.sum():.3g}") if (gaps % usual).any() else usual
    if (is_off := (counts == 0) | (np.abs(gaps / usual - counts) > _JITTER)).any():
        stamp = file.series[0].stamps[is_off.argmax() + 1]  # type: ignore[index]
        raise UserError(
            f"{file.source}: the row at {stamp} is not a whole number of steps after the one "
            "before; resample the rows to a regular step"
        )
    return usual if abs(step / usual - 1) < 0.01 else step, np.r_[0, counts.cumsum()].astype(int)


def _date(seconds: Any) -> Any:
    return pd.to_datetime(np.round(np.multiply(seconds, 1e6)).astype(np.int64), unit="us")
