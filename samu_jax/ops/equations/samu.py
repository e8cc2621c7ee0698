"""SAMU's equations, from its parameter tree to its states."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from samu_jax.ops import arguments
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

    def weights(self) -> Float[Array, "features 2*modes"]:
        """Both write matrices, with gamma folded in."""
        return jnp.hstack([w.astype(self.gamma.dtype) * self.gamma[None] for w in self.matrices])

    def write(self, xs: Array) -> Array:
        """Gamma scales whichever is smaller: a step's products, or the weights."""
        if xs.shape[-2] != 1:
            return matmul(xs, self.weights().astype(xs.dtype))
        gamma = lax.broadcast_to_rank(self.gamma, xs.ndim)
        parts = (matmul(xs, w.astype(xs.dtype), apart=i > 0) for i, w in enumerate(self.matrices))
        return jnp.concatenate(
            [gamma * part.astype(gamma.dtype) for part in parts], axis=-1
        ).astype(xs.dtype)

    def controls(self, selector: Array) -> tuple[Array, Array]:
        if self.controller is None:
            still = jnp.zeros((*selector.shape[:-1], 1), self.nu.dtype)
            return still, still
        return controls(self.controller.project(selector), self.controller.gains)


def input_gain(nu: Array) -> Array:
    """Gamma, which gives a mode of decay rate nu unit variance on white input."""
    return jnp.sqrt(-jnp.expm1(-2 * nu)) + 1e-8  # 1 - exp(-2 nu) is 0 at nu = 1e-8.


def scan_of(cell: Cell) -> Scan:
    wide = arguments.state_dtype(cell.dtype, cell.params["nu_log"])
    modes = Coefficients.of(cell.params, cell.control_scale, wide)
    write = modes.write(cell.xs.astype(cell.dtype))
    eta, delta = modes.controls(cell.xs if cell.selector is None else cell.selector)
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
    state = arguments.starting_state(state, write, eta, delta, nu, theta)
    eta, delta, nu, theta = (x.astype(state.dtype) for x in (eta, delta, nu, theta))
    tokens = write, *arguments.zero_padding(mask, (eta, delta))
    return Scan("samu", tokens, (nu, theta), state, reset, mask)
