"""Mosaic GPU kernels for linear recurrences. They need jax 0.11 or later, and nothing else.

Call them through `samu_jax.ops`, which checks the arguments.
"""

from samu_kernels.samu import samu_scan

__all__ = ["samu_scan"]
