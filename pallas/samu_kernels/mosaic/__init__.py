"""Mosaic GPU kernels, for Hopper. They need jax 0.11 or later."""

from samu_kernels.mosaic.cells import rglru_cell, samu_cell
from samu_kernels.mosaic.convolution import convolve
from samu_kernels.mosaic.schedules import Mosaic

__all__ = ["Mosaic", "convolve", "rglru_cell", "samu_cell"]
