"""A workload's random arguments, and the program that runs it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax import ops
from samu_jax.cells import LinearCell, RGLRUCell, SAMUCell
from samu_jax.ops import Implementation, Workload

Arguments = tuple[tuple, tuple, tuple]  # The operands, the flags, and the outputs' cotangents.


def random_arguments(workload: Workload, flags: bool, seed: Array) -> Arguments:
    """Some lanes remember a thousand tokens, so that a fault between chunks shows."""
    keys = iter(jax.random.split(jax.random.key(seed), 24))

    def normal(shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.normal(next(keys), shape).astype(dtype)

    def uniform(shape: tuple[int, ...], low: float, high: float) -> Array:
        return jax.random.uniform(next(keys), shape, jnp.float32, low, high)

    op, dtype, batch, time, width, groups, features = workload
    tokens, modes, state = (batch, time, width), (width // 2,), normal((batch, width))
    reset, mask = uniform((batch, time), 0, time + 8) < 2, uniform((batch, time), 0, 1) < 0.9
    token_flags = (reset, mask) if flags else (None, None)
    if workload.is_cell:
        cell, xs = _cell(workload, "reference"), normal((batch, time, features), dtype)
        carry = cell.carry_from_state(state)
        params = cell.init(next(keys), carry, xs[:, 0])
        # Amplitudes and biases start at zero, where they would hide a fault.
        params = jax.tree.map(lambda x: jnp.where(x == 0, normal(x.shape, x.dtype), x), params)
        return (params, carry, xs), token_flags, ()

    if op == "samu":
        eta, delta = 0.5 * normal((2, batch, time, groups))
        others: tuple = eta, delta, jnp.exp(uniform(modes, -7, 0)), uniform(modes, 0, 2 * jnp.pi)
    elif op == "rglru":
        others = normal(tokens, dtype), normal(tokens, dtype), uniform((width,), -8, 0)
    else:
        others = (jnp.exp(-jnp.exp(uniform((1, 1, width), -6, 0)) * uniform(tokens, 0, 1)),)
    cotangents = normal(tokens, dtype), normal(state.shape)
    return (normal(tokens, dtype), *others, state), token_flags, cotangents


def run(
    workload: Workload, training: bool, implementation: Implementation, arguments: Arguments
) -> Any:
    """Returns the outputs and, in training, every operand's gradient."""
    operands, (reset, mask), cotangents = arguments
    if workload.is_cell:
        cell = _cell(workload, implementation)
        return cell.apply(*operands, reset=reset, mask=mask, method="scan")
    scan = functools.partial(
        getattr(ops, f"{workload.op}_scan"), reset=reset, mask=mask, implementation=implementation
    )
    if not training:
        return scan(*operands)
    outputs, pull_back = jax.vjp(scan, *operands)
    return outputs, pull_back(cotangents)


def _cell(workload: Workload, implementation: Implementation) -> LinearCell:
    dtype = jnp.dtype(workload.dtype)
    options: dict[str, Any] = dict(dtype=dtype, param_dtype=dtype, implementation=implementation)
    if workload.op == "rglru_cell":
        return RGLRUCell(workload.width, workload.groups, **options)
    # The canonical bound on the controls is so small that it too would hide a fault.
    return SAMUCell(workload.width // 2, workload.groups, control_scale=1.0, **options)
