"""What every cell promises, on every implementation that it has."""

import functools
import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import XLA_IMPLEMENTATIONS, assert_close, perturbed

import samu_jax

pytestmark = pytest.mark.usefixtures("strict")

FEATURES = 4
CELLS = {
    "samu": functools.partial(samu_jax.SAMUCell, 4, 2, control_scale=0.5),
    "rtu": functools.partial(samu_jax.RTUCell, 4),
    "lru": functools.partial(samu_jax.LRUCell, 4),
    "mingru": functools.partial(samu_jax.MinGRUCell, 6),
    "rglru": functools.partial(samu_jax.RGLRUCell, FEATURES, 2),
}
DECAY_PARAMETER = {"rglru": "a_param", "mingru": "gate_bias"}
KERNEL_MARKS = {"pallas_interpret": "slow_kernel", "pallas": "gpu", "triton": "triton"}
EACH_CELL = pytest.mark.parametrize("name", CELLS)
EACH_IMPLEMENTATION = pytest.mark.parametrize(
    ("name", "implementation"),
    [
        *((name, i) for name in ("samu", "rglru") for i in XLA_IMPLEMENTATIONS),
        *((name, "auto") for name in ("rtu", "lru", "mingru")),
        *(
            pytest.param(name, implementation, marks=getattr(pytest.mark, mark))
            for name in ("samu", "rglru")
            for implementation, mark in KERNEL_MARKS.items()
        ),
    ],
)


def setting(name, batch=(2,), time=10, **options):
    """A cell, parameters away from their start, a fresh carry and inputs."""
    cell = CELLS[name](**options)
    xs = np.random.default_rng(0).normal(size=(*batch, time, FEATURES)).astype(np.float32)
    carry = cell.initialize_carry(jax.random.key(0), (*batch, FEATURES))
    params = jax.jit(cell.clone(implementation="auto").init)(
        jax.random.key(1), carry, xs[..., 0, :]
    )
    return cell, perturbed(params), carry, xs


def scanner(cell):
    return jax.jit(functools.partial(cell.apply, method="scan"))


def with_gradients(run):
    """The results of `run(params, carry, xs)`, and the gradients of a loss on them."""

    def loss(*arguments):
        results = run(*arguments)
        return sum(
            jnp.sin(x.astype(jnp.float32) + 1).sum() for x in jax.tree.leaves(results)
        ), results

    return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))


@EACH_IMPLEMENTATION
def test_chunked_calls_and_steps_equal_one_call(name, implementation):
    cell, *arguments = setting(name, implementation=implementation)
    reset = np.arange(10) == np.array([[3], [6]])
    mask = ~np.isin(np.arange(10), [0, 1, 2, 5])[None] | np.array([[True], [False]])

    def scan(params, carry, xs, part=slice(None)):
        return cell.apply(
            params, carry, xs[:, part], reset=reset[:, part], mask=mask[:, part], method="scan"
        )

    def in_pieces(params, carry, xs):
        carry, first = scan(params, carry, xs, slice(3))
        carry, second = cell.apply(params, carry, xs[:, 3], reset=reset[:, 3], mask=mask[:, 3])
        carry, third = scan(params, carry, xs, slice(4, None))
        return carry, jnp.concatenate([first, second[:, None], third], axis=1)

    assert_close(with_gradients(in_pieces)(*arguments), with_gradients(scan)(*arguments))


@EACH_IMPLEMENTATION
def test_a_reset_is_a_fresh_carry(name, implementation):
    cell, params, fresh, xs = setting(name, implementation=implementation)
    used = cell.carry_from_state(np.full_like(cell.state_of(fresh), 7))
    reset = np.broadcast_to(np.arange(10) == 4, (2, 10))
    carry, ys = scanner(cell)(params, used, xs, reset=reset)
    assert_close((carry, ys[:, 4:]), scanner(cell)(params, fresh, xs[:, 4:]))


@EACH_IMPLEMENTATION
def test_extreme_parameters_stay_finite(name, implementation):
    cell, params, carry, xs = setting(name, implementation=implementation)
    run = with_gradients(functools.partial(cell.apply, method="scan"))
    p = params["params"]
    for value in (-30, 0, 30):
        p[DECAY_PARAMETER.get(name, "nu_log")][:] = value
        for logit in (-50, 50):
            if name == "rglru":
                p["a_gate"]["b"][:], p["input_gate"]["b"][:] = logit, -logit
            elif name == "samu":
                p["raw_phase_amplitude"][:] = p["raw_radial_amplitude"][:] = logit
            chex.assert_tree_all_finite(run(params, carry, 50 * xs))


