"""Takes a GPU's test as far as a machine with no GPU can: every kernel in it is lowered for CUDA.

That finds what Mosaic GPU doesn't support, and tiles that exceed a block's shared memory.
"""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@contextlib.contextmanager
def in_place_of_running():
    """Kernels return zeros, so a test's assertions say nothing. Any other error fails it."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    kernel = plgpu.kernel

    def lowered(body, *, out_type, **options):
        def launch(*operands):
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
            program = jax.jit(kernel(body, out_type=out_type, **options)).trace(*shapes)
            program.lower(lowering_platforms=("cuda",))
            return [jnp.zeros(x.shape, x.dtype) for x in out_type]

        return launch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plgpu, "kernel", lowered)
        patch.setattr(np.testing, "assert_allclose", lambda *_, **__: None)  # To go on to the next
        try:
            yield
        except AssertionError as error:
            if any(
                entry.name == "launch"
                for entry in pytest.ExceptionInfo.from_exception(error).traceback
            ):
                raise
