"""Whole cells in one launch, from their parameter trees. They have no derivative of their own.

The input is bfloat16, [batch, time, features], and the state is float32.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samu_kernels.backend import token_kinds
from samu_kernels.batching import call_batched
from samu_kernels.mosaic import decode, prefill
from samu_kernels.mosaic.launch import MULTIPROCESSORS
from samu_kernels.mosaic.projection import ROWS
from samu_kernels.mosaic.steering import Controller, SamuParameters


def samu_cell(
    params: Mapping[str, Array],
    state: Array,
    xs: Array,
    reset: Array | None,
    mask: Array | None,
    *,
    control_scale: float,
    relu: bool,
    step_tile: int | None,
    interpret: bool,
) -> tuple[Array, Array]:
    """Returns the final state and the outputs. With no controller's parameters it is the RTU."""
    controller, groups = None, 1
    if "phase_direction" in params:
        controller = Controller(
            (params["radial_direction"], params["phase_direction"]),
            (params["raw_radial_amplitude"], params["raw_phase_amplitude"]),
        )
        groups = len(params["raw_phase_amplitude"])
    weights = params["wx1"].astype(xs.dtype), params["wx2"].astype(xs.dtype)
    parameters = SamuParameters(
        weights, params["nu_log"], params["theta_log"], params.get("gamma_log"), controller
    )
    options: dict[str, Any] = dict(control_scale=control_scale, relu=relu, interpret=interpret)
    if xs.shape[1] > 1:
        kernel = functools.partial(prefill.samu_prefill, **options)
        ys, state = call_batched(kernel, xs, state, _kinds(reset, mask), shared=(parameters,))
        return state, ys

    modes = len(parameters.nu_log)
    tile = step_tile or _default_tile(len(xs), modes, modes // groups)
    kernel = functools.partial(decode.samu_step, tile=tile, **options)
    y, state = call_batched(kernel, xs[:, 0], state, _step_kinds(reset, mask), shared=(parameters,))
    return state, y[:, None]


def rglru_cell(
    params: Mapping[str, Any],
    carry: tuple[Array, Array],
    xs: Array,
    reset: Array | None,
    mask: Array | None,
    *,
    step_tile: int | None,
    interpret: bool,
) -> tuple[tuple[Array, Array], Array]:
    """For one token. Returns the new (state, started) and the output."""
    gates = params["input_gate"], params["a_gate"]
    weights = tuple(gate["w"].astype(xs.dtype) for gate in gates)
    parameters = weights, tuple(gate["b"] for gate in gates), params["a_param"]
    tile = step_tile or _default_tile(len(xs), xs.shape[-1], weights[0].shape[-1])
    kernel = functools.partial(decode.rglru_step, tile=tile, interpret=interpret)
    operands = xs[:, 0], *carry, _step_kinds(reset, mask)
    y, state, started = call_batched(kernel, *operands, shared=(parameters,))
    return (state, started), y[:, None]


def _kinds(reset: Array | None, mask: Array | None) -> Array | None:
    flags = mask if reset is None else reset
    return None if flags is None else token_kinds(flags.shape, reset, mask)


def _step_kinds(reset: Array | None, mask: Array | None) -> Array | None:
    return jax.tree.map(jnp.ravel, _kinds(reset, mask))


def _default_tile(batch: int, columns: int, group_size: int) -> int:
    """The narrowest whose blocks all run at once."""
    tiles = [tile for tile in (16, 32, 64) if group_size % tile == 0]
    blocks = -(-batch // ROWS) * columns
    return next((tile for tile in tiles if blocks // tile <= MULTIPROCESSORS), tiles[-1])
