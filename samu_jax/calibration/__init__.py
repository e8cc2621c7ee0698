"""Checks and times every implementation on this machine's GPU, so that `auto` can pick one."""

from samu_jax.calibration.campaign import calibrate, calibrate_if_new
from samu_jax.ops import Workload
from samu_jax.ops.records import Trial

__all__ = ["Trial", "Workload", "calibrate", "calibrate_if_new"]
