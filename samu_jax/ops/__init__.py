"""The recurrences as pure functions.

Each checks its arguments, packs them into a `Scan`, and hands that to a back end.

Axis names, here and in the cells:

    *batch    any number of leading axes, or none
    time      tokens
    modes     complex modes (M); a state holds 2M reals, real parts first
    groups    controllers, each steering M / groups neighbouring modes
    width     real channels
"""

from samu_jax.ops.across_devices import sharded_samu_scan
from samu_jax.ops.backends import (
    IMPLEMENTATIONS,
    Backend,
    Implementation,
    Pallas,
    resolve_implementation,
)
from samu_jax.ops.real import real_scan, real_step
from samu_jax.ops.requests import Cell, Convolution, Scan, Workload
from samu_jax.ops.rglru import rglru_scan, rglru_step
from samu_jax.ops.samu import samu_scan, samu_step

__all__ = [
    "IMPLEMENTATIONS",
    "Backend",
    "Cell",
    "Convolution",
    "Implementation",
    "Pallas",
    "Scan",
    "Workload",
    "real_scan",
    "real_step",
    "resolve_implementation",
    "rglru_scan",
    "rglru_step",
    "samu_scan",
    "samu_step",
    "sharded_samu_scan",
]
