"""The fewest bytes that a workload must move through the GPU's memory."""

import jax.numpy as jnp

from samu_jax.ops.requests import Workload


def floor_bytes(workload: Workload, training: bool) -> int:
    """Each large input is read once in each pass that needs it, and each result is written once."""
    op, dtype, batch, time, width, groups, features = workload
    size = jnp.dtype(dtype).itemsize
    if workload.is_cell:
        weights = features * width if op == "samu_cell" else 2 * width * width // groups
        return size * (weights + batch * time * (features + width)) + 2 * 4 * batch * width
    inputs = {"samu": size, "real": size + 4, "rglru": 3 * size}[op]  # A decay is float32.
    forward, backward = inputs + size, inputs + size + inputs
    return batch * time * width * (forward + backward if training else forward)
