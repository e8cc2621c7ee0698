import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import XLA_IMPLEMENTATIONS, assert_close, perturbed
from recurrentgemma.jax.layers import RGLRU

from samu_jax import RGLRUCell

RNG = np.random.default_rng(0)
XS, WEIGHTS = RNG.normal(size=(2, 3, 9, 8)).astype(np.float32)
CACHE = RNG.normal(size=(3, 8)).astype(np.float32)
# A fresh sequence, two packed ones, and one that continues from the cache.
POSITIONS = np.array([range(9), [*range(5), *range(4)], range(20, 29)], np.int32)
LAYER = RGLRU(width=8, num_heads=2)


@functools.cache
def their_weights():
    return jax.jit(LAYER.init)(jax.random.key(0), XS, POSITIONS)


@functools.partial(jax.jit, static_argnums=0)
def values_and_gradients(run, params):
    outputs, pull_back = jax.vjp(run, params, XS, CACHE)
    return outputs, pull_back((WEIGHTS, WEIGHTS[:, 0]))


def theirs(params, xs, cache):
    return LAYER.apply(params, xs, POSITIONS, cache)


def ours(implementation, params, xs, cache):
    cell = RGLRUCell(8, 2, implementation=implementation)
    carry = cell.carry_from_state(cache)
    carry, ys = cell.apply(params, carry, xs, reset=POSITIONS == 0, method="scan")
    return ys, cell.state_of(carry)


@pytest.mark.parametrize("implementation", XLA_IMPLEMENTATIONS)
def test_it_matches_recurrentgemma_on_its_weights(implementation):
    params = perturbed(their_weights())
    actual = values_and_gradients(functools.partial(ours, implementation), params)
    assert_close(actual, values_and_gradients(theirs, params), 1e-4)


def test_the_square_roots_slope_is_clipped_as_recurrentgemmas_is():
    params = perturbed(their_weights())
    params["params"]["a_param"][:] = -30  # 1 - a^2 is near 1e-12, where the true slope is 5e5.
    actual, expected = (
        1e10 * values_and_gradients(run, params)[1][0]["params"]["a_param"]
        for run in (functools.partial(ours, "xla"), theirs)
    )
    assert abs(expected).max() > 1
    assert_close(actual, expected, 1e-4)


def test_a_fresh_carry_starts_a_segment_and_a_given_state_does_not():
    cell, params, zeros = RGLRUCell(8, 2), their_weights(), np.zeros_like(CACHE)
    for carry, position in (
        (cell.initialize_carry(None, (3, 8)), 0),
        (cell.carry_from_state(zeros), 1),
    ):
        expected, _ = LAYER.apply(params, XS[:, :1], np.full((3, 1), position), zeros)
        assert_close(cell.apply(params, carry, XS[:, 0])[1], expected[:, 0], 1e-4)


def test_the_parameters_start_as_recurrentgemmas_do():
    cell, x = RGLRUCell(2048, 16), jnp.ones((1, 1, 2048))
    actual = jax.jit(cell.init)(jax.random.key(0), cell.initialize_carry(None, (1, 2048)), x[:, 0])
    expected = jax.jit(RGLRU(2048, 16).init)(jax.random.key(1), x, jnp.zeros((1, 1), int))
    assert jax.tree.map(jnp.shape, actual) == jax.tree.map(jnp.shape, expected)
    quantiles = functools.partial(jax.tree.map, lambda x: np.quantile(x, [0.1, 0.5, 0.9]))
    assert_close(quantiles(actual), quantiles(expected), 0.05)


def test_blocks_must_divide_the_features():
    with pytest.raises(ValueError, match="num_blocks is 3, but must divide the 8"):
        RGLRUCell(8, 3)
