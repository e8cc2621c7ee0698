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
from expecting import Expect, Mosaic, Triton

from samu_jax import ops

XLA_IMPLEMENTATIONS = ["reference", "xla", "associative"]
RECURRENCES = ["samu", "real", "rglru"]
PLAIN_RECURRENCES = ["samu", "real"]  # Those that take their writes as they are
TOLERANCE = {"float32": 2e-5, "bfloat16": 1e-2, "float16": 1e-3, "float64": 1e-11}
# Each back end and schedule in the layout that large models get, and then the other layout. The
# tiles are the shortest, so that a few tokens cross their edges.
KERNELS = {
    "serial": Mosaic(Expect("serial", "aligned"), schedule="serial", time_tile=8),
    "joined": Mosaic(Expect("joined", "aligned"), schedule="joined", time_tile=8),
    "chunked": Mosaic(Expect("chunked", "aligned"), chunk=8, time_tile=8),
    "chunked narrow": Mosaic(Expect("chunked", "narrow"), chunk=8, time_tile=8),
    "triton": Triton(expect=Expect("chunked", "aligned"), chunk=8, run=4),
}


def places(kernel):
    """The ways to run a kernel's test, as (name, back end, mark)."""
    if isinstance(kernel, Triton):
        return [("", kernel, pytest.mark.triton)]
    interpreted = dataclasses.replace(kernel, interpret=True)
    return [(" interpreted", interpreted, pytest.mark.slow_kernel), ("", kernel, pytest.mark.gpu)]


def back_ends(kernels=True, xla=True, recurrences=RECURRENCES):
    """Parametrises a test over every recurrence and every implementation of it.

    A kernel's case fails unless its scans have more than 8 tokens, and the sizes of `lanes`.
    """
    implementations = [(name, name, ()) for name in XLA_IMPLEMENTATIONS if xla]
    for name, kernel in KERNELS.items() if kernels else ():
        implementations += [(name + place, *rest) for place, *rest in places(kernel)]
    cases = []
    for recurrence, (name, implementation, marks) in itertools.product(
        recurrences, implementations
    ):
        if recurrence == "rglru" and name in ("reference", "associative"):
            marks = pytest.mark.thorough  # Its gates stand around the same real scan in all three.
        if recurrence == "samu" or "narrow" not in name:  # Only SAMU has controls for each lane.
            cases.append(
                pytest.param(recurrence, implementation, marks=marks, id=f"{recurrence}-{name}")
            )
    return pytest.mark.parametrize(("recurrence", "implementation"), cases)


def lanes(implementation):
    """The width and the groups of a small problem in the implementation's layout."""
    expect = getattr(implementation, "expect", None)
    if expect is None or expect.layout == "narrow":
        return 4, 2
    return 128 if expect.schedule == "serial" else 32, 1


def for_one_tile(implementation):
    """The same back end, for a test of a scan that is too short to split."""
    if isinstance(implementation, str):
        return implementation
    return dataclasses.replace(
        implementation, expect=implementation.expect._replace(schedule="one tile")
    )


def is_interpreted(implementation):
    return not isinstance(implementation, str) and jax.default_backend() == "cpu"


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
    """`h = decay * h + write` for one sequence of scalars, alike in each lane of a recurrence."""
    width, groups = lanes(implementation)
    decay, write = (jnp.asarray(x, jnp.float32)[:, None] for x in (decay, write))
    write, initial = jnp.tile(write, width), jnp.full(width, initial, jnp.float32)
    flags = [None if x is None else jnp.asarray(x, bool) for x in (reset, mask)]
    scan = scan_of(recurrence, implementation)
    if recurrence == "real":
        states, final = scan(write, jnp.tile(decay, width), initial, *flags)
    else:  # Modes with nu = 1 and no rotation.
        write, initial = (jnp.concatenate([x, jnp.zeros_like(x)], -1) for x in (write, initial))
        eta, one = jnp.tile(jnp.log(-jnp.log(decay)), groups), jnp.ones(width)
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
    return [
        re.search(r"((?:samu|real|rglru|mingru|chunks|convolution)_\w+?)_mosaic_gpu", call)[1]
        for call in calls
    ]
