"""Continues a prompt with a language model, in constant time and memory for each token."""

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
    model: Hawk, params: Any, prompt: Sequence[int], key: Array, temperature: float = 1.0
) -> Iterator[int]:
    """Reads the prompt with the scan, and then yields tokens from the decode step without end."""

    @jax.jit
    def read(params: Any, carry: Any, tokens: Array, count: Array) -> tuple[Any, Array]:
        mask = jnp.arange(len(tokens)) < count
        outputs: Any = model.apply({"params": params}, carry, tokens[None], mask=mask[None])
        return outputs[0], outputs[1][0, count - 1]

    @jax.jit
    def decode(params: Any, carry: Any, logits: Array, index: Array) -> tuple[Array, Any, Array]:
        noise = jax.random.gumbel(jax.random.fold_in(key, index), logits.shape)
        token = jnp.argmax(logits + temperature * noise)
        outputs: Any = model.apply({"params": params}, carry, token[None, None])
        return token, outputs[0], outputs[1][0, 0]

    if not len(prompt):
        raise ValueError("the prompt must have at least one token")
    carry = model.initialize_carry(1)
    for start in range(0, len(prompt), _PREFILL_CHUNK):
        chunk = np.fromiter(prompt[start : start + _PREFILL_CHUNK], np.int32)
        padded = np.pad(chunk, (0, _PREFILL_CHUNK - len(chunk)))
        carry, logits = read(params, carry, padded, len(chunk))
    params = decoding_params(model, params)
    for index in itertools.count():
        token, carry, logits = decode(params, carry, logits, index)
        yield int(token)


def decoding_params(model: Hawk, params: Any) -> Any:
    """Returns parameters that give a step the same logits, and half as much to read in bfloat16.

    Those that the step would round to the model's dtype are rounded here, once.
    """

    def step(params: Any) -> Any:
        return model.apply(
            {"params": params}, model.initialize_carry(1), np.zeros((1, 1), np.int32)
        )

    return rounded_ahead(step, jnp.dtype(model.spec.dtype), params)
