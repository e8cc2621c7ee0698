"""Against the papers' equations, in NumPy."""

import functools

import jax
import numpy as np
import oracle
import pytest
from harness import assert_close, perturbed

from samu_jax import LRUCell, MinGRUCell

XS = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)


def lru(p):
    z, multiplier = 0, np.exp(-np.exp(p["nu_log"]) + 1j * np.exp(p["theta_log"]))
    for x in XS:
        z = multiplier * z + np.exp(p["gamma_log"]) * (x @ (p["wx1"] + 1j * p["wx2"]))
        yield (z @ (p["c_real"] + 1j * p["c_imaginary"])).real + p["d"] * x


def mingru(p):
    h = 0
    for x in XS:
        z = oracle.sigmoid(x @ p["gate_kernel"] + p["gate_bias"])
        h = (1 - z) * h + z * (x @ p["candidate_kernel"] + p["candidate_bias"])
        yield h


@pytest.mark.parametrize(("cell", "equations"), [(LRUCell(4), lru), (MinGRUCell(4), mingru)])
def test_values_and_every_gradient(cell, equations, strict):
    carry = cell.initialize_carry(None, (3,))
    params = perturbed(jax.jit(cell.init)(jax.random.key(0), carry, XS[0])["params"])

    @functools.partial(jax.grad, has_aux=True)
    def run(params):
        ys = cell.apply({"params": params}, carry, XS, method="scan")[1]
        return jax.numpy.sin(ys).sum(), ys

    def loss(name, value):
        return np.sin(list(equations(jax.tree.map(oracle.f64, params) | {name: value}))).sum()

    gradients, ys = jax.jit(run)(params)
    assert_close(ys, np.array(list(equations(params))))
    for name, value in params.items():
        slopes = [
            oracle.directional_derivative(functools.partial(loss, name), [value], [direction])
            for direction in np.eye(value.size).reshape(-1, *value.shape)
        ]
        assert_close(gradients[name], np.reshape(slopes, value.shape))
