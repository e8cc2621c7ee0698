"""SAMU's equations, from its parameter tree to its states."""

import dataclasses

import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from samu_jax import ops
from samu_jax.ops import arguments

Parameters = dict[str, Array]

SIGNALS = "radial", "phase"


@dataclasses.dataclass(frozen=True)
class SamuEquations:
    """With no controller among the parameters, they are the RTU's."""

    dtype: Dtype
    control_scale: float
    relu: bool
    implementation: ops.Implementation

    def __call__(
        self,
        params: Parameters,
        state: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        selector: Array | None = None,
    ) -> tuple[Array, Array]:
        wide = arguments.state_dtype(self.dtype, params["nu_log"])
        nu, theta = (jnp.exp(params[name].astype(wide)) for name in ("nu_log", "theta_log"))
        learned = params.get("gamma_log")
        gamma = input_gain(nu) if learned is None else jnp.exp(learned.astype(wide))
        write = _write(xs.astype(self.dtype), (params["wx1"], params["wx2"]), gamma)

        eta = delta = jnp.zeros((*xs.shape[:-1], 1), jnp.float32)
        if "phase_direction" in params:
            # In bfloat16 or TF32 the directions' gradients would be 0.2% off.
            selector = (xs if selector is None else selector).astype(wide)
            eta, delta = _controls(params, selector, self.control_scale)

        states, state = ops.samu_scan(
            write, eta, delta, nu, theta, state, reset, mask, self.implementation
        )
        return state, jax.nn.relu(states) if self.relu else states


def input_gain(nu: Array) -> Array:
    """Gamma, which gives a mode of decay rate nu unit variance on white input."""
    return jnp.sqrt(-jnp.expm1(-2 * nu)) + 1e-8  # 1 - exp(-2 nu) is 0 at nu = 1e-8.


def _write(xs: Array, matrices: tuple[Array, Array], gamma: Array) -> Array:
    """Gamma scales whichever is smaller: a step's products, or the weights."""
    if xs.shape[-2] == 1:
        parts = (jnp.dot(xs, w.astype(xs.dtype)).astype(gamma.dtype) for w in matrices)
        gamma = lax.broadcast_to_rank(gamma, xs.ndim)
        return jnp.concatenate([gamma * part for part in parts], axis=-1).astype(xs.dtype)
    weights = jnp.concatenate([w.astype(gamma.dtype) * gamma[None] for w in matrices], axis=1)
    return jnp.dot(xs, weights.astype(xs.dtype))


def _controls(params: Parameters, selector: Array, scale: float) -> tuple[Array, Array]:
    """Returns eta and delta, in the selector's dtype."""
    directions, amplitudes = (
        jnp.hstack([params[name.format(signal)] for signal in SIGNALS]).astype(selector.dtype)
        for name in ("{}_direction", "raw_{}_amplitude")
    )
    directions *= lax.rsqrt(jnp.maximum((directions**2).sum(0, keepdims=True), 1e-24))
    projection = jnp.dot(selector, directions[:-1], precision="highest")
    signals = jnp.tanh(projection + lax.broadcast_to_rank(directions[-1], projection.ndim))
    radial, phase = jnp.split(signals, 2, axis=-1)

    gains = lax.broadcast_to_rank(scale * jnp.tanh(amplitudes), projection.ndim)
    radial_gain, phase_gain = jnp.split(gains, 2, axis=-1)
    return radial_gain * radial / (1 + radial**2), phase_gain * phase
