"""Rounds once the parameters that a program would round at every call."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

# These call one inner program, with their own operands.
_CALLS = {"jit", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2", "checkpoint"}
# These give the same result whether their operands are rounded before or after.
_MOVES = {"reshape", "transpose", "broadcast_in_dim", "neg"}


def rounded_ahead(program: Callable[[Any], Any], dtype: Any, params: Any) -> Any:
    """Returns `params`, with the matrices in `dtype` that `program(params)` uses only so.

    The program's results stay the same. Which those are depends on the cell and on its back end,
    so they are found by tracing it.
    """
    leaves, tree = jax.tree.flatten(params)
    traced = jax.make_jaxpr(program)(params).jaxpr
    rounded = (
        jnp.asarray(leaf, dtype)
        if jnp.ndim(leaf) > 1 and _is_only_rounded(traced, variable, dtype)
        else leaf
        for leaf, variable in zip(leaves, traced.invars, strict=True)
    )
    return jax.tree.unflatten(tree, rounded)


def _is_only_rounded(program: Any, variable: Any, dtype: Any) -> bool:
    """False for any use that isn't known to begin by converting to `dtype`."""

    def rounds(equation: Any, position: int) -> bool:
        name = equation.primitive.name
        if name == "convert_element_type":
            return equation.params["new_dtype"] == dtype
        if name in _MOVES:
            return _is_only_rounded(program, equation.outvars[0], dtype)
        inner: Sequence[Any] = []
        if name == "cond" and position > 0:
            inner, position = equation.params["branches"], position - 1
        elif name in _CALLS:
            inner = [v for k, v in equation.params.items() if k in ("jaxpr", "call_jaxpr", "call")]
        programs = [getattr(each, "jaxpr", each) for each in inner]
        return bool(programs) and all(
            _is_only_rounded(each, each.invars[position], dtype) for each in programs
        )

    return not any(result is variable for result in program.outvars) and all(
        rounds(equation, position)
        for equation in program.eqns
        for position, operand in enumerate(equation.invars)
        if operand is variable
    )
