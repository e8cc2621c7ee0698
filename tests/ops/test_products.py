"""The controller's product, which keeps float32's precision without widening its input."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from harness import assert_close

from samu_jax.ops.equations.products import in_full_precision

_RNG = np.random.default_rng(0)
XS = _RNG.normal(size=(2, 50, 64)).astype(jnp.bfloat16)
MATRIX, COTANGENT = (
    _RNG.normal(size=shape).astype(np.float32) for shape in [(64, 10), (2, 50, 10)]
)


@jax.jit
def with_gradients(xs, matrix, cotangent):
    product, pull_back = jax.vjp(in_full_precision, xs, matrix)
    return product, *pull_back(cotangent)


@pytest.mark.parametrize("columns", [2, 10], ids=["one group", "five groups"])
def test_it_is_as_fine_as_float32(strict, columns):
    operands = XS, MATRIX[:, :columns], COTANGENT[..., :columns]
    product, d_xs, d_matrix = with_gradients(*operands)
    xs, matrix, cotangent = map(oracle.f64, operands)
    assert_close((product, d_matrix), (xs @ matrix, np.einsum("btf,btc->fc", xs, cotangent)), 5e-7)
    assert_close(d_xs, cotangent @ matrix.T, 2.0**-8)


def test_the_input_is_never_widened():
    assert "2x50x64xf32" not in with_gradients.lower(XS, MATRIX, COTANGENT).as_text()


def test_forward_mode_second_order_and_vmap():
    def derivatives(product):
        def loss(scale):
            return jnp.sin(product(XS, scale * MATRIX) / 8).sum()

        seconds = (outer(jax.grad(loss)) for outer in (jax.jacfwd, jax.grad))
        firsts = jax.jacfwd(loss)(0.9), jax.vmap(jax.grad(loss))(jnp.array([0.5, 1.0]))
        return firsts, [second(0.9) for second in seconds]

    derivatives = jax.jit(derivatives, static_argnums=0)
    assert_close(derivatives(in_full_precision), derivatives(lambda x, w: x.astype("float32") @ w))
