"""A workload's random arguments, and the program that runs it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax import ops
from samu_jax.ops import Cell, Implementation, Workload, arguments, backends
from samu_jax.ops.equations.rglru import GATES, RGLRUCarry
from samu_jax.ops.equations.samu import SIGNALS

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
    token_flags = (reset & mask, mask) if flags else (None, None)
    if workload.is_cell:
        carry = RGLRUCarry(state, jnp.ones(batch)) if op == "rglru_cell" else state
        xs = arguments.zero_padding(token_flags[1], normal((batch, time, features), dtype))
        params = jax.tree.map(lambda x: x.astype(dtype), _parameters(workload, normal, uniform))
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
    workload: Workload, training: bool, implementation: Implementation, given: Arguments
) -> Any:
    """Returns the outputs and, in training, every operand's gradient."""
    operands, (reset, mask), cotangents = given
    if workload.is_cell:
        (params, carry, xs), groups = operands, workload.groups
        cell = Cell(workload.recurrence, params, carry, xs, reset, mask, xs.dtype, groups)
        # The canonical bound on the controls is so small that it would hide a fault.
        return backends.run(implementation, dataclasses.replace(cell, control_scale=1.0, relu=True))
    scan = functools.partial(
        getattr(ops, f"{workload.op}_scan"), reset=reset, mask=mask, implementation=implementation
    )
    if not training:
        return scan(*operands)
    outputs, pull_back = jax.vjp(scan, *operands)
    return outputs, pull_back(cotangents)


def _parameters(
    workload: Workload, normal: Callable[..., Array], uniform: Callable[..., Array]
) -> dict[str, Any]:
    """A cell's tree. Its amplitudes and biases are not zero, where they would hide a fault."""
    width, groups, features = workload.width, workload.groups, workload.features
    if workload.op == "rglru_cell":
        bias = groups, width // groups
        gates = {g: {"w": normal((*bias, bias[1])) / width**0.5, "b": normal(bias)} for g in GATES}
        return {"a_param": uniform((width,), -7, -2), **gates}
    modes = width // 2
    return {
        "nu_log": uniform((modes,), -7, 0),
        "theta_log": uniform((modes,), -3, 1.8),
        **{name: normal((features, modes)) / features**0.5 for name in ("wx1", "wx2")},
        **{f"{signal}_direction": normal((features + 1, groups)) for signal in SIGNALS},
        **{f"raw_{signal}_amplitude": normal((groups,)) for signal in SIGNALS},
    }
