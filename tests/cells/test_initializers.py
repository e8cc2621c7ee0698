"""Initialisers as arguments."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from samu_jax import RNN, LRUCell, MinGRUCell, RealTime, RGLRUCell, RTUCell, SAMUCell, initializers

KEY = jax.random.key(0)
OF_MODES = {
    "kernel_init": ["wx1", "wx2"],
    "nu_log_init": ["nu_log"],
    "theta_log_init": ["theta_log"],
    "gamma_log_init": ["gamma_log"],
}
CELLS = {
    "samu": (
        functools.partial(SAMUCell, 4, 2, gamma="learned"),
        OF_MODES
        | {
            "direction_init": ["phase_direction", "radial_direction"],
            "amplitude_init": ["raw_phase_amplitude", "raw_radial_amplitude"],
        },
    ),
    "lru": (
        functools.partial(LRUCell, 4),
        OF_MODES | {"readout_init": ["c_real", "c_imaginary"], "skip_init": ["d"]},
    ),
    "rglru": (
        functools.partial(RGLRUCell, 4, 2),
        {"kernel_init": ["w"], "bias_init": ["b"], "a_param_init": ["a_param"]},
    ),
    "mingru": (
        functools.partial(MinGRUCell, 4),
        {
            "kernel_init": ["gate_kernel", "candidate_kernel"],
            "bias_init": ["gate_bias", "candidate_bias"],
        },
    ),
}


def start_of(cell):
    return cell.init(KEY, 4, method="parameters")["params"]


@pytest.mark.parametrize("name", CELLS)
def test_each_parameter_has_an_initializer_that_can_be_partitioned(name):
    make, parameters = CELLS[name]
    cell = make(**{k: nn.with_partitioning(nn.initializers.ones, (k,)) for k in parameters})
    init = RNN(RealTime(cell)).init
    specs = nn.get_partition_spec(jax.eval_shape(init, KEY, np.ones((2, 3, 4), np.float32)))
    found = {(spec[0], path[-1].key) for path, spec in jax.tree.leaves_with_path(specs)}
    assert found == {(k, name) for k, names in parameters.items() for name in names}


@pytest.mark.parametrize(
    ("cell", "checksum"),
    [
        (SAMUCell(4, 2), -105.18122),
        (LRUCell(4), 86.23163),
        (RGLRUCell(4, 2), -131.03765),
        (MinGRUCell(4), 89.55848),
    ],
    ids=CELLS,
)
def test_a_seed_starts_a_cell_where_it_did_in_stored_runs(cell, checksum):
    leaves = enumerate(jax.tree.leaves(start_of(cell)), 1)
    total = sum(i * np.float64(x).ravel() @ np.arange(1, x.size + 1) for i, x in leaves)
    assert total == pytest.approx(checksum, abs=1e-3)


@pytest.mark.parametrize(("low", "high"), [(0.3, 0.6), (0, 1), (1 - 1e-9, 1), (0, 1e-30)])
def test_rglrus_squared_decays_start_uniform_in_their_range(low, high):
    a_param = np.float64(start_of(RGLRUCell(2048, 2048, r_min=low, r_max=high))["a_param"])
    assert np.isfinite(a_param).all()
    squared = np.sort(1 / (1 + np.exp(a_param))) ** 2
    spread = 0.05 * (high**2 - low**2) + 1e-6
    np.testing.assert_allclose(squared, np.linspace(low**2, high**2, 2048), atol=spread)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RGLRUCell(4, r_min=0.9, r_max=0.5), "must be in order"),
        (lambda: RGLRUCell(4, r_min=0.5, a_param_init=initializers.a_param()), "r_min has no"),
        (lambda: LRUCell(4, r_max=0.5, nu_log_init=initializers.nu_log()), "initializers.nu_log"),
        (lambda: RTUCell(4, max_phase=1, theta_log_init=initializers.theta_log()), "max_phase has"),
        (lambda: SAMUCell(4, gamma_log_init=nn.initializers.zeros), "unless gamma is 'learned'"),
    ],
)
def test_a_setting_that_would_be_ignored_or_is_out_of_range_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
