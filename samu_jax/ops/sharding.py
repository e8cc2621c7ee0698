"""Data parallelism: under a mesh whose one axis is "batch", each device scans its own rows."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.sharding import PartitionSpec

from samu_jax.ops.implementations import Implementation, Pallas

BATCH_AXIS = "batch"


def batch_shards() -> int:
    """Over how many devices the mesh in force spreads a batch."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.size if mesh.axis_names == mesh.auto_axes == (BATCH_AXIS,) else 1


def is_split(batch: int) -> bool:
    return batch_shards() > 1 and batch % batch_shards() == 0


def check_can_split(implementation: Implementation, batch: int) -> None:
    # Each device checks the interpreter's shared memory while the others are still using it.
    if isinstance(implementation, Pallas) and implementation.interpret and is_split(batch):
        raise ValueError("JAX's GPU interpreter runs on one device, but this batch is sharded")


def split_batch(tree: Any, axis: int = 0) -> Any:
    """Spreads this axis of each array over the devices."""
    if batch_shards() == 1:
        return tree
    return lax.with_sharding_constraint(tree, PartitionSpec(*[None] * axis, BATCH_AXIS))


def replicate(tree: Any) -> Any:
    """Gives every device the whole of each array."""
    return tree if batch_shards() == 1 else lax.with_sharding_constraint(tree, PartitionSpec())


def on_each_shard(function: Callable[[Any, Any], Any], rows: Any, shared: Any) -> Any:
    """`function(rows, shared)`, where `rows` and the result lead with the batch axis.

    XLA cannot partition a kernel, and would gather the whole batch for it.
    """
    if not is_split(jax.tree.leaves(rows)[0].shape[0]):
        return function(rows, shared)
    split = PartitionSpec(BATCH_AXIS)
    mapped = jax.shard_map(
        function,
        in_specs=(split, PartitionSpec()),
        out_specs=split,
        check_vma=False,  # A kernel's outputs don't say over which axes they vary.
    )
    return jax.jit(mapped)(rows, shared)
