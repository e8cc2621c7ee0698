"""Data parallelism: under a mesh whose one axis is "batch", each device scans its own rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.sharding import PartitionSpec

from samu_jax.ops.requests import map_batched

BATCH_AXIS = "batch"
_SMALLEST_SHARED = 256


def batch_shards() -> int:
    """Over how many devices the mesh in force spreads a batch."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.size if mesh.axis_names == mesh.auto_axes == (BATCH_AXIS,) else 1


def is_split(batch: int) -> bool:
    return batch_shards() > 1 and batch % batch_shards() == 0


def split_batch(tree: Any, axis: int = 0) -> Any:
    """Spreads this axis of each array over the devices."""
    if batch_shards() == 1:
        return tree
    return lax.with_sharding_constraint(tree, PartitionSpec(*[None] * axis, BATCH_AXIS))


def replicate(tree: Any) -> Any:
    """Gives every device the whole of each array."""
    return tree if batch_shards() == 1 else lax.with_sharding_constraint(tree, PartitionSpec())


def share_of(shape: tuple[int, ...], devices: int) -> PartitionSpec:
    """Splits the longest axis that divides. Small arrays aren't worth the traffic."""
    axes = [axis for axis, size in enumerate(shape) if size % devices == 0]
    if not axes or math.prod(shape) < _SMALLEST_SHARED:
        return PartitionSpec()
    return PartitionSpec(*[None] * max(axes, key=shape.__getitem__), BATCH_AXIS)


def share_out(tree: Any) -> Any:
    """Gives every device its share of each array."""
    if (devices := batch_shards()) == 1:
        return tree
    return jax.tree.map(lambda x: lax.with_sharding_constraint(x, share_of(x.shape, devices)), tree)


def on_each_shard(method: Callable[[Any], Any], request: Any) -> Any:
    """`method(request)`, on each device's rows of a scan or cell.

    XLA cannot partition a kernel, and would gather the whole batch for it.
    """
    request, split = dataclasses.replace(request, is_shard=True), PartitionSpec(BATCH_AXIS)
    specs = map_batched(lambda _: split, jax.tree.map(lambda _: PartitionSpec(), request))
    # Flat, since `jit` can't hash a cell whose `control_scale` is an array.
    leaves, tree = jax.tree.flatten(request)
    mapped = jax.shard_map(
        lambda *leaves: method(jax.tree.unflatten(tree, leaves)),
        in_specs=tuple(jax.tree.leaves(specs)),
        out_specs=split,
        check_vma=False,  # A kernel's outputs don't say over which axes they vary.
    )
    return jax.jit(mapped)(*leaves)
