"""What a back end is asked to run: a scan, a whole cell, or the convolution before one.

A back end gets checked arrays with exactly one batch axis, and no reset on padding.
"""

import dataclasses
import math
from typing import Any, ClassVar, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

Recurrence = Literal["samu", "real", "rglru", "mingru"]
Op = Literal[Recurrence, "samu_cell", "rglru_cell", "mingru_cell", "convolution"]

_STATIC = {"static": True}


class Workload(NamedTuple):
    """The sizes of a request."""

    op: Op
    dtype: str  # Of the write, or of the input
    batch: int
    time: int
    width: int  # Real states
    groups: int = 1  # SAMU's controllers, or the blocks of an RG-LRU cell's gates
    features: int = 0  # Of a cell's input

    @property
    def is_cell(self) -> bool:
        return self.op.endswith("_cell")

    @property
    def recurrence(self) -> Recurrence:
        return cast(Recurrence, self.op.removesuffix("_cell"))

    @property
    def group_lanes(self) -> int:
        """The modes or channels of a group, or of a gate's block."""
        return self.width // self.groups // (2 if self.recurrence == "samu" else 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scan:
    """A recurrence over a sequence. Its result is (each token's output, the final state).

    ==========  ===========================  ===================
    recurrence  tokens                       shared
    ==========  ===========================  ===================
    samu        write, eta, delta            nu, theta
    real        write, decay
    rglru       x, input logits, a's logits  8 softplus(a_param)
    mingru      logits, candidate
    ==========  ===========================  ===================

    An output is the state, then its ReLU if `relu`, then times `gelu(gate + gate_bias)` if there
    is a gate.
    """

    recurrence: Recurrence = dataclasses.field(metadata=_STATIC)
    # Each [batch, time, any], or several inputs side by side as one block-diagonal product leaves
    # them: [batch, time, blocks, inputs, width / blocks]. The outputs have the first one's dtype.
    # For a back end that `takes_pairs`, SAMU's write, and so its outputs, may be [.., 2, modes].
    tokens: tuple[Array, ...]
    shared: tuple[Array, ...]  # In the state's dtype
    state: Array  # [batch, width], float32 or wider
    reset: Array | None  # [batch, time]
    mask: Array | None
    biases: tuple[Array, ...] = ()  # Of a gated recurrence's last few inputs: each [width]
    relu: bool = dataclasses.field(default=False, metadata=_STATIC)
    gate: Array | None = None  # [batch, time, width]
    gate_bias: Array | None = None
    # Whether these are one device's rows, under a "batch" mesh.
    is_shard: bool = dataclasses.field(default=False, metadata=_STATIC)

    BATCHED: ClassVar = "tokens", "state", "reset", "mask", "gate"  # Those with a batch axis

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.tokens[0].shape[: self.state.ndim], self.state.shape[-1])

    @property
    def workload(self) -> Workload:
        *batch, time, width = self.shape
        groups = self.tokens[1].shape[-1] if self.recurrence == "samu" else 1
        dtype = self.tokens[0].dtype.name
        return Workload(self.recurrence, dtype, math.prod(batch), time, width, groups)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cell:
    """A cell's products, gates and scan. Its result is (the final carry, each token's output)."""

    recurrence: Recurrence = dataclasses.field(metadata=_STATIC)
    params: dict[str, Any]  # The cell's parameter tree
    carry: Any  # Its first leaf is the state.
    xs: Array  # [batch, time, features], zero on padding
    reset: Array | None
    mask: Array | None
    dtype: Any = dataclasses.field(metadata=_STATIC)  # Of the products and the outputs
    groups: int = dataclasses.field(metadata=_STATIC)  # As in a `Workload`
    selector: Array | None = None  # What SAMU's controller reads, if not the input
    control_scale: float = dataclasses.field(default=0.0, metadata=_STATIC)
    relu: bool = dataclasses.field(default=False, metadata=_STATIC)  # These three as in a `Scan`
    gate: Array | None = None
    gate_bias: Array | None = None
    is_shard: bool = dataclasses.field(default=False, metadata=_STATIC)
    # Asks for SAMU's outputs as [batch, time, 2, modes], which can be sharded by mode. No gate.
    in_pairs: bool = dataclasses.field(default=False, metadata=_STATIC)

    BATCHED: ClassVar = "carry", "xs", "reset", "mask", "selector", "gate"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.xs.shape

    @property
    def workload(self) -> Workload:
        *batch, time, features = self.shape
        op, width = cast(Op, f"{self.recurrence}_cell"), jax.tree.leaves(self.carry)[0].shape[-1]
        # It is bfloat16 only if both the input and the products are.
        dtype = jnp.dtype(self.dtype if self.xs.dtype == jnp.bfloat16 else self.xs.dtype).name
        return Workload(op, dtype, math.prod(batch), time, width, self.groups, features)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Convolution:
    """Causal and depthwise, over real tokens. Its result is (the outputs, the final carry)."""

    xs: Array  # [batch, time, features]. Padding may hold anything.
    carry: Array  # [batch, taps - 1, features]: the last real inputs, in float32 or wider
    w: Array  # [taps, features]. The last row multiplies the token itself.
    b: Array  # [features]
    input_bias: Array | None  # Added to each input first
    reset: Array | None
    mask: Array | None
    is_shard: bool = dataclasses.field(default=False, metadata=_STATIC)

    BATCHED: ClassVar = "xs", "carry", "reset", "mask"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.xs.shape

    @property
    def workload(self) -> Workload:
        *batch, time, features = self.shape
        return Workload("convolution", self.xs.dtype.name, math.prod(batch), time, features)


Request = Scan | Cell | Convolution


def map_batched(function: Any, request: Any) -> Any:
    """Applies `function` to each array of a request that has a batch axis."""
    fields = {name: getattr(request, name) for name in request.BATCHED}
    return dataclasses.replace(request, **jax.tree.map(function, fields))
