"""SAMU's equations, from its parameter tree to its states."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from samu_jax.ops import arguments, model_parallel
from samu_jax.ops.equations.matmul import matmul
from samu_jax.ops.equations.products import in_full_precision
from samu_jax.ops.requests import Cell, Scan

SIGNALS = "radial", "phase"


class Controller(NamedTuple):
    """Each array has the radial signal's groups first, and then the phase's."""

    directions: Float[Array, "selector+1 2*groups"]  # Of unit length; the last row is the bias.
    gains: Float[Array, " 2*groups"]

    def project(self, selector: Array) -> Array:
        # In bfloat16 or TF32 the directions' gradients would be 0.2% off.
        projection = in_full_precision(selector, self.directions[:-1])
        return projection + lax.broadcast_to_rank(self.directions[-1], projection.ndim)


def controls(projection: Array, gains: Array) -> tuple[Array, Array]:
    """Returns eta and delta."""
    radial, phase = jnp.split(jnp.tanh(projection), 2, axis=-1)
    radial_gain, phase_gain = jnp.split(lax.broadcast_to_rank(gains, projection.ndim), 2, axis=-1)
    return radial_gain * radial / (1 + radial**2), phase_gain * phase


class Coefficients(NamedTuple):
    """What the parameters stand for. With no controller among them, this is the RTU."""

    nu: Float[Array, " modes"]
    theta: Float[Array, " modes"]
    gamma: Float[Array, " modes"]
    matrices: tuple[Float[Array, "features modes"], Float[Array, "features modes"]]
    controller: Controller | None

    @classmethod
    def of(cls, params: dict[str, Any], control_scale: float, dtype: DTypeLike) -> "Coefficients":
        nu, theta = (jnp.exp(params[name].astype(dtype)) for name in ("nu_log", "theta_log"))
        learned = params.get("gamma_log")
        gamma = input_gain(nu) if learned is None else jnp.exp(learned.astype(dtype))
        controller = None
        if "phase_direction" in params:
            directions, amplitudes = (
                jnp.hstack([params[name.format(signal)] for signal in SIGNALS]).astype(dtype)
                for name in ("{}_direction", "raw_{}_amplitude")
            )
            directions *= lax.rsqrt(jnp.maximum((directions**2).sum(0, keepdims=True), 1e-24))
            controller = Controller(directions, control_scale * jnp.tanh(amplitudes))
        return cls(nu, theta, gamma, (params["wx1"], params["wx2"]), controller)

    def weights(self, in_pairs: bool = False) -> Float[Array, "features ..."]:
        """Both write matrices, with gamma folded in: side by side, or on an axis of their own."""
        parts = [w.astype(self.gamma.dtype) * self.gamma[None] for w in self.matrices]
        return _joined(parts, in_pairs)

    def write(self, xs: Array, in_pairs: bool = False) -> Array:
        """Gamma scales whichever is smaller: a step's products, or the weights."""
        if xs.shape[-2] != 1:
            weights = self.weights(in_pairs).astype(xs.dtype)
            return jnp.tensordot(xs, weights, 1) if in_pairs else matmul(xs, weights)
        gamma = lax.broadcast_to_rank(self.gamma, xs.ndim)
        parts = (matmul(xs, w.astype(xs.dtype), apart=i > 0) for i, w in enumerate(self.matrices))
        scaled = [gamma * part.astype(gamma.dtype) for part in parts]
        return _joined(scaled, in_pairs).astype(xs.dtype)

    def controls(self, selector: Array) -> tuple[Array, Array]:
        if self.controller is None:
            still = jnp.zeros((*selector.shape[:-1], 1), self.nu.dtype)
            return still, still
        return controls(self.controller.project(selector), self.controller.gains)


def _joined(parts: list[Array], in_pairs: bool) -> Array:
    return jnp.stack(parts, axis=-2) if in_pairs else jnp.concatenate(parts, axis=-1)


def input_gain(nu: Array) -> Array:
    """Gamma, which gives a mode of decay rate nu unit variance on white input."""
    return jnp.sqrt(-jnp.expm1(-2 * nu)) + 1e-8  # 1 - exp(-2 nu) is 0 at nu = 1e-8.


def scan_of(cell: Cell) -> Scan:
    wide = arguments.state_dtype(cell.dtype, cell.params["nu_log"])
    modes = Coefficients.of(cell.params, cell.control_scale, wide)
    write = modes.write(cell.xs.astype(cell.dtype), cell.in_pairs)
    eta, delta = modes.controls(cell.xs if cell.selector is None else cell.selector)
    if cell.in_pairs and cell.groups > 1:
        eta, delta = model_parallel.keep_whole((eta, delta), write)
    return scan(write, eta, delta, modes.nu, modes.theta, cell.carry, cell.reset, cell.mask)


def carry_after(cell: Cell, final: Array) -> Array:
    return final


def scan(
    write: Array,
    eta: Array,
    delta: Array,
    nu: Array,
    theta: Array,
    state: Array | None,
    reset: Array | None,
    mask: Array | None,
) -> Scan:
    """All but the write take the state's dtype, and the controls are zero on padding."""
    no_tokens = lax.collapse(lax.slice_in_dim(write, 0, 0, axis=eta.ndim - 2), eta.ndim - 1)
    state = arguments.starting_state(state, no_tokens, eta, delta, nu, theta)
    eta, delta, nu, theta = (x.astype(state.dtype) for x in (eta, delta, nu, theta))
    tokens = write, *arguments.zero_padding(mask, (eta, delta))
    return Scan("samu", tokens, (nu, theta), state, reset, mask)
