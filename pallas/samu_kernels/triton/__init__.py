"""The scans in Triton, through jax-triton, for the cards that Mosaic GPU doesn't serve."""

from samu_kernels.triton.schedules import Triton

__all__ = ["Triton"]
