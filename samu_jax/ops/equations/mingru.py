"""The minGRU's equations, from its parameter tree to its states."""

import jax
from jax import Array, lax

from samu_jax.ops import arguments
from samu_jax.ops.equations.products import block_diagonal
from samu_jax.ops.requests import Cell, Scan

PRODUCTS = "gate", "candidate"


def scan_of(cell: Cell) -> Scan:
    kernels = [cell.params[f"{name}_kernel"][None] for name in PRODUCTS]
    wide = arguments.state_dtype(cell.dtype, cell.carry, *kernels)
    biases = tuple(cell.params[f"{name}_bias"].astype(wide) for name in PRODUCTS)
    tokens = block_diagonal(cell.xs.astype(cell.dtype), kernels)
    state = arguments.starting_state(cell.carry.astype(wide), lax.collapse(tokens[0][..., 0, :], 2))
    return Scan("mingru", tokens, (), state, cell.reset, cell.mask, biases)


def carry_after(cell: Cell, final: Array) -> Array:
    return final


def write_and_decay(logits: Array, candidate: Array, reset: Array | None) -> tuple[Array, Array]:
    return jax.nn.sigmoid(logits) * candidate, jax.nn.sigmoid(-logits)
