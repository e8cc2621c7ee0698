"""`RealTime` against backpropagation through the whole sequence, on the `reference` scan."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, perturbed

from samu_jax import RNN, LRUCell, MinGRUCell, RealTime, RGLRUCell, RTUCell, SAMUCell

pytestmark = pytest.mark.usefixtures("strict")

TIME, FEATURES = 12, 4
RNG = np.random.default_rng(0)
XS, SELECTOR = (RNG.normal(size=(3, TIME, n)).astype(np.float32) for n in (FEATURES, 5))
# Row 0 is one segment. Row 1 resets at a chunk's first and last tokens, and row 2 after padding.
RESET = np.array([np.isin(np.arange(TIME), at) for at in ([], [4, 7], [0, 2, 5, 8])])
MASK = np.array([~np.isin(np.arange(TIME), at) for at in ([], [9], [0, 1, 4, 8, 11])])
TOKENS = {"xs": XS, "reset": RESET, "mask": MASK}

thorough = functools.partial(pytest.param, marks=pytest.mark.thorough)
STEERED = SAMUCell(6, 2, control_scale=0.7, r_min=0.7)
CELLS = {
    "samu": STEERED,
    "rglru": RGLRUCell(FEATURES, 2),
    "rtu": RTUCell(4, r_min=0.7),
    "a group for each mode": SAMUCell(4, 4, gamma="learned", r_min=0.7),
    "lru": LRUCell(3, r_min=0.7),
    "mingru": MinGRUCell(5),
    "associative": STEERED.clone(implementation="associative"),
}
BOTH_TRACERS = pytest.mark.parametrize("name", ["samu", "rglru"])
EACH_CELL = pytest.mark.parametrize("name", ["samu", "rglru", *map(thorough, list(CELLS)[2:])])


def setting(name):
    cell, tokens = CELLS[name], TOKENS | ({"selector": SELECTOR} if name == "samu" else {})
    real_time = RealTime(cell, 5 if name == "samu" else None)
    init = jax.jit(functools.partial(real_time.init, method="scan"))
    params = init(jax.random.key(0), fresh(real_time), **tokens)
    return cell, real_time, perturbed(params), tokens


def fresh(cell):
    return cell.initialize_carry(None, (3, FEATURES))


def loss_of(ys):
    return jnp.sin(ys.astype(jnp.float32) + 1).sum()


def backpropagated(cell, params, tokens, scored=slice(None)):
    cell = cell.clone(implementation="reference")

    def loss(params):
        return loss_of(cell.apply(params, fresh(cell), **tokens, method="scan")[1][:, scored])

    return jax.jit(jax.value_and_grad(loss))(params)


def online(cell, params, tokens, chunk):
    """Each call's loss and gradient. Only the carry passes between the calls."""

    def loss(params, carry, tokens):
        if chunk == 1:
            tokens = jax.tree.map(lambda x: x[:, 0], tokens)
        xs, keywords = tokens["xs"], {k: v for k, v in tokens.items() if k != "xs"}
        carry, ys = cell.apply(params, carry, xs, **keywords, method="scan" if chunk > 1 else None)
        return loss_of(ys), carry

    call, carry, results = jax.jit(jax.value_and_grad(loss, has_aux=True)), fresh(cell), []
    for start in range(0, TIME, chunk):
        part = {name: x[:, start : start + chunk] for name, x in tokens.items()}
        (value, carry), gradient = call(params, carry, part)
        results.append((value, gradient))
    return results


def total(results):
    return jax.tree.map(lambda *parts: sum(parts), *results)


@EACH_CELL
@pytest.mark.parametrize("chunk", [1, 4])
def test_the_gradients_are_those_of_the_whole_past(name, chunk):
    cell, real_time, params, tokens = setting(name)
    results = online(real_time, params, tokens, chunk)
    assert_close(total(results), backpropagated(cell, params, tokens))
    assert_close(results[-1], backpropagated(cell, params, tokens, slice(-chunk, None)))


@pytest.mark.thorough
@BOTH_TRACERS
def test_with_no_flags_and_in_float64(name):
    cell, real_time, params, tokens = setting(name)
    with jax.enable_x64():
        cell = cell.clone(param_dtype=jnp.float64)
        params = jax.tree.map(np.float64, params)
        tokens = {k: np.float64(v) for k, v in tokens.items() if k in ("xs", "selector")}
        results = online(real_time.clone(cell=cell), params, tokens, 6)
        assert_close(total(results)[1], backpropagated(cell, params, tokens)[1], 1e-12)


