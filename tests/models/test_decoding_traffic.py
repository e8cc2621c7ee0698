"""What saves a generated token from reading its weights more than once changes no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, perturbed
from oracle import f64

from samu_jax.models import CELLS, CellSpec, Hawk
from samu_jax.models.generation import decoding_params
from samu_jax.models.rounding import rounded_ahead
from samu_jax.ops.equations.matmul import vector_product

TOKEN = np.array([[3]])


def hawk(cell, dtype="bfloat16"):
    model = Hawk(CellSpec(cell, 6, dtype=dtype), vocabulary=11, outputs=11, width=8, layers=1)
    return model, perturbed(jax.jit(model.initial_params)(jax.random.key(0), TOKEN))


def dtypes(params):
    leaves = jax.tree.leaves_with_path(params)
    return {"/".join(key.key for key in path[-2:]): x.dtype for path, x in leaves}


@pytest.mark.parametrize(
    "cell",
    [
        pytest.param(cell, marks=() if cell in ("samu", "rglru") else pytest.mark.thorough)
        for cell in CELLS
    ],
)
def test_parameters_rounded_ahead_give_the_same_step(cell):
    model, params = hawk(cell)
    rounded, carry = decoding_params(model, params), perturbed(model.initialize_carry(1))
    step = jax.jit(model.apply)
    results = (step({"params": p}, carry, TOKEN) for p in (rounded, params))
    jax.tree.map(np.testing.assert_array_equal, *results)

    found = dtypes(rounded)
    matrices = {"samu": ["cell/wx1", "cell/wx2"], "rglru": ["a_gate/w", "input_gate/w"]}
    for name in ["linear_x/kernel", "down/kernel", "head/kernel", *matrices.get(cell, [])]:
        assert found[name] == jnp.bfloat16, name
    assert found["conv_1d/w"] == found["encoder/embedding"] == jnp.float32


def test_a_float32_model_keeps_its_parameters():
    assert set(dtypes(decoding_params(*hawk("samu", "float32"))).values()) == {np.dtype("float32")}


def test_one_use_in_full_precision_keeps_a_parameter_from_being_rounded():
    def program(p):
        halves = jax.jit(lambda p: jax.tree.map(lambda x: x.T.astype(jnp.bfloat16), p))(p)
        in_a_branch = jax.lax.cond(True, jnp.zeros_like, jnp.sin, p["in a branch"])
        return halves, p["summed"].sum(), p["returned"], p["float16"].astype("float16"), in_a_branch

    names = "rounded", "summed", "returned", "float16", "in a branch"
    params = rounded_ahead(program, jnp.bfloat16, dict.fromkeys(names, jnp.ones((2, 2))))
    assert [name for name, x in params.items() if x.dtype == jnp.bfloat16] == ["rounded"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 2**-8), ("float32", 1e-6)])
def test_a_vector_product_sums_in_float32(strict, dtype, tolerance):
    rng = np.random.default_rng(0)
    x, kernel = (rng.random(shape).astype(jnp.dtype(dtype)) for shape in [(1, 1, 999), (999, 5)])
    y = jax.jit(vector_product)(x, kernel)
    assert y.dtype == dtype
    assert_close(y, f64(x) @ f64(kernel), tolerance)


@pytest.mark.parametrize(("batch", "replaced"), [(1, 5), (2, 0)])
def test_one_token_on_a_gpu_takes_vector_products(batch, replaced):
    model, params = hawk("none")
    arguments = {"params": params}, model.initialize_carry(batch), np.repeat(TOKEN, batch, 0)
    traced = jax.jit(model.apply).trace(*arguments)
    on_cpu, on_gpu = (
        traced.lower(lowering_platforms=(platform,)).as_text().count("optimization_barrier")
        for platform in ("cpu", "cuda")
    )
    assert on_gpu - on_cpu == 2 * replaced
