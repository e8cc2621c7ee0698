import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import XLA_IMPLEMENTATIONS, assert_close, perturbed
from hypothesis import given, settings
from hypothesis import strategies as st

from samu_jax import RNN, Bidirectional, RGLRUCell, RTUCell, SAMUCell

CELLS = {
    "samu": functools.partial(SAMUCell, 2),
    "rglru": functools.partial(RGLRUCell, 4),
    "gru": functools.partial(nn.GRUCell, 4),
    "lstm": functools.partial(nn.OptimizedLSTMCell, 4),
    "rnn": functools.partial(nn.SimpleCell, 4),
}
XS = np.random.default_rng(0).normal(size=(3, 7, 4)).astype(np.float32)


def initialised(layer, xs=XS, **keywords):
    params = perturbed(jax.jit(layer.init)(jax.random.key(0), xs, **keywords))
    return jax.jit(functools.partial(layer.apply, params)), params["params"]


@pytest.mark.parametrize("name", CELLS)
def test_each_direction_equals_plain_steps_through_each_segment(name):
    cell, layer = CELLS[name](), Bidirectional(RNN(CELLS[name]()), RNN(CELLS[name]()))
    run, params = initialised(layer)
    step = jax.jit(cell.apply)
    flags = st.lists(st.booleans(), min_size=7, max_size=7).map(np.array)

    @settings(max_examples=40)
    @given(reset=flags, mask=flags)
    def check(reset, mask):
        expected = np.zeros((2, 7, 4))
        segment_of = np.cumsum(reset & mask)
        for _, tokens in itertools.groupby(np.flatnonzero(mask), lambda t: segment_of[t]):
            tokens = list(tokens)
            for side, (rnn, order) in enumerate([("forward_rnn", 1), ("backward_rnn", -1)]):
                carry = cell.initialize_carry(jax.random.key(0), (4,))
                for t in tokens[::order]:
                    carry, expected[side, t] = step(
                        {"params": params[rnn]["cell"]}, carry, XS[0, t]
                    )
        xs = np.where(mask[:, None], XS[0], np.nan)
        assert_close(run(xs, reset=reset, mask=mask), np.hstack(expected))

    check()


@pytest.mark.parametrize(
    "implementation",
    [*XLA_IMPLEMENTATIONS, pytest.param("pallas_interpret", marks=pytest.mark.slow_kernel)],
)
def test_packing_backwards(implementation):
    cell = RTUCell(1, gamma="learned", implementation=implementation)
    values = {"nu_log": [np.log(np.log(2))], "theta_log": [-30], "gamma_log": [0]}
    params = {k: np.float32(v) for k, v in (values | {"wx1": [[1]], "wx2": [[0]]}).items()}
    rnn, reset = RNN(cell, reverse=True, keep_order=True), np.arange(5) % 3 == 0
    ys = rnn.apply({"params": {"cell": params}}, np.ones((5, 1), np.float32), reset=reset)
    assert_close(ys[:, 0], np.array([1.75, 1.5, 1, 1.5, 1]))


@pytest.mark.parametrize("name", CELLS)
def test_each_row_equals_its_unpadded_run_and_length_zero_keeps_its_carry(name):
    run, _ = initialised(Bidirectional(RNN(CELLS[name]()), RNN(CELLS[name]()), return_carry=True))
    first, _ = run(XS)
    carry, ys = run(XS[:, :5], seq_lengths=np.array([5, 3, 0]), initial_carry=first)

    def row(tree, index):
        return jax.tree.map(lambda x: x[index], tree)

    for index, length in enumerate([5, 3]):
        expected = run(XS[index, :length], initial_carry=row(first, index))
        assert_close((row(carry, index), ys[index, :length]), expected)
    assert_close(row(carry, 2), row(first, 2), 0)
    assert not ys[1, 3:].any()
    assert not ys[2].any()


