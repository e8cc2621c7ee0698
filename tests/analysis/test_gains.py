"""The formulas, against what the cells themselves do with impulses, noise and constants."""

import jax
import numpy as np
import pytest
from analysis.driven import gated_cell, modes_on, run, switched
from numpy.testing import assert_allclose

from samu_jax import analysis

A = np.array([0.1, 0.5, 0.9, 0.99])
NU, THETA = np.array([1.0, 0.1, 0.02]), np.array([2.0, 0.5, 0.05])
SETTLED = 1500  # Steps, after which the slowest of these has forgotten its start

both_gates = pytest.mark.parametrize("gate", ["rglru", "convex"])
held_controls = pytest.mark.parametrize("sign", [-1, 0, 1])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def complex_noise(*shape, seed=0):
    return noise(*shape, 2, seed=seed) @ [1, 1j] / np.sqrt(2)


@both_gates
def test_an_impulse_leaves_its_energy(gate):
    impulse = np.zeros((1, SETTLED, len(A)))
    impulse[:, 0] = 1
    hs = run(*gated_cell(gate, A), impulse)[0]
    assert_allclose(analysis.impulse_energy(A, gate), (hs**2).sum(axis=0), rtol=1e-4)
    assert_allclose(hs[10] / hs[0], np.exp(-10 / analysis.time_scale(A)), rtol=1e-4)


@both_gates
def test_white_noise_settles_at_the_stationary_variance(gate):
    hs = run(*gated_cell(gate, A), noise(512, SETTLED, len(A)))[:, 500:]
    assert_allclose(analysis.stationary_variance(A, gate), hs.var(axis=(0, 1)), rtol=0.06)


@both_gates
def test_a_constant_settles_at_the_dc_gain(gate):
    hs = run(*gated_cell(gate, A), np.ones((1, SETTLED, len(A))))
    assert_allclose(analysis.dc_power_gain(A, gate), hs[0, -1] ** 2, rtol=1e-4)


@both_gates
def test_one_step_leaks_variance(gate):
    # Every pairing of ±1 with ±1: a state and an input of variance 1, exactly uncorrelated
    state, us = (np.outer(signs, np.ones(len(A))) for signs in ([1, 1, -1, -1], [1, -1, 1, -1]))
    hs = run(*gated_cell(gate, A), us[:, None], state)
    assert_allclose(analysis.one_step_leak(A, gate), 1 - hs.var(axis=(0, 1)), atol=1e-6)


def test_rglru_keeps_unit_variance_on_any_gate_path():
    path = np.random.default_rng(1).uniform(0.05, 0.95, 60)
    hs = switched("rglru", path, noise(8192, 60))
    assert_allclose(hs[:, 20:].var(axis=0), analysis.stationary_variance(path[20:]), rtol=0.07)


@both_gates
def test_independent_gates_keep_within_the_bound_and_slow_ones_need_not(gate):
    bound = analysis.varying_gate_bound(np.mean([0.5, 0.99]), gate)

    def gain(gates):
        return (switched(gate, gates, 1.0)[:, 100:] ** 2).mean()

    independent = gain(np.random.default_rng(0).choice([0.5, 0.99], (8, 4000)))
    slow = gain(np.tile(np.repeat([0.5, 0.99], 2000), (8, 1)))
    if gate == "convex":
        assert_allclose([independent, slow], bound, rtol=1e-4)
    else:
        assert 0.5 * bound < independent < bound < 0.1 * slow
        assert gain(np.full((8, 4000), 0.745)) == pytest.approx(bound, rel=1e-4)


@held_controls
def test_a_mode_on_an_impulse_and_on_noise(sign):
    impulse = np.eye(1, SETTLED)
    energy = (abs(modes_on(NU, THETA, impulse, sign)[0]) ** 2).sum(axis=0)
    assert_allclose(analysis.samu_impulse_energy(NU, sign / 2), energy, rtol=1e-4)
    variance = modes_on(NU, THETA, complex_noise(256, SETTLED), sign)[:, 500:].var(axis=(0, 1))
    assert_allclose(analysis.samu_stationary_variance(NU, sign / 2), variance, rtol=0.06)


@held_controls
def test_a_mode_on_constants_and_tones(sign):
    eta, delta = sign / 2, sign
    frequencies = np.array([0, 0.3, *(THETA + delta)])
    tones = np.exp(1j * frequencies[:, None] * np.arange(SETTLED))
    gains = abs(modes_on(NU, THETA, tones, sign)[:, -1]) ** 2
    predicted = analysis.samu_power_gain(NU, THETA, frequencies[:, None], eta, delta)
    assert_allclose(predicted, gains, rtol=1e-3)
    assert_allclose(analysis.samu_dc_power_gain(NU, THETA, eta, delta), gains[0], rtol=1e-3)
    assert_allclose(analysis.samu_peak_power_gain(NU, eta), np.diag(gains[2:]), rtol=1e-3)


@held_controls
def test_a_mode_leaks_in_one_step(sign):
    state, ws = np.outer([1, 1, -1, -1], np.ones(len(NU))) + 0j, np.array([[1], [-1], [1], [-1]])
    variance = modes_on(NU, THETA, ws, sign, state=state).var(axis=(0, 1))
    assert_allclose(analysis.samu_one_step_leak(NU, sign / 2), 1 - variance, atol=1e-6)


def test_a_switching_controller_sweeps_the_variance_between_its_bounds():
    signs = np.repeat([1, -1, 1, 0, -1, 1], [400, 400, 3, 20, 7, 30])[:, None]
    variance = modes_on(NU, THETA, complex_noise(4096, len(signs)), signs, 0.8)[:, 300:].var(axis=0)
    low, high = analysis.samu_variance_bounds(NU, 0.8)
    assert_allclose([variance.min(axis=0), variance.max(axis=0)], [low, high], rtol=0.07)


def test_very_slow_modes_lose_no_precision():
    assert analysis.samu_peak_power_gain(1e-12) == pytest.approx(2e12, rel=1e-9)
    assert analysis.samu_stationary_variance(1e-15, 0.5) == pytest.approx(np.exp(-0.5), rel=1e-9)


def test_the_formulas_can_be_differentiated():
    assert jax.jit(jax.grad(analysis.dc_power_gain))(0.5) == pytest.approx(2 / 0.5**2)
    by_eta = jax.jit(jax.grad(analysis.samu_stationary_variance, argnums=1))(1e-4, 0.0)
    assert by_eta == pytest.approx(-1, rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.dc_power_gain([0.5, 1.0]), "a holds 1.0"),
        (lambda: analysis.impulse_energy(np.nan), "a holds nan"),
        (lambda: analysis.time_scale(0.5j), "complex"),
        (lambda: analysis.one_step_leak(0.5, "gru"), "gate is 'gru'"),
        (lambda: analysis.samu_peak_power_gain(0.0), "nu holds 0.0"),
    ],
)
def test_a_value_with_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
