"""A series' features, in NumPy for training and in JAX for a model that is exported."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:
    from samu_jax.data.encoding import Encoding


def measurements(values: Any, times: Any) -> Any:
    """The channels and, with timestamps, the log of the time since the step before."""
    if times is None:
        return values
    xp = values.__array_namespace__()
    return xp.column_stack([values, xp.log(xp.diff(times, prepend=np.nan))])


def features(encoding: "Encoding", values: Any, times: Any) -> Any:
    """From [time, channels] with NaN for gaps, to [time, features]."""
    xp = values.__array_namespace__()
    columns = (measurements(values, times) - np.array([encoding.mean])) / np.array([encoding.scale])
    is_missing = xp.isnan(columns)
    if xp is not np or is_missing.any():
        columns = _interpolated(columns, xp.arange(values.shape[0]) if times is None else times)
    parts = [columns, is_missing[:, np.array(encoding.flagged_channels, int)]]
    if encoding.difference_scale is not None:
        channels = columns[:, : encoding.channels]
        changes = xp.diff(channels, axis=0, prepend=channels[:1])
        parts.append(changes / np.array([encoding.difference_scale]))
    return xp.column_stack(parts)


def traced_features(encoding: "Encoding", x: Any, lengths: Any, times: Any) -> tuple[Any, Any]:
    """Of [series, time, channels] inside `jit`. Also returns the lengths, less NaN at the ends."""
    steps = jnp.arange(x.shape[1])[None]
    if lengths is not None:
        x = jnp.where((steps < lengths[:, None])[..., None], x, jnp.nan)
    lengths = jnp.where(jnp.isnan(x).all(axis=2), 1, steps + 1).max(axis=1)
    inputs = jax.vmap(lambda *series: features(encoding, *series))(x.astype(float), times)
    return jnp.where((steps < lengths[:, None])[..., None], inputs, 0), lengths


def _interpolated(columns: Any, times: Any) -> Any:
    """Linearly within a column, the nearest value at its ends, and 0 in an empty one."""
    xp, length = columns.__array_namespace__(), columns.shape[0]
    running_max: Any = np.maximum.accumulate if xp is np else jax.lax.cummax
    steps, is_missing = xp.arange(length)[:, None], xp.isnan(columns)
    before = running_max(xp.where(is_missing, -1, steps))
    after = -running_max(xp.where(is_missing, -length, -steps)[::-1])[::-1]
    ends = xp.where(before < 0, after, before), xp.where(after == length, before, after)
    first, last = (xp.clip(end, 0, length - 1) for end in ends)
    first, last = (xp.where(is_missing.all(axis=0)[None], 0, end) for end in (first, last))
    low, high = (xp.take_along_axis(xp.nan_to_num(columns), end, 0) for end in (first, last))
    slope = (high - low) / xp.where(first == last, 1, times[last] - times[first])
    return xp.where(first == last, low, slope * (times[:, None] - times[first]) + low)
