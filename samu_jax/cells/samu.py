"""SAMU, and the RTU that it becomes without its controller."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array, lax

from samu_jax import ops
from samu_jax.cells.base import LinearCell
from samu_jax.ops import arguments


def input_gain(nu: Array) -> Array:
    """Gamma, which gives a mode of decay rate nu unit variance on white input."""
    return jnp.sqrt(-jnp.expm1(-2 * nu)) + 1e-8  # 1 - exp(-2 nu) is 0 at nu = 1e-8.


def _open_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(key, shape, jnp.float32, minval=2.0**-23, maxval=1 - 2.0**-23)


def _ring_init(r_min: float, r_max: float) -> Initializer:
    def init(key: Array, shape: tuple[int, ...], dtype: Dtype) -> Array:
        # In logs, since float32 would round r^2 to 1 on a thin ring, or 1 - r^2 on a small one.
        depth = (1 - (r_min / r_max) ** 2) * _open_uniform(key, shape)
        return jnp.log(-math.log(r_max) - 0.5 * jnp.log1p(-depth)).astype(dtype)

    return init


def _phase_init(max_phase: float) -> Initializer:
    def init(key: Array, shape: tuple[int, ...], dtype: Dtype) -> Array:
        return jnp.log(max_phase * _open_uniform(key, shape)).astype(dtype)

    return init


class _ModalCell(LinearCell):
    """Complex modes on `ops.samu_scan`. A subclass says what steers them."""

    modes: int
    _: dataclasses.KW_ONLY
    r_min: float = 0.0
    r_max: float = 1.0
    max_phase: float = 2 * math.pi
    gamma: Literal["derived", "learned"] = "derived"
    activation_fn: Callable[[Array], Array] | None = nn.relu

    def __post_init__(self) -> None:
        if self.modes < 1:
            raise ValueError(f"modes is {self.modes}, but must be at least 1")
        if not (0 <= self.r_min <= self.r_max <= 1 and self.r_min < 1 and self.r_max > 0):
            raise ValueError(
                f"r_min is {self.r_min} and r_max is {self.r_max}, but they must be in order and "
                "span radii strictly between 0 and 1"
            )
        if not 0 < self.max_phase < math.inf:
            raise ValueError(f"max_phase is {self.max_phase}, but must be positive and finite")
        if self.gamma not in ("derived", "learned"):
            raise ValueError(f"gamma is {self.gamma!r}, but must be 'derived' or 'learned'")
        super().__post_init__()

    @property
    def state_size(self) -> int:
        return 2 * self.modes

    @nn.nowrap
    def _check_features(self, x: Array) -> None:
        self._check_rows("the input", x, "wx1")

    @nn.nowrap
    def _check_rows(self, name: str, value: Array, matrix: str, bias_rows: int = 0) -> None:
        if self.has_variable("params", matrix):
            rows = jnp.shape(nn.unbox(self.get_variable("params", matrix)))[0]
            expected = (*value.shape[:-1], rows - bias_rows)
            arguments.check_shape(name, value, expected, f"for the parameter {matrix}")

    @nn.nowrap
    def _steered_sequence(
        self,
        carry: Array,
        xs: Array,
        eta: Array,
        delta: Array,
        reset: Array | None,
        mask: Array | None,
    ) -> tuple[Array, Array]:
        vector, matrix = (self.modes,), (xs.shape[-1], self.modes)
        nu_log = self.param("nu_log", _ring_init(self.r_min, self.r_max), vector, self.param_dtype)
        theta_log = self.param("theta_log", _phase_init(self.max_phase), vector, self.param_dtype)
        wx1 = self.param("wx1", nn.initializers.lecun_normal(), matrix, self.param_dtype)
        wx2 = self.param("wx2", nn.initializers.lecun_normal(), matrix, self.param_dtype)

        dtype = self._output_dtype(xs, wx1)
        wide = arguments.state_dtype(dtype, nu_log)
        nu, theta = jnp.exp(nu_log.astype(wide)), jnp.exp(theta_log.astype(wide))
        gamma = input_gain(nu)
        if self.gamma == "learned":
            start = jnp.log(gamma).astype(self.param_dtype)
            gamma = jnp.exp(self.param("gamma_log", lambda _: start).astype(wide))

        # One product makes both parts of the write, with gamma already in it.
        weights = jnp.concatenate([w.astype(wide) * gamma[None] for w in (wx1, wx2)], axis=1)
        write = jnp.dot(xs.astype(dtype), weights.astype(dtype))
        states, carry = ops.samu_scan(
            write, eta, delta, nu, theta, carry, reset, mask, self.implementation
        )
        if self.activation_fn is None:
            return carry, states
        return carry, arguments.zero_padding(mask, self.activation_fn(states))


class RTUCell(_ModalCell):
    """The linear Recurrent Trace Unit (Elelimy et al. 2024): SAMU with no controller.

    ::

        z[t] = exp(-nu + i theta) z[t-1] + gamma (x[t] @ wx1 + i x[t] @ wx2)
        y[t] = activation_fn(concat(Re z[t], Im z[t]))

    Its attributes and parameters are `SAMUCell`'s, less those of the controller.
    """

    @nn.compact
    def _sequence(
        self, carry: Array, xs: Array, reset: Array | None, mask: Array | None
    ) -> tuple[Array, Array]:
        still = jnp.zeros((*xs.shape[:-1], 1), jnp.float32)
        return self._steered_sequence(carry, xs, still, still, reset, mask)


class SAMUCell(_ModalCell):
    """Complex modes whose decay and phase are steered, token by token, by a shared controller.

    ::

        z[t] = exp(-nu exp(eta[t]) + i (theta + delta[t])) z[t-1] + gamma w[t]
        w[t] = x[t] @ wx1 + i x[t] @ wx2
        y[t] = activation_fn(concat(Re z[t], Im z[t]))

        s, r  = tanh([selector[t], 1] @ unit(direction)), for the phase and the radial direction
        delta = control_scale tanh(raw_phase_amplitude) s
        eta   = control_scale tanh(raw_radial_amplitude) r / (1 + r^2)

    The amplitudes start at zero, where this is `RTUCell`. A step and `scan` take the keyword
    `selector`, which defaults to the input and may have another number of features.

    >>> cell, xs = SAMUCell(modes=8), jnp.ones((2, 5, 3))
    >>> carry = cell.initialize_carry(None, (2, 3))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> carry, ys = cell.apply(params, carry, xs, method="scan")
    >>> ys.shape
    (2, 5, 16)

    Attributes:
        modes: The complex modes. The state and the output have twice as many reals.
        groups: The controllers; it divides `modes`. One is canonical SAMU.
        control_scale: The bound on the controls; by default 1 / sqrt(modes).
        r_min: With `r_max`, the ring on which the radii exp(-nu) start, uniform by area.
        r_max: See `r_min`.
        max_phase: Theta starts uniform up to this.
        gamma: "derived" is sqrt(1 - exp(-2 nu)), from the base nu. "learned" starts there and
            trains a `gamma_log` of its own, which is not canonical.
        activation_fn: Applied to the state to make the output; None outputs the state.
    """

    groups: int = 1
    _: dataclasses.KW_ONLY
    control_scale: float | None = None

    side_inputs = ("selector",)

    def __post_init__(self) -> None:
        if self.groups < 1 or self.modes % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {self.modes} modes")
        super().__post_init__()

    @nn.compact
    def _sequence(
        self,
        carry: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        selector: Array | None = None,
    ) -> tuple[Array, Array]:
        eta, delta = self._controls(xs if selector is None else selector)
        return self._steered_sequence(carry, xs, eta, delta, reset, mask)

    @nn.nowrap
    def _check_features(self, x: Array, selector: Array | None = None) -> None:
        super()._check_features(x)
        name = "the input, serving as the selector," if selector is None else "selector"
        self._check_rows(name, x if selector is None else selector, "phase_direction", bias_rows=1)

    @nn.nowrap
    def _controls(self, selector: Array) -> tuple[Array, Array]:
        kinds, shape = ("radial", "phase"), (selector.shape[-1] + 1, self.groups)
        normal, zeros = nn.initializers.normal(1.0), nn.initializers.zeros
        directions = jnp.hstack(
            [self.param(f"{kind}_direction", normal, shape, self.param_dtype) for kind in kinds]
        )
        amplitudes = jnp.hstack(
            [
                self.param(f"raw_{kind}_amplitude", zeros, shape[1:], self.param_dtype)
                for kind in kinds
            ]
        )

        # In bfloat16 or TF32 the directions' gradients would be 0.2% off.
        wide = arguments.state_dtype(self._output_dtype(selector, directions), directions)
        directions = directions.astype(wide)
        directions *= lax.rsqrt(jnp.maximum((directions**2).sum(0, keepdims=True), 1e-24))
        projection = jnp.dot(selector.astype(wide), directions[:-1], precision="highest")
        signals = jnp.tanh(projection + lax.broadcast_to_rank(directions[-1], projection.ndim))
        radial, phase = jnp.split(signals, 2, axis=-1)

        scale = self.modes**-0.5 if self.control_scale is None else self.control_scale
        gains = lax.broadcast_to_rank(scale * jnp.tanh(amplitudes.astype(wide)), projection.ndim)
        radial_gain, phase_gain = jnp.split(gains, 2, axis=-1)
        return radial_gain * radial / (1 + radial**2), phase_gain * phase
