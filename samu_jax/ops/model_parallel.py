"""A cell whose parameters are sharded, so that each device holds some of its modes or channels.

XLA's partitioner does the work. It can't keep a mode's two parts together on an axis of
`2 * modes`, real parts first, so on a mesh the modes stay in pairs, [2, modes], through the scan.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from samu_jax.ops import sharding


def possible_shards(x: Array) -> int:
    """Over how many devices XLA may spread `x`; tracing can't tell whether it will."""
    mesh = _mesh_of(x)
    is_data_parallel = sharding.batch_shards() > 1
    return 1 if is_data_parallel else math.prod(mesh.shape[axis] for axis in mesh.auto_axes)


def keep_whole(controls: tuple[Array, ...], write: Array) -> tuple[Array, ...]:
    """Stops the modes' sharding at the groups, or it would spread through the whole controller."""
    spec = PartitionSpec(PartitionSpec.UNCONSTRAINED, PartitionSpec.UNCONSTRAINED, None)
    return lax.with_sharding_constraint(controls, NamedSharding(_mesh_of(write), spec))


@jax.named_scope("join_pairs")
def join_pairs(pairs: Array) -> Array:
    """From [*batch, time, 2, modes] to [*batch, time, 2 * modes], with no gather.

    XLA would gather for a reshape. To concatenate, it shards time instead, if the length divides.
    """
    time = pairs.shape[-3]
    padding = 0 if jax.export.is_symbolic_dim(time) or time == 1 else -time % possible_shards(pairs)
    padded = jnp.pad(pairs, [(0, 0)] * (pairs.ndim - 3) + [(0, padding), (0, 0), (0, 0)])
    return jnp.concatenate(jnp.unstack(padded, axis=-2), axis=-1)[..., :time, :]


def on_automatic_axes(
    equations: Callable[..., tuple[Any, Array]], params: Any, carry: Any, xs: Array, like: Array
) -> Callable[..., tuple[Any, Array]]:
    """Lets XLA partition `equations`, if any of `params` is sharded along an explicit axis.

    Its results are sharded by batch as `xs` is. Beyond that the carry keeps its own sharding, and
    the outputs' features take that of the last axis of `like`.
    """
    sharded = [x for x in jax.tree.leaves(params) if any(_spec(x))]
    if not sharded:
        return equations
    mesh, (*batch, time, _) = jax.typeof(sharded[0]).sharding.mesh, _spec(xs)

    def by_batch(*others: Any) -> NamedSharding:
        taken = {*jax.tree.leaves(batch)}  # A mesh axis can shard only one axis of an array.
        others = tuple(None if taken & {*jax.tree.leaves(axes)} else axes for axes in others)
        return NamedSharding(mesh, PartitionSpec(*batch, *others))

    of_carry = jax.tree.map(lambda x: by_batch(*_spec(x)[len(batch) :]), carry)
    results = of_carry, by_batch(time, _spec(like)[-1])
    # `auto_axes` converts only the positional arguments.
    run = jax.sharding.auto_axes(
        lambda args, kwargs: equations(*args, **kwargs),
        axes=mesh.explicit_axes,
        out_sharding=results,
    )
    return lambda *args, **kwargs: run(args, kwargs)


def _mesh_of(x: Array) -> Any:
    in_force = jax.sharding.get_abstract_mesh()
    return jax.typeof(x).sharding.mesh if in_force.empty else in_force


def _spec(x: Array) -> tuple[Any, ...]:
    return tuple(jax.typeof(x).sharding.spec)
