"""Runs `triton_call` in Triton's interpreter, which expects PyTorch's tensors, on NumPy arrays."""

import threading
import types

import jax
import numpy as np

_ONE_AT_A_TIME = threading.Lock()  # The interpreter's state is global.
_GUARD = 4096  # Elements around each array. They are NaN, to show an access out of bounds.


def install(monkeypatch):
    import jax_triton
    from triton.runtime import interpreter

    executor = interpreter.GridExecutor
    monkeypatch.setattr(executor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(executor, "_restore_args_dev", lambda *_: None)
    monkeypatch.setattr(jax_triton, "triton_call", _triton_call)


def _triton_call(
    *operands, kernel, out_shape, grid, name, num_warps, compute_capability, **constants
):
    def run(*operands):
        buffers = [np.full(x.size + 2 * _GUARD, np.nan, x.dtype) for x in (*operands, *out_shape)]
        arrays = [x[_GUARD:-_GUARD] for x in buffers]
        for array, operand in zip(arrays, operands, strict=False):
            array[:] = np.ravel(operand)
        tensors = [
            types.SimpleNamespace(data_ptr=lambda x=x: x.ctypes.data, dtype=x.dtype.name)
            for x in arrays
        ]
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            kernel[grid](*tensors, **constants)
        assert all(np.isnan(x[:_GUARD]).all() and np.isnan(x[-_GUARD:]).all() for x in buffers)
        return [x.reshape(y.shape) for x, y in zip(arrays[len(operands) :], out_shape, strict=True)]

    return jax.pure_callback(run, out_shape, *operands)
