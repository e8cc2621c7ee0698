"""Griffin's attention: local, multi-query and rotary. It obeys resets and masks as the cells do."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from samu_jax.models import products
from samu_jax.ops import arguments

ROPE_WAVELENGTH = 10_000
_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 128  # Of queries, unless they see very far back
_MOST_UNROLLED = 8


class Ring(NamedTuple):
    """The token at position p of its segment is kept in slot `p % slots`."""

    keys: Float[Array, "batch slots head"]
    values: Float[Array, "batch slots head"]
    position: Int[Array, " batch"]  # The next token's


class GrowingRing(Ring):
    """Gains a slot for each token, so its shape changes with every call."""


for _kind in Ring, GrowingRing:
    jax.export.register_namedtuple_serialization(
        _kind, serialized_name=f"samu_jax.{_kind.__name__}"
    )


class Attention(nn.Module):
    """A token sees itself and the `window` real tokens before it in its segment; with 0, all.

    The parameter tree is that of RecurrentGemma's `LocalAttentionBlock`.
    """

    width: int
    heads: int
    window: int = 0
    dtype: str = "float32"
    may_use_cudnn: bool = True

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width % (4 * self.heads):  # Half of a head turns, in pairs.
            raise ValueError(f"width is {self.width}, but must be a multiple of 4 * heads")
        if self.window < 0:
            raise ValueError(f"window is {self.window}, but must be 0 or more")
        super().__post_init__()

    @nn.nowrap
    def initialize_carry(self, batch: int, length: int | None = None) -> Ring:
        """See `Hawk.initialize_carry`."""
        held = self.window if length is None else min(self.window or length, length)
        shape = batch, held + 1, self.width // self.heads
        kind = Ring if self.window or length is not None else GrowingRing
        keys, values = jnp.zeros(shape, self.dtype), jnp.zeros(shape, self.dtype)
        return kind(keys, values, jnp.zeros(batch, jnp.int32))

    @nn.compact
    def __call__(
        self,
        carry: Ring,
        xs: Float[Array, "batch time width"],
        reset: Bool[Array, "batch time"] | None = None,
        mask: Bool[Array, "batch time"] | None = None,
    ) -> tuple[Ring, Float[Array, "batch time width"]]:
        (batch, time, _), head = xs.shape, self.width // self.heads
        shape = batch, carry.keys.shape[1], head
        arguments.check_shape("the carry", carry.keys, shape, f"for an input of shape {xs.shape}")
        reset, mask = arguments.token_flags(reset, mask, (batch, time))
        xs = arguments.zero_padding(mask, xs)
        if mask is not None:  # Close the gaps, so that real tokens are neighbours.
            order = jnp.argsort(~mask, axis=1, stable=True)
            xs, reset = _take(xs, order), None if reset is None else _take(reset, order)
        count = jnp.full(batch, time, jnp.int32) if mask is None else mask.sum(1, jnp.int32)
        steps = jnp.arange(time, dtype=jnp.int32)[None]
        starts = jnp.broadcast_to(-carry.position[:, None], (batch, time))
        if reset is not None:
            starts = lax.cummax(jnp.where(reset, steps, starts), axis=1)
        positions = steps - starts

        queries, keys, values = (
            products.dense(size, self.dtype, f"proj_{name}", name != "q", use_bias=False)(xs)
            for name, size in dict(q=self.width, k=head, v=head).items()
        )
        queries = _rotated(queries.reshape(batch, time, self.heads, head), positions)
        keys = _rotated(keys[:, :, None], positions)[:, :, 0]
        reach = jnp.minimum(positions, self.window) if self.window else positions
        attend = self._step if time == 1 and type(carry) is Ring else self._chunk
        ring, ys = attend(carry, queries, (keys, values), reach, count, count - starts[:, -1])
        # Inside `jit` nothing can raise, and forgetting a key would give plausible wrong logits.
        is_lost = (reach - steps >= carry.keys.shape[1]) & (steps < count[:, None])
        ys = arguments.select(is_lost, jnp.nan, lax.collapse(ys, 2))
        ys = products.dense(self.width, self.dtype, "proj_final")(ys)
        if mask is not None:
            ys = arguments.zero_padding(mask, _take(ys, jnp.argsort(order, axis=1)))
        return ring, ys

    @nn.nowrap
    def _step(
        self, ring: Ring, queries: Array, new: tuple, reach: Array, count: Array, end: Array
    ) -> tuple[Ring, Array]:
        """Writes one slot, and reads the ring where it lies."""
        rows, slots = jnp.arange(end.shape[0]), ring.keys.shape[1]
        slot = jnp.where(count > 0, (end - 1) % slots, slots)
        keys, values = (
            old.at[rows, slot].set(x[:, 0], mode="drop") for old, x in zip(ring, new, strict=False)
        )
        ages = (end[:, None] - 1 - jnp.arange(slots)[None]) % slots
        return Ring(keys, values, end), self._attend(
            queries, keys, values, (ages <= reach)[:, None]
        )

    @nn.nowrap
    def _chunk(
        self, ring: Ring, queries: Array, new: tuple, reach: Array, count: Array, end: Array
    ) -> tuple[Ring, Array]:
        slots, time = ring.keys.shape[1], queries.shape[1]
        oldest_first = (ring.position[:, None] + jnp.arange(slots)[None]) % slots
        keys, values = [
            jnp.concatenate([_take(old, oldest_first), x], axis=1)
            for old, x in zip(ring, new, strict=False)
        ]
        ys = self._in_blocks(queries, keys[:, 1:], values[:, 1:], reach)
        new_slots = slots + time * isinstance(ring, GrowingRing)
        ages = (end[:, None] - 1 - jnp.arange(new_slots)[None]) % new_slots
        places = jnp.maximum(slots + count[:, None] - 1 - ages, 0)
        return type(ring)(_take(keys, places), _take(values, places), end), ys

    @nn.nowrap
    def _in_blocks(self, queries: Array, keys: Array, values: Array, reach: Array) -> Array:
        """Each block of queries meets only the keys in its window. Both end at the same token."""
        (batch, time), earlier = reach.shape, keys.shape[1] - reach.shape[1]
        window = min(self.window or keys.shape[1], keys.shape[1])
        size = min(max(window // 2, _SMALLEST_BLOCK), _LARGEST_BLOCK)
        size = _rounded_up(min(max(size, min(window, time) // _MOST_UNROLLED), time), 8)
        blocks, behind = math.ceil(time / size), _rounded_up(window, 8)
        before, after = _rounded_up(earlier, 8) - earlier, blocks * size - time
        queries, reach = (_padded(x, 0, after) for x in (queries, reach))
        keys, values = (_padded(x, before, after) for x in (keys, values))
        earlier += before

        def run(first: int, q: Array, limits: Array) -> Array:
            back = min(behind, earlier + first)
            k, v = (
                _spans(x[:, earlier + first - back : earlier + first + q.shape[1]], back, size)
                for x in (keys, values)
            )
            q, limits = (x.reshape(-1, size, *x.shape[2:]) for x in (q, limits))
            ages = jnp.arange(size)[None, :, None] - jnp.arange(-back, size)[None, None]
            ys = self._attend(q, k, v, (ages >= 0) & (ages <= limits[..., None]))
            return ys.reshape(batch, -1, *queries.shape[2:])

        # The first blocks have fewer keys behind them. The rest are alike, and run as one batch.
        short = min(max(math.ceil((behind - earlier) / size), 0), blocks - 1)
        firsts = size * np.arange(short + 1)
        parts = (jnp.split(x, firsts[1:], axis=1) for x in (queries, reach))
        return jnp.concatenate(list(map(run, firsts, *parts)), axis=1)[:, :time]

    @nn.nowrap
    def _attend(self, queries: Array, keys: Array, values: Array, is_seen: Array) -> Array:
        keys, values, is_seen = keys[:, :, None], values[:, :, None], is_seen[:, None]
        attend = jax.nn.dot_product_attention
        if self.may_use_cudnn and _suits_cudnn(queries):
            return attend(queries, keys, values, mask=is_seen, implementation="cudnn")
        # The heads share their keys, so they can be rows of one head. Then no score is transposed.
        rows, is_seen = lax.collapse(queries, 1, 3)[:, :, None], is_seen.repeat(self.heads, 2)
        return attend(rows, keys, values, mask=is_seen).reshape(queries.shape)


def _suits_cudnn(queries: Array) -> bool:
    """By the rules of JAX's `check_is_flash_attention`."""
    device, (_, time, _, head) = jax.devices()[0], queries.shape
    if "cuda" not in device.client.platform_version or queries.dtype != jnp.bfloat16:
        return False
    capability = float(device.compute_capability)
    return (
        capability >= 8 and head % 8 == 0 and head <= (256 if capability >= 9 else 128) and time > 1
    )


