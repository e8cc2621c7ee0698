"""SAMU, and the RTU that it becomes without its controller."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from samu_jax.cells.base import LinearCell
from samu_jax.cells.samu_tracer import ModalTracer
from samu_jax.cells.tracers import Parameters
from samu_jax.ops import Cell, arguments, backends
from samu_jax.ops.equations import gated
from samu_jax.ops.equations.samu import SIGNALS, input_gain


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


class ModalCell(LinearCell):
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
    def tracer(self) -> ModalTracer:
        return ModalTracer(self._controller()[1], self.implementation)

    @nn.nowrap
    def _controller(self) -> tuple[int, float | None]:
        """The groups, and the bound on their controls if there are any."""
        return 1, None

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        super()._check_inputs(x, **sides)
        self._check_rows("the input", x, "wx1")

    @nn.nowrap
    def _mode_parameters(self, features: int) -> Parameters:
        vector, matrix = (self.modes,), (features, self.modes)
        normal = nn.initializers.lecun_normal()
        starts = {
            "nu_log": (_ring_init(self.r_min, self.r_max), vector),
            "theta_log": (_phase_init(self.max_phase), vector),
            "wx1": (normal, matrix),
            "wx2": (normal, matrix),
        }
        params = {
            name: self.param(name, *start, self.param_dtype) for name, start in starts.items()
        }
        if self.gamma == "learned":
            wide = arguments.state_dtype(self.dtype, self.param_dtype)
            nu = jnp.exp(params["nu_log"].astype(wide))
            start = jnp.log(input_gain(nu)).astype(self.param_dtype)
            params["gamma_log"] = self.param("gamma_log", lambda _: start)
        return params

    @nn.nowrap
    def equations(
        self,
        params: Parameters,
        carry: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        gate: Array | None = None,
        gate_bias: Array | None = None,
        **sides: Array,
    ) -> tuple[Array, Array]:
        relu = self.activation_fn is nn.relu
        cell = self._request(params, carry, xs, reset, mask, relu, **sides)
        if relu or self.activation_fn is None:  # The back end can do all that follows the scan.
            cell = dataclasses.replace(cell, gate=gate, gate_bias=gate_bias)
            return backends.run(self.implementation, cell)
        carry, ys = backends.run(self.implementation, cell)
        return carry, gated(self._activated(ys, mask), gate, gate_bias, mask)

    @nn.nowrap
    def _activated(self, ys: Array, mask: Array | None) -> Array:
        if self.activation_fn is None:
            return ys
        return arguments.zero_padding(mask, self.activation_fn(ys))

    @nn.nowrap
    def _request(
        self,
        params: Parameters,
        carry: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        relu: bool,
        selector: Array | None = None,
    ) -> Cell:
        (groups, bound), dtype = self._controller(), self.output_dtype(xs, params["wx1"])
        scale = 0.0 if bound is None else bound
        return Cell("samu", params, carry, xs, reset, mask, dtype, groups, selector, scale, relu)


class RTUCell(ModalCell):
    """The linear Recurrent Trace Unit (Elelimy et al. 2024): SAMU with no controller.

    ::

        z[t] = exp(-nu + i theta) z[t-1] + gamma (x[t] @ wx1 + i x[t] @ wx2)
        y[t] = activation_fn(concat(Re z[t], Im z[t]))

    Its attributes and parameters are `SAMUCell`'s, less those of the controller.
    """

    @nn.compact
    def parameters(self, features: int) -> Parameters:
        return self._mode_parameters(features)


class SAMUCell(ModalCell):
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
    def parameters(self, features: int, selector: int | None = None) -> Parameters:
        normal, zeros = nn.initializers.normal(1.0), nn.initializers.zeros
        rows = (features if selector is None else selector) + 1
        starts: dict[str, tuple] = {
            f"{signal}_direction": (normal, (rows, self.groups)) for signal in SIGNALS
        }
        starts |= {f"raw_{signal}_amplitude": (zeros, (self.groups,)) for signal in SIGNALS}
        params = {
            name: self.param(name, *start, self.param_dtype) for name, start in starts.items()
        }
        return params | self._mode_parameters(features)

    @property
    def bound(self) -> float:
        """The `control_scale` in force."""
        return self.modes**-0.5 if self.control_scale is None else self.control_scale

    @nn.nowrap
    def _controller(self) -> tuple[int, float]:
        return self.groups, self.bound

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        super()._check_inputs(x, **sides)
        name = "selector" if sides else "the input, serving as the selector,"
        self._check_rows(name, sides.get("selector", x), "phase_direction", bias_rows=1)
