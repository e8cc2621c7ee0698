"""Faults that users have met in similar libraries, each with its right result."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import (
    PLAIN_RECURRENCES,
    XLA_IMPLEMENTATIONS,
    assert_close,
    back_ends,
    random_problem,
    scalar_scan,
    scan_of,
)

from samu_jax import ops

pytestmark = pytest.mark.usefixtures("strict")


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_zero_decay(recurrence, implementation):
    decay = jnp.array([0.5, 0, 0.5])
    if recurrence == "real":
        scan = lambda decay: scalar_scan("real", implementation, decay, np.ones(3))[0]  # noqa: E731
        point, slopes = decay, [0, 0.5, 1]
    else:  # SAMU reaches zero by underflow, at a large eta. da/deta is a log(a).

        def scan(eta):
            write, one = jnp.tile(jnp.array([[1.0, 0]]), (3, 1)), jnp.ones(1)
            arguments = write, eta[:, None], jnp.zeros((3, 1)), one, 0 * one
            return ops.samu_scan(*arguments, implementation=implementation)[0][:, 0]

        point, slopes = jnp.log(jnp.array([np.log(2), 1e4, np.log(2)])), [0, 0, 0.5 * np.log(0.5)]
    assert_close(scan(point), np.array([1, 1, 1.5]))
    assert_close(jax.grad(lambda x: scan(x)[2])(point), np.array(slopes))


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_packing(recurrence, implementation):
    states, _ = scalar_scan(recurrence, implementation, [0.5] * 5, [1] * 5, reset=[1, 0, 0, 1, 0])
    assert_close(states, np.array([1, 1.5, 1.75, 1, 1.5]))


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_a_reset_by_a_chunk_edge(recurrence, implementation):
    time = 40  # In chunks or tiles of 8.

    @jax.jit
    def after_reset(initial, write, reset):
        def rest(initial, write):
            states, _ = scan(write=write, initial=initial, reset=reset)
            states = jnp.where(jnp.cumsum(reset) > 0, states, 0)
            return states.sum(), states

        return jax.grad(rest, (0, 1), has_aux=True)(initial, write)

    scan = functools.partial(scalar_scan, recurrence, implementation, np.full(time, 0.9))
    for place in (0, 7, 8, 9, 31, 32, 33):
        (d_initial, d_write), states = after_reset(7.0, np.ones(time), np.arange(time) == place)
        assert_close(states[place:], np.cumsum(0.9 ** np.arange(time - place)))
        assert d_initial == 0
        assert not d_write[:place].any()
        assert d_write[place:].all()


@back_ends()
def test_a_reset_drops_a_state_that_is_not_finite(recurrence, implementation):
    clean = random_problem(recurrence, 1, 19, 4, 2)
    clean.mask, clean.reset = np.arange(19)[None] >= 9, np.arange(19)[None] == 9
    poison = np.full_like(clean.operands[-1], np.nan)
    poisoned = dataclasses.replace(clean, operands=(*clean.operands[:-1], poison))
    assert_close(poisoned.solve(implementation), clean.expected())

    clean.reset = np.arange(19)[None] == 13
    clean.operands[0][0, 10] = np.inf
    (states, final), _ = clean.solve(implementation)
    chex.assert_tree_all_finite((states[:, 13:], final))


@back_ends()
@pytest.mark.parametrize("filler", [1e6, np.nan])
@pytest.mark.parametrize("padding", [(2, 0), (0, 2)], ids=["left", "right"])
def test_padding(recurrence, implementation, filler, padding):
    def pad(x, value):
        if x.ndim < 3:
            return x
        return np.pad(x, [(0, 0), padding, (0, 0)], constant_values=value).astype(x.dtype)

    plain = random_problem(recurrence, 2, 6, 4, 2)
    mask = np.pad(np.ones((2, 6), bool), [(0, 0), padding])
    operands, cotangents = jax.tree.map(
        lambda x: pad(x, filler), (plain.operands, plain.cotangents)
    )
    padded = dataclasses.replace(
        plain, operands=operands, cotangents=cotangents, mask=mask, reset=~mask
    )
    results = padded.solve(implementation)
    assert_close(results, jax.tree.map(lambda x: pad(x, 0), plain.expected()))
    assert not any(x[~mask].any() for x in jax.tree.leaves(results) if x.ndim == 3)


@back_ends()
@pytest.mark.parametrize("time", [1, 19])
def test_a_sequence_of_padding_alone_keeps_its_state_exactly(recurrence, implementation, time):
    problem = random_problem(recurrence, 2, time, 4, 2, resets=0.5, padding=1.0)
    problem.operands[-1][0, 0] = np.inf
    (_, final), gradients = problem.solve(implementation)
    np.testing.assert_array_equal(final, problem.operands[-1])
    np.testing.assert_array_equal(gradients[-1], problem.cotangents[1])
    assert not any(x.any() for x in gradients[:-1])


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_a_slow_decay_survives_bfloat16(recurrence, implementation):
    write, initial = jnp.zeros((1000, 2), jnp.bfloat16), jnp.array([1, 0], jnp.bfloat16)
    if recurrence == "real":
        transition = (jnp.full((1000, 2), 0.999),)
    else:
        still = jnp.zeros((1000, 1), jnp.bfloat16)
        transition = still, still, -jnp.log(jnp.array([0.999])), jnp.zeros(1)
    states, final = scan_of(recurrence, implementation)(write, *transition, initial)
    assert (states.dtype, final.dtype) == (jnp.bfloat16, jnp.float32)
    assert final[0] == pytest.approx(0.999**1000, abs=1e-4)


@back_ends(recurrences=["rglru"])
def test_extreme_gates_and_decays(recurrence, implementation):
    problem = random_problem(recurrence, 1, 27, 27, resets=0.1)
    _, input_logits, a_logits, a_param, _ = problem.operands
    extremes = np.meshgrid([-50, 0, 50], [-50, 0, 50], [-30, 0, 30])
    input_logits[:], a_logits[:], a_param[:] = (x.ravel() for x in extremes)
    problem.check(implementation)


@back_ends(recurrences=["rglru"])
def test_the_input_gain_of_a_slow_decay_does_not_cancel(recurrence, implementation):
    a_param, zeros = np.linspace(-20, 0, 41, dtype=np.float32), np.zeros((1, 41), np.float32)
    _, final = ops.rglru_scan(
        2 + zeros, zeros, zeros, a_param, zeros[0], implementation=implementation
    )
    expected = np.sqrt(-np.expm1(-8 * np.logaddexp(0, a_param.astype(float))))
    np.testing.assert_allclose(final, expected, rtol=1e-5)


@back_ends(kernels=False, recurrences=PLAIN_RECURRENCES)
def test_forward_mode_and_higher_orders(recurrence, implementation):
    def final(a):  # a ** 3
        return scalar_scan(recurrence, implementation, jnp.full(3, a), np.zeros(3), 1.0)[1]

    def slope(a):
        return jax.jvp(final, (a,), (1.0,))[1]

    @jax.jit
    def derivatives(a):
        outer_and_inner = [(d, f) for d in (jax.jacfwd, jax.grad) for f in (slope, jax.grad(final))]
        return slope(a), [d(f)(a) for d, f in outer_and_inner]

    assert_close(derivatives(0.5), (0.75, [3.0] * 4))


@back_ends(kernels=False)
def test_forward_mode_is_the_transpose_of_the_oracles_gradient(recurrence, implementation):
    problem = random_problem(recurrence, 2, 13, 4, 2, resets=0.2, padding=0.2)
    direction = random_problem(recurrence, 2, 13, 4, 2, seed=1).operands
    scan = functools.partial(
        scan_of(recurrence, implementation), reset=problem.reset, mask=problem.mask
    )
    tangents = jax.jit(lambda *x: jax.jvp(scan, *x)[1])(problem.operands, direction)
    expected = sum(map(np.vdot, problem.expected()[1], direction))
    assert sum(map(np.vdot, tangents, problem.cotangents)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("implementation", XLA_IMPLEMENTATIONS)
@pytest.mark.parametrize("recurrence", ["samu", "real"])
def test_rematerialisation(recurrence, implementation):
    problem = random_problem(recurrence, 2, 13, 4, 2)
    scan = jax.checkpoint(scan_of(recurrence, implementation))
    gradients = jax.jit(lambda *x: jax.vjp(scan, *x)[1](problem.cotangents))(*problem.operands)
    assert_close(gradients, problem.expected()[1])


def test_the_compressed_scan_keeps_its_phase_over_a_million_tokens():
    """With padding, C is no power of two, and a plain C * theta is tenths of a radian off."""
    time, rng = 2**20 + 77, np.random.default_rng(0)
    theta, mask = rng.uniform(1, 6.3, 4).astype(np.float32), rng.random(time) < 0.9
    delta = rng.uniform(0, 0.2, (time, 1)).astype(np.float32)
    eta, nu = np.zeros_like(delta), np.full(4, 1e-6, np.float32)
    initial = np.repeat(np.float32([1, 0]), 4)
    write = np.zeros((time, 8), np.float32)
    _, final = ops.samu_scan(write, eta, delta, nu, theta, initial, None, mask, "associative")

    angle = mask.sum() * theta.astype(float) + delta[mask].astype(float).sum()
    expected = np.exp(-1e-6 * mask.sum() + 1j * angle)
    assert_close(final, np.concatenate([expected.real, expected.imag]), 2e-3)
