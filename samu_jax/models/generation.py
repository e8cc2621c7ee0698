"""Continues prompts with a language model, in a loop that stays on the device."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samu_jax.models.hawk import Hawk
from samu_jax.models.rounding import rounded_ahead

_PREFILL_CHUNK = 256  # One compiled shape serves prompts of every length.
_BURST = 16  # The tokens between two looks from the host
ENDED = -1


class _Sampling(NamedTuple):
    keys: Array  # One for each prompt
    temperature: float
    limits: tuple[int, float] | None
    stop: int


def generate(
    model: Hawk,
    params: Any,
    prompts: Sequence[Sequence[int]],
    key: Array,
    length: int,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    stop: int | None = None,
) -> Iterator[np.ndarray]:
    """Yields up to `length` tokens for each prompt, a few at a time, as [prompts, tokens].

    From a prompt's `stop` token on, its entries are `ENDED`. The prompts may differ in length, and
    each has the sample that it would have alone in its place.
    """
    counts = np.array([len(prompt) for prompt in prompts], np.int32)
    if not (len(counts) and counts.min()):
        raise ValueError("there must be some prompts, each with at least one token")
    tokens = np.zeros((len(counts), counts.max() + -counts.max() % _PREFILL_CHUNK), np.int32)
    for row, prompt in zip(tokens, prompts, strict=True):
        row[: len(prompt)] = np.fromiter(prompt, np.int32)
    # A power of two, so that few shapes compile.
    room = 1 << int(tokens.shape[1] + length).bit_length() if model.is_global else None
    carry, last = _start(model, len(counts), room)
    for start in range(0, tokens.shape[1], _PREFILL_CHUNK):
        chunk = tokens[:, start : start + _PREFILL_CHUNK]
        carry, last = _read(model, params, carry, last, chunk, counts - start)

    params = decoding_params(model, params)
    # Sorting the logits costs time, so it is compiled only if it is asked for.
    limits = (top_k or model.outputs, float(top_p)) if top_k or top_p < 1 else None
    stop = ENDED if stop is None else stop
    sampling = jax.device_put(_Sampling(_keys(key, len(counts)), float(temperature), limits, stop))
    state = carry, last, np.zeros(len(counts), bool)
    for start in range(0, length, _BURST):
        count = min(_BURST, length - start)
        state, burst = _decode(model, params, state, start, count, sampling)
        yield (burst := np.asarray(burst)[:, :count])
        if (burst[:, -1] == ENDED).all():
            return


def sample(logits: Array, key: Array, temperature: Any, limits: tuple[Any, Any] | None) -> Array:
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


@functools.partial(jax.jit, static_argnums=1)
def _keys(key: Array, count: int) -> Array:
    others = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(1, count))
    return jnp.concatenate([key[None], others])


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _start(model: Hawk, batch: int, room: int | None) -> tuple[Any, Array]:
    return model.initialize_carry(batch, room), jnp.zeros((batch, model.width), model.spec.dtype)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _read(
    model: Hawk, params: Any, carry: Any, last: Array, tokens: Array, counts: Array
) -> tuple[Any, Array]:
    """`last` is what the head reads at each prompt's last token so far."""
    mask = jnp.arange(tokens.shape[1])[None] < counts[:, None]
    outputs: Any = model.apply({"params": params}, carry, tokens, mask=mask, method="hidden")
    found = outputs[1][jnp.arange(len(counts)), counts.clip(1, tokens.shape[1]) - 1]
    return outputs[0], jnp.where(mask[:, :1], found, last)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _decode(
    model: Hawk, params: Any, state: Any, first: Array, count: Array, sampling: _Sampling
) -> tuple[Any, Array]:
    def draw(logits: Array, key: Array, index: Array) -> Array:
        return sample(logits, jax.random.fold_in(key, index), sampling.temperature, sampling.limits)

    def step(index: Array, loop: tuple[Any, Array]) -> tuple[Any, Array]:
        (carry, last, has_ended), burst = loop
        logits: Any = model.apply({"params": params}, last, method="logits")
        tokens = jax.vmap(draw, (0, 0, None))(logits, sampling.keys, first + index).astype("i4")
        has_ended |= tokens == sampling.stop
        outputs: Any = model.apply({"params": params}, carry, tokens[:, None], method="hidden")
        burst = burst.at[:, index].set(jnp.where(has_ended, ENDED, tokens))
        return (outputs[0], outputs[1][:, 0], has_ended), burst

    return lax.fori_loop(0, count, step, (state, jnp.full((len(state[1]), _BURST), ENDED, "i4")))


def decoding_params(model: Hawk, params: Any) -> Any:
    """Returns parameters that give a step the same logits, and half as much to read in bfloat16.

    Those that the step would round to the model's dtype are rounded here, once.
    """

    def step(params: Any) -> Any:
        return model.apply(
            {"params": params}, model.initialize_carry(1, 1), np.zeros((1, 1), np.int32)
        )

    if model.spec.dtype == "float32":
        return jax.device_put(params)
    return rounded_ahead(step, jnp.dtype(model.spec.dtype), params)