@pytest.mark.parametrize("name", ["samu", "gru"])
@pytest.mark.parametrize(
    "options",
    [
        {"time_major": True},
        {"reverse": True},
        {"reverse": True, "keep_order": True},
        {"reverse": True, "time_major": True},
    ],
    ids=str,
)
def test_the_options_mean_what_they_do_in_flax(name, options):
    order = (1, 0) if options.get("time_major") else (0, 1)
    xs = XS.transpose(*order, 2)
    ours, theirs = (
        initialised(layer(CELLS[name](), return_carry=True, **options), xs)[0]
        for layer in (RNN, nn.RNN)
    )
    assert_close(ours(xs), theirs(xs))
    lengths = np.array([7, 4, 1])
    carry, ys = theirs(xs, seq_lengths=lengths)
    is_real = (np.arange(7) < lengths[:, None]).transpose(order)
    assert_close(ours(xs, seq_lengths=lengths), (carry, ys * is_real[..., None]))


def test_the_selector_turns_with_the_inputs():
    selector = np.random.default_rng(1).normal(size=(3, 7, 2)).astype(np.float32)
    run, params = initialised(Bidirectional(RNN(SAMUCell(2)), RNN(SAMUCell(2))), selector=selector)
    backward = {"params": params["backward_rnn"]}
    expected = RNN(SAMUCell(2)).apply(backward, XS[:, ::-1], selector=selector[:, ::-1])[:, ::-1]
    assert_close(run(XS, selector=selector)[..., 4:], expected)


def test_nan_padding_reaches_no_gradient_of_a_flax_cell():
    rnn, lengths = RNN(nn.GRUCell(4)), np.array([7, 4, 1])
    params = {"params": initialised(rnn)[1]}
    gradient = jax.jit(jax.grad(lambda p, xs: rnn.apply(p, xs, seq_lengths=lengths).sum()))
    poisoned = np.where((np.arange(7) < lengths[:, None])[..., None], XS, np.nan)
    assert_close(gradient(params, poisoned), gradient(params, XS))


@pytest.mark.parametrize("name", ["samu", "gru"])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seq_lengths": np.array([3])}, r"\(1,\).*\(3,\)"),
        ({"mask": np.ones((7, 3))}, r"\(7, 3\).*\(3, 7\)"),
        ({"initial_carry": np.ones((1, 4))}, r"\(1, 4\).*\(3, 4\)"),
    ],
)
def test_nothing_broadcasts_silently(name, keywords, message):
    with pytest.raises(ValueError, match=message):
        RNN(CELLS[name]()).init(jax.random.key(0), XS, **keywords)


def test_a_changed_step_is_honoured():
    class Doubled(SAMUCell):
        def __call__(self, carry, x):
            carry, y = super().__call__(carry, x)
            return carry, 2 * y

    plain, params = initialised(RNN(SAMUCell(2)))
    lengths = np.array([7, 4, 1])
    doubled = RNN(Doubled(2)).apply({"params": params}, XS, seq_lengths=lengths)
    assert_close(doubled, 2 * plain(XS, seq_lengths=lengths))


@pytest.mark.parametrize(
    ("layer", "is_one_scan"),
    [(RNN(nn.remat(SAMUCell)(2)), False), (nn.remat(RNN)(SAMUCell(2)), True)],
    ids=["of the cell", "of the layer"],
)
def test_rematerialisation_is_honoured(layer, is_one_scan):
    params = jax.eval_shape(layer.init, jax.random.key(0), XS)
    program = str(jax.make_jaxpr(layer.apply)(params, XS))
    assert "checkpoint[" in program or "remat" in program
    assert ("name=_scan" in program) == is_one_scan


def test_a_stepped_cell_keeps_a_float32_carry_in_bfloat16():
    rnn = RNN(nn.SimpleCell(3, dtype=jnp.bfloat16), return_carry=True)
    (carry, ys), _ = jax.eval_shape(rnn.init_with_output, jax.random.key(0), jnp.ones((2, 5, 4)))
    assert (carry.dtype, ys.dtype) == (jnp.float32, jnp.bfloat16)
