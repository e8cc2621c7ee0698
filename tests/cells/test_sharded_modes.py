"""Cells whose modes are spread over four devices, against one device."""

import math
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close
from jax.sharding import AxisType

from samu_jax import RNN, LRUCell, RealTime, RGLRUCell, RTUCell, SAMUCell, initializers

BATCH, TIME, FEATURES, MODES = 2, 21, 6, 32  # Neither the batch nor the length divides by four.
BY_MODE = {
    "kernel_init": nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model")),
    "nu_log_init": nn.with_partitioning(initializers.nu_log(), ("model",)),
    "theta_log_init": nn.with_partitioning(initializers.theta_log(), ("model",)),
}
READOUT = {"readout_init": nn.with_partitioning(initializers.readout(), ("model", None))}
COLLECTIVE = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\b"

RNG = np.random.default_rng(0)
XS = RNG.normal(size=(BATCH, TIME, FEATURES)).astype(np.float32)
FLAGS = {"reset": RNG.random((BATCH, TIME)) < 0.1, "mask": RNG.random((BATCH, TIME)) < 0.9}


def setting(cell, axis_type):
    """The mesh, the layer's gradient, and its parameters on one device and on the mesh."""
    layer, rng = RNN(cell, return_carry=True), np.random.default_rng(1)
    boxed = jax.eval_shape(layer.init, jax.random.key(0), XS)
    params = jax.tree.map(lambda x: 0.3 * rng.normal(size=x.shape).astype(x.dtype), nn.unbox(boxed))

    def loss(params, xs):
        carry, ys = layer.apply(params, xs, **FLAGS)
        return jnp.sin(ys).sum() + jnp.sin(cell.state_of(carry)).sum(), (carry, ys)

    mesh = jax.make_mesh((4,), ("model",), (axis_type,), devices=jax.devices("cpu"))
    sharded = jax.device_put(params, nn.get_sharding(boxed, mesh))
    return mesh, jax.jit(jax.grad(loss, (0, 1), has_aux=True)), params, sharded


def sizes_exchanged(lines):
    """The elements of each array that a collective leaves on one device."""
    results = " ".join(re.findall(COLLECTIVE, "\n".join(lines)))
    shapes = re.findall(r"\[([\d,]*)\]", results)
    return {math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes}


@pytest.mark.parametrize(
    ("cell", "axis_type"),
    [
        (SAMUCell(MODES, **BY_MODE), AxisType.Explicit),
        (SAMUCell(MODES, 4, **BY_MODE), AxisType.Auto),
        (RTUCell(MODES, implementation="reference", **BY_MODE), AxisType.Auto),
        (LRUCell(MODES, **BY_MODE, **READOUT), AxisType.Explicit),
    ],
    ids=["samu", "samu in groups", "rtu", "lru"],
)
def test_each_device_scans_its_own_modes(cell, axis_type):
    mesh, gradient, params, sharded = setting(cell, axis_type)
    with jax.set_mesh(mesh):
        compiled = gradient.lower(sharded, XS).compile()
        results = compiled(sharded, XS)
    assert_close(results, gradient(params, XS), 1e-4)
    assert results[0][0]["params"]["cell"]["wx1"].sharding.spec == jax.P(None, "model")

    text = compiled.as_text()
    loops = re.findall(r"body=(%[\w.-]+)", text)
    assert len(loops) >= 2
    for name in loops:
        assert not re.search(COLLECTIVE, re.search(rf"(?ms)^{re.escape(name)} .*?^}}", text)[0])

    # One control's gradient or both; the input's gradient or the LRU's outputs; the last state.
    controls = BATCH * TIME * getattr(cell, "groups", 1)
    allowed = {controls, 2 * controls, XS.size, BATCH * 2 * MODES}
    lines = text.splitlines()
    assert sizes_exchanged(line for line in lines if "join_pairs" not in line) <= allowed
    # Putting the outputs' real parts first moves no more at once than one device's share.
    assert max(sizes_exchanged(lines)) <= BATCH * 24 * 2 * MODES // 4


@pytest.mark.parametrize(
    "cell",
    [
        RealTime(SAMUCell(MODES, **BY_MODE)),
        RealTime(
            RGLRUCell(
                FEATURES * 2,
                4,
                kernel_init=nn.with_partitioning(initializers.gate_blocks(), ("model", None, None)),
                a_param_init=nn.with_partitioning(initializers.a_param(), ("model",)),
            )
        ),
    ],
    ids=["samu", "rglru"],
)
def test_real_time_takes_explicitly_sharded_parameters(cell):
    layer, xs = RNN(cell), np.tile(XS, 2)
    boxed = jax.eval_shape(layer.init, jax.random.key(0), xs)
    mesh = jax.make_mesh((4,), ("model",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    params = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), boxed)
    params = jax.device_put(params, nn.get_sharding(boxed, mesh))
    with jax.set_mesh(mesh):
        ys = jax.eval_shape(layer.apply, params, xs)
    assert ys.sharding.spec == jax.P(None, None, "model")
