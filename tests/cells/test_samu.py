import functools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from harness import assert_close, perturbed

from samu_jax import RTUCell, SAMUCell

RNG = np.random.default_rng(0)
XS, SELECTOR = (RNG.normal(size=(2, 12, n)).astype(np.float32) for n in (3, 5))


def init(cell, **sides):
    init = jax.jit(functools.partial(cell.init, method="scan"))
    return init(jax.random.key(0), cell.initialize_carry(None, (2, 3)), XS, **sides)["params"]


def run(cell, params, xs=XS, **keywords):
    carry = cell.initialize_carry(None, (2, 3))
    return cell.apply({"params": params}, carry, xs, **keywords, method="scan")[1]


@pytest.mark.parametrize(
    ("cell", "sides"),
    [
        (SAMUCell(6), {}),
        (SAMUCell(6, 2), {"selector": SELECTOR}),
        (SAMUCell(6, 6, control_scale=1.5), {}),
        (SAMUCell(6, gamma="learned"), {}),
        (RTUCell(6), {}),
    ],
    ids=["canonical", "selector", "a group for each mode", "learned gamma", "rtu"],
)
def test_values_and_every_gradient_match_the_oracle(cell, sides, strict):
    cell = cell.clone(activation_fn=None)
    params, rng = perturbed(init(cell, **sides)), np.random.default_rng(1)
    flags = {"reset": rng.random((2, 12)) < 0.2, "mask": rng.random((2, 12)) < 0.8}
    weights = rng.normal(size=(2, 12, 12)).astype(np.float32)
    scale = getattr(cell, "control_scale", None)

    def expected(**changed):
        return oracle.samu_cell(params | changed, XS, control_scale=scale, **sides, **flags)[0]

    @jax.jit
    def actual(params):
        ys, pull_back = jax.vjp(lambda p: run(cell, p, **sides, **flags), params)
        return ys, pull_back(weights)[0]

    ys, gradients = actual(params)
    assert_close(ys, expected())
    for name, value in params.items():
        slopes = [
            oracle.directional_derivative(
                lambda x, name=name: np.vdot(expected(**{name: x}), weights), [value], [direction]
            )
            for direction in np.eye(value.size).reshape(-1, *value.shape)
        ]
        assert_close(gradients[name], np.reshape(slopes, value.shape))


def test_the_parameters_and_their_starts():
    cell = SAMUCell(4000, 2, r_min=0.4, r_max=0.9, max_phase=1.5)
    params = init(cell, selector=SELECTOR)
    assert jax.tree.map(jnp.shape, params) == {
        "nu_log": (4000,),
        "theta_log": (4000,),
        "wx1": (3, 4000),
        "wx2": (3, 4000),
        "phase_direction": (6, 2),
        "radial_direction": (6, 2),
        "raw_phase_amplitude": (2,),
        "raw_radial_amplitude": (2,),
    }
    quantiles = np.linspace(0, 1, 5)
    squared_radius, theta = np.exp(-2 * np.exp(params["nu_log"])), np.exp(params["theta_log"])
    assert_close(np.quantile(squared_radius, quantiles), 0.16 + 0.65 * quantiles, 0.03)
    assert_close(np.quantile(theta, quantiles), 1.5 * quantiles, 0.03)
    assert np.var(params["wx1"]) == pytest.approx(1 / 3, rel=0.05)


def test_a_new_cell_is_the_rtu_and_its_amplitudes_still_learn():
    cell = SAMUCell(6)
    params = init(cell)
    shared = {name: params[name] for name in init(RTUCell(6))}
    assert_close(run(cell, params), np.maximum(oracle.samu_cell(shared, XS)[0], 0))
    gradients = jax.jit(jax.grad(lambda p: run(cell, p).sum()))(params)
    assert abs(gradients["raw_phase_amplitude"][0]) > 1e-3
    assert abs(gradients["raw_radial_amplitude"][0]) > 1e-3


