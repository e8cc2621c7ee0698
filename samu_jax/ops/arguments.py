"""Checks and reshapes that every scan, step and cell applies to its arguments."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

_HOW_TO_MAKE_FLAGS = {
    "reset": "True on a segment's first token: pass `segment_pos == 0`, or `reset == 1`",
    "mask": "False on padding: pass `tokens != padding_id`, or `mask == 1`",
}


def check_shape(name: str, value: Any, expected: tuple[int, ...], because: str) -> None:
    """Raises a ValueError with both shapes unless `value` has the expected one."""
    if jnp.shape(value) != tuple(expected):
        raise ValueError(
            f"{name} has shape {jnp.shape(value)}, but must have shape {tuple(expected)} {because}"
        )


def check_axes(name: str, value: Any, *axes: str) -> None:
    """Raises a ValueError unless `value` has room for these trailing axes."""
    if jnp.ndim(value) < len(axes):
        raise ValueError(
            f"{name} has shape {jnp.shape(value)}, but must have shape (*batch, {', '.join(axes)})"
        )


def check_side_input(name: str, value: Any, input_shape: tuple[int, ...]) -> None:
    """Raises a ValueError unless `value` has one vector for each token of the input."""
    expected = (*input_shape[:-1], *(jnp.shape(value)[-1:] or (1,)))
    check_shape(name, value, expected, f"for an input of shape {input_shape}")


def check_carry(carry: Any, fresh: Any, input_shape: tuple[int, ...]) -> None:
    """Raises a ValueError unless `carry` is laid out as the cell's fresh carry is."""
    structure: Any = jax.tree.structure(fresh)
    if structure != jax.tree.structure(carry):
        raise ValueError(
            f"the carry is {jax.tree.map(jnp.shape, carry)}, but this cell's is "
            f"{jax.tree.map(jnp.shape, fresh)}: make one with initialize_carry or carry_from_state"
        )
    for leaf, expected in zip(jax.tree.leaves(carry), jax.tree.leaves(fresh), strict=True):
        check_shape("the carry", leaf, expected.shape, f"for an input of shape {input_shape}")


def check_real_float(name: str, value: Array) -> None:
    if not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(f"{name} has dtype {value.dtype}, but must be a real floating-point array")


def _checked_flags(name: str, flags: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if flags is None:
        return None
    flags = jnp.asarray(flags)
    check_shape(name, flags, shape, "(the input's, less its feature axis)")
    if flags.dtype != bool:  # A cast would turn positions in a segment into the opposite flags.
        raise ValueError(
            f"{name} has dtype {flags.dtype}, but must be boolean, {_HOW_TO_MAKE_FLAGS[name]}"
        )
    return flags


def token_flags(
    reset: ArrayLike | None, mask: ArrayLike | None, shape: tuple[int, ...]
) -> tuple[Array | None, Array | None]:
    """Checks that each is one boolean for each token, and drops the resets on padding."""
    reset, mask = _checked_flags("reset", reset, shape), _checked_flags("mask", mask, shape)
    if reset is not None and mask is not None:
        reset &= mask
    return reset, mask


def select(flags: Array, if_true: ArrayLike, if_false: ArrayLike) -> Array:
    """`jnp.where`, with the flags lined up on the leading axes."""
    rank = max(jnp.ndim(if_true), jnp.ndim(if_false))
    return jnp.where(jnp.expand_dims(flags, range(flags.ndim, rank)), if_true, if_false)


def zero_padding(mask: Array | None, tree: Any) -> Any:
    """Zeros the masked tokens. It selects, so that NaN in the padding goes no further."""
    return tree if mask is None else jax.tree.map(lambda x: select(mask, x, 0), tree)


def dependent_zero(*arrays: Array) -> Any:
    """A zero that JAX takes to depend on these arrays: an empty sum, which XLA removes."""
    # Not `x[..., :0]`, which is a constant if the shape is symbolic.
    return sum(lax.slice_in_dim(x, 0, 0, axis=-1).sum(dtype=arrays[0].dtype) for x in arrays)


def state_dtype(*dtypes: Any) -> jnp.dtype:
    """The dtype of states and sums: float32, or float64 if anything given is."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(jnp.float32, *(d for d in dtypes if d is not None))


def starting_state(initial_state: Array | None, write: Array, *others: Array) -> Array:
    """Returns the checked initial state, or zeros, in the dtype that the scan runs in."""
    dtype = state_dtype(write, initial_state, *others)
    no_tokens = lax.slice_in_dim(write, 0, 0, axis=-2)
    zeros = no_tokens.sum(axis=-2, dtype=dtype)  # Sharded as the write is.
    if initial_state is None:
        return zeros
    initial_state = jnp.asarray(initial_state)
    check_real_float("the state", initial_state)
    check_shape("the state", initial_state, zeros.shape, "(the write's, less any time axis)")
    return initial_state.astype(dtype) + zeros


def merge_batch(tree: Any, batch: tuple[int, ...]) -> Any:
    """Turns any number of leading batch axes into exactly one."""
    return jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), tree)


def add_time_axis(tree: Any, batch: tuple[int, ...]) -> Any:
    """Turns one token into a sequence of length 1."""
    return jax.tree.map(lambda x: jnp.expand_dims(x, len(batch)), tree)
