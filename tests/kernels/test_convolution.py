"""The convolution's kernels, against a NumPy loop that lists the inputs of each output."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import TOLERANCE, assert_close
from oracle import f64

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("strict")]


def convolve(interpret, tiling, flags, xs, carry, w, b, input_bias):
    from samu_kernels import mosaic
    from samu_kernels.mosaic.stretches import Tiling

    options = {"input_bias": input_bias, "tiling": tiling and Tiling(*tiling)}
    return mosaic.convolve(xs, carry, w, b, *flags, **options, interpret=interpret)


def solve(interpret, tiling, operands, flags, cotangents):
    outputs, pull_back = jax.vjp(functools.partial(convolve, interpret, tiling, flags), *operands)
    return outputs, pull_back(cotangents)


def expected(operands, flags, cotangents):
    (xs, carry, w, b, input_bias), (reset, mask) = jax.tree.map(f64, operands), flags
    (d_ys, d_new_carry), held = map(f64, cotangents), len(w) - 1
    # The carry's rows, the tokens, and last a row of zeros.
    rows = np.concatenate([carry, xs + (0 if input_bias is None else input_bias), carry[:, :1]], 1)
    rows[:, -1] = 0
    ys, new_carry, d_rows, d_w, d_b = map(np.zeros_like, (xs, carry, rows, w, b))
    for i, sequence in enumerate(rows):
        window = list(range(held))
        for t in range(xs.shape[1]):
            if mask is not None and not mask[i, t]:
                continue
            if reset is not None and reset[i, t]:
                window = [-1] * held
            window = [*window[-held:], held + t]
            ys[i, t] = b + (w * sequence[window]).sum(0)
            d_rows[i, window] += w * d_ys[i, t]
            d_w += sequence[window] * d_ys[i, t]
            d_b += d_ys[i, t]
        new_carry[i] = sequence[window[-held:]]
        d_rows[i, window[-held:]] += d_new_carry[i]
    d_xs = d_rows[:, held:-1]
    d_input_bias = None if input_bias is None else d_xs.sum((0, 1))
    return (ys, new_carry), (d_xs, d_rows[:, :held], d_w, d_b, d_input_bias)


def problem(shape, dtype, reset=None, mask=None, taps=4, biased=True):
    """Whatever must not be read is NaN."""
    (batch, _, features), rng = shape, np.random.default_rng(0)
    xs, d_ys = rng.standard_normal((2, *shape), np.float32).astype(jnp.dtype(dtype))
    carry, d_new_carry = rng.standard_normal((2, batch, taps - 1, features), np.float32)
    *w, b, input_bias = rng.standard_normal((taps + 2, features), np.float32)
    if mask is not None:
        xs[~mask] = d_ys[~mask] = np.nan
    if reset is not None:
        first_real = 0 if mask is None else mask.argmax(1)
        carry[reset[np.arange(batch), first_real]] = np.nan
    operands = xs, carry, np.stack(w), b, input_bias if biased else None
    return operands, (reset, mask), (d_ys, d_new_carry)


def drawn(*sequences):
    """The shape and the flags of sequences of real tokens (x), resets (R) and padding (.)."""
    tokens = np.array([list(sequence) for sequence in sequences])
    flags = tokens == "R", tokens == "."
    reset, padding = (flag if flag.any() else None for flag in flags)
    return tokens.shape, reset, None if padding is None else ~padding


def compare(results, arguments):
    chex.assert_trees_all_equal_dtypes(results, (arguments[2], arguments[0]))
    leaves = map(jax.tree.leaves, (results, expected(*arguments)))
    for index, (x, y) in enumerate(zip(*leaves, strict=True)):
        assert_close({index: x}, y, TOLERANCE[x.dtype.name])


def check(interpret, tiling, arguments):
    compare(jax.jit(solve, static_argnums=(0, 1))(interpret, tiling, *arguments), arguments)


def stretches(tiling, xs):
    from samu_kernels.mosaic.stretches import Tiling, choose_tiling

    return (Tiling(*tiling) if tiling else choose_tiling(xs)).stretches(xs.shape[1])


@pytest.mark.parametrize(
    "interpret",
    [
        pytest.param(True, marks=pytest.mark.slow_kernel, id="interpreted"),
        pytest.param(False, marks=pytest.mark.gpu, id="on a GPU"),
    ],
)
@pytest.mark.parametrize(
    ("sequences", "features", "dtype", "tiling", "options"),
    [
        pytest.param(
            ("x......xx.xRx.x", "..Rx.x..R......", "..............."),
            8,
            "bfloat16",
            (128, 4, 1),
            {},
            id="neighbours far away, dropped, or missing",
        ),
        pytest.param(
            ("xxxxxxxRxxxxx",), 136, "float32", (128, 4, 3), {}, id="resets, and ragged tiles"
        ),
        pytest.param(
            ("xxxxxxxx",),
            250,
            "float16",
            (256, 4, 1),
            {"taps": 6, "biased": False},
            id="no flags, and more taps than a stretch has tokens",
        ),
        pytest.param(("x..x..",), 128, "float32", (128, 4, 1), {"taps": 2}, id="a mask alone"),
    ],
)
def test_stretches_join_up(interpret, sequences, features, dtype, tiling, options):
    shape, reset, mask = drawn(*sequences)
    arguments = problem((*shape, features), dtype, reset, mask, **options)
    assert stretches(tiling, arguments[0][0]) > 1
    check(interpret, tiling, arguments)


def test_one_token():
    shape, reset, mask = drawn("x", "R", ".")
    check(True, None, problem((*shape, 16), "bfloat16", reset, mask))


@pytest.mark.slow_kernel
@pytest.mark.parametrize("weights_axis", [None, 0], ids=["shared weights", "mapped weights"])
def test_under_vmap(weights_axis):
    shape, reset, mask = drawn("x.R")
    first = problem((*shape, 8), "float32", reset, mask)
    (xs, carry, *weights), flags, cotangents = first
    if weights_axis is not None:
        weights = [-x for x in weights]
    second = (2 * xs, -carry, *weights), (np.zeros_like(reset), mask), cotangents
    operands, flags, cotangents = jax.tree.map(lambda *x: np.stack(x), first, second)
    if weights_axis is None:
        operands = *operands[:2], *weights
    axes = (0, 0, *[weights_axis] * 3), 0, 0
    mapped = jax.jit(jax.vmap(functools.partial(solve, True, None), axes))
    results = mapped(operands, flags, cotangents)
    for i, arguments in enumerate((first, second)):
        compare(jax.tree.map(lambda x, i=i: x[i], results), arguments)


def test_a_single_tap_is_refused():
    operands, flags, _ = problem((1, 2, 8), "float32", taps=1)
    with pytest.raises(ValueError, match="needs 2 taps or more, not 1"):
        convolve(True, None, flags, *operands)


FULL_SIZES = pytest.mark.parametrize(
    ("shape", "dtype", "resets", "padding"),
    [
        ((8, 2048, 1024), "bfloat16", 0, 0),
        ((4, 1001, 640), "bfloat16", 0.05, 0.3),
        ((1, 8193, 200), "float32", 0, 0.98),
        ((33, 300, 100), "float16", 0.2, 0),
    ],
)


def random_problem(shape, dtype, resets, padding):
    rng = np.random.default_rng(1)
    mask = rng.random(shape[:2]) >= padding
    reset = mask & (rng.random(shape[:2]) < resets)
    arguments = problem(shape, dtype, reset if resets else None, mask if padding else None)
    assert stretches(None, arguments[0][0]) > 1
    return arguments


@pytest.mark.gpu
@FULL_SIZES
def test_full_sizes(shape, dtype, resets, padding):
    check(False, None, random_problem(shape, dtype, resets, padding))


@FULL_SIZES
def test_four_blocks_fit_and_only_kernels_move_tokens(monkeypatch, shape, dtype, resets, padding):
    # Lowering refuses a block that needs more. The card keeps 1 KiB of its 228 for each.
    monkeypatch.setattr("jax.experimental.mosaic.gpu.core._SMEM_SIZE_BOUND", 56 * 1024)
    program = jax.jit(functools.partial(solve, False, None))
    traced = program.trace(*random_problem(shape, dtype, resets, padding))
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    assert sum("custom_call @mosaic_gpu" in line for line in lines) == 2
    tokens = "tensor<{}x{}x{}x".format(*shape)
    in_xla = [
        line for line in lines if tokens in line and re.search(r"stablehlo\.(?!custom)", line)
    ]
    assert bool(in_xla) == bool(shape[-1] % 8)  # Those widths are padded.
