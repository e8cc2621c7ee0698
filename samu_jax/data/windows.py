"""A timeline's split by time, its windows, and the forecasts that need no training."""

import collections
import itertools
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from samu_jax.errors import UserError

if TYPE_CHECKING:
    from samu_jax.data.timeline import Timeline

SPLITS = "train", "validation", "test"
_MOST_FITTED = 2**26  # Values in the windows to which the linear map is fitted
_PENALTIES = 10.0 ** np.arange(-6, 1.1, 0.5)  # For each window
_MOST_TRIED = 8  # Patterns of gaps on which the penalty is chosen


def split_steps(timeline: "Timeline", split: str) -> dict[str, range]:
    """From three counts of the file's rows, or three shares of them."""
    sizes, rows = np.array(split.split(","), float), len(timeline.places)
    ends = np.round(sizes.cumsum() * (rows if sizes.sum() <= 1 + 1e-9 else 1)).astype(int)
    if ends[-1] > rows:
        raise UserError(
            f"config.data.split has {ends[-1]:,} rows, but {timeline.file.source} has {rows:,}"
        )
    bounds = np.append(timeline.places, len(timeline.values))[[0, *ends]]
    return dict(zip(SPLITS, itertools.starmap(range, itertools.pairwise(bounds)), strict=True))


def filled(values: Any) -> Any:
    """[time, ...], with each gap given the value before it: nothing comes from the future."""
    xp = values.__array_namespace__()
    running_max: Any = np.maximum.accumulate if xp is np else jax.lax.cummax
    steps = xp.arange(values.shape[0]).reshape(-1, *[1] * (values.ndim - 1))
    latest = running_max(xp.where(xp.isnan(values), 0, steps))
    return xp.nan_to_num(xp.take_along_axis(values, latest, 0))


class Windows:
    """Each channel's context and horizon at every step whose horizon lies within `steps`."""

    def __init__(self, values: np.ndarray, steps: range, context: int, horizon: int) -> None:
        self._values, self._filled = values.astype(np.float32), filled(values).astype(np.float32)
        self.context, self.horizon = context, horizon
        starts = np.arange(max(steps.start, context), steps.stop - horizon + 1)
        known = np.cumsum(np.vstack([np.zeros(values.shape[1]), ~np.isnan(values)]), axis=0)
        has_both = (known[starts + horizon] > known[starts]) & (
            known[starts] > known[starts - context]
        )
        rows, self.channels = np.nonzero(has_both)
        self.starts = starts[rows]

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The contexts, with their gaps filled, and the targets, with NaN for theirs."""
        starts, channels = self.starts[indices, None], self.channels[indices, None]
        past, future = starts + np.arange(-self.context, 0), starts + np.arange(self.horizon)
        return self._filled[past, channels], self._values[future, channels]

    def sample(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        return self.take(np.random.default_rng(0).permutation(len(self))[:most])


def linear_map(train: Windows, validation: Windows) -> np.ndarray:
    """[context, horizon], by ridge regression on contexts less their mean."""

    def centred(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        x, y = (
            a.astype(float) for a in windows.sample(_MOST_FITTED // (train.context + train.horizon))
        )
        return x - (level := x.mean(axis=1, keepdims=True)), y - level

    x, y = centred(train)
    whole, is_known = x.T @ x, ~np.isnan(y)
    moments = x.T @ np.nan_to_num(y)

    def maps(steps: list[int], penalties: np.ndarray) -> list[np.ndarray]:
        """For steps ahead that the same windows have. The others would bias the fit."""
        absent = x[~is_known[:, steps[0]]]
        gram, count = whole - absent.T @ absent, max(len(x) - len(absent), 1)
        ridges = (gram + penalty * count * np.eye(len(gram)) for penalty in penalties)
        return [np.linalg.solve(ridge, moments[:, steps]) for ridge in ridges]

    alike = collections.defaultdict(list)
    for step, column in enumerate(is_known.T):
        alike[column.tobytes()].append(step)
    groups, best = list(alike.values()), len(_PENALTIES) // 2
    if len(validation):
        (later, wanted), errors = centred(validation), np.zeros(len(_PENALTIES))
        for steps in groups[:: math.ceil(len(groups) / _MOST_TRIED)]:
            errors += [
                np.nansum((later @ m - wanted[:, steps]) ** 2) for m in maps(steps, _PENALTIES)
            ]
        best = int(errors.argmin())
    weights = np.zeros(moments.shape)
    for steps in groups:
        (weights[:, steps],) = maps(steps, _PENALTIES[[best]])
    return weights


def seasonal_naive(contexts: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Repeats the last season."""
    return contexts[:, np.arange(horizon) % season - season]


def best_season(train: Windows) -> int:
    x, y = train.sample(1024)
    return min(
        range(1, train.context + 1),
        key=lambda n: np.nanmean((seasonal_naive(x, n, train.horizon) - y) ** 2),
    )
