"""Scores a language model on a run of tokens."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from samu_jax.data.text import Batch, Tokens
from samu_jax.errors import UserError
from samu_jax.models import Hawk
from samu_jax.training.task import Metrics

_STREAMS, _CHUNK, _SHORTEST_STREAM = 16, 256, 4096


def score(model: Hawk, params: Any, tokens: Tokens, length: int | None = None) -> Metrics:
    """Predicts each token but a document's first once, in windows that each start afresh.

    With no `length`, the windows are a few long streams.
    """
    count, params = len(tokens) - 1, jax.device_put(params)
    if length is None:
        streams = min(_STREAMS, math.ceil(count / _SHORTEST_STREAM))
        length = math.ceil(count / streams / _CHUNK) * _CHUNK
    rows, chunk = min(_STREAMS, math.ceil(count / length)), min(length, _CHUNK)
    room = min(length - 1, count) // chunk * chunk
    nats, scored, size = [], 0, 0
    for first in range(0, count, rows * length):
        carry, starts = model.initialize_carry(rows, room), first + length * np.arange(rows)
        for offset in range(0, min(length, count - first), chunk):
            batch = tokens.take(starts + offset, chunk, is_fresh=not offset)
            batch.targets[:, length - offset :] = -1  # Those are the next window's.
            carry, total = _nats(model, params, carry, batch)
            nats.append(total)
            which, steps = np.nonzero(batch.targets >= 0)
            scored += len(which)
            if tokens.sizes is not None:
                size += int(tokens.sizes[starts[which] + offset + steps + 1].sum())
    if not scored:
        raise UserError("the text to score has no document of two tokens or more")
    total = sum(map(float, nats))  # Only now, so that the device never waits for a chunk.
    scores = {"loss": total / scored, "perplexity": math.exp(min(total / scored, 700))}
    return scores | {"bits_per_byte": total / size / math.log(2)} if size else scores


@functools.partial(jax.jit, static_argnums=0)
def _nats(model: Hawk, params: Any, carry: Any, batch: Batch) -> tuple[Any, Array]:
    found: Any = model.apply({"params": params}, carry, batch.inputs, batch.reset, method="hidden")
    return found[0], model.total_nats(params, found[1], batch.targets)  # type: ignore[arg-type]
