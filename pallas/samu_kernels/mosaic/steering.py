"""What SAMU's one-launch kernels make of its parameters: constants, writes and controls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from samu_kernels import arithmetic
from samu_kernels.arithmetic import Number
from samu_kernels.mosaic.launch import Ref
from samu_kernels.mosaic.projection import BY_ROW, ROWS, Result, load, project, zeros


class Controller(NamedTuple):
    """SAMU's parameters. Each pair is (radial, phase)."""

    directions: tuple[Any, Any]  # [features + 1, groups]
    raw_amplitudes: tuple[Any, Any]  # [groups]


class SamuParameters(NamedTuple):
    weights: tuple[Any, Any]  # wx1 and wx2, in bfloat16
    nu_log: Any
    theta_log: Any
    gamma_log: Any | None
    controller: Controller | None


def mode_constants(parameters: SamuParameters, modes: pl.Slice, layout: Any) -> Number:
    """Returns gamma, nu, cos(theta) and sin(theta)."""
    nu, theta = (
        jnp.exp(load(ref.at[modes], layout)) for ref in (parameters.nu_log, parameters.theta_log)
    )
    if parameters.gamma_log is None:
        gamma = jnp.sqrt(arithmetic.one_minus_square(jnp.exp(-nu), nu)) + 1e-8
    else:
        gamma = jnp.exp(load(parameters.gamma_log.at[modes], layout))
    return gamma, nu, jnp.cos(theta), jnp.sin(theta)


def project_and_steer(
    x: Ref,
    first_row: Array,
    parameters: SamuParameters,
    modes: pl.Slice,
    control_scale: float,
    meanwhile: Callable[[], Result],
    **options: Any,
) -> tuple[Number, Number, Result]:
    """Returns the writes before gamma, and each row's exp(eta), cos(delta) and sin(delta).

    Last comes the result of `meanwhile`, as in `project`.
    """
    controller, operands = parameters.controller, (x, (first_row, 0), parameters.weights, modes)
    if controller is None:
        one = zeros((ROWS,), BY_ROW) + 1
        writes, _, result = project(*operands, meanwhile, **options)
        return writes, (one, one, one - 1), result
    group_size = parameters.nu_log.shape[0] // controller.raw_amplitudes[0].shape[0]
    group = lax.div(modes.start, jnp.int32(group_size))
    directions = [ref.at[:, group] for ref in controller.directions]

    def with_gains() -> tuple[list[Array], Result]:
        amplitudes = [ref[group].astype(jnp.float32) for ref in controller.raw_amplitudes]
        return [control_scale * jnp.tanh(amplitude) for amplitude in amplitudes], meanwhile()

    writes, projections, (gains, result) = project(*operands, with_gains, directions, **options)
    radial, phase = map(jnp.tanh, projections)
    eta, delta = gains[0] * radial / (1 + radial * radial), gains[1] * phase
    return writes, (jnp.exp(eta), jnp.cos(delta), jnp.sin(delta)), result
