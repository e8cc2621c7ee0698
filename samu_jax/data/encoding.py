"""Turns series into padded, standardised arrays, with statistics from the training data alone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samu_jax.data.layout import Expectation
from samu_jax.data.series import Series, SeriesSet, check_size, match_label
from samu_jax.errors import UserError

_MOST_DEVIATIONS = 1e12  # Much more, and a sum of squares overflows float32.
_UNIT_RATIO = 50  # Times this far off are in another unit, such as minutes for seconds.


class Encoded(NamedTuple):
    inputs: np.ndarray  # float32 [series, time, features], zero past each length
    lengths: np.ndarray  # int32 [series]
    targets: np.ndarray  # int32 class numbers, or float32 standardised values; or zeros

    def take(self, indices: np.ndarray) -> "Encoded":
        return Encoded(*(x[indices] for x in self))


def _measurements(series: Series) -> np.ndarray:
    """The channels and, with timestamps, the log of the time since the step before."""
    if series.times is None:
        return series.values
    return np.column_stack([series.values, np.log(np.diff(series.times, prepend=np.nan))])


def _mean_and_scale(columns: np.ndarray) -> tuple[list[float], list[float]]:
    present = np.ma.masked_invalid(columns)
    mean, scale = present.mean(axis=0).filled(0), present.std(axis=0).filled(0)
    # A constant column's deviation is rounding error, which must not be scaled up.
    return mean.tolist(), np.where(scale > 1e-12 * np.abs(mean), scale, 1).tolist()


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How series become model inputs. It is plain JSON, and a run folder keeps it.

    The features are the standardised channels, with gaps interpolated; with timestamps, the log
    of the time since the step before, centred; and a missing-value flag for each channel that has
    gaps in the training data. With `difference_scale`, each channel's change from the step before
    follows, in that unit.
    """

    channels: int
    has_times: bool
    mean: list[float]
    scale: list[float]
    flagged_channels: list[int]
    labels: list[str] | None
    target_mean: float
    target_scale: float
    shortest: int = 0
    longest: int = 0
    channel_names: list[str] | None = None
    step_names: list[str] | None = None
    decimal: str = "."
    difference_scale: list[float] | None = None
    time_format: str = "number"
    ignored: Sequence[str] = ()

    @classmethod
    def fit(cls, train: SeriesSet, differences: bool = False) -> "Encoding":
        steps = np.concatenate([_measurements(series) for series in train.series])
        flagged = np.flatnonzero(np.isnan(steps[:, : train.channels]).any(axis=0)).tolist()
        target_mean, target_scale = 0.0, 1.0
        if train.labels is None:
            targets = np.array([[series.target] for series in train.series])
            (target_mean,), (target_scale,) = _mean_and_scale(targets)
        mean, scale = _mean_and_scale(steps)
        if train.has_times:
            scale[-1] = 1.0  # Regular sampling has no spread but rounding error.
        lengths = [len(series.values) for series in train.series]
        encoding = cls(
            channels=train.channels,
            has_times=train.has_times,
            mean=mean,
            scale=scale,
            flagged_channels=flagged,
            labels=train.labels,
            target_mean=target_mean,
            target_scale=target_scale,
            shortest=min(lengths),
            longest=max(lengths),
            channel_names=train.channel_names,
            step_names=train.step_names,
            decimal=train.decimal,
            time_format=train.time_format,
            ignored=train.ignored,
        )
        if not differences:
            return encoding
        changes = [
            np.diff(encoding._features(s)[:, : train.channels], axis=0) for s in train.series
        ]
        # A steady ramp's changes have a size, but no spread.
        size = np.sqrt(np.square(np.concatenate(changes)).sum(axis=0) / len(steps))
        return dataclasses.replace(encoding, difference_scale=np.where(size > 0, size, 1).tolist())

    @property
    def features(self) -> int:
        return len(self.mean) + len(self.flagged_channels) + len(self.difference_scale or ())

    @property
    def outputs(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    def expectation(self, labelled: bool | None, presumed_labelled: bool) -> Expectation:
        """For reading a later file as the training file was read."""
        length = self.longest * self.channels if self.shortest == self.longest else None
        shared = {f.name for f in dataclasses.fields(Expectation)} & vars(self).keys()
        known = {name: getattr(self, name) for name in shared}
        return Expectation(length or None, labelled, presumed_labelled=presumed_labelled, **known)

    def encode(self, data: SeriesSet) -> Encoded:
        """Raises a UserError if the data is not of the training data's kind."""
        self._check_kind(data)
        lengths = np.array([len(series.values) for series in data.series], np.int32)
        check_size(data.source, len(lengths), int(lengths.max()), self.features)
        inputs = np.zeros((len(lengths), lengths.max(), self.features), np.float32)
        targets = [self._target(series, data) for series in data.series]
        for row, series, target in zip(inputs, data.series, targets, strict=True):
            features = self._features(series)
            if max(np.abs(features).max(), abs(target)) > _MOST_DEVIATIONS:
                raise UserError(
                    f"{data.place_of(series)}: a value lies over {_MOST_DEVIATIONS:.0e} "
                    "deviations from the training data's mean; ? marks a missing value"
                )
            row[: len(features)] = features
        dtype = np.float32 if self.labels is None else np.int32
        return Encoded(inputs, lengths, np.array(targets, dtype))

    def _check_kind(self, data: SeriesSet) -> None:
        def describe(kind: "SeriesSet | Encoding") -> str:
            times = " with timestamps" if kind.has_times else ""
            targets = " and numeric targets" if kind.labels is None else " and class labels"
            return f"{kind.channels} channel(s){times}{targets if data.has_targets else ''}"

        theirs, ours = data.channel_names, self.channel_names
        if theirs and ours and list(map(str.casefold, theirs)) != list(map(str.casefold, ours)):
            raise UserError(
                f"{data.source} has the channels {', '.join(theirs)}, but the training data has "
                f"{', '.join(ours)}"
            )
        if describe(data) != describe(self):
            raise UserError(
                f"{data.source} has {describe(data)}, but the training data has {describe(self)}"
            )
        gaps = [np.diff(series.times) for series in data.series if series.times is not None]
        if any(map(len, gaps)):
            ratio = np.exp(np.log(np.concatenate(gaps)).mean() - self.mean[-1])
            if not 1 / _UNIT_RATIO < ratio < _UNIT_RATIO and len(np.concatenate(gaps)) >= 20:
                raise UserError(
                    f"{data.source}: its steps are {ratio:.3g} times as far apart as the training "
                    "data's; give the times in the same unit"
                )

    def _features(self, series: Series) -> np.ndarray:
        columns = (_measurements(series) - self.mean) / self.scale
        is_missing = np.isnan(columns)
        times = np.arange(len(columns)) if series.times is None else series.times
        for column, gaps in zip(columns.T, is_missing.T, strict=True):
            column[gaps] = 0 if gaps.all() else np.interp(times[gaps], times[~gaps], column[~gaps])
        features = [columns, is_missing[:, self.flagged_channels]]
        if self.difference_scale is not None:
            channels = columns[:, : self.channels]
            features.append(np.diff(channels, axis=0, prepend=channels[:1]) / self.difference_scale)
        return np.column_stack(features)

    def _target(self, series: Series, data: SeriesSet) -> float:
        if series.target is None:
            return 0
        if self.labels is None:
            return (float(series.target) - self.target_mean) / self.target_scale
        if (label := match_label(str(series.target), self.labels)) is None:
            raise UserError(
                f"{data.place_of(series)}: the label {series.target!r} is not one of the "
                "training data's"
            )
        return self.labels.index(label)
