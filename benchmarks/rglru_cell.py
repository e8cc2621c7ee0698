"""`RGLRUCell` against the `RGLRU` layer of RecurrentGemma, forward and backward.

Both run the same weights. Each program is the gradient of the outputs' sum of squares with
respect to the parameters and the input.
"""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from timing import Measurement, measure, print_heading, print_row

import samu_jax

with warnings.catch_warnings(
    action="ignore"
):  # It warns of each function that it can't type-check.
    from recurrentgemma.jax.layers import RGLRU

SHAPES = [(8, 2048, 1024), (32, 784, 128)]
BLOCKS = 16


def compare(batch: int, time: int, features: int) -> dict[str, Measurement]:
    layer, cell = RGLRU(features, BLOCKS), samu_jax.RGLRUCell(features, BLOCKS)
    xs = jax.random.normal(jax.random.key(0), (batch, time, features))
    positions = jnp.broadcast_to(jnp.arange(time), (batch, time))
    params = layer.init(jax.random.key(1), xs[:, :1], positions[:, :1])

    def theirs(params: Any, xs: Array) -> Array:
        return jnp.sum(layer.apply(params, xs, positions)[0] ** 2)

    def ours(params: Any, xs: Array) -> Array:
        carry = cell.initialize_carry(None, (batch, features))
        ys: Any = cell.apply(params, carry, xs, method="scan")[1]
        return jnp.sum(ys**2)

    programs = {"recurrentgemma": jax.grad(theirs, (0, 1)), "RGLRUCell": jax.grad(ours, (0, 1))}
    return measure(programs, params, xs)


def main() -> None:
    print_heading("batch, time, features", "layer", "ms", "time / ours", "compile s", "MiB")
    for shape in SHAPES:
        run = compare(*shape)
        for name, (seconds, compile_seconds, size, _) in run.items():
            ratio = seconds / run["RGLRUCell"].seconds
            figures = f"{1e3 * seconds:.0f}", f"{ratio:.1f}", f"{compile_seconds:.1f}", size >> 20
            print_row(shape, name, *figures)


if __name__ == "__main__":
    main()
