"""The time that a program's matrix products would take, at the speed of one large product."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

_SIDE = 1536
_ROUNDS = 7
_multiply = jax.jit(jnp.matmul)


def flops(function: Callable[..., Any], *arguments: Any) -> int:
    """Of the products alone. A loop's body counts for each turn, and a choice as its cheapest."""
    return _flops(jax.make_jaxpr(function)(*arguments).jaxpr)


def _flops(jaxpr: core.Jaxpr) -> int:
    total, needed = 0, {x for x in jaxpr.outvars if isinstance(x, core.Var)}
    for equation in reversed(jaxpr.eqns):
        if needed.isdisjoint(equation.outvars):
            continue  # XLA would drop it.
        needed.update(x for x in equation.invars if isinstance(x, core.Var))
        if equation.primitive.name == "dot_general":
            shapes: Any = equation.invars[0].aval, equation.outvars[0].aval
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * shapes[1].size * math.prod(shapes[0].shape[axis] for axis in summed)
        inner = map(_flops, core.jaxprs_in_params(equation.params))
        total += min(inner, default=0) * (equation.params.get("length") or 1)
    return total


def take_turns(programs: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Each program's median seconds, and under "flop" those of one flop of a large product."""
    matrix = jnp.ones((_SIDE, _SIDE))
    programs = {**programs, "flop": lambda: _multiply(matrix, matrix)}
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(_ROUNDS):
        for name, program in programs.items():
            jax.block_until_ready(program())  # Compiles, or brings its data into the cache.
            start = time.perf_counter()
            jax.block_until_ready(program())
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    return medians | {"flop": medians["flop"] / (2 * _SIDE**3)}
