"""A workload's random arguments, and the program that runs it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.ops import Cell, Implementation, Scan, Workload, arguments, backends
from samu_jax.ops.equations import rglru, samu
from samu_jax.ops.requests import Convolution

Arguments = tuple[tuple, tuple, tuple]  # The operands, the flags, and the outputs' cotangents.

_TAPS = 4
_NEAR_THE_KINK = 0.05


def random_arguments(
    workload: Workload, flags: bool, seed: Array, extras: bool = False
) -> Arguments:
    """Some lanes remember a thousand tokens, so that a fault between chunks shows.

    Args:
        workload: The sizes.
        flags: Adds resets and padding.
        seed: Of the random numbers.
        extras: Adds what a cell or a block hands to a kernel: biases, an output gate, SAMU's ReLU.
    """
    keys = iter(jax.random.split(jax.random.key(seed), 24))

    def normal(shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.normal(next(keys), shape).astype(dtype)

    def uniform(shape: tuple[int, ...], low: float, high: float) -> Array:
        return jax.random.uniform(next(keys), shape, jnp.float32, low, high)

    op, dtype, batch, time, width, groups, features = workload
    tokens, modes = (batch, time, width), (width // 2,)
    state = normal((batch, _TAPS - 1, width) if op == "convolution" else (batch, width))
    reset, mask = uniform((batch, time), 0, time + 8) < 2, uniform((batch, time), 0, 1) < 0.9
    token_flags = (reset & mask, mask) if flags else (None, None)
    if workload.is_cell:
        carry = rglru.RGLRUCarry(state, jnp.ones(batch)) if op == "rglru_cell" else state
        xs = arguments.zero_padding(token_flags[1], normal((batch, time, features), dtype))
        params = jax.tree.map(lambda x: x.astype(dtype), _parameters(workload, normal, uniform))
        return (params, carry, xs), token_flags, ()

    first, fields = normal(tokens, dtype), dict[str, Any]()
    if extras and op != "convolution":
        fields = {"gate": normal(tokens, dtype), "gate_bias": normal((width,))}
    if op == "samu":
        eta, delta = 0.5 * normal((2, batch, time, groups))
        others: tuple = eta, delta, jnp.exp(uniform(modes, -7, 0)), uniform(modes, 0, 2 * jnp.pi)
    elif op == "rglru" and extras:  # The logits lie side by side, as a cell's product leaves them.
        blocks = 2 - width % 2
        others = normal((batch, time, blocks, 2, width // blocks), dtype), uniform((width,), -8, 0)
        fields["biases"] = normal((width,)), normal((width,))
    elif op == "rglru":
        others = normal(tokens, dtype), normal(tokens, dtype), uniform((width,), -8, 0)
    elif op == "mingru":
        first, others = normal((batch, time, 1, 2, width), dtype), ()
        fields["biases"] = uniform((width,), -7, 0), normal((width,))
    elif op == "convolution":
        others = normal((_TAPS, width)), normal((width,)), normal((width,)) if extras else None
    else:
        others = (jnp.exp(-jnp.exp(uniform((1, 1, width), -6, 0)) * uniform(tokens, 0, 1)),)

    d_outputs = normal(tokens, dtype)
    if extras and op == "samu":
        # Rounding decides on which side of the ReLU a state near zero falls, and so its gradient.
        plain = _request(op, ((first, *others), state, {}), *token_flags)
        d_outputs *= abs(backends.run("reference", plain)[0]) > _NEAR_THE_KINK
    return ((first, *others), state, fields), token_flags, (d_outputs, normal(state.shape))


def run(
    workload: Workload, training: bool, implementation: Implementation, given: Arguments
) -> Any:
    """Returns the outputs and, in training, every operand's gradient."""
    operands, (reset, mask), cotangents = given
    if workload.is_cell:
        (params, carry, xs), groups = operands, workload.groups
        cell = Cell(workload.recurrence, params, carry, xs, reset, mask, xs.dtype, groups)
        if cell.recurrence == "samu":
            # The canonical bound on the controls is so small that it would hide a fault.
            cell = dataclasses.replace(cell, control_scale=1.0, relu=True)
        return backends.run(implementation, cell)

    def program(operands: tuple) -> tuple[Array, Array]:
        if implementation == "reference":  # So that it rounds nothing on the way
            operands = jax.tree.map(lambda x: x.astype(jnp.float32), operands)
        outputs, final = backends.run(implementation, _request(workload.op, operands, reset, mask))
        return outputs.astype(workload.dtype), final

    if not training:
        return program(operands)
    outputs, pull_back = jax.vjp(program, operands)
    return outputs, pull_back(cotangents)


def _request(op: Any, operands: tuple, reset: Any, mask: Any) -> Scan | Convolution:
    inputs, state, fields = operands
    if op == "convolution":
        xs, w, b, input_bias = inputs
        return Convolution(xs, state, w, b, input_bias, reset, mask)
    if op == "samu":
        write, eta, delta, nu, theta = inputs
        scan = samu.scan(write, eta, delta, nu, theta, state, reset, mask)
    elif op == "rglru":
        scan = rglru.scan(inputs[:-1], inputs[-1], state, reset, mask)
    else:
        scan = Scan(op, inputs, (), state, reset, mask)
    return dataclasses.replace(scan, **fields, relu=op == "samu" and "gate" in fields)


def _parameters(
    workload: Workload, normal: Callable[..., Array], uniform: Callable[..., Array]
) -> dict[str, Any]:
    """A cell's tree. Its amplitudes and biases are not zero, where they would hide a fault."""
    width, groups, features = workload.width, workload.groups, workload.features
    if workload.op == "rglru_cell":
        bias = groups, width // groups
        gates = {
            g: {"w": normal((*bias, bias[1])) / width**0.5, "b": normal(bias)} for g in rglru.GATES
        }
        return {"a_param": uniform((width,), -7, -2), **gates}
    modes = width // 2
    return {
        "nu_log": uniform((modes,), -7, 0),
        "theta_log": uniform((modes,), -3, 1.8),
        **{name: normal((features, modes)) / features**0.5 for name in ("wx1", "wx2")},
        **{f"{signal}_direction": normal((features + 1, groups)) for signal in samu.SIGNALS},
        **{f"raw_{signal}_amplitude": normal((groups,)) for signal in samu.SIGNALS},
    }
