"""GPU kernels for linear recurrences. They stand on JAX, and know nothing of Flax.

Call them through `samu_jax.ops`, which checks the arguments. From a call to a launch:

    scans.py            lays out the operands, and joins the two passes into a differentiable op
    chunks.py           finds what enters each chunk, if time is split between blocks
    mosaic/, triton/    the back ends: each plans its blocks, and loads and stores their tokens
    runs.py             what a thread does with the tokens in its registers
    recurrences.py      the equations of one token
"""

from samu_kernels.scans import scan

__all__ = ["scan"]
