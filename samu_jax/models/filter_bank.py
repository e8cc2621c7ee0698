"""Thousands of fixed recurrent filters, and a linear classifier of what they find.

The idea is ROCKET's (Dempster et al. 2020, arxiv.org/abs/1910.13051), with complex modes in place
of dilated convolutions. On a few hundred series it beats layers that must learn their filters.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from samu_jax import ops

_VIEWS = 3  # A channel, its changes, and their sizes
_MODES = 2  # In a band
_PARTS = 4 * _MODES  # Real and imaginary, forwards and backwards
_GROUPS, _BANDS = 8, 12  # A group of bands runs at a time, to bound the memory.
_STATISTICS = 4
_MOST_DEVIATIONS = 3  # So that one odd feature can't outvote the rest

BANDS = _GROUPS * _BANDS


class Filters(NamedTuple):
    """A band is a few modes of one time scale. A filter is a weighted sum of a band's states."""

    mix: Float[Array, "*groups views*channels bands"]
    nu: Float[Array, "*groups bands modes"]
    theta: Float[Array, "*groups bands modes"]
    weights: Float[Array, "*groups bands parts filters"]
    thresholds: Float[Array, "*groups bands filters"]


class FilterBank(nn.Module):
    """Its parameters start as zeros, and are fitted without gradients.

    Attributes:
        filters: A multiple of `BANDS`.
    """

    filters: int
    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch time channels"], lengths: Int[Array, " batch"]
    ) -> Float[Array, "batch outputs"]:
        zeros, each = nn.initializers.zeros, self.filters // BANDS
        of_a_group = {
            "mix": (_VIEWS * x.shape[-1], _BANDS),
            "nu": (_BANDS, _MODES),
            "theta": (_BANDS, _MODES),
            "weights": (_BANDS, _PARTS, each),
            "thresholds": (_BANDS, each),
        }
        filters = Filters(*(self.param(k, zeros, (_GROUPS, *s)) for k, s in of_a_group.items()))
        moments = (self.param(k, zeros, (_STATISTICS * self.filters,)) for k in ("mean", "gain"))
        features = standardised(statistics(filters, x, lengths), *moments)
        scores = nn.Dense(self.outputs, kernel_init=zeros, precision="highest", name="head")
        return self.param("sharpness", zeros, ()) * scores(features)


def standardised(features: Any, mean: Any, gain: Any) -> Any:
    return ((features - mean[None]) * gain[None]).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


@jax.jit
def statistics(
    filters: Filters, x: Float[Array, "batch time channels"], lengths: Int[Array, " batch"]
) -> Float[Array, "batch features"]:
    """Of each filter over its threshold: how far, how long, how often, and the longest stay."""
    is_real = jnp.arange(x.shape[1])[:, None] < lengths[None]

    def of_group(group: Filters) -> Array:
        def step(totals: Any, token: tuple[Array, Array]) -> tuple[Any, None]:
            (steps, heights, stays, longest, stay), (states, is_real) = totals, token
            output = sum(states[:, :, i, None] * group.weights[None, :, i] for i in range(_PARTS))
            height = jnp.where(is_real[:, None, None], output - group.thresholds[None], 0).clip(0)
            stay = jnp.where(height > 0, stay + 1, 0)
            sums = steps + (stay > 0), heights + height, stays + (stay == 1)
            return (*sums, jnp.maximum(longest, stay), stay), None

        start = (jnp.zeros((x.shape[0], *group.thresholds.shape), x.dtype),) * 5
        tokens = _states(group, x, lengths).swapaxes(0, 1), is_real
        (steps, heights, stays, longest, _), _ = lax.scan(step, start, tokens)
        shares = (count / lengths[:, None, None] for count in (steps, stays, longest))
        return jnp.stack([heights / jnp.maximum(steps, 1), *shares], axis=1)

    return lax.collapse(lax.map(of_group, filters).swapaxes(0, 1), 1)


