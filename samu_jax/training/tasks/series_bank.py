"""Fits a `FilterBank` to labelled series, in closed form."""

from typing import Any

import numpy as np
from scipy import special

from samu_jax.data import Encoded
from samu_jax.models import filter_bank
from samu_jax.models.filter_bank import Filters

_MOST_SERIES, _MOST_STEPS = 4096, 2**24  # That are fitted. The layers learn from all.
_FEWEST_OF_A_CLASS = 4
_PENALTIES = 10.0 ** np.arange(-3, 2.1, 0.5)  # For each feature
_SHARPNESSES = np.geomspace(1, 30, 16)


def fitted(bank: Any, train: Encoded, units: np.ndarray, is_new: np.ndarray, seed: int) -> Any:
    """The bank's parameters. An inherited bank keeps its filters, and corrects its head.

    Args:
        bank: Zeros, or what another run has fitted.
        train: With the channels alone as inputs.
        units: The same number for series that would give each other away, such as copies.
        is_new: False for a series that the inherited bank may have seen.
        seed: Draws the filters.
    """
    rng, is_inherited = np.random.default_rng(seed), bank["sharpness"] > 0
    most = min(_MOST_SERIES, _MOST_STEPS // train.inputs.shape[1])
    taken = _some_of_each_class(train.targets, most, rng)
    train, units, is_new = train.take(taken), units[taken], is_new[taken]
    if not is_inherited:
        sample = train.take(rng.permutation(len(train.lengths))[: train.batch_size(128)])
        drawn = filter_bank.draw_filters(bank["thresholds"].size, *sample[:2], rng)
        bank = bank | drawn._asdict()

    filters = Filters(*(bank[name] for name in Filters._fields))
    features = train.in_batches(lambda *series: filter_bank.statistics(filters, *series), 32)
    if not is_inherited:
        mean, spread = features.mean(axis=0), features.std(axis=0)
        varies = spread > 1e-4 * np.abs(mean)
        bank |= {"mean": mean, "gain": varies / np.where(varies, spread, 1)}
    features = filter_bank.standardised(features, *map(np.asarray, (bank["mean"], bank["gain"])))

    kernel, bias = (np.asarray(bank["head"][name]) for name in ("kernel", "bias"))
    is_new = is_new | (not is_inherited)
    wanted, so_far = np.eye(len(bias))[train.targets], features @ kernel + bias
    more_kernel, more_bias, held_out = ridge(features, wanted - so_far, units)
    # The scores become logits, which are as sure as the left-out series bear out.
    logits = special.log_softmax(_SHARPNESSES[:, None, None] * (so_far + held_out), axis=-1)
    sharpness = _SHARPNESSES[(logits * wanted)[:, is_new].sum(axis=(1, 2)).argmax()]
    sharpness = bank["sharpness"] if is_inherited and not is_new.any() else sharpness
    head = {"kernel": kernel + more_kernel, "bias": bias + more_bias}
    return bank | {"head": head, "sharpness": sharpness}


def ridge(
    x: np.ndarray, y: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, the bias, and what the other units predict for each row.

    Those predictions come from one eigendecomposition, and pick the penalty (Rifkin and Lippert
    2007, "Notes on regularized least squares").
    """
    count, centre = len(x), x.mean(axis=0)
    x = x - centre
    sizes, axes = np.linalg.eigh((x @ x.T).astype(float) / x.shape[1])
    projected = axes.T @ (y - y.mean(axis=0))
    constant = axes.mean(axis=0)
    members = [np.flatnonzero(units == unit) for unit in np.unique(units)]
    members = members if len(members) > 1 else list(np.arange(count)[:, None])

    def fit(penalty: float) -> tuple[np.ndarray, np.ndarray]:
        shrunk = axes / (sizes.clip(0) + penalty)
        duals = shrunk @ projected
        errors = np.empty_like(duals)
        for rows in members:
            # The bias isn't penalised, which takes the constant direction out of the inverse.
            block = shrunk[rows] @ axes[rows].T - (shrunk[rows] @ constant)[:, None]
            errors[rows] = np.linalg.solve(block, duals[rows])
        return duals, errors

    duals, errors = min(map(fit, _PENALTIES), key=lambda found: np.square(found[1]).sum())
    weights = x.T @ duals.astype(x.dtype) / x.shape[1]
    return weights, y.mean(axis=0) - centre @ weights, y - errors


def _some_of_each_class(classes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At random, in the classes' own proportions, but with no rare one left out."""
    shares = max(most, 2) / len(classes)
    members = (rng.permutation(np.flatnonzero(classes == x)) for x in np.unique(classes) if x >= 0)
    taken = [x[: max(round(shares * len(x)), _FEWEST_OF_A_CLASS)] for x in members]
    return np.sort(np.concatenate(taken))