@pytest.mark.thorough
@BOTH_TRACERS
def test_bfloat16_keeps_float32_traces(name):
    cell, real_time, params, tokens = setting(name)
    cell = cell.clone(dtype=jnp.bfloat16)
    low = real_time.clone(cell=cell)
    assert {x.dtype for x in jax.tree.leaves(fresh(low))} == {np.dtype("float32")}
    assert_close(total(online(low, params, tokens, 4)), backpropagated(cell, params, tokens), 0.05)


@pytest.mark.parametrize("name", ["rtu", thorough("rglru")])
def test_steps_under_one_gradient_count_once(name):
    cell, real_time, params, _ = setting(name)

    def loss(params):
        with jax.numpy_rank_promotion("allow"):
            return loss_of(nn.RNN(real_time).apply({"params": {"cell": params["params"]}}, XS))

    assert_close(
        jax.jit(jax.value_and_grad(loss))(params), backpropagated(cell, params, {"xs": XS})
    )


@pytest.mark.thorough
def test_the_amplitudes_get_a_gradient_at_zero():
    cell, real_time, params, tokens = setting("samu")
    amplitudes = "raw_phase_amplitude", "raw_radial_amplitude"
    for name in amplitudes:
        params["params"][name][:] = 0
    result = online(real_time, params, tokens, 1)[-1]
    assert_close(result, backpropagated(cell, params, tokens, slice(-1, None)))
    assert all(np.abs(result[1]["params"][name]).min() > 1e-3 for name in amplitudes)


@pytest.mark.parametrize("name", ["samu", thorough("rglru")])
def test_a_reset_clears_even_traces_of_nan(name):
    _, real_time, params, tokens = setting(name)
    tokens = tokens | {
        "reset": np.broadcast_to(np.arange(TIME) == 4, (3, TIME)),
        "mask": MASK | True,
    }
    spoilt = tokens | {"xs": np.where(np.arange(TIME)[:, None] == 1, np.nan, XS)}
    after, expected = (online(real_time, params, t, 4)[1:] for t in (spoilt, tokens))
    chex.assert_trees_all_equal(after, expected)


@BOTH_TRACERS
def test_the_parameter_tree_is_the_bare_cells_wherever_the_cell_is_made(name):
    class Model(nn.Module):
        wrap: object

        @nn.compact
        def __call__(self, xs):
            return RNN(self.wrap(CELLS[name].clone(parent=self, name="memory")))(xs)

    for build in (Model, lambda wrap: RNN(wrap(CELLS[name]))):
        wrapped, bare = (
            jax.eval_shape(build(wrap).init, jax.random.key(0), XS)
            for wrap in (RealTime, lambda cell: cell)
        )
        assert wrapped == bare


@pytest.mark.thorough
@BOTH_TRACERS
@pytest.mark.parametrize("batch", [(), (1, 3)])
def test_any_number_of_batch_axes(name, batch):
    _, real_time, params, tokens = setting(name)
    scan = jax.jit(functools.partial(real_time.apply, method="scan"))

    def arranged(tree):
        return jax.tree.map(lambda x: x[None] if batch else x[2], tree)

    carry = real_time.initialize_carry(None, (*batch, FEATURES))
    assert_close(
        scan(params, carry, **arranged(tokens)), arranged(scan(params, fresh(real_time), **tokens))
    )


def test_a_given_state_counts_as_a_constant():
    cell, real_time, params, _ = setting("rtu")
    state = RNG.normal(size=(3, 8)).astype(np.float32)

    def loss(params, state):
        carry = real_time.carry_from_state(state, FEATURES)
        carry, _ = real_time.apply(params, carry, XS[:, :2], method="scan")
        return loss_of(real_time.apply(params, carry, XS[:, 2])[1])

    def expected(params):
        return loss_of(cell.apply(params, state, XS[:, :3], method="scan")[1][:, -1])

    d_params, d_state = jax.jit(jax.grad(loss, (0, 1)))(params, state)
    assert_close(d_params, jax.jit(jax.grad(expected))(params))
    assert not d_state.any()


def test_mistakes_are_named():
    key, real_time = jax.random.key(0), RealTime(STEERED)
    with pytest.raises(ValueError, match=r"\(3, 5\).*\(3, 4\).*selector_features=None"):
        real_time.init(key, fresh(real_time), XS[:, 0], selector=SELECTOR[:, 0])
    with pytest.raises(ValueError, match="initialize_carry"):
        real_time.init(key, fresh(STEERED), XS[:, 0])
    with pytest.raises(TypeError, match="needs a linear cell, not GRUCell"):
        RealTime(nn.GRUCell(4))
    with pytest.raises(TypeError, match="changes __call__"):
        RealTime(nn.remat(RTUCell)(4))