def draw_filters(
    count: int, x: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
) -> Filters:
    """For series like these. A threshold is its filter's output at a random step of one."""
    channels, each = x.shape[-1], count // BANDS
    # Each view has time scales from a step to an eighth of a series.
    scales = np.geomspace(1, max(np.median(lengths) / 8, 1), BANDS // _VIEWS).repeat(_VIEWS)
    nu = (0.5 / scales[:, None]).repeat(_MODES, axis=1)
    theta = np.pi * (np.arange(_MODES) + rng.random(nu.shape)) / _MODES / scales[:, None]

    mix = np.zeros((BANDS, _VIEWS, channels))
    for band in range(BANDS):
        some = rng.permutation(channels)[: int((min(channels, 9) + 1) ** rng.random())]
        mix[band, band % _VIEWS, some] = rng.normal(size=len(some))
    for view in range(_VIEWS):  # Of hundreds of channels, the draw leaves some out.
        unread = np.flatnonzero(~mix[:, view].any(axis=0))
        bands = view + _VIEWS * rng.permutation(len(unread)) % BANDS
        mix[bands, view, unread] = rng.normal(size=len(unread))

    # Half of the filters are blind to a constant input.
    at_rest = -np.expm1(-nu) / -np.expm1(-nu + 1j * theta)
    level = np.tile(np.hstack([at_rest.real, at_rest.imag]), 2)[..., None]
    weights = rng.normal(size=(BANDS, _PARTS, each))
    along = level * (level * weights).sum(1, keepdims=True) / (level**2).sum(1, keepdims=True)
    weights -= along * (np.arange(each) % 2)

    series = rng.integers(len(x), size=(BANDS, each))
    steps = rng.integers(lengths[series])

    def grouped(array: np.ndarray, dtype: str = "float32") -> Array:
        return jnp.asarray(array.reshape(_GROUPS, _BANDS, *array.shape[1:]), dtype)

    others = map(grouped, (nu, theta, weights, np.zeros(series.shape)))
    filters = Filters(grouped(mix.reshape(BANDS, -1)).swapaxes(1, 2), *others)
    places = (grouped(a, "int32") for a in (series, steps))
    return filters._replace(thresholds=_thresholds(filters, x, lengths, *places))


@jax.jit
def _thresholds(filters: Filters, x: Array, lengths: Array, series: Array, steps: Array) -> Array:
    def of_group(places: tuple[Filters, Array, Array]) -> Array:
        (group, series, steps), bands = places, jnp.arange(_BANDS)[:, None]
        states = _states(group, x, lengths)
        outputs = (states[series, steps, bands] * group.weights.swapaxes(1, 2)).sum(axis=-1)
        # On a flat stretch, rounding would otherwise decide which side the output is on.
        return outputs + 1e-3 * jnp.abs(states).max(axis=(1, 3))[series, bands]

    return lax.map(of_group, (filters, series, steps))


def _states(group: Filters, x: Array, lengths: Array) -> Float[Array, "batch time bands parts"]:
    is_real = jnp.arange(x.shape[1])[None] < lengths[:, None]
    changes = jnp.diff(x, axis=1, prepend=x[:, :1])
    views = jnp.concatenate([x, changes, jnp.abs(changes)], axis=-1)
    signal = jnp.dot(views, group.mix, precision="highest")
    write = lax.collapse(signal[..., None] * -jnp.expm1(-group.nu)[None, None], 2)
    write, mask = (jnp.stack([a, a[:, ::-1]]) for a in (write, is_real))
    still, modes = jnp.zeros((*mask.shape, 1), write.dtype), (group.nu.ravel(), group.theta.ravel())
    write = jnp.concatenate([write, jnp.zeros_like(write)], axis=-1)
    # It runs a few times in all, which wouldn't repay the building of a kernel.
    states, _ = ops.samu_scan(write, still, still, *modes, mask=mask, implementation="xla")
    both = jnp.concatenate([states[0], states[1, :, ::-1]], axis=-1)
    return lax.collapse(both.reshape(*is_real.shape, 4, _BANDS, _MODES).swapaxes(2, 3), 3)
