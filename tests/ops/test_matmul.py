"""`matmul` is `jnp.dot`, but for the layout of the weights' gradient on a CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close

from samu_jax.ops.equations.matmul import matmul


def loss_with(product):
    return lambda x, w: jnp.sin(product(x, w)).sum()


@pytest.mark.parametrize("leading, outputs", [((), 5), ((2, 3), 5), ((2, 3), 3), ((2, 0), 5)])
def test_its_derivatives_are_those_of_a_product(strict, leading, outputs):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=shape).astype(np.float32) for shape in [(*leading, 4), (4, outputs)])

    def derivatives(product):
        loss = loss_with(product)
        firsts = jax.grad(loss, (0, 1))(x, w), jax.jacfwd(loss, (0, 1))(x, w)
        return jax.tree.leaves((product(x, w), firsts, jax.hessian(loss, 1)(x, w)))

    derivatives = jax.jit(derivatives, static_argnums=0)
    for actual, expected in zip(derivatives(matmul), derivatives(jnp.dot), strict=True):
        assert actual.shape == expected.shape
        if actual.size:
            assert_close(actual, expected)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads the CPU's compiled program")
@pytest.mark.parametrize("outputs", [48, 16])
def test_on_a_cpu_the_narrower_operand_is_transposed_before_its_product(outputs):
    gradient = jax.jit(jax.grad(loss_with(matmul), (0, 1)))
    traced = gradient.trace(jnp.ones((4, 64, 32)), jnp.ones((32, outputs)))
    program = traced.lower().compile().as_text()
    assert re.findall(r"lhs_contracting_dims={(.*?)}", program) == ["1"] * 3
    assert set(re.findall(r"f32\[(\d+),256\]", program)) == {str(min(32, outputs))}
    assert "barrier" not in traced.lower(lowering_platforms=("cuda",)).as_text()