def _rotated(x: Float[Array, "batch time heads head"], positions: Array) -> Array:
    """The first half of each head turns: its two quarters are the real and imaginary parts."""
    quarter = x.shape[-1] // 4
    rates = ROPE_WAVELENGTH ** -(np.arange(quarter) / quarter)
    angles = positions.astype(jnp.float32)[..., None, None] * rates.astype("f4")[None, None, None]
    sin, cos = jnp.sin(angles), jnp.cos(angles)
    real, imaginary, still = jnp.split(x.astype(jnp.float32), [quarter, 2 * quarter], axis=-1)
    parts = real * cos - imaginary * sin, imaginary * cos + real * sin, still
    return jnp.concatenate(parts, axis=-1).astype(x.dtype)


def _spans(x: Array, back: int, size: int) -> Array:
    """Makes a row of each block of `size` tokens, with the `back` tokens before it."""
    if x.shape[1] == back + size:
        return x
    places = np.arange(0, x.shape[1] - back, size)[:, None] + np.arange(back + size)
    return lax.collapse(x[:, places], 0, 2)


def _take(x: Array, places: Int[Array, "batch time"]) -> Array:
    return jnp.take_along_axis(x, jnp.expand_dims(places, range(2, x.ndim)), axis=1)


def _padded(x: Array, before: int, after: int) -> Array:
    return jnp.pad(x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])


def _rounded_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit
