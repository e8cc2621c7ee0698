"""Turns series into padded, standardised arrays, with statistics from the training data alone."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samu_jax.data.features import features, measurements
from samu_jax.data.layout import Expectation
from samu_jax.data.series import Series, SeriesSet, check_size, match_label
from samu_jax.errors import UserError

_MOST_DEVIATIONS = 1e12  # Much more, and a sum of squares overflows float32.
_STEPS_AT_ONCE = 2**19
_UNIT_RATIO = 50  # Times this far off are in another unit, such as minutes for seconds.


class Encoded(NamedTuple):
    inputs: np.ndarray  # float32 [series, time, features], zero past each length
    lengths: np.ndarray  # int32 [series]
    targets: np.ndarray  # int32 classes or -1, or float32 standardised [..., targets] or NaN

    def take(self, indices: np.ndarray) -> "Encoded":
        return Encoded(*(x[indices] for x in self))

    def batch_size(self, most: int) -> int:
        """Fewer if the series are long, to bound the memory."""
        return max(1, min(most, len(self.lengths), _STEPS_AT_ONCE // self.inputs.shape[1]))

    def in_batches(self, compiled: Callable[..., Any], most: int) -> np.ndarray:
        """`compiled(inputs, lengths)` of them all. The last batch wraps round, to keep a shape."""
        count, size = len(self.lengths), self.batch_size(most)
        batches = (self.take(np.arange(i, i + size) % count) for i in range(0, count, size))
        return np.concatenate([compiled(batch.inputs, batch.lengths) for batch in batches])[:count]


def mean_and_scale(columns: np.ndarray) -> tuple[list[float], list[float]]:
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
    target_mean: Any  # A number, or a list with one for each of several targets
    target_scale: Any
    shortest: int = 0
    longest: int = 0
    channel_names: list[str] | None = None
    step_names: list[str] | None = None
    decimal: str = "."
    difference_scale: list[float] | None = None
    time_format: str = "number"
    ignored: Sequence[str] = ()
    per_step: bool = False
    target_names: list[str] | None = None
    vocabulary: int = 0  # Unless it is 0, the channels are token ids, and stay as they are.
    longest_at_first: int = 0  # In fine-tuning: `longest` in the first run, which set the stride

    @classmethod
    def fit(cls, train: SeriesSet, differences: bool = False, vocabulary: int = 0) -> "Encoding":
        steps = np.concatenate([measurements(s.values, s.times) for s in train.series])
        flagged = np.flatnonzero(np.isnan(steps[:, : train.channels]).any(axis=0)).tolist()
        target_mean: Any = 0.0
        target_scale: Any = 1.0
        if train.labels is None:
            count = len(train.target_names or [""])
            rows = [np.reshape(s.target, (-1, count)) for s in train.series if s.target is not None]
            target_mean, target_scale = mean_and_scale(np.concatenate(rows))
        mean, scale = mean_and_scale(steps)
        if vocabulary:
            mean[: train.channels], scale[: train.channels] = (
                [x] * train.channels for x in (0.0, 1.0)
            )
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
            per_step=train.per_step,
            target_names=train.target_names,
            vocabulary=vocabulary,
        )
        if vocabulary or not differences:
            return encoding
        changes = [
            np.diff(features(encoding, s.values, s.times)[:, : train.channels], axis=0)
            for s in train.series
        ]
        # A steady ramp's changes have a size, but no spread.
        size = np.sqrt(np.square(np.concatenate(changes)).sum(axis=0) / len(steps))
        return dataclasses.replace(encoding, difference_scale=np.where(size > 0, size, 1).tolist())

    @property
    def features(self) -> int:
        return len(self.mean) + len(self.flagged_channels) + len(self.difference_scale or ())

    @property
    def outputs(self) -> int:
        return len(self.labels or self.target_names or [""])

    def expectation(self, labelled: bool | None, presumed_labelled: bool) -> Expectation:
        """For reading a later file as the training file was read."""
        length = self.longest * self.channels if self.shortest == self.longest else None
        shared = {f.name for f in dataclasses.fields(Expectation)} & vars(self).keys()
        known = {name: getattr(self, name) for name in shared}
        return Expectation(length or None, labelled, presumed_labelled=presumed_labelled, **known)

    def inheriting(self, parent: "Encoding") -> "Encoding":
        """For a model that starts from the parent's weights, and so needs its normalisation."""
        ours, theirs = (x._inputs_in_words() for x in (self, parent))
        names = [list(map(str.casefold, x.channel_names or ())) for x in (self, parent)]
        if ours == theirs and set(names[0]) & set(names[1]) and names[0] != names[1]:
            ours, theirs = map(", ".join, names)
        if ours != theirs:
            raise UserError(
                f"config.init_from: encoder/kernel is for {theirs}, but here for {ours}"
            )
        kept = ["mean", "scale", "flagged_channels", "difference_scale"]
        kept += ["labels", "target_mean", "target_scale"] * self.has_outputs_of(parent)
        longest = parent.longest_at_first or parent.longest
        return dataclasses.replace(
            self, longest_at_first=longest, **{k: getattr(parent, k) for k in kept}
        )

    def has_outputs_of(self, other: "Encoding") -> bool:
        ours, theirs = ((set(x.labels or ()), x.target_names, x.per_step) for x in (self, other))
        return ours == theirs

    def _inputs_in_words(self) -> str:
        extras = {
            "times": self.has_times,
            "differences": self.difference_scale,
            "token ids": self.vocabulary,
        }
        return f"{self.channels} channel(s)" + "".join(f" with {x}" for x in extras if extras[x])

    def encode(self, data: SeriesSet, length: int = 0) -> Encoded:
        """Pads to `length` at least. Raises a UserError if the data is of another kind."""
        self._check_kind(data)
        lengths = np.array([len(series.values) for series in data.series], np.int32)
        size = len(lengths), max(length, int(lengths.max())), self.features
        check_size(data.source, *size)
        inputs = np.zeros(size, np.float32)
        shape = inputs.shape[: 1 + self.per_step] + (() if self.labels else (self.outputs,))
        targets = (
            np.full(shape, -1, np.int32) if self.labels else np.full(shape, np.nan, np.float32)
        )
        for index, series in enumerate(data.series):
            if (
                self.vocabulary
                and (series.values != series.values.clip(0, self.vocabulary - 1) // 1).any()
            ):
                raise UserError(
                    f"{data.place_of(series)}: with config.data.vocabulary, every value must be a "
                    f"whole number from 0 to {self.vocabulary - 1}"
                )
            found, target = features(self, series.values, series.times), self._target(series, data)
            if any((np.abs(x) > _MOST_DEVIATIONS).any() for x in (found, target)):
                raise UserError(
                    f"{data.place_of(series)}: a value lies over {_MOST_DEVIATIONS:.0e} "
                    "deviations from the training data's mean; ? marks a missing value"
                )
            inputs[index, : len(found)] = found
            targets[(index, slice(len(found))) if self.per_step else index] = target
        return Encoded(inputs, lengths, targets)

    def in_own_units(self, standardised: Any) -> Any:
        scale, mean = (
            np.array(x, ndmin=standardised.ndim) for x in (self.target_scale, self.target_mean)
        )
        return standardised * scale + mean

    def _check_kind(self, data: SeriesSet) -> None:
        def describe(kind: "SeriesSet | Encoding") -> str:
            times = " with timestamps" if kind.has_times else ""
            targets = " and numeric targets" if kind.labels is None else " and class labels"
            targets = f" and {len(kind.target_names)} targets" if kind.target_names else targets
            targets += " for each step" * kind.per_step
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

    def _target(self, series: Series, data: SeriesSet) -> Any:
        if series.target is None:
            return -1 if self.labels else np.nan
        if self.labels is None:
            return (series.target - np.array(self.target_mean)) / np.array(self.target_scale)
        cells = np.ravel(series.target).tolist()
        places: dict[str | None, int] = {None: -1}
        for cell in set(cells) - {None}:
            if (label := match_label(cell, self.labels)) is None:
                raise UserError(
                    f"{data.place_of(series)}: the label {cell!r} is not one of the training data's"
                )
            places[cell] = self.labels.index(label)
        return np.reshape([places[cell] for cell in cells], np.shape(series.target))
