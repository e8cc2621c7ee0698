"""Time series as a reader returns them."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np

from samu_jax.errors import UserError

MOST_VALUES = 2**29  # In one file's padded array, which is then 2 GiB


class Series(NamedTuple):
    values: np.ndarray  # float64 [time, channels], NaN where missing
    times: np.ndarray | None  # float64 [time], rising; dates are in seconds
    # A class label, a number, an array of several, or None. With a target for each step, labels
    # or None as [time], or numbers as [time, targets]. NaN is a missing number.
    target: Any
    line: int  # Where the file has it
    name: str | None = None  # What the file calls it
    group: str | None = None  # Such as its subject
    stamps: np.ndarray | None = (
        None  # The times as the file spells them, where outputs will need them
    )

    def digest(self) -> str:
        """The same for series that a model can't tell apart, from whatever kind of file."""
        gaps = np.zeros(0) if self.times is None else np.diff(self.times)
        numbers = np.concatenate([self.values.ravel(), gaps])
        # A copy may have been saved in float32, unless that would have blurred the series.
        present = self.values[~np.isnan(self.values)]
        if len(present) and np.abs(present).max() < 1e4 * np.ptp(present):
            numbers = numbers.astype(np.float32)
        # Adding zero turns -0.0 into 0.0. NaN has many spellings, too.
        canonical = np.where(np.isnan(numbers), np.inf, numbers + 0)
        return hashlib.blake2b(canonical.tobytes(), digest_size=8).hexdigest()


@dataclasses.dataclass(frozen=True)
class SeriesSet:
    """One file's series, all with the same channels and the same kind of target."""

    source: str
    series: list[Series]
    labels: list[str] | None  # None for regression, and with no targets
    channel_names: list[str] | None = None
    step_names: list[str] | None = None  # The header's, casefolded, with one series a row
    decimal: str = "."
    unit: str = "line"  # What `Series.line` counts
    per_step: bool = False
    target_names: list[str] | None = None  # If there are several
    time_column: str | None = None
    time_format: str = "number"
    ignored: list[str] = dataclasses.field(default_factory=list)  # The names of columns

    @property
    def channels(self) -> int:
        return self.series[0].values.shape[1]

    @property
    def has_times(self) -> bool:
        return self.series[0].times is not None

    @property
    def has_targets(self) -> bool:
        return any(series.target is not None for series in self.series)

    @property
    def targets(self) -> np.ndarray:
        """Every label or number that there is, in one row."""
        found = [np.ravel(series.target) for series in self.series if series.target is not None]
        cells = np.concatenate(found) if found else np.zeros(0)
        return cells[cells != None] if self.labels else cells[~np.isnan(cells)]  # noqa: E711

    def place_of(self, series: Series) -> str:
        return f"{self.source}, {self.unit} {series.line}"

    def subset(self, indices: np.ndarray) -> "SeriesSet":
        return dataclasses.replace(self, series=[self.series[i] for i in indices])

    def fingerprint(self) -> str:
        """A hash of the contents, whatever the file's name, comments or line endings."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for values, times, target, _, _, group, _ in self.series:
            target = target.tolist() if isinstance(target, np.ndarray) else target
            digest.update(repr((values.shape, target)).encode() + (group or "").encode())
            digest.update(values.tobytes() + (b"" if times is None else times.tobytes()))
        return digest.hexdigest()


def check_size(source: str, *shape: int) -> None:
    """Refuses an array of this shape before it is allocated."""
    if np.prod(shape, dtype=float) > MOST_VALUES:
        raise UserError(
            f"{source}: the series make an array of {' x '.join(map(str, shape))} values, but the "
            f"limit is {MOST_VALUES:,}; cut the longest series, or use fewer"
        )


def match_label(label: str, labels: list[str]) -> str | None:
    """Returns the one of `labels` that is `label`, or failing that the only one but for case."""
    if label in labels:
        return label
    similar = [known for known in labels if known.casefold() == label.casefold()]
    return similar[0] if len(similar) == 1 else None
