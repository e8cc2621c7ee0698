"""How a block's 128 threads share its lanes and its tokens.

With 128 lanes or more, a thread has its lanes to itself. With fewer, the threads form teams of one
thread for each lane, and the teams take neighbouring runs of tokens side by side. A value in
registers is then [teams, lanes], where it is otherwise [lanes].
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.mosaic.launch import THREADS, Ref

_WARP = 32
_TEAM_LAYOUTS = {
    32: plgpu.Layout.TILED(
        plgpu.Tiling(((4, 32), (1,))), warp_dims=(-3,), lane_dims=(-2,), vector_dim=-1
    ),
    64: plgpu.Layout.TILED(
        plgpu.Tiling(((2, 64), (32,), (1,))), warp_dims=(-4, -3), lane_dims=(-2,), vector_dim=-1
    ),
}


def count_teams(lanes: int) -> int:
    return max(1, THREADS // lanes)


@dataclasses.dataclass(frozen=True)
class Teams:
    lanes: int
    interpret: bool

    @property
    def count(self) -> int:
        return count_teams(self.lanes)

    def indices(self) -> Array:
        """Each thread's team."""
        return plgpu.layout_cast(lax.broadcasted_iota(jnp.int32, self._shape, 0), self._layout)

    def rows(self, ref: Ref, first: Any, offset: int, stride: int) -> Ref:
        """Row `(first + team) * stride + offset` of `ref`, for each team."""
        if self.count == 1:
            return ref.at[first * stride + offset]
        if self.interpret:  # The interpreter can't reshape a ref, and the compiler can't stride.
            return ref.at[pl.ds(first * stride + offset, self.count, stride)]
        return ref.reshape(-1, stride, *ref.shape[1:]).at[pl.ds(first, self.count), offset]

    def load(self, ref: Ref) -> Array:
        """Each team's own lanes."""
        return _load(ref, self._layout)

    def load_common(self, ref: Ref) -> Array:
        """[lanes], which all teams hold alike."""
        return _load(ref, self._common_layout)

    def load_scalar(self, ref: Ref) -> Array:
        """One number for each team, which all of its lanes hold."""
        if self.count == 1:
            return ref[...]
        return self._broadcast(_load(ref, self._layout.reduce(1)), 0)

    def full_common(self, value: float) -> Array:
        return plgpu.layout_cast(jnp.full(self.lanes, value, jnp.float32), self._common_layout)

    def spread(self, common: Array) -> Array:
        """Gives each team its own copy."""
        return common if self.count == 1 else self._broadcast(common, 1)

    def sum_rows(self, ref: Ref) -> Array:
        """The sums of [32 * teams, lanes]. Each thread adds up a part of a row, 16 bytes a load."""
        sharers = min(self.lanes, THREADS) // _WARP
        tiles = (THREADS // sharers, 4 * sharers), (_WARP // sharers, 4 * sharers), (4,)
        layout = plgpu.Layout.TILED(
            plgpu.Tiling(tiles if sharers > 1 else ((THREADS, 4), (_WARP, 4))),
            warp_dims=(-5,) if sharers > 1 else (-4,),
            lane_dims=(-3, -2) if sharers > 1 else (-2,),
            vector_dim=-1,
        )
        return _load(ref, layout).sum(axis=1)

    @property
    def row_padding(self) -> int:
        """For `sum_rows`: it puts the rows that are read together in different banks."""
        return 4 * min(self.lanes, THREADS) // _WARP

    @property
    def _shape(self) -> tuple[int, int]:
        return self.count, self.lanes

    @property
    def _layout(self) -> Any:
        if self.count > 1:
            return _TEAM_LAYOUTS[self.lanes]
        # Each thread has the same lanes whatever the dtype is.
        return plgpu.Layout.WG_STRIDED((self.lanes,), vec_size=self.lanes // THREADS)

    @property
    def _common_layout(self) -> Any:
        return self._layout if self.count == 1 else self._layout.reduce(0)

    def _broadcast(self, vector: Array, axis: int) -> Array:
        return plgpu.layout_cast(lax.broadcast_in_dim(vector, self._shape, (axis,)), self._layout)


def _load(ref: Ref, layout: Any) -> Array:
    return plgpu.load(ref, layout=layout, optimized=False).astype(jnp.float32)
