import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, perturbed
from scipy import special

from samu_jax.models import CellSpec, Hawk, attention, hawk
from samu_jax.models.attention import Attention


def plain(params, xs, reset, mask, window):
    """One sequence, a token at a time, in float64 with complex rotations."""
    w = {name: np.asarray(x["kernel"], float) for name, x in params["params"].items()}
    ys, keys, values = np.zeros(xs.shape), [], []

    def turned(x):
        z = (x[..., :2] + 1j * x[..., 2:4]) * np.exp(1j * len(values) * np.array([1, 0.01]))
        return np.concatenate([z.real, z.imag, x[..., 4:]], axis=-1)

    for t in np.flatnonzero(mask):
        keys, values = ([], []) if reset[t] else (keys, values)
        queries = turned((xs[t] @ w["proj_q"]).reshape(2, 8))
        keys.append(turned(xs[t] @ w["proj_k"]))
        values.append(xs[t] @ w["proj_v"])
        k, v = (np.array(x[-window - 1 :] if window else x) for x in (keys, values))
        ys[t] = (special.softmax(queries @ k.T / 8**0.5, axis=1) @ v).ravel() @ w["proj_final"]
    return (ys + params["params"]["proj_final"]["bias"]) * mask[:, None]


def case(window, time):
    rng, layer = np.random.default_rng(0), Attention(16, 2, window)
    xs = rng.normal(size=(4, time, 16)).astype(np.float32)
    flags = rng.random((4, time)) < [[0], [0.03], [0.1], [0.4]], rng.random((4, time)) < 0.8
    params = perturbed(jax.jit(layer.init)(jax.random.key(0), layer.initialize_carry(4), xs[:, :1]))
    expected = np.array([plain(params, *row, window) for row in zip(xs, *flags, strict=True)])
    xs[~flags[1]] = np.nan
    return layer, functools.partial(jax.jit(layer.apply), params), (xs, *flags), expected


@pytest.mark.parametrize(
    ("window", "length", "cuts"),
    [
        (3, None, [*range(9), 24, 25, 40]),
        (0, None, [0, 1, 40]),
        (0, 39, [0, 19, 20, 39, 40]),
        (19, 0, [0, 40]),
    ],
)
def test_any_split_gives_a_plain_loops_outputs(monkeypatch, strict, window, length, cuts):
    monkeypatch.setattr(attention, "_LARGEST_BLOCK", 8)  # So that there are blocks of both kinds
    layer, apply, tokens, expected = case(window, 40)
    carry, found = layer.initialize_carry(4, length), []
    for start, end in itertools.pairwise(cuts):
        carry, ys = apply(carry, *(x[:, start:end] for x in tokens))
        found.append(ys)
    assert_close(np.concatenate(found, axis=1), expected)
    assert carry.keys.shape[1] == {3: 4, 19: 1, 0: 40 + (length is None)}[window]


def test_a_carry_with_too_little_room_gives_nan_and_not_other_numbers():
    layer, apply, (xs, *_), _ = case(0, 4)
    carry, is_nan = layer.initialize_carry(4, 2), []
    for _ in range(4):
        carry, ys = apply(carry, np.nan_to_num(xs[:, :1]))
        is_nan.append(np.isnan(ys).any())
    assert is_nan == [False, False, False, True]


def test_a_local_windows_work_is_in_proportion_to_the_length():
    layer = Attention(16, 2, 64)

    def flops(time):
        inputs = layer.initialize_carry(1), jax.ShapeDtypeStruct((1, time, 16), np.float32)
        params = jax.eval_shape(layer.init, jax.random.key(0), *inputs)
        return jax.jit(layer.apply).lower(params, *inputs).cost_analysis()["flops"]

    assert flops(8192) / flops(1024) == pytest.approx(8, rel=0.1)


def test_the_loss_is_found_in_parts_that_hold_few_logits(monkeypatch):
    monkeypatch.setattr(hawk, "_LOGITS_AT_ONCE", 1)
    model = Hawk(CellSpec("samu", 4), 500, 500, width=4, layers=1, tied=True, logit_cap=2.0)
    rng = np.random.default_rng(0)
    hidden, table = (rng.normal(size=x).astype(np.float32) for x in [(2, 101, 4), (500, 4)])
    targets = np.maximum(rng.integers(-99, 500, (2, 101)), -1)

    def in_parts(table, hidden):
        return model.total_nats({"encoder": {"embedding": table}}, hidden, targets)

    def whole(table, hidden):
        logs = jax.nn.log_softmax(2 * jnp.tanh(hidden @ table.T / 2))
        return -(logs * jax.nn.one_hot(targets, 500)).sum()

    ours, theirs = (jax.jit(jax.value_and_grad(f, (0, 1))) for f in (in_parts, whole))
    assert_close(ours(table, hidden), theirs(table, hidden), 1e-4)
    memory = ours.lower(table, hidden).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * targets.size * 500 / 4


@pytest.mark.gpu
def test_cudnn_gives_xlas_outputs_and_gradients():
    layer = Attention(256, 2, 300, "bfloat16")
    xs = jax.random.normal(jax.random.key(0), (2, 1000, 256))
    inputs = layer.initialize_carry(2), xs, np.arange(2000).reshape(2, -1) % 700 == 0
    params = jax.jit(layer.init)(jax.random.key(1), *inputs)
    ours, plainly = (
        jax.jit(jax.value_and_grad(lambda p, x=x: x.apply(p, *inputs)[1].astype("f4").var()))
        for x in (layer, layer.clone(may_use_cudnn=False))
    )
    assert "cudnn" in ours.lower(params).as_text()
    assert_close(ours(params), plainly(params), 3e-2)