def test_a_learned_gamma_starts_at_the_derived_one():
    learned, derived = SAMUCell(6, gamma="learned"), SAMUCell(6)
    params = init(learned)
    assert_close(run(learned, params), run(derived, params))


def test_gamma_is_right_for_a_very_slow_mode():
    cell = RTUCell(2, activation_fn=None)
    nu = np.array([1e-6, 1e-8])
    params = init(cell) | {"nu_log": np.log(nu).astype(np.float32), "wx1": jnp.ones((3, 2))}
    first = run(cell, params, jnp.ones_like(XS))[0, 0, :2]
    np.testing.assert_allclose(first, 3 * (np.sqrt(2 * nu) + 1e-8), rtol=1e-5)


def test_a_zero_direction_has_finite_gradients():
    cell = SAMUCell(6)
    params = perturbed(init(cell))
    params["phase_direction"][:] = 0
    gradients = jax.jit(jax.grad(lambda p: run(cell, p).sum()))(params)
    assert all(np.isfinite(x).all() for x in gradients.values())


def test_padding_is_zero_under_any_activation():
    cell, mask = SAMUCell(6, activation_fn=jax.nn.sigmoid), np.eye(2, 12, dtype=bool)
    ys = run(cell, init(cell), mask=mask)
    assert ys[mask].all()
    assert not ys[~mask].any()


def test_a_selector_of_the_wrong_shape_is_named():
    cell = SAMUCell(6)
    with pytest.raises(ValueError, match=r"selector.*\(1, 12, 5\).*\(2, 12, 5\)"):
        run(cell, init(cell), selector=SELECTOR[:1])
    with pytest.raises(ValueError, match=r"selector.*\(2, 12, 3\).*\(2, 12, 5\)"):
        run(cell, init(cell, selector=SELECTOR))


@pytest.mark.parametrize(
    "settings",
    [{"modes": 0}, {"groups": 4}, {"r_max": 1.5}, {"r_min": 1}, {"max_phase": 0}, {"gamma": "x"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SAMUCell(**{"modes": 6} | settings)


@pytest.mark.parametrize(("r_min", "r_max"), [(0, 1e-4), (1 - 1e-9, 1), (0.9, 0.9)])
def test_a_very_small_or_thin_ring_starts_on_the_ring(r_min, r_max):
    nu_log = init(RTUCell(256, r_min=r_min, r_max=r_max))["nu_log"]
    radius = np.exp(-np.exp(oracle.f64(nu_log)))
    assert np.isfinite(nu_log).all()
    assert r_min - 1e-7 <= radius.min() <= radius.max() <= r_max + 1e-7


def test_the_rtu_takes_no_selector():
    with pytest.raises(TypeError, match="RTUCell takes no selector"):
        init(RTUCell(6), selector=SELECTOR)


def test_a_time_scale_starts_three_modes_in_four_turning_and_one_holding():
    cell = SAMUCell(400, time_scale=800)
    x = np.ones((1, 2), np.float32)
    params = jax.jit(cell.init)(jax.random.key(0), cell.initialize_carry(None, x.shape), x)[
        "params"
    ]
    lasts, phases = (
        np.exp(-params["nu_log"]).reshape(-1, 4),
        np.exp(params["theta_log"]).reshape(-1, 4),
    )
    quartiles = [0, 0.5, 1]
    np.testing.assert_allclose(np.quantile(lasts[:, :3], quartiles), [100, 283, 800], rtol=0.2)
    np.testing.assert_allclose(np.quantile(lasts[:, 3], quartiles), [800, 2263, 6400], rtol=0.2)
    assert 800 * phases[:, 3].max() < 1 < 3 < phases[:, :3].max() < np.pi
    with pytest.raises(ValueError, match="r_min has no effect beside time_scale"):
        SAMUCell(4, time_scale=10, r_min=0.5)
