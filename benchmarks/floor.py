"""The fewest bytes that a scan must move through the GPU's memory."""

import jax.numpy as jnp

from samu_jax.ops.requests import Workload


def floor_bytes(workload: Workload, training: bool) -> int:
    """Each large input is read once in each pass that needs it, and each result is written once."""
    op, dtype, batch, time, width, *_ = workload
    size = jnp.dtype(dtype).itemsize
    inputs = {"samu": size, "real": size + 4, "rglru": 3 * size}[op]  # A decay is float32.
    forward, backward = inputs + size, inputs + size + inputs
    return batch * time * width * (forward + backward if training else forward)
