"""Whole layers and models in bfloat16 with float32 parameters, for the traffic count and the GPU.

Each is a function that makes its arguments, and a function of those.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from samu_jax import RNN
from samu_jax.models import CellSpec, Hawk, RecurrentBlock
from samu_jax.models.generation import decoding_params

Shape = tuple[int, int, int]  # Batch, time, and the width of both the input and the state
GATE_BLOCK = 256  # The width of a block of RecurrentGemma's gates
_BYTES = 256


class Program(NamedTuple):
    make_arguments: Callable[[], Any]
    run: Callable[[Any], Any]


def layer(cell: str, shape: Shape, implementation: str = "pallas", **changes: Any) -> Program:
    """`RNN(cell)`, forward and backward. `changes` are the cell's attributes."""
    spec = _spec(cell, shape[2], implementation)
    model, plain = (RNN(each.build().clone(**changes)) for each in (spec, spec.for_init()))
    return _with_gradients(shape, plain.init, model.apply)


def block(cell: str, shape: Shape, implementation: str = "pallas", flag: str = "") -> Program:
    """`RecurrentBlock`, forward and backward, with the `flag` "mask" or "reset" if one is named."""
    model = RecurrentBlock(_spec(cell, shape[2], implementation))

    def init(key: Array, xs: Array) -> Any:
        return model.clone(spec=model.spec.for_init()).init(
            key, model.initialize_carry(len(xs)), xs
        )

    def apply(params: Any, xs: Array, **flags: Any) -> Any:
        return model.apply(params, model.initialize_carry(len(xs)), xs, **flags)[1]

    return _with_gradients(shape, init, apply, flag)


def products(shape: Shape) -> Program:
    """A layer with no recurrence: one square product forward, and two backward."""
    model = nn.Dense(shape[2], use_bias=False, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16)
    return _with_gradients(shape, model.init, model.apply)


def recurrentgemma_layer(shape: Shape) -> Program:
    with warnings.catch_warnings(action="ignore"):  # It warns of what it can't type-check.
        from recurrentgemma.jax.layers import RGLRU

    model = RGLRU(shape[2], max(1, shape[2] // GATE_BLOCK), dtype=jnp.bfloat16)

    def positions(xs: Array) -> Array:
        return jnp.broadcast_to(jnp.arange(xs.shape[1]), xs.shape[:2])

    return _with_gradients(
        shape,
        lambda key, xs: model.init(key, xs, positions(xs)),
        lambda params, xs: model.apply(params, xs, positions(xs))[0],
    )


def training_step(cell: str, shape: Shape, implementation: str = "pallas") -> Program:
    """An AdamW update of a two-layer `Hawk` on bytes."""
    model, optimizer = _hawk(cell, shape[2], implementation), optax.adamw(1e-3)

    def make_arguments() -> Any:
        tokens = jax.random.randint(jax.random.key(0), (shape[0], shape[1] + 1), 0, _BYTES)
        params = model.initial_params(jax.random.key(1), tokens[:1, :1])
        return params, optimizer.init(params), tokens

    def loss(params: Any, tokens: Array) -> Array:
        carry = model.initialize_carry(len(tokens))
        logits = model.apply({"params": params}, carry, tokens[:, :-1])[1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    def run(arguments: Any) -> Any:
        params, slots, tokens = arguments
        updates, slots = optimizer.update(jax.grad(loss)(params, tokens), slots, params)
        return optax.apply_updates(params, updates), slots

    return Program(make_arguments, run)


def language_model(family: str, shape: Shape, implementation: str = "pallas") -> Program:
    """The loss's gradient in three layers of "Griffin", "Transformer" or "official Griffin"."""
    blocks = ("attention",) if family == "Transformer" else ("recurrent", "recurrent", "attention")
    model = _hawk("rglru", shape[2], implementation).clone(
        layers=3, blocks=blocks, heads=shape[2] // GATE_BLOCK, tied=True, logit_cap=30.0
    )
    model = model.clone(window=0 if family == "Transformer" else shape[1] // 2)
    is_official = family == "official Griffin"
    if is_official:
        from official_griffin import official  # Only this needs its package.

        theirs, converted = official(model, dtype=jnp.bfloat16)

    def make_arguments() -> Any:
        tokens = jax.random.randint(jax.random.key(0), shape[:2], 0, _BYTES)
        params = model.initial_params(jax.random.key(1), tokens[:1, :1])
        return converted(params) if is_official else {"params": params}, tokens

    def loss(variables: Any, tokens: Array) -> Array:
        if is_official:
            positions = jnp.broadcast_to(jnp.arange(shape[1]), shape[:2])
            logits = theirs.apply(variables, tokens, positions, return_cache=False)[0]
        else:
            logits = model.apply(variables, model.initialize_carry(shape[0], 0), tokens)[1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean()

    return Program(make_arguments, lambda arguments: jax.grad(loss)(*arguments))


def generated_token(cell: str, width: int, implementation: str = "pallas") -> Program:
    """One step of a two-layer `Hawk`, on the parameters that `generate` gives it."""
    model = _hawk(cell, width, implementation)

    def make_arguments() -> Any:
        token = jnp.zeros((1, 1), jnp.int32)
        params = decoding_params(model, model.initial_params(jax.random.key(0), token))
        return {"params": params}, model.initialize_carry(1), token

    return Program(make_arguments, lambda arguments: model.apply(*arguments))


def _spec(cell: str, width: int, implementation: str) -> CellSpec:
    blocks = max(1, width // GATE_BLOCK)
    return CellSpec(
        cell,
        width,
        {"num_blocks": blocks} if cell == "rglru" else {},
        dtype="bfloat16",
        implementation=implementation,
    )


def _hawk(cell: str, width: int, implementation: str) -> Hawk:
    return Hawk(_spec(cell, width, implementation), _BYTES, _BYTES, width, layers=2)


def _with_gradients(
    shape: Shape, init: Callable[..., Any], apply: Callable[..., Any], flag: str = ""
) -> Program:
    """The outputs, and the gradients of the parameters and the input from a given cotangent."""

    def make_arguments() -> Any:
        xs, cotangent = jax.random.normal(jax.random.key(0), (2, *shape), jnp.bfloat16)
        share = 0.9 if flag == "mask" else 0.002
        flags = {flag: jax.random.bernoulli(jax.random.key(1), share, shape[:2])} if flag else {}
        return init(jax.random.key(2), xs[:1, :1]), xs, flags, cotangent

    def run(arguments: Any) -> Any:
        params, xs, flags, cotangent = arguments
        ys, pull_back = jax.vjp(lambda params, xs: apply(params, xs, **flags), params, xs)
        return ys, pull_back(cotangent)

    return Program(make_arguments, run)
