"""What is particular to the GPU scans. The conformance suite covers the rest of them."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import RECURRENCES, assert_close, back_ends, kernels_launched_by, random_problem, solve

from samu_jax import ops
from samu_jax.ops import Pallas

EVERYWHERE = pytest.mark.parametrize(
    "interpret",
    [
        pytest.param(True, marks=pytest.mark.slow_kernel, id="interpreted"),
        pytest.param(False, marks=pytest.mark.gpu, id="on a GPU"),
    ],
)
FLAGS = {"resets": 0.02, "padding": 0.2}


@pytest.mark.kernel
@pytest.mark.parametrize(("recurrence", "width"), [("samu", 128), ("rglru", 6)])
def test_a_small_chunked_scan(recurrence, width):
    problem = random_problem(recurrence, 1, 19, width, resets=0.1, padding=0.2)
    problem.check(Pallas(chunk=8, interpret=True))


@EVERYWHERE
@pytest.mark.parametrize("recurrence", RECURRENCES)
@pytest.mark.parametrize(
    ("shape", "options", "settings"),
    [
        pytest.param((1, 128, 128), {"dtype": "bfloat16"}, {}, id="the defaults"),
        pytest.param((2, 20, 512, 2), FLAGS, {"chunk": 8}, id="two blocks in a group"),
        pytest.param((3, 20, 128), {}, {"chunk": 16}, id="ragged sequences that lie end to end"),
        pytest.param((3, 16, 96, 3), {}, {"chunk": 8}, id="sequences that straddle blocks"),
        pytest.param((1, 150, 128), {}, {"chunk": 8}, id="two tiles of summaries"),
        pytest.param((1, 70, 256), FLAGS, {"chunk": 32, "mode_tile": 256}, id="two lanes a thread"),
        pytest.param(
            (1, 200, 128),
            {"dtype": "float16"},
            {"chunk": 128, "time_tile": 64},
            id="several runs in a tile",
        ),
        pytest.param(
            (1, 136, 256, 2),
            FLAGS,
            {"schedule": "joined", "time_tile": 8},
            id="three turns of a cluster",
        ),
    ],
)
def test_tiles_and_blocks(interpret, recurrence, shape, options, settings):
    random_problem(recurrence, *shape, **options).check(Pallas(**settings, interpret=interpret))


@pytest.mark.triton
@pytest.mark.parametrize("recurrence", RECURRENCES)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_tritons_blocks_share_their_groups_controls(recurrence, groups):
    random_problem(recurrence, 2, 35, 128, groups, **FLAGS).check("triton")


@pytest.mark.slow_kernel
@pytest.mark.parametrize("settings", [{"chunk": 16}, {"schedule": "joined", "time_tile": 8}])
def test_the_loops_as_they_are_unrolled_for_a_gpu(monkeypatch, settings):
    from samu_kernels.mosaic import blocks

    monkeypatch.setattr(blocks, "_INTERPRETED_UNROLL", blocks._UNROLL)
    random_problem("samu", 1, 61, 128, **FLAGS).check(Pallas(**settings, interpret=True))


@back_ends(xla=False, recurrences=["samu"])
def test_a_batch_of_cotangents(recurrence, implementation):
    """The backward pass then has a larger batch than the forward pass had."""
    problem = random_problem(recurrence, 1, 21, 4, **FLAGS)

    def gradients(scale):
        cotangents = jax.tree.map(lambda x: scale * x, problem.cotangents)
        return solve(recurrence, implementation, *problem.arrays[:3], cotangents)[1]

    expected = jax.tree.map(lambda x: np.stack([x, -2 * x]), problem.expected()[1])
    assert_close(jax.vmap(gradients)(jnp.array([1.0, -2.0])), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", ["serial", "chunked", "joined"])
@pytest.mark.parametrize("recurrence", ["samu", "rglru"])
@pytest.mark.parametrize("shape", [(4, 2048, 512, 1), (70_000, 2, 128, 1), (32, 784, 64, 4)])
def test_full_sizes_are_right_and_repeatable(recurrence, schedule, shape):
    problem = random_problem(recurrence, *shape, resets=0.002, padding=0.1)
    problem.check(Pallas(schedule=schedule))
    chex.assert_trees_all_equal(*(problem.solve(Pallas(schedule=schedule)) for _ in range(2)))


def shapes(batch, time, modes, groups=1, dtype="bfloat16"):
    def shaped(*shape, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(shape, dtype)

    write = shaped(batch, time, 2 * modes, dtype=jnp.dtype(dtype))
    control = shaped(batch, time, groups)
    return write, control, control, shaped(modes), shaped(modes)


def loss(*operands, implementation="pallas"):
    states, _ = ops.samu_scan(*operands, implementation=implementation)
    return states.astype(jnp.float32).sum() ** 2


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("shape", "stages"),
    [
        ((8, 2048, 512, 2, "float32"), ["_summaries", "_entries", ""]),
        ((3, 61, 130, 1), [""]),
        ((70_000, 96, 128, 1), [""]),
        ((264, 4096, 128, 1), [""]),
    ],
)
def test_time_is_split_only_where_that_fills_the_card(shape, stages):
    expected = [f"samu_{way}{stage}" for way in ("forward", "backward") for stage in stages]
    assert kernels_launched_by(jax.grad(loss, range(5)), *shapes(*shape)) == expected


@pytest.mark.kernel
def test_the_backward_pass_keeps_only_the_writes_and_small_tables():
    write, *_ = operands = shapes(8, 2048, 512)
    saved = jax.eval_shape(
        lambda *x: jax.vjp(functools.partial(ops.samu_scan, implementation="pallas"), *x)[1],
        *operands,
    )
    saved_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(saved))
    assert 1 < saved_bytes / (2 * write.size) < 1.15


@pytest.mark.kernel
def test_it_lowers_under_rematerialisation():
    assert "samu_backward" in kernels_launched_by(
        jax.grad(jax.checkpoint(loss)), *shapes(2, 8, 128)
    )


@pytest.mark.kernel
def test_float32_lowers_with_x64_enabled_and_float64_is_refused():
    with jax.enable_x64():
        arrays = random_problem("samu", 2, 12, 128, resets=0.1, padding=0.1).arrays
        assert len(kernels_launched_by(lambda *x: solve("samu", Pallas(chunk=8), *x), *arrays)) == 6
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
def test_a_tile_that_would_misalign_shared_memory_is_refused():
    from jax.experimental.pallas import mosaic_gpu as plgpu

    import samu_kernels
    from samu_kernels.mosaic import Mosaic, launch

    operands = random_problem("samu", 1, 12, 128).operands
    with pytest.raises(ValueError, match="64 bytes would misalign"):
        samu_kernels.samu_scan(Mosaic(time_tile=4), *operands, None, None)
    with pytest.raises(ValueError, match="512 bytes would misalign"):
        launch.shared((4, 64), jnp.bfloat16, [plgpu.SwizzleTransform(128)])


@pytest.mark.slow_kernel
@pytest.mark.parametrize("omitted", ["the wait for an output's slot", "the cluster's barrier"])
def test_the_interpreter_reports_a_race(monkeypatch, capfd, omitted):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from samu_kernels.mosaic import joined

    if "cluster" in omitted:
        monkeypatch.setattr(joined, "_synchronise_cluster", lambda *_: None)
    else:
        wait = plgpu.wait_smem_to_gmem
        monkeypatch.setattr(plgpu, "wait_smem_to_gmem", lambda n, **_: None if n else wait(0))
    settings = Pallas(
        schedule="joined" if "cluster" in omitted else "serial", time_tile=8, interpret=True
    )
    jax.block_until_ready(
        ops.real_scan(*random_problem("real", 1, 32, 7).operands, implementation=settings)
    )
    assert "RACE DETECTED" in capfd.readouterr().out
