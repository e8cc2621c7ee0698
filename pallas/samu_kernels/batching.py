"""Every kernel has one batch axis, which `vmap` lengthens."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

_MOST_ELEMENTS = 2**31 - 1


def check_sizes(*arrays: Any) -> None:
    """The kernels' offsets are 32-bit."""
    for array in jax.tree.leaves(arrays):
        if math.prod(array.shape) > _MOST_ELEMENTS:
            raise ValueError(
                f"this scan needs an array of shape {array.shape}, but the kernels take fewer "
                "than 2**31 elements: split the batch, or use 'xla' or 'associative'"
            )


def call_batched(function: Callable[..., Any], *operands: Any, shared: tuple = ()) -> Any:
    """Returns `function(*shared, *operands)`. Operands and results have a leading batch axis."""

    @jax.custom_batching.custom_vmap
    def run(shared: tuple, operands: tuple) -> Any:
        check_sizes(shared, operands)
        with jax.enable_x64(False):
            return function(*shared, *operands)

    @run.def_vmap
    def run_mapped(size: int, is_mapped: list[Any], *arguments: tuple) -> tuple[Any, Any]:
        def broadcast(x: jax.Array, mapped: bool) -> jax.Array:
            return x if mapped else lax.broadcast(x, [size])

        shared, operands = jax.tree.map(broadcast, list(arguments), is_mapped)
        if any(jax.tree.leaves(is_mapped[0])):
            results = lax.map(lambda each: run(*each), (shared, operands))
        else:
            results = run(arguments[0], jax.tree.map(lambda x: lax.collapse(x, 0, 2), operands))
            results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return run(shared, operands)
