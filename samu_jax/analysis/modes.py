"""Energy and gain of one of SAMU's modes, while its controls are held still.

::

    z[t] = exp(-nu exp(eta) + i (theta + delta)) z[t-1] + gamma w[t],  gamma^2 = 1 - exp(-2 nu)

Squares are of the modulus. With no controls these describe the RTU. Every function works
elementwise, and under `jit` and `grad`.
"""

import numpy as np

from samu_jax.analysis.numbers import Numbers, checked, library_of


def samu_impulse_energy(nu: Numbers, eta: Numbers = 0.0) -> Numbers:
    """The sum of |z|^2 over all time, after one input of 1.

    Gamma follows nu and not eta, so this is 1 only at eta = 0. A slow mode has about exp(-eta).

    >>> print(samu_impulse_energy(0.01), samu_impulse_energy(0.01, eta=0.5).round(3))
    1.0 0.61
    """
    nu, rate = _rates(nu, eta)
    return _lost(2 * nu) / _lost(2 * rate)


def samu_stationary_variance(nu: Numbers, eta: Numbers = 0.0) -> Numbers:
    """The variance at which z settles on white input of variance 1. It is the impulse energy."""
    return samu_impulse_energy(nu, eta)


def samu_one_step_leak(nu: Numbers, eta: Numbers = 0.0) -> Numbers:
    """The variance lost in one step, when z and w have variance 1. It has the sign of eta."""
    nu, rate = _rates(nu, eta)
    return _lost(2 * rate) - _lost(2 * nu)


def samu_variance_bounds(nu: Numbers, control_scale: Numbers) -> tuple[Numbers, Numbers]:
    """The least and the most variance on white input, under any controls that don't depend on it.

    Eta stays within half of `control_scale`, which in canonical SAMU is 1 / sqrt(modes).
    """
    most_eta = abs(checked("control_scale", control_scale)) / 2
    return samu_stationary_variance(nu, most_eta), samu_stationary_variance(nu, -most_eta)


def samu_power_gain(
    nu: Numbers, theta: Numbers, frequency: Numbers, eta: Numbers = 0.0, delta: Numbers = 0.0
) -> Numbers:
    """The |z|^2 at which the input exp(i frequency t) settles."""
    nu, rate = _rates(nu, eta)
    offset = checked("theta", theta) + checked("delta", delta) - checked("frequency", frequency)
    xp = library_of(rate, offset)
    # |1 - exp(-rate + i offset)|^2, in a form that a slow mode doesn't cancel
    distance = _lost(rate) ** 2 + 4 * xp.exp(-rate) * xp.sin(offset / 2) ** 2
    return _lost(2 * nu) / distance


def samu_dc_power_gain(
    nu: Numbers, theta: Numbers, eta: Numbers = 0.0, delta: Numbers = 0.0
) -> Numbers:
    """The |z|^2 at which a constant input of 1 settles. A mode that turns hardly sees it."""
    return samu_power_gain(nu, theta, 0.0, eta, delta)


def samu_peak_power_gain(nu: Numbers, eta: Numbers = 0.0) -> Numbers:
    """The gain at the mode's own frequency. At eta = 0 it is RG-LRU's DC gain for a = exp(-nu).

    >>> print(samu_peak_power_gain(-np.log(0.99)).round())
    199.0
    """
    return samu_power_gain(nu, 0.0, 0.0, eta)


def _rates(nu: Numbers, eta: Numbers) -> tuple[Numbers, Numbers]:
    """The base decay rate, and the steered one."""
    nu = checked("nu", nu, "positive and finite", lambda nu: (nu > 0) & (nu < np.inf))
    eta = checked("eta", eta)
    return nu, nu * library_of(eta).exp(eta)


def _lost(rate: Numbers) -> Numbers:
    return -library_of(rate).expm1(-rate)
