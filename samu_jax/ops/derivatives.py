"""Lets a kernel stand in for an XLA program, with none of that program's derivatives lost."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Program = Callable[[Any, Any], Any]  # Of differentiable operands, and of flags.


def unless_differentiated(
    inference: Callable[..., Any], training: Callable[..., Any]
) -> Callable[..., Any]:
    """Runs `inference`; under any derivative, `training` runs in its place."""
    program = jax.custom_jvp(lambda *arguments: inference(*arguments))
    program.defjvp(lambda primals, tangents: jax.jvp(training, primals, tangents))
    return program


def with_every_derivative(kernel: Program, xla: Program) -> Program:
    """`kernel` gives values and gradients, and `xla` gives forward mode and higher orders."""

    def push_forward(known: tuple, tangents: Any) -> Any:
        _, operands, flags, _ = known
        return jax.jvp(lambda x: xla(x, flags), (operands,), (tangents,))[1]

    def pull_back_in_xla(known: tuple, cotangents: Any) -> Any:
        _, operands, flags, _ = known
        return jax.vjp(lambda x: xla(x, flags), operands)[1](cotangents)[0]

    pull_back = jax.custom_jvp(lambda known, cotangents: known[3](cotangents)[0])
    pull_back.defjvp(lambda primals, tangents: jax.jvp(pull_back_in_xla, primals, tangents))

    # What is known is the kernel's outputs, the operands, the flags and the kernel's backward pass.
    outputs = jax.custom_jvp(lambda known: known[0])

    @outputs.defjvp
    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        (known,), d_operands = primals, tangents[0][1]
        return outputs(known), _linear_map(push_forward, pull_back, known, d_operands)

    def training(operands: Any, flags: Any) -> Any:
        values, backward = jax.vjp(lambda x: kernel(x, flags), lax.stop_gradient(operands))
        return outputs((values, operands, flags, backward))

    return unless_differentiated(kernel, training)


# JAX's own `linear_call` can't be mapped, nor differentiated in what is known.
_linear_map_p = Primitive("linear_map")
_linear_map_p.multiple_results = True


def _linear_map(apply: Program, transpose: Program, known: tuple, vector: Any) -> Any:
    """`apply(known, vector)`, with a transpose of its own. The result is shaped as `known[0]`."""
    leaves, tree = jax.tree.flatten((known, vector))
    known_tree, result_tree = jax.tree.structure(known), jax.tree.structure(known[0])
    count = len(jax.tree.leaves(known))

    def flat_transpose(*arrays: Array) -> list[Array]:
        cotangents = jax.tree.unflatten(result_tree, arrays[count:])
        return jax.tree.leaves(
            transpose(jax.tree.unflatten(known_tree, arrays[:count]), cotangents)
        )

    results = _linear_map_p.bind(
        *leaves,
        apply=lambda *arrays: jax.tree.leaves(apply(*jax.tree.unflatten(tree, arrays))),
        transpose=flat_transpose,
        known=count,
        results=len(jax.tree.leaves(known[0])),
    )
    return jax.tree.unflatten(result_tree, results)


def _evaluate(*arrays: Array, apply: Callable[..., Any], **_: Any) -> Any:
    return apply(*arrays)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], apply: Callable[..., Any], **_: Any
) -> Any:
    return jax.jvp(apply, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _transpose(
    cotangents: Sequence[Any], *arrays: Any, transpose: Callable[..., Any], known: int, **_: Any
) -> list[Any]:
    pulled = transpose(*arrays[:known], *map(ad.instantiate_zeros, cotangents))
    pairs = zip(arrays[known:], pulled, strict=True)
    return [None] * known + [d if ad.is_undefined_primal(x) else None for x, d in pairs]


def _map(
    arrays: Sequence[Array], axes: Sequence[int | None], **params: Any
) -> tuple[Any, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    mapped = {name: jax.vmap(params[name]) for name in ("apply", "transpose")}
    arrays = [batching.bdim_at_front(x, axis, size) for x, axis in zip(arrays, axes, strict=True)]
    return _linear_map_p.bind(*arrays, **params | mapped), [0] * params["results"]


_linear_map_p.def_impl(_evaluate)
_linear_map_p.def_abstract_eval(lambda *types, results, **_: types[:results])
mlir.register_lowering(_linear_map_p, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_linear_map_p] = _jvp
ad.primitive_transposes[_linear_map_p] = _transpose
batching.primitive_batchers[_linear_map_p] = _map
