"""What a recurrence does to its input: in theory, and in a trained cell on its own data.

`samu_jax.analysis.plots` draws the profiles. It is not imported here, since it loads Matplotlib.
"""

from samu_jax.analysis.gates import (
    dc_power_gain,
    impulse_energy,
    one_step_leak,
    stationary_variance,
    time_scale,
    varying_gate_bound,
)
from samu_jax.analysis.modes import (
    samu_dc_power_gain,
    samu_impulse_energy,
    samu_one_step_leak,
    samu_peak_power_gain,
    samu_power_gain,
    samu_stationary_variance,
    samu_variance_bounds,
)
from samu_jax.analysis.profiles import Control, Profile, profile_cell, profile_model

__all__ = [
    "Control",
    "Profile",
    "dc_power_gain",
    "impulse_energy",
    "one_step_leak",
    "profile_cell",
    "profile_model",
    "samu_dc_power_gain",
    "samu_impulse_energy",
    "samu_one_step_leak",
    "samu_peak_power_gain",
    "samu_power_gain",
    "samu_stationary_variance",
    "samu_variance_bounds",
    "stationary_variance",
    "time_scale",
    "varying_gate_bound",
]
