"""What a back end is given, and what it returns.

A lane is one mode or real channel. A state has two parts if it is complex, and otherwise one.
"""

import dataclasses
import math
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

# A token's kind. Memory that is past the end of an array reads as zero, and so as padding.
PADDING, RESET, CONTINUE = 0.0, 1.0, 2.0

NARROWEST_TILE, WIDEST_TILE = 32, 256  # Of a block's lanes

RecurrenceName = Literal["samu", "real", "rglru", "mingru", "chunks"]


def float32(*shape: int) -> Any:
    """With `like`, it describes a kernel's output, in the place where the array will be."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def like(x: Array) -> Any:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def token_kinds(shape: tuple[int, ...], reset: Array | None, mask: Array | None) -> Array:
    kind = jnp.full(shape, CONTINUE, jnp.float32)
    if reset is not None:
        kind = jnp.where(reset, RESET, kind)
    return kind if mask is None else jnp.where(mask, kind, PADDING)


@dataclasses.dataclass(frozen=True)
class Variant:
    """What a kernel is specialised on, beside shapes and dtypes."""

    recurrence: RecurrenceName
    has_resets: bool
    has_padding: bool
    controls_per_lane: bool = False  # The groups are too small for a block to share controls.
    biases: int = 0  # How many of a token's rows, counted from the last, have one
    relu: bool = False
    gated: bool = False  # The last token array is the output gate, before its GELU.
    backwards: bool = False  # A scan of chunks takes a gradient from the last to the first.

    @property
    def has_controls(self) -> bool:
        return self.recurrence == "samu" or self.has_resets or self.has_padding

    @property
    def sums_controls(self) -> bool:
        """Whether a block adds up its lanes' terms of the controls' gradients."""
        return self.recurrence == "samu" and not self.controls_per_lane


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scan:
    """A scan's operands. All but the tokens are float32.

    A token's rows may be spread over any number of arrays. The gate's rows follow those below,
    and the biases follow the constants.

    =======  ===========================  ======================================  ================
    ..       rows of `tokens`             of `controls`                           of `constants`
    =======  ===========================  ======================================  ================
    samu     write's two parts            kind, exp(eta), cos(delta), sin(delta)  nu, cos, sin
    real     write, decay                 kind                                    none
    rglru    x, input logit, a's logit    kind                                    8 softplus(a)
    mingru   logit, candidate             kind                                    none
    chunks   q's parts, P's parts         kind                                    none
    =======  ===========================  ======================================  ================
    """

    variant: Variant = dataclasses.field(metadata={"static": True})
    # Each [batch, time, blocks, rows, lanes / blocks], as a block-diagonal product leaves them.
    tokens: tuple[Array, ...]
    controls: Array  # [batch, time, rows, groups]
    constants: Array | None  # [batch, rows, lanes]
    initial: Array  # [batch, parts, lanes]

    @property
    def time(self) -> int:
        return self.tokens[0].shape[1]

    @property
    def widest_tile(self) -> int:
        """A block's lanes must lie within one group, and one block of each token array."""
        groups = 1 if self.variant.controls_per_lane else self.controls.shape[-1]
        counts = groups, *(x.shape[2] for x in self.tokens)
        return math.gcd(WIDEST_TILE, *(self.initial.shape[-1] // n for n in counts if n > 1))

    def blocks(self, lane_tile: int) -> int:
        """How many it takes for each chunk of time."""
        return self.initial.shape[0] * -(-self.initial.shape[-1] // lane_tile)

    def within(self, plan: "Plan") -> "Scan":
        """Tokens that the plan covers past the end count as padding."""
        has_padding = self.variant.has_padding or plan.time > self.time
        variant = dataclasses.replace(self.variant, has_padding=has_padding)
        return dataclasses.replace(self, variant=variant)

    def by_group(self, sums: Array) -> Array:
        """The controls' gradients, from each column of blocks': [batch, columns, runs, 2 * run]."""
        batch, columns, groups = *sums.shape[:2], self.controls.shape[-1]
        sums = sums.reshape(batch, groups, columns // groups, -1).sum(2)
        return jnp.moveaxis(sums.reshape(batch, groups, -1, 2)[:, :, : self.time], 1, -1)

    def like_outputs(self) -> Any:
        batch, parts, lanes = self.initial.shape
        return jax.ShapeDtypeStruct((batch, self.time, 1, parts, lanes), self.tokens[0].dtype)

    def like_entries(self, run: int) -> Any:
        batch, parts, lanes = self.initial.shape
        return float32(batch, -(-self.time // run), parts, lanes)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a scan is cut up. A block takes `lane_tile` lanes of one chunk of one sequence."""

    lane_tile: int
    run: int  # The tokens that a thread holds at once. It must not depend on the batch's size.
    time_tile: int  # Those that a block loads at once
    chunk: int
    chunks: int

    @property
    def time(self) -> int:
        """The tokens that the blocks cover, which may be more than there are."""
        return self.chunk * self.chunks


class Gradients(NamedTuple):
    """Blocks write partial sums, which XLA adds up, so that no back end needs atomics."""

    tokens: tuple[Array, ...]
    controls: Array | None  # Of eta and delta: [batch, time, 2, groups]
    constants: Array | None  # Of nu and theta, or RG-LRU's rate, and the biases
    initial: Array


class Backend(Protocol):
    """Hashable settings, and the kernels that they select.

    `starts` is what enters each chunk: [batch, chunks, parts, lanes]. It is the state in the
    forward pass, and the state's gradient in the backward pass.
    """

    def plan(self, scan: Scan) -> Plan: ...

    def forward(
        self, plan: Plan, scan: Scan, starts: Array, keep_entries: bool
    ) -> tuple[Array, Array, Array | None]:
        """Returns the outputs, the final state and, if asked, the state that enters each run."""
        ...

    def backward(
        self, plan: Plan, scan: Scan, starts: Array, entries: Array, d_outputs: Array
    ) -> Gradients: ...

    def summarise(
        self, plan: Plan, scan: Scan, entries: Array | None, d_outputs: Array | None
    ) -> tuple[Array, Array | None]:
        """Each chunk's q, and a real recurrence's P, both shaped as `starts`.

        Given `d_outputs`, q is the gradient that the chunk passes to its past.
        """
        ...

    def for_chunks(self) -> "Backend":
        """The settings for the scan across chunks, which must itself have one chunk."""
        ...
