"""Time series as a reader returns them."""

import dataclasses
import hashlib
from typing import NamedTuple

import numpy as np


class Series(NamedTuple):
    values: np.ndarray  # float64 [time, channels], NaN where missing
    times: np.ndarray | None  # float64 [time], rising; dates are in seconds
    target: str | float  # A class label, or a number to regress on
    line: int  # Where the file has it


@dataclasses.dataclass(frozen=True)
class SeriesSet:
    """One file's series, all with the same channels and the same kind of target."""

    source: str
    series: list[Series]
    labels: list[str] | None  # None for regression

    @property
    def channels(self) -> int:
        return self.series[0].values.shape[1]

    @property
    def has_times(self) -> bool:
        return self.series[0].times is not None

    def subset(self, indices: np.ndarray) -> "SeriesSet":
        return dataclasses.replace(self, series=[self.series[i] for i in indices])

    def fingerprint(self) -> str:
        """A hash of the contents, whatever the file's name, comments or line endings."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for values, times, target, _ in self.series:
            digest.update(repr((values.shape, target)).encode())
            digest.update(values.tobytes() + (b"" if times is None else times.tobytes()))
        return digest.hexdigest()


def match_label(label: str, labels: list[str]) -> str | None:
    """Returns the one of `labels` that is `label`, or failing that the only one but for case."""
    if label in labels:
        return label
    similar = [known for known in labels if known.casefold() == label.casefold()]
    return similar[0] if len(similar) == 1 else None
