"""Which series go where. It depends on the arguments alone, so a resume is exact."""

import collections
import functools

import numpy as np

from samu_jax.data.series import SeriesSet


def hold_out(
    data: SeriesSet, fraction: float, seed: int, keep_together: bool = True
) -> tuple[SeriesSet, SeriesSet | None]:
    """Splits off about `fraction` of each class, and always leaves some of it to train on.

    Equal series stay on one side, as do those of a group. Otherwise a model could score by
    recognising what it was trained on.
    """
    if not fraction:
        return data, None
    classes = [
        str(series.target) if data.labels and not data.per_step else "" for series in data.series
    ]
    strata = collections.defaultdict(list)  # Units of several classes are a stratum of their own.
    for unit in units_of(data) if keep_together else [[i] for i in range(len(classes))]:
        is_mixed = any(classes[i] != classes[unit[0]] for i in unit)
        strata[is_mixed, "" if is_mixed else classes[unit[0]]].append(unit)

    rng, left = np.random.default_rng(seed), collections.Counter(classes)
    is_held = np.zeros(len(classes), bool)
    for _, units in sorted(strata.items()):
        wanted = round(fraction * sum(map(len, units)))
        for index in rng.permutation(len(units)):
            if len(unit := units[index]) > 2 * wanted:  # It would overshoot by more than it helps.
                continue
            taken = collections.Counter(classes[i] for i in unit)
            if all(left[label] > count for label, count in taken.items()):
                left.subtract(taken)
                is_held[unit], wanted = True, wanted - len(unit)
    held = data.subset(np.flatnonzero(is_held)) if is_held.any() else None
    return data.subset(np.flatnonzero(~is_held)), held


def units_of(data: SeriesSet) -> list[list[int]]:
    """The sets of series that can't be parted, in the file's order."""
    from scipy.cluster.hierarchy import DisjointSet  # Other tasks shouldn't wait for it to load.

    joined, firsts = DisjointSet(range(len(data.series))), dict[tuple[str, str], int]()
    for index, series in enumerate(data.series):
        joined.merge(index, firsts.setdefault(("values", series.digest()), index))
        if series.group:
            joined.merge(index, firsts.setdefault(("group", series.group.casefold()), index))
    return sorted(map(sorted, joined.subsets()))


@functools.lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def batch_indices(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The batch of update `step`, from 0: the next slice of one shuffled epoch after another."""
    epochs, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), count)
    return np.concatenate(
        [_epoch_order(count, seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
    )
