"""What a back end is given, and what it returns.

A lane is one mode or real channel. A state has two parts if it is complex, and otherwise one.
"""

import dataclasses
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

# A token's kind. Memory that is past the end of an array reads as zero, and so as padding.
PADDING, RESET, CONTINUE = 0.0, 1.0, 2.0

STEEPEST_SQRT = 1000.0  # The bound on the slope of RG-LRU's square root.

RecurrenceName = Literal["samu", "real", "rglru"]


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
    lane_tile: int  # A block's lanes.
    controls_per_lane: bool  # Each lane is its own group. If not, a group fills whole blocks.
    has_resets: bool
    has_padding: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scan:
    """A scan's operands. All but the tokens are float32.

    =======  ============================  ======================================  ================
    ..       tokens                        rows of `controls`                      of `constants`
    =======  ============================  ======================================  ================
    samu     write                         kind, exp(eta), cos(delta), sin(delta)  nu, cos, sin
    real     write, decay                  kind                                    none
    rglru    x, input logits, a's logits   kind                                    8 softplus(a)
    =======  ============================  ======================================  ================
    """

    variant: Variant = dataclasses.field(metadata={"static": True})
    tokens: tuple[Array, ...]  # Each [batch, time, parts, lanes]
    controls: Array  # [batch, time, rows, groups]
    constants: Array | None  # [batch, rows, lanes]
    initial: Array  # [batch, parts, lanes]


class Gradients(NamedTuple):
    """The wrapper finishes the sums, so that no back end needs atomics."""

    tokens: tuple[Array, ...]
    # Of (eta, delta), for each lane or else summed over each block's: [batch, time, 2, any].
    controls: Array | None
    # Of (nu, theta) or (8 softplus(a),), summed over any stretches: [batch, any, rows, lanes].
    constants: Array | None
    initial: Array


class Backend(Protocol):
    """Hashable settings, and the kernels that they select."""

    @property
    def lane_tile(self) -> int:
        """The lanes of a block."""
        ...

    def forward(self, scan: Scan, keep_entries: bool) -> tuple[Array, Array, Any]:
        """Returns the states, as the first token array is, and the final state.

        Then, if asked, whatever `backward` needs: arrays with a leading batch axis.
        """
        ...

    def backward(self, scan: Scan, entries: Any, d_states: Array, d_final: Array) -> Gradients: ...
