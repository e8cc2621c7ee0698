"""The traces of complex modes, advanced a chunk at a time.

With P[t] the product of the multipliers from token t to the chunk's end, every trace becomes
`P[0] * trace` plus a sum over the tokens, and each such sum is a matrix product:

    the write matrix:  x[t] P[t + 1]
    all others:        slope[t] P[t] z[t - 1], where the slope is that of the token's log multiplier

The traces are taken with respect to `Coefficients`, so autodiff does the rest: gamma, the logs,
the unit length and the tanh.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from samu_jax import ops
from samu_jax.cells.tracers import Parameters
from samu_jax.ops import arguments
from samu_jax.ops.equations.samu import SIGNALS, Coefficients, Controller, controls
from samu_jax.ops.xla import phase


class Complex(NamedTuple):
    """In two arrays, since a carry's leaves are floats and XLA vectorises those."""

    real: Float[Array, "*batch rows modes"]
    imaginary: Float[Array, "*batch rows modes"]

    @classmethod
    def of(cls, packed: Array) -> "Complex":
        return cls(*jnp.split(packed, 2, axis=-1))

    def times(self, other: "Complex | Array") -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imaginary * other)
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)

    def rows(self, which: slice) -> "Complex":
        return Complex(*(part[:, which] for part in self))


jax.export.register_namedtuple_serialization(Complex, serialized_name="samu_jax.Complex")

ModalTraces = dict[str, Complex]


@dataclasses.dataclass(frozen=True)
class ModalTracer:
    """The trace of `wx2` is i times that of `wx1`, so one, "weights", serves both."""

    control_scale: float | None  # None with no controller
    implementation: ops.Implementation

    def zeros(self, state: Array, features: int, selector_features: int) -> ModalTraces:
        rows = {"weights": features, "nu": 1, "theta": 1}
        if self.control_scale is not None:
            rows |= {f"{signal}_gain": 1 for signal in SIGNALS}
            rows |= {f"{signal}_direction": selector_features + 1 for signal in SIGNALS}
        *batch, size = state.shape
        return {k: Complex.of(jnp.zeros((*batch, n, size), state.dtype)) for k, n in rows.items()}

    def coordinates(self, params: Parameters) -> dict[str, Any]:
        cell = self._coefficients(params)
        named = {
            "weights": Complex.of(cell.weights()),
            "nu": cell.nu[None],
            "theta": cell.theta[None],
        }
        if cell.controller is not None:
            directions, gains = cell.controller
            for kind, both in {"direction": directions, "gain": gains[None]}.items():
                for signal, part in zip(SIGNALS, jnp.split(both, 2, axis=1), strict=True):
                    named[f"{signal}_{kind}"] = _by_mode(part, cell.nu)
        return named

    def tangent(self, traces: ModalTraces, change: dict[str, Any]) -> Array:
        terms = [trace.times(change[name]) for name, trace in traces.items()]
        return jnp.hstack([sum(x.sum(axis=0) for x in part) for part in zip(*terms, strict=True)])

    def advance(
        self,
        traces: ModalTraces,
        params: Parameters,
        carry: Array,
        xs: Array,
        mask: Array | None,
        selector: Array | None = None,
    ) -> ModalTraces:
        cell, selector = self._coefficients(params), xs if selector is None else selector
        eta, delta = cell.controls(selector)
        with jax.default_matmul_precision("highest"):
            write = cell.write(xs)
        states, _ = ops.samu_scan(
            write, eta, delta, cell.nu, cell.theta, carry, None, mask, self.implementation
        )
        before = jnp.concatenate([carry[:, None], _held(states, carry, mask)[:, :-1]], axis=1)

        ones = jnp.ones_like(eta[..., :1])
        length, rate, shift = arguments.zero_padding(mask, (ones, jnp.exp(eta), delta))
        to_end = _multipliers_to_end(cell, length, rate, shift)
        # How the last state moves with each token's log multiplier, and so with nu and theta.
        carried = to_end.rows(slice(-1)).times(Complex.of(before))
        by_nu = carried.times(-_by_mode(rate, cell.nu))
        by_angle = Complex(-carried.imaginary, carried.real).times(length)

        sums = {
            "weights": (xs, to_end.rows(slice(1, None))),
            "nu": (ones, by_nu),
            "theta": (ones, by_angle),
        }
        if cell.controller is not None:
            by_control = by_nu.times(cell.nu[None, None]), by_angle
            inputs = {"gain": ones, "direction": jnp.concatenate([selector, ones], axis=-1)}
            for kind, slopes in _control_slopes(cell.controller, selector).items():
                for signal, slope, moved in zip(SIGNALS, slopes, by_control, strict=True):
                    sums[f"{signal}_{kind}"] = inputs[kind], moved.times(_by_mode(slope, cell.nu))

        def advanced(trace: Complex, left: Array, right: Complex) -> Complex:
            added = (jnp.einsum("btr,btm->brm", left, part, precision="highest") for part in right)
            return Complex(*map(jnp.add, trace.times(to_end.rows(slice(1))), added))

        return {name: advanced(trace, *sums[name]) for name, trace in traces.items()}

    def _coefficients(self, params: Parameters) -> Coefficients:
        scale = 0.0 if self.control_scale is None else self.control_scale
        return Coefficients.of(params, scale, params["nu_log"].dtype)


def _by_mode(by_group: Array, nu: Array) -> Array:
    return jnp.repeat(by_group, nu.size // by_group.shape[-1], axis=-1)


def _held(states: Array, initial: Array, mask: Array | None) -> Array:
    """The scan gives zeros on padding, where the state is in fact held."""
    if mask is None:
        return states
    latest = lax.cummax(jnp.where(mask, lax.broadcasted_iota(jnp.int32, mask.shape, 1), -1), 1)
    held = jnp.take_along_axis(states, latest[..., None], axis=1)
    return arguments.select(latest < 0, initial[:, None], held)


def _multipliers_to_end(cell: Coefficients, length: Array, rate: Array, shift: Array) -> Complex:
    """P[t], from the compressed (C, G, D) of each suffix. The last, of no tokens, is 1."""
    length, rate, shift = (
        lax.cumsum(jnp.pad(x, ((0, 0), (0, 1), (0, 0))), axis=1, reverse=True)
        for x in (length, rate, shift)
    )
    # C takes few values, so its turn is looked up; D's is found once for each group.
    base = phase.multiple(jnp.arange(length.shape[1], dtype=rate.dtype)[:, None], cell.theta[None])
    count = length[..., 0].astype(jnp.int32)
    turn = Complex(jnp.cos(base)[count], jnp.sin(base)[count]).times(
        Complex(_by_mode(jnp.cos(shift), cell.nu), _by_mode(jnp.sin(shift), cell.nu))
    )
    radius = jnp.exp(-cell.nu[None, None] * _by_mode(rate, cell.nu))
    return lax.optimization_barrier(Complex(radius * turn.real, radius * turn.imaginary))


def _control_slopes(controller: Controller, selector: Array) -> dict[str, tuple[Array, Array]]:
    """Of eta and delta, against their gains and against their directions' projections."""
    projection, gains = controller.project(selector), controller.gains
    _, slope = jax.linearize(controls, projection, gains)
    return {
        "gain": slope(jnp.zeros_like(projection), jnp.ones_like(gains)),
        "direction": slope(jnp.ones_like(projection), jnp.zeros_like(gains)),
    }
