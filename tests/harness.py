"""Random scan problems, and the comparison of an implementation with the oracle."""

import dataclasses
import functools
import itertools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

from samu_jax import ops

XLA_IMPLEMENTATIONS = ["reference", "xla", "associative"]
RECURRENCES = ["samu", "real", "rglru"]
PLAIN_RECURRENCES = ["samu", "real"]  # Those that take their writes as they are
MOSAIC_SETTINGS = {
    "serial": {"schedule": "serial", "time_tile": 8},
    "chunked": {"chunk": 16, "time_tile": 8},
    "joined": {"schedule": "joined", "time_tile": 8},
}
TOLERANCE = {"float32": 2e-5, "bfloat16": 1e-2, "float16": 1e-3, "float64": 1e-11}


def back_ends(kernels=True, xla=True, recurrences=RECURRENCES):
    """Parametrises a test over every recurrence and every implementation of it."""
    implementations = [(name, name, ()) for name in XLA_IMPLEMENTATIONS if xla]
    if kernels:
        for name, settings in MOSAIC_SETTINGS.items():
            interpreted = ops.Pallas(**settings, interpret=True)
            implementations.append((f"{name} interpreted", interpreted, pytest.mark.slow_kernel))
            implementations.append((name, ops.Pallas(**settings), pytest.mark.gpu))
        implementations.append(("triton", "triton", pytest.mark.triton))
    cases = []
    for recurrence, (name, implementation, marks) in itertools.product(
        recurrences, implementations
    ):
        if recurrence == "rglru" and name in ("reference", "associative"):
            marks = pytest.mark.thorough  # Its gates stand around the same real scan in all three.
        cases.append(
            pytest.param(recurrence, implementation, marks=marks, id=f"{recurrence}-{name}")
        )
    return pytest.mark.parametrize(("recurrence", "implementation"), cases)


def assert_close(actual, expected, tolerance=TOLERANCE["float32"]):
    """Each leaf's error is measured against that leaf's largest entry."""
    for (path, x), y in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        x, y = oracle.f64(x), oracle.f64(y)
        chex.assert_equal_shape([x, y])
        bound = tolerance * max(np.abs(y).max(initial=0), 1e-3)
        np.testing.assert_allclose(
            x, y, 0, bound, equal_nan=False, err_msg=jax.tree_util.keystr(path)
        )


@dataclasses.dataclass
class Problem:
    recurrence: str
    operands: tuple  # The differentiable arguments; the write is first and the state is last.
    reset: np.ndarray | None
    mask: np.ndarray | None
    cotangents: tuple

    def expected(self):
        scan = getattr(oracle, f"{self.recurrence}_scan")
        outputs, gradients = scan(*self.operands, self.reset, self.mask)
        return outputs, gradients(*self.cotangents)

    def solve(self, implementation):
        return solve(self.recurrence, implementation, *self.arrays)

    @property
    def arrays(self):
        return self.operands, self.reset, self.mask, self.cotangents

    def check(self, implementation, tolerance=None):
        outputs, gradients = self.solve(implementation)
        chex.assert_trees_all_equal_dtypes(outputs, self.cotangents)
        chex.assert_trees_all_equal_dtypes(gradients, self.operands)
        tolerance = tolerance or TOLERANCE[self.operands[-1].dtype.name]
        results, expected = map(jax.tree.leaves, ((outputs, gradients), self.expected()))
        for index, (x, y) in enumerate(zip(results, expected, strict=True)):
            # Only what is stored in a coarse dtype may be that coarse.
            assert_close({index: x}, y, max(tolerance, TOLERANCE[x.dtype.name]))


def scan_of(recurrence, implementation):
    return functools.partial(getattr(ops, f"{recurrence}_scan"), implementation=implementation)


@functools.partial(jax.jit, static_argnums=(0, 1))
def solve(recurrence, implementation, operands, reset, mask, cotangents):
    """Returns (states, final) and every operand's gradient."""
    scan = scan_of(recurrence, implementation)
    outputs, pull_back = jax.vjp(lambda *x: scan(*x, reset, mask), *operands)
    return outputs, pull_back(cotangents)


def random_problem(
    recurrence, batch, time, width, groups=1, *, seed=0, resets=0.0, padding=0.0, dtype="float32"
):
    """`width` counts modes or real channels. `resets` and `padding` are shares of the tokens."""
    rng = np.random.default_rng(seed)
    wide = np.float64 if dtype == "float64" else np.float32
    reals = 2 * width if recurrence == "samu" else width
    write, d_states = rng.normal(size=(2, batch, time, reals)).astype(jnp.dtype(dtype))
    initial, d_final = rng.normal(size=(2, batch, reals)).astype(wide)
    if recurrence == "samu":
        eta, delta = 0.5 * rng.normal(size=(2, batch, time, groups))
        transition = eta, delta, np.exp(rng.uniform(-5, 0, width)), rng.uniform(0, 6.3, width)
    elif recurrence == "rglru":
        logits = (2 * rng.normal(size=(2, *write.shape))).astype(write.dtype)
        transition = *logits, rng.uniform(-6, 0, width)
    else:
        signs = rng.choice([1, -1], write.shape, p=[0.9, 0.1])
        transition = (signs * np.exp(-np.exp(rng.uniform(-5, 0, width)) * rng.random(write.shape)),)
    reset = rng.random((batch, time)) < resets if resets else None
    mask = rng.random((batch, time)) >= padding if padding else None
    operands = (
        write,
        *(x.astype(wide) if x.dtype == np.float64 else x for x in transition),
        initial,
    )
    return Problem(recurrence, operands, reset, mask, (d_states, d_final))


def scalar_scan(recurrence, implementation, decay, write, initial=0.0, reset=None, mask=None):
    """`h = decay * h + write` for one sequence of scalars, on either recurrence."""
    decay, write = (jnp.asarray(x, jnp.float32)[:, None] for x in (decay, write))
    initial = jnp.asarray(initial, jnp.float32)[None]
    flags = [None if x is None else jnp.asarray(x, bool) for x in (reset, mask)]
    scan = scan_of(recurrence, implementation)
    if recurrence == "real":
        states, final = scan(write, decay, initial, *flags)
    else:  # One mode with nu = 1 and no rotation.
        write, initial = (jnp.concatenate([x, jnp.zeros_like(x)], -1) for x in (write, initial))
        eta, one = jnp.log(-jnp.log(decay)), jnp.ones(1)
        states, final = scan(write, eta, jnp.zeros_like(eta), one, 0 * one, initial, *flags)
    return states[:, 0], final[0]


def perturbed(params):
    """Writable copies, moved so that nothing is left at a start of zero."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: (oracle.f64(x) + 0.3 * rng.normal(size=x.shape)).astype(x.dtype), params
    )


def kernels_launched_by(function, *arguments):
    """The names of the Mosaic GPU kernels in a function that is lowered for CUDA, in order."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    calls = [line for line in text.splitlines() if "custom_call @mosaic_gpu" in line]
    return [re.search(r"((?:samu|real|rglru)_\w+?)_mosaic_gpu", call)[1] for call in calls]
