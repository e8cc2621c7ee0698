"""Which series go where. Both functions depend on their arguments alone, so a resume is exact."""

import functools

import numpy as np

from samu_jax.data.series import SeriesSet


def hold_out(data: SeriesSet, fraction: float, seed: int) -> tuple[SeriesSet, SeriesSet | None]:
    """Splits off about `fraction` of each class, and always leaves one of it to train on."""
    rng = np.random.default_rng(seed)
    classes = np.array([series.target if data.labels else "" for series in data.series])
    is_held = np.zeros(len(classes), bool)
    for label in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == label))
        is_held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    held = data.subset(np.flatnonzero(is_held)) if is_held.any() else None
    return data.subset(np.flatnonzero(~is_held)), held


@functools.lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def batch_indices(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The batch of update `step`, from 0: the next slice of one shuffled epoch after another."""
    epochs, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), count)
    return np.concatenate(
        [_epoch_order(count, seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
    )
