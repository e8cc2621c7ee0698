"""One `jax.export` serves any batch and any length, gradients included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import TOLERANCE, assert_close, random_problem, solve

from samu_jax import RNN, Bidirectional, LRUCell, MinGRUCell, RealTime, RGLRUCell, SAMUCell, ops
from samu_jax.models import CellSpec, Hawk, SeriesModel

BATCH, TIME = jax.export.symbolic_shape("batch, time")
EXAMPLE = 3, 37  # No other axis has either size.


def export(function, *arguments, sizes=(BATCH, TIME)):
    """Exports with `sizes` in place of the example's batch and length."""
    symbols = dict(zip(EXAMPLE, sizes, strict=True))
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct([symbols.get(n, n) for n in x.shape], x.dtype), arguments
    )
    return jax.export.export(jax.jit(function))(*shapes)


def problem(recurrence, batch, time):
    return random_problem(recurrence, batch, time, 4, 2, resets=0.1, padding=0.2)


@pytest.mark.parametrize(
    ("recurrence", "implementation", "time", "calls"),
    [
        ("samu", "auto", TIME, [(1, 1), (2, 3000)]),
        ("rglru", "xla", TIME, [(2, 1), (2, 37)]),
        ("real", "reference", TIME, [(2, 37)]),
        ("samu", "associative", 37, [(2, 37)]),
    ],
)
def test_an_exported_scan_matches_the_oracle(recurrence, implementation, time, calls):
    run = functools.partial(solve, recurrence, implementation)
    exported = export(run, *problem(recurrence, *EXAMPLE).arrays, sizes=(BATCH, time))
    for sizes in calls:
        case = problem(recurrence, *sizes)
        assert_close(exported.call(*case.arrays), case.expected())


@pytest.mark.parametrize(
    ("implementation", "sizes"),
    [
        ("associative", (3, TIME)),
        pytest.param("pallas", (BATCH, 37), marks=pytest.mark.kernel),
        pytest.param("pallas", (3, TIME), marks=pytest.mark.kernel),
    ],
)
def test_a_back_end_that_needs_fixed_sizes_says_so(implementation, sizes):
    scan = functools.partial(ops.real_scan, implementation=implementation)
    with pytest.raises(ValueError, match=f"'{implementation}' cannot run this: .* fixed .*'auto'"):
        export(scan, *problem("real", *EXAMPLE).operands, sizes=sizes)


def layer_case(layer, dtype=np.float32):
    def run(params, xs, reset, mask, lengths):
        return layer.apply(params, xs.astype(dtype), reset=reset, mask=mask, seq_lengths=lengths)

    return run, lambda key, xs: layer.init(key, xs.astype(dtype))


def series_case():
    model = SeriesModel(CellSpec("rtu", 8), 2, 8, 1, stride=2)
    return (
        lambda params, xs, reset, mask, lengths: model.apply(params, xs, lengths),
        lambda key, xs: model.init(key, xs, np.ones(len(xs), np.int32)),
    )


def hawk_case():
    model = Hawk(CellSpec("rglru", 8, {"num_blocks": 2}), None, 2, 8, 1, expansion=1)

    def run(params, xs, reset, mask, lengths):
        return model.apply({"params": params}, model.initialize_carry(xs.shape[0]), xs, reset, mask)

    return run, model.initial_params


CASES = {
    "samu in bfloat16": layer_case(RNN(SAMUCell(4, dtype=jnp.bfloat16)), jnp.bfloat16),
    "both directions": layer_case(Bidirectional(RNN(LRUCell(4)), RNN(MinGRUCell(4)))),
    "real time": layer_case(RNN(RealTime(SAMUCell(4)), reverse=True, return_carry=True)),
    "series": series_case(),
    "hawk": hawk_case(),
}


def tokens(batch, time):
    rng = np.random.default_rng(0)
    xs, shares = rng.normal(size=(batch, time, 16)), rng.random((2, batch, time))
    lengths = rng.integers(time // 2, time, batch, np.int32) + 1
    return xs.astype(np.float32), shares[0] < 0.1, shares[1] < 0.9, lengths


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_an_exported_model_has_the_same_values_and_gradients(name):
    run, init = CASES[name]
    rng = np.random.default_rng(1)
    params = jax.tree.map(
        lambda x: 0.3 * rng.normal(size=x.shape).astype(x.dtype),
        jax.eval_shape(init, jax.random.key(0), tokens(*EXAMPLE)[0]),
    )

    def loss(params, *inputs):
        results = run(params, *inputs)
        return jnp.sin(jax.tree.leaves(results)[-1].astype(jnp.float32)).sum(), results

    def gradient(*inputs):
        return jax.grad(loss, has_aux=True)(params, *inputs)

    exported, inputs = export(gradient, *tokens(*EXAMPLE)), tokens(2, 5)
    tolerance = 3 * TOLERANCE["bfloat16" if "bfloat16" in name else "float32"]
    assert_close(exported.call(*inputs), jax.jit(gradient)(*inputs), tolerance)


def test_a_function_of_any_carry_can_be_serialised():
    pytest.importorskip("flatbuffers")
    carries = (
        RealTime(SAMUCell(4)).initialize_carry(None, (3, 4)),
        RGLRUCell(4).initialize_carry(None, (3, 4)),
        Hawk(CellSpec("samu", 8), None, 2, 8, 1).initialize_carry(2),
    )
    exported = export(lambda carries: carries, carries)
    assert jax.export.deserialize(exported.serialize()).in_tree == exported.in_tree
