"""What a task finds out about a trained model, for its report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samu_jax.analysis import Profile

_PROFILED_TOKENS, _MOST_PROFILED = 2**14, 64


class Classes(NamedTuple):
    """Each example's class and the predicted one, as places in `labels`."""

    labels: Sequence[str]
    targets: np.ndarray
    predictions: np.ndarray


class Values(NamedTuple):
    targets: np.ndarray
    predictions: np.ndarray


class Returns(NamedTuple):
    by_seed: dict[int, np.ndarray]


class Forecasts(NamedTuple):
    """A few windows, each a row of every array, in the data's own units."""

    titles: Sequence[str]
    contexts: np.ndarray
    targets: np.ndarray
    by_method: dict[str, np.ndarray]


class Findings(NamedTuple):
    errors: Classes | Values | Returns | Forecasts | None  # None for data with no targets
    errors_on: str  # The data behind them, in a few words; empty if the task has no errors to show
    profiles: dict[str, Profile]
    profiled_on: str


def sequences_to_profile(length: int) -> int:
    return max(1, min(_MOST_PROFILED, _PROFILED_TOKENS // length))
