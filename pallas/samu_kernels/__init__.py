"""GPU kernels for linear recurrences. They stand on JAX, and know nothing of Flax.

`scans` prepares the operands and joins a back end's two passes into a differentiable op. The back
ends are the subpackages `mosaic` and `triton`. Call them through `samu_jax.ops`, which checks the
arguments.
"""

from samu_kernels.scans import real_scan, rglru_scan, samu_scan

__all__ = ["real_scan", "rglru_scan", "samu_scan"]
