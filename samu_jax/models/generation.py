"""Continues a prompt with a language model, in constant time and memory for each token."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.models.hawk import Hawk
from samu_jax.models.rounding import rounded_ahead

_PREFILL_CHUNK = 256  # One compiled shape serves prompts of every length.


def generate(
    model: Hawk,
    params: Any,
    prompt: Sequence[int],
    key: Array,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
) -> Iterator[int]:
    """Reads the prompt with the scan, and then yields tokens from the decode step without end."""
    if not len(prompt):
        raise ValueError("the prompt must have at least one token")
    carry = model.initialize_carry(1)
    for start in range(0, len(prompt), _PREFILL_CHUNK):
        chunk = np.fromiter(prompt[start : start + _PREFILL_CHUNK], np.int32)
        padded = np.pad(chunk, (0, _PREFILL_CHUNK - len(chunk)))
        carry, logits = _read(model, params, carry, padded, len(chunk))
    params = decoding_params(model, params)
    # Sorting the logits costs time, so it is compiled only if it is asked for.
    limits = (top_k or model.outputs, float(top_p)) if top_k or top_p < 1 else None
    sampling = jax.device_put((key, float(temperature), limits))
    for index in itertools.count():
        token, carry, logits = _decode(model, params, carry, logits, index, sampling)
        yield int(token)


def sample(
    logits: Array, key: Array, temperature: Array, limits: tuple[Array, Array] | None
) -> Array:
    """`limits` are how many tokens may be drawn from, and how much of the probability."""
    if limits:
        ranked = jnp.sort(logits, descending=True)
        is_kept = jnp.arange(len(ranked)) < limits[0]
        shares = jax.nn.softmax(
            (ranked - ranked[0]) / jnp.maximum(temperature, 1e-30), where=is_kept
        )
        is_kept &= (jnp.cumsum(shares) - shares < limits[1]) | (limits[1] >= 1)
        logits = jnp.where(logits >= ranked[is_kept.sum() - 1], logits, -jnp.inf)
    return jnp.argmax(logits + temperature * jax.random.gumbel(key, logits.shape))


@functools.partial(jax.jit, static_argnums=0)
def _read(model: Hawk, params: Any, carry: Any, tokens: Array, count: Array) -> tuple[Any, Array]:
    mask = jnp.arange(len(tokens)) < count
    outputs: Any = model.apply({"params": params}, carry, tokens[None], mask=mask[None])
    return outputs[0], outputs[1][0, count - 1]


@functools.partial(jax.jit, static_argnums=0)
def _decode(
    model: Hawk, params: Any, carry: Any, logits: Array, index: Array, sampling: Any
) -> tuple[Array, Any, Array]:
    token = sample(logits, jax.random.fold_in(sampling[0], index), *sampling[1:])
    outputs: Any = model.apply({"params": params}, carry, token[None, None])
    return token, outputs[0], outputs[1][0, 0]


def decoding_params(model: Hawk, params: Any) -> Any:
    """Returns parameters that give a step the same logits, and half as much to read in bfloat16.

    Those that the step would round to the model's dtype are rounded here, once.
    """

    def step(params: Any) -> Any:
        return model.apply(
            {"params": params}, model.initialize_carry(1), np.zeros((1, 1), np.int32)
        )

    return rounded_ahead(step, jnp.dtype(model.spec.dtype), params)
