"""A caller's own arrays on their way into a trained model, and its predictions on their way out.

Each function takes NumPy arrays, or those that JAX is tracing.
"""

import re
from typing import Any

import jax
import numpy as np

from samu_jax.data import npz_format
from samu_jax.data.encoding import Encoding
from samu_jax.data.layout import Layout
from samu_jax.data.series import SeriesSet
from samu_jax.errors import UserError


def checked(
    known: Encoding, x: Any, lengths: Any, times: Any, time_axis: int
) -> tuple[Any, Any, Any]:
    """Returns `x` as [series, time, channels]. `time_axis` is that of the training file."""
    x = by_name(x, known.step_names, known.channel_names, known.channels)
    if isinstance(x, list | tuple) and len({len(series) for series in x if np.ndim(series)}) > 1:
        x, times = (None if part is None else _stacked(part) for part in (x, times))
    x, lengths, times = (
        a if a is None or isinstance(a, jax.core.Tracer) else np.asarray(a)
        for a in (x, lengths, times)
    )
    given = x.shape
    is_channels_first = time_axis == 2 and x.ndim == 3 and x.shape[1] == known.channels
    x = x[..., None] if x.ndim == 2 else x.swapaxes(1, 2) if is_channels_first else x
    if x.ndim != 3 or x.shape[2] != known.channels:
        axes = f"{known.channels}, time" if time_axis == 2 else f"time, {known.channels}"
        names = f" ({', '.join(known.channel_names)})" if known.channel_names else ""
        raise UserError(
            f"x has shape {given}, but must be [series, {axes}], for the run's channels{names}"
        )
    if (times is not None) != known.has_times or (known.has_times and times.shape != x.shape[:2]):
        needed = (
            "must be [series, time], with dates in seconds"
            if known.has_times
            else "must be left out"
        )
        raise UserError(
            f"the run's data had {'no ' * (not known.has_times)}times, so `times` {needed}"
        )
    return x, lengths, times


def by_name(x: Any, steps: list[str] | None, channels: list[str] | None, count: int = 1) -> Any:
    """Takes a DataFrame's columns by training's names: those of steps, or else of channels."""
    if isinstance(x, list | tuple) and len(x) and hasattr(x[0], "columns") and not steps:
        return [by_name(frame, None, channels)[0] for frame in x] if channels else x
    if not (hasattr(x, "columns") and (wanted := steps or channels)):
        return x
    columns = {str(name).casefold(): name for name in x.columns}
    if lacking := [name for name in wanted if name.casefold() not in columns]:
        raise UserError(f"the DataFrame lacks the training file's column {lacking[0]!r}")
    values = x[[columns[name.casefold()] for name in wanted]].to_numpy(float)
    return values.reshape(len(values), -1, count) if steps else values[None]


def series_set(x: np.ndarray, lengths: np.ndarray | None, times: np.ndarray | None) -> SeriesSet:
    given = {"x": x} if lengths is None else {"x": x, "lengths": lengths}
    found = npz_format.from_arrays("the input", given, Layout(time_axis=1), None)
    if times is not None:
        is_dated = times.dtype.kind in "mM"
        times = (times - times[:, :1]) / np.timedelta64(1, "s") if is_dated else times.astype(float)
        for index, series in enumerate(found.series):
            own = times[index, : len(series.values)]
            if not (np.diff(own) > 0).all():
                raise UserError(f"the times of series {index} must rise")
            found.series[index] = series._replace(times=own)
    return found


def as_written(labels: list[str]) -> list:
    """Labels that were whole numbers, or booleans, are so again."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in labels):
        return list(map(int, labels))
    return [x == "True" for x in labels] if set(labels) <= {"False", "True"} else labels


def labels(names: list, places: Any, is_real: Any) -> Any:
    """With a label for each step, the padding gets None."""
    if isinstance(places, np.ndarray):
        found = np.array(names)[places]
        return found if is_real is None or is_real.all() else np.where(is_real, found, None)  # type: ignore[call-overload]
    if isinstance(names[0], str):
        raise UserError("these labels are text, which JAX can't hold: trace predict_proba instead")
    return jax.numpy.array(names)[places]


def numbers(values: Any, is_real: Any) -> Any:
    """One target has no axis of its own."""
    values = padded(values, is_real)
    return values[..., 0] if values.shape[-1] == 1 else values


def padded(values: Any, is_real: Any) -> Any:
    """With outputs for each step, the padding gets NaN."""
    xp = values.__array_namespace__()
    return values if is_real is None else xp.where(is_real[..., None], values, np.nan)


def _stacked(series: Any) -> np.ndarray:
    """Series of unequal lengths, with NaN after the shorter ones."""
    stacked = np.full((len(series), max(map(len, series)), *np.shape(series[0])[1:]), np.nan)
    for row, values in zip(stacked, series, strict=True):
        row[: len(values)] = values
    return stacked
