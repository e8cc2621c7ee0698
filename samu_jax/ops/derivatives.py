"""Lets a kernel stand in for an XLA program, with none of that program's derivatives lost."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Program = Callable[[Any, Any], Any]  # Of differentiable operands, and of flags.


def unless_differentiated(inference: Program, training: Program) -> Program:
    """Runs `inference`; under any derivative, `training` runs in its place."""
    program = jax.custom_jvp(lambda operands, flags: inference(operands, flags))

    @program.defjvp
    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        operands, flags = primals
        return jax.jvp(lambda x: training(x, flags), (operands,), tangents[:1])

    return program


def with_every_derivative(kernel: Program, xla: Program) -> Program:
    """`kernel` gives values and gradients, and `xla` gives forward mode and higher orders."""

    @jax.custom_jvp
    def attach(operands: Any, flags: Any, outputs: Any, pull_back: Any) -> Any:
        return outputs

    @attach.defjvp
    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        operands, flags, outputs, pull_back = primals

        # JAX has no public linear map with a transpose of one's own, but for a linear solve. So
        # the derivative J becomes the solution of (a, b - J a) = (tangents, 0).
        def shear(combine: Callable[..., Any], pair: tuple) -> tuple:
            pushed = jax.jvp(lambda x: xla(x, flags), (operands,), pair[:1])[1]
            return pair[0], jax.tree.map(combine, pair[1], pushed)

        _, d_outputs = lax.custom_linear_solve(
            functools.partial(shear, operator.sub),
            (tangents[0], jax.tree.map(jnp.zeros_like, outputs)),
            lambda _, pair: shear(operator.add, pair),
            lambda _, pair: (jax.tree.map(operator.add, pair[0], *pull_back(pair[1])), pair[1]),
        )
        return attach(*primals), d_outputs

    def training(operands: Any, flags: Any) -> Any:
        outputs, pull_back = jax.vjp(lambda x: kernel(x, flags), lax.stop_gradient(operands))
        return attach(operands, flags, outputs, pull_back)

    return unless_differentiated(kernel, training)
