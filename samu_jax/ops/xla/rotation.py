"""SAMU's transition, as a `linear.Recurrence`, in its compressed form (C, G, D).

States are [..., 2, modes], real parts first, and are viewed as [..., 2, groups, modes per group]
only for arithmetic: an axis of length 1 in a loop's buffer makes XLA copy it between layouts.
Everything else here is shaped to broadcast against that view of [batch, time, 2, modes].
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.arguments import zero_padding
from samu_jax.ops.xla import phase
from samu_jax.ops.xla.linear import pad_time


class Segment(NamedTuple):
    """A run of tokens, which multiplies mode j by `exp(-nu[j] G + i (C theta[j] + D))`.

    One token is (1, exp(eta), delta), and padding is (0, 0, 0).
    """

    length: Array | None  # C; None if it is 1 throughout, which spares the loops a select.
    rate: Array  # G
    shift: Array  # D

    @classmethod
    def of_tokens(cls, eta: Array, delta: Array, mask: Array | None) -> "Segment":
        length = None if mask is None else mask[..., None].astype(eta.dtype)
        tokens = cls(length, *zero_padding(mask, (jnp.exp(eta), delta)))
        return jax.tree.map(lambda x: x[:, :, None, :, None], tokens)

    def lengths(self) -> Array:
        return jnp.ones_like(self.rate[..., :1, :]) if self.length is None else self.length


def _by_group(state: Array, like: Array) -> Array:
    return state.reshape(*state.shape[:-1], *like.shape[-2:])


def _times_i(z: Array) -> Array:
    real, imaginary = jnp.split(z, 2, axis=-3)
    # A select vectorises on the CPU, where a concatenation or a flip does not.
    return jnp.where(lax.broadcasted_iota(jnp.int32, z.shape, z.ndim - 3) == 0, -imaginary, real)


class Rotation(NamedTuple):
    """A segment's multiplier, in factors. By angle addition, applying it needs one `exp`."""

    nu: Array
    rate: Array
    cos_base: Array
    sin_base: Array
    cos_shift: Array
    sin_shift: Array
    is_empty: Array | None

    def apply(self, state: Array) -> Array:
        radius = jnp.exp(-self.nu * self.rate)
        cos = self.cos_base * self.cos_shift - self.sin_base * self.sin_shift
        sin = self.sin_base * self.cos_shift + self.cos_base * self.sin_shift
        real, imaginary = self._unless_empty(radius * cos), self._unless_empty(radius * sin)
        z = _by_group(state, self.nu)
        rotated = real * z + imaginary * _times_i(z)
        if self.is_empty is not None:
            rotated = jnp.where(self.is_empty, z, rotated)
        return rotated.reshape(state.shape)

    def _unless_empty(self, value: Array) -> Array:
        """Keeps padding out of the gradients, even if the state that it holds is NaN."""
        return value if self.is_empty is None else jnp.where(self.is_empty, 0, value)

    def transpose(self) -> "Rotation":
        return self._replace(sin_base=-self.sin_base, sin_shift=-self.sin_shift)

    def sensitivity(self, state: Array, cotangent: Array, pulled_back: Array) -> Array:
        """The gradients of the log radius and of the angle, in place of real and imaginary."""
        real, imaginary = jnp.split(_by_group(state, self.nu), 2, axis=-3)
        pulled_back = _by_group(pulled_back, self.nu)
        terms = pulled_back * real - _times_i(pulled_back) * imaginary
        return self._unless_empty(terms).reshape(state.shape)


class Modes(NamedTuple):
    """Each mode's base decay rate and phase."""

    nu: Array
    theta: Array

    @classmethod
    def grouped(cls, nu: Array, theta: Array, groups: int) -> "Modes":
        return cls(*(x.reshape(1, 1, 1, groups, -1) for x in (nu, theta)))

    def _rotation(self, segment: Segment, base: Array) -> Rotation:
        tables = jnp.cos(base), jnp.sin(base), jnp.cos(segment.shift), jnp.sin(segment.shift)
        is_empty = None if segment.length is None else segment.length == 0
        return Rotation(self.nu, segment.rate, *tables, is_empty)

    def token_multiplier(self, tokens: Segment) -> Rotation:
        return self._rotation(tokens, self.theta)

    def run_multiplier(self, runs: Segment) -> Rotation:
        return self._rotation(runs, phase.multiple(runs.lengths(), self.theta))

    def total(self, tokens: Segment) -> Segment:
        length, rate, shift = (x.sum(axis=1) for x in (tokens.lengths(), tokens.rate, tokens.shift))
        return Segment(length, rate, phase.wrap(shift))

    def pad(self, tokens: Segment, count: int) -> Segment:
        return pad_time(tokens._replace(length=tokens.lengths()), count)

    def gradient(self, tokens: Segment, sensitivity: Array) -> tuple["Modes", Segment]:
        # The log radius is -nu G and the angle is C theta + D: both are a mode's factor times a
        # token's, so one weighted sum over each side gives all four gradients.
        sensitivity = _by_group(sensitivity, self.nu)
        of_mode = jnp.concatenate([-self.nu, jnp.ones_like(self.nu)], axis=2)
        of_token = jnp.concatenate(jnp.broadcast_arrays(-tokens.rate, tokens.lengths()), axis=2)
        d_nu, d_theta = jnp.split((sensitivity * of_token).sum((0, 1), keepdims=True), 2, axis=2)
        # On few axes, and none of length 1: over all five, jax 0.10 takes 40 times as long.
        # Several groups keep their own axis, which may be sharded.
        factors = (x.squeeze(3) if x.shape[3] == 1 else x for x in (sensitivity, of_mode))
        terms, weights = (lax.collapse(x, 0, 2) for x in factors)
        over_modes = (terms * weights).sum(-1).reshape(*of_token.shape[:2], *terms.shape[1:-1])
        d_rate, d_shift = (d.reshape(tokens.rate.shape) for d in jnp.split(over_modes, 2, axis=2))
        d_length = jax.tree.map(jnp.zeros_like, tokens.length)
        return Modes(d_nu, d_theta), Segment(d_length, d_rate, d_shift)
