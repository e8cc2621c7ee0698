"""Whole layers under sharding, which sees every reshape and derivative rule in them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import TOLERANCE, assert_close, perturbed
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from samu_jax import RNN, LRUCell, MinGRUCell, RGLRUCell, SAMUCell

LAYERS = pytest.mark.parametrize(
    "cell",
    [SAMUCell(8, dtype=jnp.bfloat16), RGLRUCell(16, 2), MinGRUCell(16), LRUCell(8)],
    ids=["samu in bfloat16", "rglru", "mingru", "lru"],
)


def setting(cell):
    layer = RNN(cell)
    xs = np.random.default_rng(0).normal(size=(4, 8, 16)).astype(cell.dtype or np.float32)
    params = perturbed(jax.jit(layer.init)(jax.random.key(0), xs))
    return layer, params, xs, 3 * TOLERANCE[xs.dtype.name]


@LAYERS
@pytest.mark.parametrize("how", ["an explicit mesh", "shard_map"])
def test_a_sharded_batch_has_the_same_gradients(cell, how):
    layer, params, xs, tolerance = setting(cell)
    gradient = jax.grad(lambda params, xs: jnp.sin(layer.apply(params, xs).astype("float32")).sum())
    expected = jax.jit(gradient)(params, xs)
    mesh = Mesh(jax.devices("cpu"), "rows", (AxisType.Explicit,))
    if how == "shard_map":
        gradient = jax.shard_map(gradient, mesh=mesh, in_specs=(P(), P("rows")), out_specs=P())
    with jax.set_mesh(mesh):
        actual = jax.jit(gradient)(params, jax.device_put(xs, NamedSharding(mesh, P("rows"))))
    assert_close(actual, expected, tolerance)