@EACH_CELL
@pytest.mark.parametrize("filler", [1e6, np.nan])
def test_padding_changes_nothing(name, filler):
    cell, params, carry, xs = setting(name, time=6)
    padded = np.pad(xs, [(0, 0), (2, 2), (0, 0)], constant_values=filler)
    mask = np.pad(np.ones((2, 6), bool), [(0, 0), (2, 2)])
    scan = functools.partial(cell.apply, method="scan")

    (d_params, _, d_xs), (final, ys) = with_gradients(scan)(params, carry, xs)
    run = with_gradients(functools.partial(scan, mask=mask, reset=~mask))
    (padded_d_params, _, padded_d_xs), (padded_final, padded_ys) = run(params, carry, padded)
    inside = padded_d_params, padded_d_xs[:, 2:-2], padded_final, padded_ys[:, 2:-2]
    assert_close(inside, (d_params, d_xs, final, ys))
    assert not padded_ys[~mask].any()
    assert not padded_d_xs[~mask].any()


@EACH_CELL
@pytest.mark.parametrize("param_dtype", [jnp.float32, jnp.bfloat16])
def test_a_slow_decay_survives_bfloat16(name, param_dtype):
    cell, params, carry, _ = setting(name, batch=(), dtype=jnp.bfloat16, param_dtype=param_dtype)
    params = jax.tree.map(np.zeros_like, params)
    rate = -np.log(0.999)
    if name == "rglru":  # Zero logits open the gate halfway.
        params["params"]["a_param"][:] = np.log(np.expm1(rate / 4))
    elif name == "mingru":
        params["params"]["gate_bias"][:] = np.log(0.001 / 0.999)
    else:
        params["params"]["nu_log"][:], params["params"]["theta_log"][:] = np.log(rate), -30
    carry = cell.carry_from_state(jnp.ones_like(cell.state_of(carry), jnp.bfloat16))
    xs = jnp.zeros((1000, FEATURES), jnp.bfloat16)

    by_steps = jax.lax.scan(functools.partial(cell.apply, params), carry, xs)
    expected = 0.3677
    if param_dtype == jnp.bfloat16:  # The parameter itself is rounded, but nothing after it.
        stored = float(params["params"][DECAY_PARAMETER.get(name, "nu_log")][0])
        softplus = np.log1p(np.exp(stored))
        expected = np.exp(
            -1000 * {"rglru": 4 * softplus, "mingru": softplus}.get(name, np.exp(stored))
        )
    for final, ys in (scanner(cell)(params, carry, xs), by_steps):
        assert (cell.state_of(final).dtype, ys.dtype) == (jnp.float32, jnp.bfloat16)
        np.testing.assert_allclose(cell.state_of(final), expected, atol=1e-4)


@EACH_CELL
def test_bfloat16_is_close_to_float32(name):
    cell, *arguments = setting(name)
    low, high = (
        with_gradients(functools.partial(c.apply, method="scan"))(*arguments)
        for c in (cell.clone(dtype=jnp.bfloat16), cell)
    )
    assert_close((low[0][0], low[1]), (high[0][0], high[1]), 0.1)


@EACH_CELL
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_any_number_of_batch_axes(name, batch):
    cell, params, carry, xs = setting(name, batch=batch)
    flat = xs.reshape(-1, 10, FEATURES)
    expected = scanner(cell)(params, cell.initialize_carry(None, flat[:, 0].shape), flat)
    expected = jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), expected)
    assert_close(scanner(cell)(params, carry, xs), expected)


@EACH_CELL
def test_flaxs_own_layers_run_the_cell_on_the_same_parameters(name):
    xs, lengths = setting(name)[-1], np.array([10, 6])
    ours, theirs = (
        module.Bidirectional(
            module.RNN(CELLS[name]()), module.RNN(CELLS[name]()), return_carry=True
        )
        for module in (samu_jax, nn)
    )
    with jax.numpy_rank_promotion("allow"):
        params = perturbed(jax.jit(theirs.init)(jax.random.key(0), xs))
        (carry, ys), (expected_carry, expected) = (
            jax.jit(layer.apply)(params, xs, seq_lengths=lengths) for layer in (ours, theirs)
        )
    is_real = np.arange(10) < lengths[:, None]
    assert_close((carry, ys[is_real]), (expected_carry, expected[is_real]))


@EACH_CELL
def test_wrong_shapes_are_named(name):
    cell, params, carry, xs = setting(name)
    size = cell.state_size

    def raises(wrong, right):
        return pytest.raises(ValueError, match=f"{re.escape(str(wrong))}.*{re.escape(str(right))}")

    with raises((1, size), (2, size)):
        cell.apply(params, jax.tree.map(lambda x: x[:1], carry), xs, method="scan")
    with raises((2, size), (2, 10, size)):
        cell.apply(params, carry, xs)  # A sequence, given to the step.
    with raises((10,), (2, 10)):
        cell.apply(params, carry, xs, reset=np.zeros(10), method="scan")
    with raises((2, 1), (2,)):
        cell.apply(params, carry, xs[:, 0], mask=np.ones((2, 1)))
    with raises((2, 10, 3), (2, 10, 4)):
        cell.apply(params, carry, xs[..., :3], method="scan")
    with raises((2, 3), (2, 4)):
        cell.apply(params, carry, xs[:, 0, :3])
    with raises((2, 5), (2, size)):
        cell.carry_from_state(np.zeros((2, 5), np.float32))
    with pytest.raises(ValueError, match="initialize_carry"):
        cell.apply(params, (carry, carry), xs, method="scan")
