"""What is particular to the Mosaic GPU scan. The conformance suite covers the rest of it."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from harness import random_problem, solve

from samu_jax import ops

INTERPRET = pytest.param("pallas_interpret", marks=pytest.mark.kernel)
INTERPRET_SLOWLY = pytest.param("pallas_interpret", marks=pytest.mark.slow_kernel)
ON_A_GPU = pytest.param("pallas", marks=pytest.mark.gpu)


@pytest.mark.parametrize("implementation", [INTERPRET, ON_A_GPU])
@pytest.mark.parametrize(("batch", "time", "modes", "groups"), [(1, 35, 128, 1), (3, 19, 6, 2)])
def test_each_layout(implementation, batch, time, modes, groups):
    problem = random_problem("samu", batch, time, modes, groups, resets=0.1, padding=0.2)
    problem.check(implementation)


@pytest.mark.parametrize("implementation", [INTERPRET_SLOWLY, ON_A_GPU])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        pytest.param((1, 128, 128, 1), {"dtype": "bfloat16"}, id="every slot used twice"),
        pytest.param((2, 33, 512, 2), {"resets": 0.1, "padding": 0.2}, id="two blocks in a group"),
        pytest.param((3, 16, 96, 3), {}, id="sequences that straddle blocks"),
    ],
)
def test_many_tiles_and_blocks(implementation, shape, options):
    random_problem("samu", *shape, **options).check(implementation)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(8, 2048, 512, 1), (70_000, 3, 128, 1), (32, 784, 64, 4)])
def test_full_sizes(shape):
    random_problem("samu", *shape, resets=0.01, padding=0.1).check("pallas")


def lower(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def shapes(batch, time, modes, groups=1, dtype="bfloat16"):
    def shaped(*shape, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(shape, dtype)

    write, control = (
        shaped(batch, time, 2 * modes, dtype=jnp.dtype(dtype)),
        shaped(batch, time, groups),
    )
    return write, control, control, shaped(modes), shaped(modes)


def loss(*operands):
    return ops.samu_scan(*operands, implementation="pallas")[0].astype(jnp.float32).sum() ** 2


@pytest.mark.kernel
@pytest.mark.parametrize(
    "shape", [(8, 2048, 512, 2, "float32"), (3, 65, 130, 1), (70_000, 32, 128, 1)]
)
def test_both_passes_lower_for_cuda(shape):
    text = lower(jax.grad(loss, range(5)), *shapes(*shape))
    assert text.count("custom_call @mosaic_gpu") == 2
    assert "stablehlo.while" not in text


@pytest.mark.kernel
def test_it_lowers_under_rematerialisation():
    assert "custom_call @mosaic_gpu" in lower(jax.grad(jax.checkpoint(loss)), *shapes(2, 64, 128))


@pytest.mark.kernel
def test_float32_lowers_with_x64_enabled_and_float64_is_refused():
    with jax.enable_x64():
        problem = random_problem("samu", 2, 40, 128, resets=0.1, padding=0.1)
        assert "mosaic_gpu" in lower(lambda *x: solve("samu", "pallas", *x), *problem.arrays)
        with pytest.raises(ValueError, match="float32 state"):
            loss(*random_problem("samu", 1, 2, 1, dtype="float64").operands)


@pytest.mark.kernel
def test_two_to_the_31_elements_are_refused_while_tracing():
    with pytest.raises(ValueError, match=r"fewer than 2\*\*31"):
        jax.eval_shape(loss, *shapes(32, 2**16, 512))
    write, *others = shapes(16, 2**16, 512)
    twice = jax.ShapeDtypeStruct((2, *write.shape), write.dtype)
    with pytest.raises(ValueError, match=r"fewer than 2\*\*31"):
        jax.eval_shape(jax.vmap(loss, (0, None, None, None, None)), twice, *others)


@pytest.mark.kernel
def test_a_tile_that_would_misalign_shared_memory_is_refused(monkeypatch):
    from samu_kernels import samu_serial

    monkeypatch.setattr(samu_serial, "tile_length", lambda _: 4)
    with pytest.raises(ValueError, match="64 bytes would misalign"):
        jax.eval_shape(loss, *shapes(1, 12, 128))


@pytest.mark.slow_kernel
def test_the_interpreter_reports_a_race(monkeypatch, capfd):
    """Without the wait, a tile overwrites the slot from which an earlier one is still draining."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    wait = plgpu.wait_smem_to_gmem
    monkeypatch.setattr(plgpu, "wait_smem_to_gmem", lambda n, **_: None if n else wait(0))
    operands = random_problem("samu", 1, 32, 7).operands
    jax.block_until_ready(ops.samu_scan(*operands, implementation="pallas_interpret"))
    assert "RACE DETECTED" in capfd.readouterr().out


@pytest.mark.slow_kernel
def test_every_variant_compiles_for_hopper_without_spills():
    script = Path(__file__).parents[2] / "benchmarks" / "compile_kernels.py"
    kernels = json.loads(subprocess.check_output([sys.executable, script, "--json"]))
    names = [kernel["name"] for kernel in kernels]
    assert (names.count("samu_forward"), names.count("samu_backward")) == (5, 4)
    assert {(k["architecture"], k["spilled_bytes"]) for k in kernels} == {("sm_90a", 0)}
