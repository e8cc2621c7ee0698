"""SAMU, and the RTU that it becomes without its controller."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from samu_jax.cells import initializers
from samu_jax.cells.base import LinearCell
from samu_jax.cells.samu_tracer import ModalTracer
from samu_jax.cells.tracers import Parameters
from samu_jax.ops import Cell, arguments, backends, model_parallel
from samu_jax.ops.equations import gated
from samu_jax.ops.equations.samu import SIGNALS, input_gain


class ModalCell(LinearCell):
    """Complex modes on `ops.samu_scan`. A subclass says what steers them."""

    modes: int
    _: dataclasses.KW_ONLY
    r_min: float = 0.0
    r_max: float = 1.0
    max_phase: float = 2 * math.pi
    time_scale: float | None = None
    gamma: Literal["derived", "learned"] = "derived"
    activation_fn: Callable[[Array], Array] | None = nn.relu
    kernel_init: Initializer = nn.initializers.lecun_normal()
    nu_log_init: Initializer | None = None
    theta_log_init: Initializer | None = None
    gamma_log_init: Initializer | None = None

    output_sharded_like = "wx1"

    def __post_init__(self) -> None:
        if self.modes < 1:
            raise ValueError(f"modes is {self.modes}, but must be at least 1")
        self._spectrum_initializers()  # They check their settings.
        if self.gamma not in ("derived", "learned"):
            raise ValueError(f"gamma is {self.gamma!r}, but must be 'derived' or 'learned'")
        if self.gamma == "derived" and self.gamma_log_init is not None:
            raise ValueError("gamma_log_init has no effect unless gamma is 'learned'")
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
    def _spectrum_initializers(self) -> tuple[Initializer, Initializer]:
        if self.time_scale is not None:
            for name in "r_min", "r_max", "max_phase", "nu_log_init", "theta_log_init":
                if getattr(self, name) != getattr(ModalCell, name):
                    raise ValueError(f"{name} has no effect beside time_scale")
            return initializers.for_time_scale(self.time_scale)
        return (
            self._initializer("nu_log_init", initializers.nu_log, "r_min", "r_max"),
            self._initializer("theta_log_init", initializers.theta_log, "max_phase"),
        )

    @nn.nowrap
    def _mode_parameters(self, features: int) -> Parameters:
        vector, matrix = (self.modes,), (features, self.modes)
        nu_log_init, theta_log_init = self._spectrum_initializers()
        starts = {
            "nu_log": (nu_log_init, vector),
            "theta_log": (theta_log_init, vector),
            "wx1": (self.kernel_init, matrix),
            "wx2": (self.kernel_init, matrix),
        }
        if self.gamma == "learned":
            starts["gamma_log"] = self.gamma_log_init or self._derived_gamma_log, vector
        return {name: self.param(name, *start, self.param_dtype) for name, start in starts.items()}

    @nn.nowrap
    def _derived_gamma_log(self, key: Array, shape: tuple[int, ...], dtype: Dtype) -> Any:
        """Mapped over `nu_log` as it is stored, so that it gets the same partitioning."""

        def from_nu_log(nu_log: Array) -> Array:
            nu = jnp.exp(nu_log.astype(arguments.state_dtype(self.dtype, dtype)))
            return jnp.log(input_gain(nu)).astype(dtype)

        return jax.tree.map(from_nu_log, self.get_variable("params", "nu_log"))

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
        is_plain = relu or self.activation_fn is None
        if is_plain and not cell.in_pairs:  # The back end can do all that follows the scan.
            cell = dataclasses.replace(cell, gate=gate, gate_bias=gate_bias)
            return backends.run(self.implementation, cell)
        carry, ys = backends.run(self.implementation, cell)
        ys = model_parallel.join_pairs(ys) if cell.in_pairs else ys
        return carry, gated(ys if relu else self._activated(ys, mask), gate, gate_bias, mask)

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
        in_pairs = (
            model_parallel.possible_shards(params["wx1"]) > 1
            and backends.resolve(self.implementation).takes_pairs
            and 0 not in xs.shape
        )
        operands = params, carry, xs, reset, mask
        return Cell("samu", *operands, dtype, groups, selector, scale, relu, in_pairs=in_pairs)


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
        time_scale: In place of those three, starts the modes for remembering across this many
            steps. See `initializers.for_time_scale`.
        gamma: "derived" is sqrt(1 - exp(-2 nu)), from the base nu. "learned" starts there and
            trains a `gamma_log` of its own, which is not canonical.
        activation_fn: Applied to the state to make the output; None outputs the state.
        kernel_init: Of `wx1` and `wx2`, each [features, modes].
        nu_log_init: [modes]; by default `initializers.nu_log(r_min, r_max)`.
        theta_log_init: [modes]; by default `initializers.theta_log(max_phase)`.
        gamma_log_init: [modes]; by default the derived gamma, partitioned as `nu_log` is.
        direction_init: Of both directions, each [selector features + 1, groups].
        amplitude_init: Of both raw amplitudes, each [groups].
    """

    groups: int = 1
    _: dataclasses.KW_ONLY
    control_scale: float | None = None
    direction_init: Initializer = nn.initializers.normal(1.0)
    amplitude_init: Initializer = nn.initializers.zeros

    side_inputs = ("selector",)

    def __post_init__(self) -> None:
        if self.groups < 1 or self.modes % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {self.modes} modes")
        super().__post_init__()

    @nn.compact
    def parameters(self, features: int, selector: int | None = None) -> Parameters:
        rows = (features if selector is None else selector) + 1
        starts: dict[str, tuple] = {
            f"{signal}_direction": (self.direction_init, (rows, self.groups)) for signal in SIGNALS
        }
        starts |= {
            f"raw_{signal}_amplitude": (self.amplitude_init, (self.groups,)) for signal in SIGNALS
        }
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
