"""SAMU's scans against the two usual ways to write one in JAX, forward and backward.

Each program is the gradient of the states' sum of squares with respect to all five operands.
"""

import functools
import statistics
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from timing import measure, print_heading, print_row

from samu_jax import ops

SHAPES = [(8, 2048, 512), (32, 784, 64), (1, 16384, 64)]
BASELINES = ["lax.scan", "lax.associative_scan"]


def complex_terms(
    write: Array, eta: Array, delta: Array, nu: Array, theta: Array
) -> tuple[Array, Array]:
    multiplier = jnp.exp(lax.complex(-nu * jnp.exp(eta), theta + delta))
    return multiplier, lax.complex(*jnp.split(write, 2, axis=-1))


def plain_scan(*operands: Array) -> Array:
    def step(state: Array, token: tuple[Array, Array]) -> tuple[Array, Array]:
        state = token[0] * state + token[1]
        return state, state

    multiplier, write = (x.swapaxes(0, 1) for x in complex_terms(*operands))
    states = lax.scan(step, jnp.zeros_like(write[0]), (multiplier, write))[1].swapaxes(0, 1)
    return jnp.concatenate([states.real, states.imag], axis=-1)


def plain_associative_scan(*operands: Array) -> Array:
    def compose(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    states = lax.associative_scan(compose, complex_terms(*operands), axis=1)[1]
    return jnp.concatenate([states.real, states.imag], axis=-1)


def library_scan(implementation: ops.Implementation, *operands: Array) -> Array:
    write, eta, delta, nu, theta = operands
    return ops.samu_scan(write, eta, delta, nu, theta, implementation=implementation)[0]


def gradient_of(scan: Callable[..., Array]) -> Callable[..., tuple[Array, ...]]:
    return jax.grad(lambda *operands: jnp.sum(scan(*operands) ** 2), argnums=range(5))


def make_operands(batch: int, time: int, modes: int) -> list[Array]:
    rng = np.random.default_rng(0)
    write = rng.normal(size=(batch, time, 2 * modes))
    eta, delta = rng.normal(size=(2, batch, time, 1)) / modes**0.5
    nu, theta = -np.log(rng.uniform(0.5, 0.99, modes)), rng.uniform(0, 2 * np.pi, modes)
    return [jnp.asarray(x, jnp.float32) for x in (write, eta, delta, nu, theta)]


def main() -> None:
    scans: dict[str, Callable[..., Array]] = {
        "lax.scan": plain_scan,
        "lax.associative_scan": plain_associative_scan,
        "auto": functools.partial(library_scan, "auto"),
        "associative": functools.partial(library_scan, "associative"),
    }
    print_heading("batch, time, modes", "scan", "ms", "time / auto's", "memory / states")
    runs = []
    for shape in SHAPES:
        operands = make_operands(*shape)
        run = measure({name: gradient_of(scan) for name, scan in scans.items()}, *operands)
        runs.append(run)
        for name, result in run.items():
            ratio, memory = result.seconds / run["auto"].seconds, result.bytes / operands[0].nbytes
            print_row(shape, name, f"{1e3 * result.seconds:.0f}", f"{ratio:.1f}", f"{memory:.1f}")

    print()
    for name in BASELINES:
        speed = statistics.geometric_mean(run[name].seconds / run["auto"].seconds for run in runs)
        memory = statistics.geometric_mean(run["auto"].bytes / run[name].bytes for run in runs)
        print(f"auto against {name}: {speed:.1f} times as fast, in {memory:.0%} of the memory")


if __name__ == "__main__":
    main()
