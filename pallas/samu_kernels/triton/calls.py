"""The Triton back end of the scans: the kernels' outputs, grids and constants."""

import dataclasses
import re
from typing import Any

import jax
import jax_triton
from jax import Array

from samu_kernels.backend import Gradients, Scan, float32, like
from samu_kernels.triton import kernels

_RUN = 16  # The tokens that are loaded at once, and that lie between kept entry states.


@dataclasses.dataclass(frozen=True)
class Triton:
    """A `backend.Backend`. A block is one warp, so that a small batch still makes many blocks."""

    lane_tile: int = 32

    def forward(self, scan: Scan, keep_entries: bool) -> tuple[Array, Array, Array | None]:
        batch, time, parts, lanes = scan.tokens[0].shape
        entries = float32(batch, -(-time // _RUN), parts, lanes) if keep_entries else None
        outputs = like(scan.tokens[0]), like(scan.initial), entries
        return _call(kernels.forward, scan, (scan.initial,), outputs, keep_entries=keep_entries)

    def backward(self, scan: Scan, entries: Array, d_states: Array, d_final: Array) -> Gradients:
        (batch, time, _, lanes), variant = d_states.shape, scan.variant
        columns = lanes if variant.controls_per_lane else lanes // variant.lane_tile
        trained_constants = {"samu": 2, "rglru": 1}.get(variant.recurrence)
        outputs = (
            *_three(tuple(map(like, scan.tokens))),
            float32(batch, time, 2, columns) if variant.recurrence == "samu" else None,
            float32(batch, 1, trained_constants, lanes) if trained_constants else None,
            like(scan.initial),
        )
        results = _call(kernels.backward, scan, (entries, d_states, d_final), outputs)
        return Gradients(results[: len(scan.tokens)], *results[3:])


def _three(arrays: tuple) -> tuple:
    return (*arrays, None, None)[:3]


def _call(kernel: Any, scan: Scan, operands: tuple, outputs: tuple, **constants: Any) -> Any:
    """jax-triton takes no None, so an argument that the kernel ignores gets a stand-in."""
    batch, time, parts, lanes = scan.tokens[0].shape
    operands = *_three(scan.tokens), scan.controls, scan.constants, *operands
    results = jax_triton.triton_call(
        *(scan.initial if x is None else x for x in operands),
        kernel=kernel,
        out_shape=[float32(1) if x is None else x for x in outputs],
        grid=(batch * lanes // scan.variant.lane_tile,),
        name=f"{scan.variant.recurrence}_triton_{kernel.__name__}",
        num_warps=1,
        compute_capability=_compute_capability(),
        recurrence=scan.variant.recurrence,
        time=time,
        parts=parts,
        lanes=lanes,
        groups=scan.controls.shape[-1],
        tile=scan.variant.lane_tile,
        run=_RUN,
        **constants,
    )
    return tuple(None if x is None else y for x, y in zip(outputs, results, strict=True))


def _compute_capability() -> int | None:
    """That of `jax.default_device`, which may be an offline one. None asks the first GPU."""
    capability = getattr(jax.config.values["jax_default_device"], "compute_capability", None)
    return capability and int(re.sub(r"\D", "", capability))
