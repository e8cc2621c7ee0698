"""The recurrences as pure functions.

Axis names, here and in the cells:

    *batch    any number of leading axes, or none
    time      tokens
    modes     complex modes (M); a state holds 2M reals, real parts first
    groups    controllers, each steering M / groups neighbouring modes
    width     real channels
"""

from samu_jax.ops.dispatch import IMPLEMENTATIONS, Implementation, resolve_implementation
from samu_jax.ops.real import real_scan, real_step
from samu_jax.ops.samu import samu_scan, samu_step

__all__ = [
    "IMPLEMENTATIONS",
    "Implementation",
    "real_scan",
    "real_step",
    "resolve_implementation",
    "samu_scan",
    "samu_step",
]
