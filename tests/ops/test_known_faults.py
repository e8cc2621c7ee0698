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
    for_one_tile,
    is_interpreted,
    lanes,
    random_problem,
    scalar_scan,
    scan_of,
)

from samu_jax import ops

pytestmark = pytest.mark.usefixtures("strict")


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_zero_decay(recurrence, implementation):
    # Nothing is written until the last three tokens, which lie across the edge of a tile.
    write, (width, groups) = np.float32([0] * 6 + [1] * 3), lanes(implementation)
    if recurrence == "real":
        scan = lambda decay: scalar_scan("real", implementation, decay, write)[0]  # noqa: E731
        point, slopes = jnp.array([0.5] * 7 + [0, 0.5]), [0, 0.5, 1]
    else:  # SAMU reaches zero by underflow, at a large eta. da/deta is a log(a).

        def scan(eta):
            writes = np.outer(write, np.repeat(np.float32([1, 0]), width))
            eta, one = jnp.tile(eta[:, None], groups), jnp.ones(width)
            arguments = writes, eta, jnp.zeros_like(eta), one, 0 * one
            return ops.samu_scan(*arguments, implementation=implementation)[0][:, 0]

        point = jnp.log(jnp.array([np.log(2)] * 7 + [1e4, np.log(2)]))
        slopes = [0, 0, 0.5 * np.log(0.5)]
    states, pull_back = jax.vjp(scan, point)
    assert_close(states, np.array([0] * 6 + [1, 1, 1.5]))
    assert_close(pull_back(np.eye(9, dtype=np.float32)[8]), np.array([0] * 6 + slopes))


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_packing(recurrence, implementation):
    reset = [1, 0, 0, 1, 0] * 2
    states, _ = scalar_scan(recurrence, implementation, [0.5] * 10, [1] * 10, reset=reset)
    assert_close(states, np.array([1, 1.5, 1.75, 1, 1.5] * 2))


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_a_reset_by_a_chunk_edge(recurrence, implementation):
    # In chunks or tiles of 8.
    time, places = (
        (20, (0, 7, 8, 9)) if is_interpreted(implementation) else (40, (0, 7, 8, 9, 31, 32, 33))
    )

    @jax.jit
    def after_reset(initial, write, reset):
        def rest(initial, write):
            states, _ = scan(write=write, initial=initial, reset=reset)
            states = jnp.where(jnp.cumsum(reset) > 0, states, 0)
            return states.sum(), states

        return jax.grad(rest, (0, 1), has_aux=True)(initial, write)

    scan = functools.partial(scalar_scan, recurrence, implementation, np.full(time, 0.9))
    for place in places:
        (d_initial, d_write), states = after_reset(7.0, np.ones(time), np.arange(time) == place)
        assert_close(states[place:], np.cumsum(0.9 ** np.arange(time - place)))
        assert d_initial == 0
        assert not d_write[:place].any()
        assert d_write[place:].all()


@back_ends()
def test_a_reset_drops_a_state_that_is_not_finite(recurrence, implementation):
    clean = random_problem(recurrence, 1, 19, *lanes(implementation))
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

    plain = random_problem(recurrence, 2, 9, *lanes(implementation))
    mask = np.pad(np.ones((2, 9), bool), [(0, 0), padding])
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
    shape = lanes(implementation)
    implementation = implementation if time > 1 else for_one_tile(implementation)
    problem = random_problem(recurrence, 2, time, *shape, resets=0.5, padding=1.0)
    problem.operands[-1][0, 0] = np.inf
    (_, final), gradients = problem.solve(implementation)
    np.testing.assert_array_equal(final, problem.operands[-1])
    np.testing.assert_array_equal(gradients[-1], problem.cotangents[1])
    assert not any(x.any() for x in gradients[:-1])


@back_ends(recurrences=PLAIN_RECURRENCES)
def test_a_slow_decay_survives_bfloat16(recurrence, implementation):
    """bfloat16 rounds 0.999 to 1, which shows by a hundredth within ten tokens."""
    time, (width, groups) = 24 if is_interpreted(implementation) else 1000, lanes(implementation)
    if recurrence == "real":
        transition = (jnp.full((time, width), 0.999),)
    else:
        still, nu = jnp.zeros((time, groups), jnp.bfloat16), -jnp.log(jnp.full(width, 0.999))
        transition, width = (still, still, nu, 0 * nu), 2 * width
    write, initial = jnp.zeros((time, width), jnp.bfloat16), jnp.ones(width, jnp.bfloat16)
    states, final = scan_of(recurrence, implementation)(write, *transition, initial)
    assert (states.dtype, final.dtype) == (jnp.bfloat16, jnp.float32)
    assert final[0] == pytest.approx(0.999**time, abs=1e-7 * time)


@back_ends(recurrences=["rglru"])
def test_extreme_gates_and_decays(recurrence, implementation):
    problem = random_problem(recurrence, 1, 27, max(27, lanes(implementation)[0]), resets=0.1)
    _, input_logits, a_logits, a_param, _ = problem.operands
    extremes = np.meshgrid([-50, 0, 50], [-50, 0, 50], [-30, 0, 30])
    input_logits[:], a_logits[:], a_param[:] = (np.resize(x, len(a_param)) for x in extremes)
    problem.check(implementation)


@back_ends(recurrences=["rglru"])
def test_the_input_gain_of_a_slow_decay_does_not_cancel(recurrence, implementation):
    a_param, zeros = np.linspace(-20, 0, 128, dtype=np.float32), np.zeros((9, 128), np.float32)
    x = np.concatenate([zeros[1:], 2 + zeros[:1]])
    _, final = ops.rglru_scan(x, zeros, zeros, a_param, zeros[0], implementation=implementation)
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
