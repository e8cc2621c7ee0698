import functools
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, perturbed

from samu_jax.models import CELLS, CellSpec, Hawk, RecurrentBlock, generate
from samu_jax.models.convolution import CausalConvolution
from samu_jax.models.generation import ENDED

RNG = np.random.default_rng(0)
XS = RNG.normal(size=(2, 10, 4)).astype(np.float32)
TOKENS = RNG.integers(11, size=(2, 10))


def hawk(cell="samu", **settings):
    model = Hawk(CellSpec(cell, 6), vocabulary=11, outputs=11, width=8, layers=2, **settings)
    return model, perturbed(jax.jit(model.initial_params)(jax.random.key(0), TOKENS))


def test_the_convolution_sees_only_its_segments_real_tokens(strict):
    convolution, rng = CausalConvolution(), np.random.default_rng(1)
    xs = rng.normal(size=(30, 12, 2)).astype(np.float32)
    reset, mask = rng.random((30, 12)) < 0.2, rng.random((30, 12)) < 0.7
    carry = rng.normal(size=(30, 3, 2)).astype(np.float32)
    params = perturbed(jax.jit(convolution.init)(jax.random.key(0), carry, xs))

    expected_carry, expected = carry.copy(), np.zeros_like(xs)
    for b, t in zip(*np.nonzero(mask), strict=True):
        window = np.vstack([expected_carry[b] * ~reset[b, t], xs[b, t]])
        expected[b, t] = (window * params["params"]["w"]).sum(0) + params["params"]["b"]
        expected_carry[b] = window[1:]

    xs[~mask] = np.nan
    scan = jax.jit(convolution.apply)
    assert_close(scan(params, carry, xs, reset=reset, mask=mask), (expected_carry, expected))
    for t in range(12):
        carry, y = scan(params, carry, *(x[:, t : t + 1] for x in (xs, reset, mask)))
        assert_close(y[:, 0], expected[:, t])


@pytest.mark.parametrize(
    "cell", [c if c == "samu" else pytest.param(c, marks=pytest.mark.thorough) for c in CELLS]
)
def test_chunked_calls_agree_and_nothing_leaks_through_a_reset_or_from_the_future(cell):
    model, params = hawk(cell)
    reset = np.broadcast_to(np.arange(10) == 5, (2, 10))

    @functools.partial(jax.jit, static_argnums=2)
    def run(params, tokens, cuts):
        carry, outputs = model.initialize_carry(2), []
        for part in itertools.starmap(slice, itertools.pairwise(cuts)):
            carry, logits = model.apply({"params": params}, carry, tokens[:, part], reset[:, part])
            outputs.append(logits)
        return jnp.concatenate(outputs, axis=1)

    whole = run(params, TOKENS, (0, 10))
    other = np.where(np.isin(np.arange(10), [2, 3, 4]), (TOKENS + 1) % 11, TOKENS)
    changed = run(params, other, (0, 3, 4, 10))
    assert_close((changed[:, :2], changed[:, 5:]), (whole[:, :2], whole[:, 5:]))
    assert_close(changed, run(params, other, (0, 10)))
    assert abs(changed - whole)[:, 2:5].max(axis=-1).min() > 1e-3

    carry = model.initialize_carry(1)
    flags = 2 * 4 * (cell == "rglru")  # Whether each layer has started is no state.
    assert model.state_bytes == sum(x.nbytes for x in jax.tree.leaves(carry)) - flags


@pytest.mark.thorough
def test_gradients_are_the_same_in_chunks_and_with_rematerialisation():
    model, params = hawk(dropout=0.5)

    @functools.partial(jax.jit, static_argnums=(0, 2, 3))
    @functools.partial(jax.grad, argnums=1)
    def gradient(model, params, cuts, train):
        carry, total = model.initialize_carry(2), 0
        for tokens in np.split(TOKENS, cuts, axis=1):
            carry, logits = model.apply(
                {"params": params}, carry, tokens, train=train, rngs={"dropout": jax.random.key(1)}
            )
            total += jnp.sin(logits).sum()
        return total

    assert_close(gradient(model, params, (3, 4), False), gradient(model, params, (), False), 1e-4)
    remat = model.clone(remat=True)
    assert_close(gradient(remat, params, (), True), gradient(model, params, (), True), 1e-4)
    assert "remat" in str(jax.make_jaxpr(gradient, (0, 2, 3))(remat, params, (), True))


def test_the_block_is_recurrentgemmas_on_its_weights():
    with warnings.catch_warnings(action="ignore"):
        from recurrentgemma.jax import modules
    theirs, ours = (
        modules.RecurrentBlock(4, 2, 6),
        RecurrentBlock(CellSpec("rglru", 6, {"num_blocks": 2})),
    )
    positions = np.broadcast_to(np.arange(10), (2, 10))
    params = perturbed(jax.jit(theirs.init)(jax.random.key(0), XS[:, :1], positions[:, :1]))

    def with_gradient(run):
        return jax.jit(jax.value_and_grad(lambda p: jnp.sin(run(p)).sum()))(params), jax.jit(run)(
            params
        )

    assert_close(
        with_gradient(lambda p: ours.apply(p, ours.initialize_carry(2), XS)[1]),
        with_gradient(lambda p: theirs.apply(p, XS, positions)[0]),
    )


@pytest.mark.parametrize("window", [7, pytest.param(0, marks=pytest.mark.thorough)])
def test_prompts_of_unequal_lengths_are_continued_by_the_logits_of_one_scan(window):
    model, params = hawk(blocks=("recurrent", "attention"), window=window)
    prompts, key = [RNG.integers(11, size=n).tolist() for n in (300, 3)], jax.random.key(3)
    bursts = list(generate(model, params, prompts, key, 30, 0.7))
    assert [burst.shape for burst in bursts] == [(2, 16), (2, 14)]

    tokens = np.hstack(bursts)
    whole = np.array([np.resize([*p, *t], 330) for p, t in zip(prompts, tokens, strict=True)])
    logits = jax.jit(model.apply)({"params": params}, model.initialize_carry(2, 0), whole)[1]
    for row, own in enumerate([key, jax.random.fold_in(key, 1)]):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(own, np.arange(30))
        noise = jax.vmap(lambda key: jax.random.gumbel(key, (11,)))(keys)
        drawn = (logits[row, len(prompts[row]) - 1 :][:30] / 0.7 + noise).argmax(axis=-1)
        assert tokens[row].tolist() == drawn.tolist()
        assert len(set(tokens[row])) > 3

    stop = int(np.intersect1d(*tokens[:, 2:16])[0])
    (stopped,) = generate(model, params, prompts, key, 30, 0.7, stop=stop)
    expected = np.where(np.cumsum(tokens == stop, axis=1), ENDED, tokens)[:, :16]
    np.testing.assert_array_equal(stopped, expected)
