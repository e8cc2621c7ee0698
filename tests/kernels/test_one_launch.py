"""The kernels that run a whole cell: decode for each, and SAMU's fused projection and scan."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from harness import TOLERANCE, assert_close, kernels_launched_by, perturbed

from samu_jax import RGLRUCell, RTUCell, SAMUCell
from samu_jax.ops import Pallas

pytestmark = pytest.mark.usefixtures("strict")

EVERYWHERE = pytest.mark.parametrize(
    "interpret",
    [
        pytest.param(True, marks=pytest.mark.slow_kernel, id="interpreted"),
        pytest.param(False, marks=pytest.mark.gpu, id="on a GPU"),
    ],
)
BFLOAT16 = {"dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16}


def setting(cell, batch, time, features, flags=False):
    """Parameters away from their start, and the arguments of `scan`, whose padding is NaN."""
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(batch, time, features)).astype(jnp.bfloat16)
    carry = cell.carry_from_state(rng.normal(size=(batch, cell.state_size)).astype(np.float32))
    if isinstance(cell, RGLRUCell):
        carry = carry._replace(started=np.float32(np.arange(batch) % 3 != 1))
    init = jax.jit(cell.clone(implementation="reference").init)
    params = perturbed(init(jax.random.key(1), carry, xs[:, 0]))
    reset, mask = rng.random((2, batch, time)) < np.reshape([0.2, 0.8], (2, 1, 1))
    if flags:
        xs[~mask] = np.nan
    return params, carry, xs, {"reset": reset, "mask": mask} if flags else {}


def scan(cell, params, carry, xs, flags):
    return cell.apply(params, carry, xs, **flags, method="scan")


def check(cell, *shape, flags=False):
    """The products are exact and summed in float32, so the state is far finer than bfloat16."""
    params, carry, xs, flags = arguments = setting(cell, *shape, flags=flags)
    new_carry, ys = jax.jit(scan, static_argnums=0)(cell, *arguments)
    chex.assert_type([cell.state_of(new_carry), ys], [jnp.float32, jnp.bfloat16])
    p = jax.tree.map_with_path(
        lambda path, x: x.astype(jnp.bfloat16) if path[-1].key.startswith("w") else x,
        params["params"],
    )
    xs = np.nan_to_num(oracle.f64(xs))
    if isinstance(cell, RGLRUCell):
        reset = flags.get("reset", False) | (carry.started == 0)[:, None]
        states, final = oracle.rglru_cell(p, xs, carry.state, reset, flags.get("mask"))
        is_real = flags["mask"][:, 0] if flags else True
        np.testing.assert_array_equal(new_carry.started, is_real | (carry.started == 1))
    else:
        scale = getattr(cell, "control_scale", None)
        states, final = oracle.samu_cell(p, xs, None, scale, **flags, initial=carry)
        states = states if cell.activation_fn is None else cell.activation_fn(np.float32(states))
    assert_close(cell.state_of(new_carry), final)
    assert_close(ys, states, TOLERANCE["bfloat16"])


@pytest.mark.kernel
def test_small_steps_and_a_short_prefill():
    options = {**BFLOAT16, "implementation": "pallas_interpret"}
    check(SAMUCell(16, **options), 3, 1, 128)
    check(RGLRUCell(64, **options), 3, 1, 64)
    check(SAMUCell(128, **options), 1, 3, 128)


@EVERYWHERE
@pytest.mark.parametrize(
    ("make_cell", "shape", "flags", "tile"),
    [
        (functools.partial(SAMUCell, 32, control_scale=1.0), (1, 1, 256), False, None),
        (functools.partial(SAMUCell, 96, 3, activation_fn=None), (70, 1, 128), True, 32),
        (functools.partial(SAMUCell, 64, gamma="learned"), (9, 1, 1152), True, 64),
        pytest.param(
            functools.partial(SAMUCell, 16, control_scale=1.0),
            (2, 1, 3584),
            False,
            None,
            id="the directions in two spans",
        ),
        (functools.partial(RTUCell, 16, activation_fn=jnp.tanh), (5, 1, 128), True, None),
        (functools.partial(RGLRUCell, 128), (1, 1, 128), False, None),
        (functools.partial(RGLRUCell, 192, 3), (70, 1, 192), True, 32),
        (functools.partial(RGLRUCell, 256, 2), (7, 1, 256), False, 64),
    ],
)
def test_decode(interpret, make_cell, shape, flags, tile):
    settings = Pallas(fused=True, step_tile=tile, interpret=interpret)
    check(make_cell(**BFLOAT16, implementation=settings), *shape, flags=flags)


@EVERYWHERE
@pytest.mark.parametrize(
    ("make_cell", "shape", "flags"),
    [
        pytest.param(functools.partial(SAMUCell, 256, 2), (5, 20, 128), True, id="three to a tile"),
        pytest.param(
            functools.partial(SAMUCell, 128, control_scale=1.0),
            (2, 70, 256),
            False,
            id="a ragged second tile",
        ),
        pytest.param(
            functools.partial(RTUCell, 128, gamma="learned", activation_fn=None),
            (1, 130, 128),
            True,
            id="three tiles",
        ),
    ],
)
def test_prefill(interpret, make_cell, shape, flags):
    settings = Pallas(fused=True, interpret=interpret)
    check(make_cell(**BFLOAT16, implementation=settings), *shape, flags=flags)


@pytest.mark.gpu
@pytest.mark.parametrize("time", [1, 200])
def test_full_sizes(time):
    options = {**BFLOAT16, "implementation": Pallas(fused=True)}
    check(SAMUCell(1280, **options), 8 if time > 1 else 128, time, 2560, flags=True)
    check(RGLRUCell(2560, 10, **options), 128, 1, 2560, flags=True)


@EVERYWHERE
@pytest.mark.parametrize("cell", [SAMUCell(16), RGLRUCell(64)], ids=["samu", "rglru"])
def test_float32_parameters_and_extreme_ones(interpret, cell):
    cell = cell.clone(dtype=jnp.bfloat16, implementation=Pallas(fused=True, interpret=interpret))
    features = 128 if isinstance(cell, SAMUCell) else 64
    check(cell, 2, 1, features)

    # From a zero state, each channel's error can be measured against that channel's own size.
    params, carry, xs, _ = setting(cell, 4, 1, features)
    p, carry = params["params"], cell.carry_from_state(np.zeros_like(cell.state_of(carry)))
    for name in {"nu_log", "a_param"} & p.keys():
        p[name][:] = np.resize([-30, -12, -4, -2.9, -2.6, 0, 3, 30], len(p[name]))
    p = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(np.float32), p)
    if isinstance(cell, SAMUCell):
        expected = oracle.samu_cell(p, xs)[1]
    else:
        p["a_gate"]["w"] /= 4
        p["input_gate"]["b"][0, :2] = 50, -50
        expected = oracle.rglru_cell(p, xs, carry.state)[1]
    state = cell.state_of(scan(cell, {"params": p}, carry, xs, {})[0])
    size = abs(expected).max(0, keepdims=True)
    assert_close(np.asarray(state) / size, expected / size)


@EVERYWHERE
def test_the_controller_sees_the_last_bits_of_its_directions(interpret):
    settings = Pallas(fused=True, interpret=interpret)
    cell = SAMUCell(16, control_scale=1.0, dtype=jnp.bfloat16, implementation=settings)
    params, carry, xs, _ = setting(cell, 1, 1, 128)
    p = params["params"]
    p["wx1"][:] = p["wx2"][:] = xs[:] = 0
    # All cancels but a bit that two bfloat16 numbers could not hold.
    xs[0, 0, :2] = 2.0**20, -(2.0**20)
    for name in ("radial_direction", "phase_direction"):
        p[name][:2, 0] = 1 + 2**-8 + 2**-19, 1 + 2**-8
    expected = oracle.samu_cell(p, oracle.f64(xs), None, 1.0, initial=carry)[1]
    assert_close(scan(cell, params, carry, xs, {})[0], expected)


@EVERYWHERE
@pytest.mark.parametrize("cell", [SAMUCell(16), RGLRUCell(128, 2)], ids=["samu", "rglru"])
def test_a_step_can_be_differentiated_and_mapped(interpret, cell):
    fused = cell.clone(dtype=jnp.bfloat16, implementation=Pallas(fused=True, interpret=interpret))
    plain = fused.clone(implementation="reference")
    params, carry, xs, _ = setting(fused, 3, 1, 128)
    two_models = jax.tree.map(lambda x: np.stack([x, 0.5 * x]), params)

    @functools.partial(jax.jit, static_argnums=0)
    def results(cell):
        def loss(params, carry, x):
            return jnp.sin(cell.state_of(cell.apply(params, carry, x)[0])).sum()

        x = xs[:, 0]
        return (
            jax.grad(loss, (0, 1, 2))(params, carry, x),
            jax.vmap(cell.apply, (None, 0, 0))(params, carry, x),
            jax.vmap(cell.apply, (0, None, None))(two_models, carry, x),
        )

    assert_close(results(fused), results(plain), 3 * TOLERANCE["bfloat16"])


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("cell", "time", "expected"),
    [
        (SAMUCell(512), 1, ["samu_step"]),
        (RGLRUCell(1024, 4), 1, ["rglru_step"]),
        (SAMUCell(512), 4, ["samu_prefill"]),
        (SAMUCell(512), 2, ["samu_prefill"]),
        (SAMUCell(512, control_scale=np.array(0.1)), 1, ["samu_forward"]),
        (SAMUCell(24), 1, ["samu_forward"]),
        (RGLRUCell(1024, 4), 4, ["rglru_forward"]),
    ],
)
def test_what_pallas_launches(cell, time, expected):
    cell = cell.clone(**BFLOAT16, implementation="pallas")
    arguments = setting(cell, 32, time, 1024)
    assert kernels_launched_by(functools.partial(scan, cell), *arguments) == expected


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("cell", "shape", "message"),
    [
        (SAMUCell(16), (2, 1, 128), "must be bfloat16, not float32"),
        (SAMUCell(24, **BFLOAT16), (2, 1, 128), "modes / groups must be a multiple of 16, not 24"),
        (SAMUCell(64, **BFLOAT16), (2, 2, 128), "modes / groups must be a multiple of 128"),
        (SAMUCell(16, **BFLOAT16), (2, 1, 100), "features must be a multiple of 128, not 100"),
        (SAMUCell(16, **BFLOAT16), (2, 1, 8320), "at most 8192 features"),
        (RGLRUCell(64, 2, **BFLOAT16), (2, 1, 64), "num_blocks must be a multiple of 64, not 32"),
        (RGLRUCell(64, **BFLOAT16), (2, 2, 64), "only for a step"),
    ],
)
def test_a_cell_that_cannot_run_in_one_launch_says_why(cell, shape, message):
    with pytest.raises(ValueError, match=message):
        scan(cell.clone(implementation=Pallas(fused=True)), *setting(cell, *shape))


@pytest.mark.kernel
def test_a_selector_of_its_own_is_not_ignored():
    cell = SAMUCell(16, **BFLOAT16, implementation=Pallas(fused=True))
    params, carry, xs, _ = setting(cell, 2, 1, 128)
    with pytest.raises(ValueError, match="selector must be the input"):
        scan(cell, params, carry, xs, {"selector": -xs})
