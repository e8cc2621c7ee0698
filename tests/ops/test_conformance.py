"""Every implementation against the float64 oracle: outputs, final state and every gradient."""

import dataclasses
import functools

import jax
import numpy as np
import oracle
import pytest
from harness import (
    PLAIN_RECURRENCES,
    RECURRENCES,
    XLA_IMPLEMENTATIONS,
    assert_close,
    back_ends,
    is_interpreted,
    lanes,
    random_problem,
    scan_of,
    solve,
)
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("strict")


@pytest.mark.parametrize("recurrence", RECURRENCES)
def test_the_oracles_gradients_match_its_own_finite_differences(recurrence):
    problem = random_problem(recurrence, 2, 9, 4, 2, resets=0.2, padding=0.3, dtype="float64")
    direction = random_problem(recurrence, 2, 9, 4, 2, seed=1, dtype="float64").operands

    def loss(*operands):
        outputs, _ = dataclasses.replace(problem, operands=operands).expected()
        return sum(map(np.vdot, outputs, problem.cotangents))

    slope = sum(map(np.vdot, problem.expected()[1], direction))
    assert slope == pytest.approx(oracle.directional_derivative(loss, problem.operands, direction))


@back_ends()
def test_random_shapes(recurrence, implementation):
    width, groups = lanes(implementation)
    is_kernel, is_aligned = implementation not in XLA_IMPLEMENTATIONS, width >= 32

    @settings(max_examples=3 if is_interpreted(implementation) else 6)
    @given(
        batch=st.integers(1, 2 if is_interpreted(implementation) else 3),
        time=st.integers(9 if is_kernel else 1, 30 if is_interpreted(implementation) else 70),
        groups=st.integers(groups if is_kernel else 1, 2 if is_aligned else 3),
        group_size=st.just(width) if is_aligned else st.integers(1, 5),
        resets=st.sampled_from([0.1, 0, 0.6]),
        padding=st.sampled_from([0.2, 0, 0.8]),
        dtype=st.sampled_from(["float32", "bfloat16"]),
    )
    def check(batch, time, groups, group_size, **options):
        problem = random_problem(recurrence, batch, time, groups * group_size, groups, **options)
        problem.check(implementation)

    check()


@back_ends()
def test_random_patterns_of_resets_and_padding(recurrence, implementation):
    flags = st.lists(st.booleans(), min_size=19, max_size=19).map(lambda x: np.array([x]))

    of_a_kernel = 4 if is_interpreted(implementation) else 8

    @settings(max_examples=100 if implementation in XLA_IMPLEMENTATIONS else of_a_kernel)
    @given(reset=flags, mask=flags, seed=st.integers(0, 2**16))
    def check(reset, mask, seed):
        problem = random_problem(recurrence, 1, 19, *lanes(implementation), seed=seed)
        dataclasses.replace(problem, reset=reset, mask=mask).check(implementation)

    check()


@back_ends(kernels=False)  # The kernels' are in `test_tiles_and_blocks`.
@pytest.mark.parametrize(
    ("time", "width"), [(1, 3), (2, 130), (63, 1), (64, 3), (65, 130), (257, 1)]
)
def test_odd_sizes(recurrence, implementation, time, width):
    random_problem(recurrence, 1, time, width).check(implementation)


@back_ends()
def test_bfloat16(recurrence, implementation):
    width, groups = lanes(implementation)
    shape = 2, 21, width, groups if groups == 1 else width  # A controller for all, or for each
    random_problem(recurrence, *shape, resets=0.1, padding=0.2, dtype="bfloat16").check(
        implementation
    )


@back_ends(kernels=False, recurrences=PLAIN_RECURRENCES)
def test_a_sequence_deep_enough_for_three_levels_of_chunks(recurrence, implementation):
    problem = random_problem(recurrence, 2, 2100, 4, 2, resets=0.001, padding=0.1)
    memory = 1000  # Tokens, so that the state crosses many chunks.
    if recurrence == "samu":
        problem.operands[3][0] = 1 / memory
    else:
        problem.operands[1][..., 0] = 1 - 1 / memory
    # Rounding a multiplier to float32 compounds over the tokens that a mode remembers.
    problem.check(implementation, tolerance=memory * 2.0**-24)


@back_ends(kernels=False)
def test_float64(recurrence, implementation):
    with jax.enable_x64():
        problem = random_problem(recurrence, 2, 37, 4, 2, resets=0.1, padding=0.2, dtype="float64")
        problem.check(implementation)


MAPPED = pytest.mark.parametrize("mapped", ["everything", "the transition", "the state"])


@back_ends(xla=False, recurrences=["samu"])  # All their recurrences share one rule.
@MAPPED
def test_vmap_of_the_kernels(recurrence, implementation, mapped):
    test_vmap(recurrence, implementation, mapped)


@back_ends(kernels=False)
@MAPPED
def test_vmap(recurrence, implementation, mapped):
    first, second = (
        random_problem(
            recurrence, 2, 11, *lanes(implementation), seed=seed, resets=0.2, padding=0.2
        )
        for seed in (0, 1)
    )
    if mapped != "everything":
        index = -2 if mapped == "the transition" else -1
        operands = list(first.operands)
        operands[index] = second.operands[index]
        second = dataclasses.replace(first, operands=tuple(operands))
    axes = jax.tree.map(lambda x, y: None if x is y else 0, first.arrays, second.arrays)
    arrays = jax.tree.map(
        lambda x, y: x if x is y else np.stack([x, y]), first.arrays, second.arrays
    )

    results = jax.vmap(functools.partial(solve, recurrence, implementation), axes)(*arrays)
    assert_close(results, jax.tree.map(lambda *x: np.stack(x), first.expected(), second.expected()))


@back_ends()
def test_the_gradient_of_one_operand_alone_outside_jit(recurrence, implementation):
    problem = random_problem(recurrence, 2, 11, *lanes(implementation))
    *fixed, initial = problem.operands
    scan = functools.partial(scan_of(recurrence, implementation), *fixed)
    (d_initial,) = jax.vjp(scan, initial)[1](problem.cotangents)
    assert_close(d_initial, problem.expected()[1][-1])
