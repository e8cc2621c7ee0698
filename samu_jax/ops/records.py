"""Calibration records: what was measured to be right and fastest on a kind of GPU."""

from typing import Literal, NamedTuple

from samu_jax.ops.implementations import Implementation

Op = Literal["samu", "real", "rglru", "samu_cell", "rglru_cell"]


class Workload(NamedTuple):
    """A scan, or a whole cell whose shapes suit the one-launch kernels."""

    op: Op
    dtype: str  # Of the write, or of the input
    batch: int
    time: int
    width: int  # Real states
    groups: int = 1  # SAMU's controllers, or the blocks of an RG-LRU cell's gates
    features: int = 0  # Of a cell's input


def fastest(workload: Workload, training: bool) -> Implementation | None:
    """The record's winner for this workload, or None if no record covers it."""
    return None
