"""Each cell's equations in XLA, on either side of its recurrence.

A cell's module has `scan_of(cell)`, for the products and controls before the scan, and
`carry_after(cell, final)`. A gated recurrence's also has `write_and_decay`.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops import arguments
from samu_jax.ops.equations import mingru, rglru, samu
from samu_jax.ops.requests import Scan

CELLS: dict[str, Any] = {"samu": samu, "rglru": rglru, "mingru": mingru}


def without_gates(scan: Scan) -> Scan:
    """The same recurrence as a plain "samu" or "real" scan, all in the state's dtype.

    Padding writes zero, and a real scan's decay there is 1.
    """
    mask, dtype, tokens = scan.mask, scan.state.dtype, scan.tokens
    if scan.recurrence not in ("samu", "real"):
        tokens = _write_and_decay(
            scan.recurrence, tokens, scan.biases, scan.shared, scan.reset, mask
        )
        scan = dataclasses.replace(scan, recurrence="real", shared=())
    write, *transition = (x.astype(dtype) for x in tokens)
    if scan.recurrence == "real" and mask is not None:
        transition = [arguments.select(mask, transition[0], 1)]
    tokens = arguments.zero_padding(mask, write), *transition
    return Scan(scan.recurrence, tokens, scan.shared, scan.state, scan.reset, mask)


def outputs(scan: Scan, states: Array) -> Array:
    ys = arguments.zero_padding(scan.mask, states).astype(scan.tokens[0].dtype)
    return gated(jax.nn.relu(ys) if scan.relu else ys, scan.gate, scan.gate_bias, scan.mask)


def gated(ys: Array, gate: Array | None, bias: Any, mask: Array | None) -> Array:
    """`ys * gelu(gate + bias)`, or `ys` if there is no gate."""
    if gate is None:
        return ys
    logits = arguments.zero_padding(mask, gate) + lax.broadcast_to_rank(
        bias.astype(gate.dtype), gate.ndim
    )
    return arguments.zero_padding(mask, ys * jax.nn.gelu(logits))


# Cheap to recompute, and it would keep several arrays of the states' size.
@functools.partial(jax.checkpoint, static_argnums=0)
def _write_and_decay(
    recurrence: str, tokens: tuple, biases: tuple, shared: tuple, reset: Any, mask: Any
) -> tuple[Array, Array]:
    dtype, inputs = (*shared, *biases)[0].dtype, list[Array]()
    for x in arguments.zero_padding(mask, tokens):
        inputs += [x] if x.ndim == 3 else [lax.collapse(part, 2) for part in jnp.unstack(x, axis=3)]
    inputs = [x.astype(dtype) for x in inputs]
    for i, bias in enumerate(biases, len(inputs) - len(biases)):
        inputs[i] += bias[None, None]
    return CELLS[recurrence].write_and_decay(*inputs, *shared, reset)
