"""What the scan kernels take on for a cell or a block: biases, the ReLU and the output gate."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from expecting import Expect, Mosaic, Triton
from harness import assert_close, kernels_launched_by, perturbed, places

from samu_jax import LRUCell, MinGRUCell, RGLRUCell, SAMUCell
from samu_jax.models import CellSpec, RecurrentBlock

pytestmark = pytest.mark.usefixtures("strict")

WIDTH, TIME = 64, 19
CELLS = {
    "samu": SAMUCell(32, control_scale=0.5),
    "samu with no ReLU": SAMUCell(32, activation_fn=None),
    "rglru": RGLRUCell(WIDTH, 2),  # The kernel reads each block's logits where they lie.
    "rglru with small blocks": RGLRUCell(WIDTH, 4),
    "mingru": MinGRUCell(WIDTH),
    "lru": LRUCell(32),
}
KERNELS = {
    "joined": Mosaic(Expect("joined", "aligned"), schedule="joined", time_tile=8),
    "chunked": Mosaic(Expect("chunked", "aligned"), chunk=8),
    "triton": Triton(expect=Expect("chunked", "aligned"), chunk=12, run=2),
}
CASES = [
    pytest.param(cell, each, marks=mark, id=f"{name}-{schedule}{place}")
    for name, cell in CELLS.items()
    for schedule, kernel in KERNELS.items()
    if name in ("samu", "rglru", "mingru") or schedule == "chunked"
    for place, each, mark in places(kernel)
]


def expected(cell, params, carry, xs, gate, bias, reset, mask):
    """The outputs and the final state, in float64."""
    p, state = jax.tree.map(oracle.f64, (params["params"], cell.state_of(carry)))
    if isinstance(cell, RGLRUCell):
        ys, final = oracle.rglru_cell(p, xs, state, reset, mask)
    elif isinstance(cell, MinGRUCell):
        share = oracle.sigmoid(xs @ p["gate_kernel"] + p["gate_bias"])
        write = share * (xs @ p["candidate_kernel"] + p["candidate_bias"])
        ys, final = oracle.real_scan(write, 1 - share, state, reset, mask)[0]
    else:
        scale = getattr(cell, "control_scale", None)
        ys, final = oracle.samu_cell(p, xs, None, scale, reset, mask, state)
        if isinstance(cell, LRUCell):
            ys = ys @ np.vstack([p["c_real"], -p["c_imaginary"]]) + p["d"] * xs
        ys = ys if cell.activation_fn is None else np.maximum(ys, 0)
    g = np.nan_to_num(oracle.f64(gate)) + bias
    return ys * g * (1 + np.tanh(np.sqrt(2 / np.pi) * (g + 0.044715 * g**3))) / 2, final


@pytest.mark.parametrize(
    ("cell", "implementation"),
    [*CASES, *(pytest.param(cell, "xla", id=f"{name}-xla") for name, cell in CELLS.items())],
)
def test_a_gated_scan(cell, implementation):
    """Values against the oracle, and gradients against autodiff of `scan` and Flax's GELU."""
    rng, plain = np.random.default_rng(0), cell.clone(implementation="reference")
    xs, gate, d_ys = rng.normal(size=(3, 1, TIME, WIDTH)).astype(np.float32)
    bias, (state, d_state) = (
        np.float32(rng.normal(size=WIDTH)),
        np.float32(rng.normal(size=(2, 1, WIDTH))),
    )
    reset, mask = np.arange(TIME)[None] == 17, ~np.isin(np.arange(TIME), [0, 7, 8])[None]
    xs, gate[~mask] = 0.3 * xs * mask[..., None], np.nan
    carry, flags = cell.carry_from_state(state), {"reset": reset, "mask": mask}
    params = perturbed(jax.jit(plain.init)(jax.random.key(0), carry, xs[:, 0]))

    def fused(params, *operands):
        under_test = cell.clone(implementation=implementation)
        carry, ys = under_test.apply(params, *operands, **flags, method="gated_scan")
        return ys, cell.state_of(carry)

    def apart(params, carry, xs, gate, bias):
        carry, ys = plain.apply(params, carry, xs, **flags, method="scan")
        gate = jnp.where(mask[..., None], gate, 0) + bias[None, None]
        return ys * jax.nn.gelu(gate), cell.state_of(carry)

    def solve(function):
        results, pull_back = jax.vjp(function, params, carry, xs, gate, bias)
        return results, pull_back((d_ys, d_state))

    solve = jax.jit(solve, static_argnums=0)
    results, gradients = solve(fused)
    assert_close(results, expected(cell, params, carry, xs, gate, bias, reset, mask))
    assert_close(gradients, solve(apart)[1])


@pytest.mark.kernel
@pytest.mark.parametrize("cell", ["samu", "rglru", "mingru"])
def test_a_block_launches_two_kernels_in_each_pass(cell):
    block = RecurrentBlock(CellSpec(cell, 128, dtype="bfloat16", implementation="pallas"))
    xs, carry = jnp.ones((2, 100, 128), jnp.bfloat16), block.initialize_carry(2)
    plain = block.clone(spec=dataclasses.replace(block.spec, implementation="xla"))
    params = jax.eval_shape(plain.init, jax.random.key(0), carry, xs)

    def loss(params):
        return block.apply(params, carry, xs)[1].astype(jnp.float32).sum()

    names = "convolution_forward", f"{cell}_forward", f"{cell}_backward", "convolution_backward"
    assert kernels_launched_by(jax.grad(loss), params) == list(names)


@pytest.mark.parametrize("cell", ["samu", "gru"])
def test_nan_in_a_blocks_padding_changes_no_gradient(cell):
    block, mask = RecurrentBlock(CellSpec(cell, 4)), np.arange(5)[None] != 2
    xs, carry = np.ones((1, 5, 3), np.float32), block.initialize_carry(1)
    params = jax.jit(block.init)(jax.random.key(0), carry, xs)
    gradient = jax.jit(jax.grad(lambda p, xs: block.apply(p, carry, xs, mask=mask)[1].sum()))
    assert_close(gradient(params, np.where(mask[..., None], xs, np.nan)), gradient(params, xs))


def test_a_subclass_that_knows_no_gate_is_not_handed_one():
    class Doubled(MinGRUCell):
        def equations(self, params, carry, xs, reset, mask):
            return super().equations(params, carry, 2 * xs, reset, mask)

    class Halved(MinGRUCell):
        def scan(self, carry, xs, **keywords):
            return super().scan(carry, xs / 2, **keywords)

    assert [c(4).takes_gate for c in (MinGRUCell, Doubled, Halved)] == [True, False, False]
