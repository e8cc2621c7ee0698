"""Profiles of cells whose behaviour is known."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from analysis.driven import CERTAIN, gated_cell, run, steered_cell
from harness import perturbed
from numpy.testing import assert_allclose

import samu_jax
from samu_jax import analysis

A = np.array([0.3, 0.8, 0.95])
NU, THETA = np.array([0.5, 0.1]), np.array([2.0, 0.05])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def profile_of(cell, params, xs, **keywords):
    params = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), params)
    return analysis.profile_cell(cell, {"params": params}, xs, **keywords)


@pytest.mark.parametrize("gate", ["rglru", "convex"])
def test_a_constant_gate_is_read_back(gate):
    cell, params = gated_cell(gate, A)
    profile = profile_of(cell, params, 2 * noise(64, 600, 3))
    assert_allclose(profile.spectrum, A, rtol=1e-5)
    assert_allclose(profile.dc_gain, run(cell, params, np.ones((1, 600, 3)))[0, -1] ** 2, rtol=1e-4)
    assert_allclose(
        profile.predicted_variance, 4 * analysis.stationary_variance(A, gate), rtol=0.04
    )
    assert_allclose(profile.measured_variance, profile.predicted_variance, rtol=0.08)


def test_slow_input_gives_more_variance_than_predicted():
    held = noise(64, 2, 3).repeat(300, axis=1)
    profile = profile_of(*gated_cell("rglru", A), held)
    excess = profile.measured_variance / profile.predicted_variance
    assert_allclose(excess, analysis.dc_power_gain(A), rtol=0.2)


@pytest.mark.parametrize(
    "cell",
    [
        samu_jax.SAMUCell(4, groups=2, control_scale=1.0, r_min=0.9),
        samu_jax.RGLRUCell(4),
        pytest.param(samu_jax.LRUCell(4), marks=pytest.mark.thorough),
        pytest.param(samu_jax.MinGRUCell(4), marks=pytest.mark.thorough),
    ],
    ids=lambda cell: type(cell).__name__,
)
def test_the_prediction_holds_on_short_padded_segments_of_noise_with_a_mean(cell):
    xs, flags = 1 + noise(1024, 24, 4), np.random.default_rng(1).random((2, 1024, 24))
    reset, mask = flags[0] < 0.15, flags[1] < 0.7
    params = cell.init(jax.random.key(0), cell.initialize_carry(None, (4,)), xs[0, 0])["params"]
    if isinstance(cell, samu_jax.SAMUCell):
        params = perturbed(params)
    xs[~mask] = np.nan
    profile = profile_of(cell, params, xs, reset=reset, mask=mask)
    assert_allclose(profile.measured_variance, profile.predicted_variance, rtol=0.08)
    assert len(profile.multipliers) == mask.sum()
    assert abs(profile.multipliers).min() > 0  # A reset is not part of the spectrum.


def test_samus_controls_and_their_effect_are_read_back():
    cell, params = steered_cell(NU, THETA, 0.4)
    params["raw_phase_amplitude"] = np.arctanh([0.25])
    constant = np.tile(np.float32([1, 0]), (2, 400, 1))
    selector = np.full((2, 400, 2), CERTAIN, np.float32)
    held = profile_of(cell, params, constant, selector=selector)
    assert_allclose(held.spectrum, np.exp(-NU * np.exp(0.2) + 1j * (THETA + 0.1)), rtol=1e-5)
    assert_allclose(held.time_scales, 1 / (NU * np.exp(0.2)), rtol=1e-4)
    settled = run(cell, params, constant, selector=selector)[0, -1].reshape(2, 2)
    assert_allclose(held.dc_gain, (settled**2).sum(axis=0), rtol=1e-4)
    assert (held.eta.use, held.delta.use) == (0, 0)

    selector[0] *= -1
    swung = profile_of(cell, params, constant, selector=selector)
    assert (swung.eta.use, swung.delta.use) == pytest.approx((1, 0.25), rel=1e-5)


def test_a_learned_gamma_scales_the_gain():
    params = {
        k: v for k, v in steered_cell(NU, THETA, 0)[1].items() if k.startswith(("nu", "th", "w"))
    }
    params["gamma_log"] = np.log([3.0, 0.1])
    cell = samu_jax.RTUCell(2, gamma="learned", activation_fn=None)
    constant = np.tile(np.float32([1, 0]), (1, 400, 1))
    profile, settled = profile_of(cell, params, constant), run(cell, params, constant)[0, -1]
    assert_allclose(profile.dc_gain, (settled.reshape(2, 2) ** 2).sum(axis=0), rtol=1e-4)
    assert profile.eta is None


def test_a_dense_cell_has_its_matrix_s_eigenvalues():
    cell, xs = nn.SimpleCell(2, activation_fn=lambda x: x), noise(3, 20, 2)
    turn = 0.9 * np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])
    params = {"i": {"kernel": np.eye(2), "bias": np.zeros(2)}, "h": {"kernel": turn}}
    profile = profile_of(cell, params, xs)
    assert_allclose(np.sort_complex(profile.spectrum), 0.9 * np.exp([-1j, 1j]), rtol=1e-5)
    states = nn.RNN(cell).apply({"params": {"cell": params}}, xs)
    assert_allclose(profile.measured_variance, states.var(axis=(0, 1)), rtol=1e-4)
    assert profile.predicted_variance is None


class TwoWays(nn.Module):
    @nn.compact
    def __call__(self, xs, lengths):
        forward, backward = samu_jax.MinGRUCell(3, name="a"), nn.OptimizedLSTMCell(2, name="b")
        layer = samu_jax.Bidirectional(samu_jax.RNN(forward), samu_jax.RNN(backward))
        return layer(3 * xs, seq_lengths=lengths)


def test_each_cell_of_a_model_is_profiled_on_what_reaches_it():
    xs, lengths = noise(4, 9, 2), np.array([9, 2, 5, 7])
    variables = TwoWays().init(jax.random.key(0), xs, lengths)
    profiles = analysis.profile_model(TwoWays(), variables, xs, lengths)
    is_real = np.arange(9) < lengths[:, None]
    variance = np.var(TwoWays().apply(variables, xs, lengths)[is_real], axis=0)
    assert list(profiles) == ["a", "b"]
    assert_allclose(profiles["a"].measured_variance, variance[:3], rtol=1e-4)
    assert_allclose(
        profiles["b"].measured_variance[2:], variance[3:], rtol=1e-4
    )  # After c comes h.

    with pytest.raises(ValueError, match="inside a transform"):
        analysis.profile_model(nn.remat(TwoWays)(), variables, xs, lengths)


class Chunks(nn.Module):
    @nn.compact
    def __call__(self, xs):
        cell = samu_jax.RealTime(samu_jax.RTUCell(2, name="traced"))
        carry, _ = cell.scan(cell.initialize_carry(None, xs[:, 0].shape), xs[:, :5])
        return cell.scan(carry, xs=xs[:, 5:])


def test_every_call_of_a_real_time_cell_is_profiled():
    xs = noise(1, 8, 2)
    profiles = analysis.profile_model(Chunks(), jax.jit(Chunks().init)(jax.random.key(0), xs), xs)
    assert {key: len(p.multipliers) for key, p in profiles.items()} == {"traced": 5, "traced#2": 3}
