"""The NNX faces, in NNX's own layers and against Linen."""

import jax
import numpy as np
import pytest
from harness import assert_close, perturbed

import samu_jax
from samu_jax import initializers

nnx = pytest.importorskip(
    "flax.nnx", reason="it fails on this jax", exc_type=(ImportError, AttributeError)
)
from samu_jax import nnx as faces  # noqa: E402

RNG = np.random.default_rng(0)
XS, SELECTOR = (RNG.normal(size=(2, 7, n)).astype(np.float32) for n in (4, 3))
FLAGS = {"reset": RNG.random((2, 7)) < 0.3, "seq_lengths": np.array([7, 4])}
ARGUMENTS = {
    "SAMUCell": ((4, 6, 2), (6, 2)),
    "RGLRUCell": ((4, 2), (4, 2)),
    "RTUCell": ((4, 3), (3,)),
    "LRUCell": ((4, 3), (3,)),
    "MinGRUCell": ((4, 5), (5,)),
}


def params_of(module):
    return nnx.to_pure_dict(nnx.state(module, nnx.Param))


def moved(module):
    nnx.update(module, perturbed(nnx.state(module, nnx.Param)))
    return module


def assert_same_with_gradients(layer, linen, **keywords):
    def loss(ys):
        return jax.numpy.sin(ys).sum()

    value, gradients = nnx.jit(nnx.value_and_grad(lambda m: loss(m(XS, **keywords))))(layer)
    expected = jax.jit(
        jax.value_and_grad(lambda p: loss(linen.apply({"params": p}, XS, **keywords)))
    )
    assert_close((value, nnx.to_pure_dict(gradients)), expected(params_of(layer)))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.thorough) if i > 1 else n for i, n in enumerate(ARGUMENTS)],
)
def test_a_cell_in_nnxs_own_rnn_is_the_linen_cell(name):
    cell = moved(getattr(faces, name)(*ARGUMENTS[name][0], rngs=nnx.Rngs(0)))
    assert_same_with_gradients(
        nnx.RNN(cell), samu_jax.RNN(getattr(samu_jax, name)(*ARGUMENTS[name][1]))
    )


def test_both_directions_with_resets_lengths_and_a_selector():
    rngs = nnx.Rngs(0)
    rnns = [faces.RNN(faces.SAMUCell(4, 3, selector_features=3, rngs=rngs)) for _ in range(2)]
    assert (rnns[0].cell.wx1[...] != rnns[1].cell.wx1[...]).all()
    linen = samu_jax.Bidirectional(*(samu_jax.RNN(samu_jax.SAMUCell(3)) for _ in range(2)))
    assert_same_with_gradients(moved(faces.Bidirectional(*rnns)), linen, selector=SELECTOR, **FLAGS)


def test_nnxs_own_cells_get_resets_and_masks():
    cell = nnx.OptimizedLSTMCell(4, 5, rngs=nnx.Rngs(0))
    reset = np.broadcast_to(np.arange(7) == 2, (2, 7))
    ys = nnx.jit(lambda m: m(XS, reset=reset, seq_lengths=np.array([7, 4])))(faces.RNN(cell))
    expected = nnx.jit(lambda m: m(XS[:, 2:]))(nnx.RNN(cell))
    assert_close((ys[0, 2:], ys[1, 2:4]), (expected[0], expected[1, :2]))
    assert not ys[1, 4:].any()


def test_positions_are_refused_as_resets():
    cell, positions = faces.RTUCell(4, 3, rngs=nnx.Rngs(0)), np.tile(np.arange(7), (2, 1))
    with pytest.raises(ValueError, match="segment_pos == 0"):
        faces.RNN(cell)(XS, reset=positions)
    with pytest.raises(ValueError, match="segment_pos == 0"):
        cell(cell.initialize_carry((2, 4)), XS[:, 0], reset=positions[:, 0])


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_with_partitioning_shards_the_same_parameters(axis_type):
    def cell(wrap):
        return faces.RTUCell(
            4,
            4,
            gamma="learned",
            kernel_init=wrap(nnx.initializers.lecun_normal(), (None, "model")),
            nu_log_init=wrap(initializers.nu_log(), ("model",)),
            rngs=nnx.Rngs(0),
        )

    plain = cell(lambda init, _: init)
    with jax.set_mesh(jax.make_mesh((4,), ("model",), (axis_type,), devices=jax.devices("cpu"))):
        sharded = cell(nnx.with_partitioning)
        assert nnx.eval_shape(lambda m: m(XS), faces.RNN(sharded)).shape == (2, 7, 8)
    shards = jax.tree.map(lambda x: x.addressable_shards[0].data.shape, params_of(sharded))
    assert shards == dict(wx1=(4, 1), wx2=(4, 1), nu_log=(1,), gamma_log=(1,), theta_log=(4,))
    assert_close(params_of(sharded), params_of(plain))


def test_real_time_trains_the_bare_cell_on_the_whole_past():
    cell = moved(faces.SAMUCell(4, 3, selector_features=3, rngs=nnx.Rngs(0)))
    real_time = faces.RealTime(cell)

    def run(cell, carry, part):
        return cell.scan(carry, XS[:, part], selector=SELECTOR[:, part])

    @nnx.jit
    def gradients(real_time, cell):
        state = jax.numpy.ones((2, cell.state_size))
        past, _ = run(real_time, real_time.carry_from_state(state), slice(6))
        start = cell.carry_from_state(state)
        return (
            nnx.grad(lambda m: run(m, past, slice(6, None))[1].sum())(real_time),
            nnx.grad(lambda m: run(m, start, slice(None))[1][:, -1].sum())(cell),
        )

    from_traces, backpropagated = gradients(real_time, cell)
    assert_close(from_traces, backpropagated, 1e-4)
    nnx.update(real_time, from_traces)
    assert_close(params_of(cell), backpropagated, 1e-4)


def test_real_time_refuses_a_cell_whose_step_it_would_not_run():
    class Doubled(faces.RTUCell):
        def __call__(self, carry, inputs):
            return super().__call__(carry, 2 * inputs)

    for cell in Doubled(4, 3, rngs=nnx.Rngs(0)), samu_jax.RTUCell(3):
        with pytest.raises(TypeError, match="RealTime"):
            faces.RealTime(cell)
