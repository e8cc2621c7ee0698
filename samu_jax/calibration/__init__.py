"""Checks and times every implementation on this machine's GPU, so that `auto` can pick one."""

from samu_jax.calibration.campaign import calibrate
from samu_jax.ops import Workload
from samu_jax.ops.records import Trial

__all__ = ["Trial", "Workload", "calibrate"]
