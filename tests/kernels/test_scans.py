"""What is particular to the GPU scans. The conformance suite covers the rest of them."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from expecting import Expect, Mosaic, Triton
from harness import (
    assert_close,
    back_ends,
    kernels_launched_by,
    lanes,
    places,
    random_problem,
    solve,
)

from samu_jax import ops
from samu_jax.ops import Pallas

FLAGS = {"resets": 0.05, "padding": 0.2}


def mosaic(schedule, layout, /, **settings):
    return Mosaic(Expect(schedule, layout), **settings)


def triton(schedule, layout, /, **settings):
    return Triton(expect=Expect(schedule, layout), **settings)


def cases(table, interpreted=True):
    """Each row is (recurrences, shape, options, kernel). It runs wherever that kernel can."""
    return pytest.mark.parametrize(
        ("recurrence", "shape", "options", "kernel"),
        [
            pytest.param(
                recurrence, shape, options, each, marks=mark, id=f"{recurrence}, {name}{place}"
            )
            for name, (recurrences, shape, options, kernel) in table.items()
            for recurrence in recurrences.split()
            for place, each, mark in places(kernel)
            if interpreted or not place
        ],
    )


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("recurrence", "width", "layout"), [("samu", 32, "aligned"), ("rglru", 6, "ragged")]
)
def test_a_small_chunked_scan(recurrence, width, layout):
    problem = random_problem(recurrence, 1, 19, width, resets=0.1, padding=0.2)
    problem.check(mosaic("chunked", layout, chunk=8, interpret=True))


BFLOAT16, FLOAT16 = {"dtype": "bfloat16"}, {"dtype": "float16"}
# fmt: off
TILES_AND_BLOCKS = {
    "the defaults": ("samu rglru", (1, 128, 32), BFLOAT16, mosaic("joined", "aligned")),
    "the default serial tiles": ("samu", (1, 33, 128), BFLOAT16, mosaic("serial", "aligned", schedule="serial")),
    "two teams": ("samu rglru", (1, 37, 128, 2), FLAGS, mosaic("joined", "aligned", mode_tile=64, time_tile=8)),
    "two blocks in a group": ("samu", (1, 20, 128, 2), FLAGS, mosaic("chunked", "aligned", chunk=8, mode_tile=32)),
    "chunks of 128 lanes": ("samu rglru real", (2, 20, 128), FLAGS, mosaic("chunked", "aligned", chunk=8)),
    "ragged sequences end to end": ("samu", (3, 20, 32), {}, mosaic("chunked", "aligned", chunk=16, time_tile=8)),
    "an empty last tile": ("real", (2, 33, 32), {}, mosaic("chunked", "aligned", chunk=32, time_tile=8)),
    "a partly empty tile": ("samu rglru", (2, 17, 40), FLAGS, mosaic("joined", "ragged", schedule="joined", time_tile=8)),
    "single rows that overhang": ("real", (2, 9, 136), {}, mosaic("serial", "ragged", mode_tile=128, time_tile=8)),
    "an odd width": ("samu rglru", (1, 65, 3), BFLOAT16, mosaic("joined", "ragged")),
    "one token": ("samu real", (1, 1, 3), {}, mosaic("one tile", "ragged")),
    "two tokens": ("rglru", (1, 2, 130), {}, mosaic("one tile", "ragged", mode_tile=128)),
    "small groups in wide blocks": ("samu", (1, 9, 128, 16), FLAGS, mosaic("serial", "narrow", schedule="serial", time_tile=8)),
    "two tiles of summaries": ("samu real", (1, 150, 32), FLAGS, mosaic("chunked", "aligned", chunk=8)),
    "the default chunks": ("samu", (1, 140, 32), FLAGS, mosaic("chunked", "aligned", schedule="chunked")),
    "two lanes a thread": ("samu rglru", (1, 35, 256), FLAGS, mosaic("chunked", "aligned", chunk=32, mode_tile=256)),
    "several runs in a tile": ("samu real", (1, 70, 128), FLOAT16, mosaic("serial", "aligned", time_tile=64)),
    "several rounds in a tile": ("samu", (1, 70, 64), FLAGS, mosaic("joined", "aligned", time_tile=64)),
    "Triton's defaults": ("samu rglru", (1, 70, 64), BFLOAT16, triton("chunked", "aligned")),
    "Triton's whole sequences": ("samu real", (2, 16, 128, 2), {}, triton("serial", "aligned", chunk=0)),
    "Triton's partly empty tile": ("samu rglru", (1, 11, 72), FLAGS, triton("chunked", "ragged", chunk=8, run=4)),
    "Triton's two runs of summaries": ("samu real", (1, 23, 32), {}, triton("chunked", "aligned", chunk=4, run=2)),
    "Triton's small groups": ("samu", (1, 11, 12, 3), FLAGS, triton("chunked", "narrow", chunk=8, run=4)),
}
# fmt: on


@cases(TILES_AND_BLOCKS)
def test_tiles_and_blocks(recurrence, shape, options, kernel):
    random_problem(recurrence, *shape, **options).check(kernel)


@cases(
    {
        "joined": ("samu rglru", (4, 2048, 512), {}, mosaic("joined", "aligned")),
        "serial": ("samu rglru", (64, 200, 512), BFLOAT16, mosaic("serial", "aligned")),
        "chunked": ("samu rglru", (1, 9001, 200), {}, mosaic("chunked", "ragged")),
        "many blocks": ("samu", (70_000, 2, 128), {}, mosaic("one tile", "aligned")),
        "small groups": ("samu", (32, 784, 64, 4), {}, mosaic("joined", "narrow")),
        "the widest tiles": (
            "samu rglru real",
            (2, 300, 256),
            FLOAT16,
            mosaic("chunked", "aligned", chunk=128, time_tile=64),
        ),
    },
    interpreted=False,
)
def test_full_sizes_are_right_and_repeatable(recurrence, shape, options, kernel):
    problem = random_problem(recurrence, *shape, **options, resets=0.002, padding=0.1)
    problem.check(kernel)
    chex.assert_trees_all_equal(*(problem.solve(kernel) for _ in range(2)))


@back_ends(xla=False, recurrences=["samu"])
def test_a_batch_of_cotangents(recurrence, implementation):
    """The backward pass then has a larger batch than the forward pass had."""
    problem = random_problem(recurrence, 1, 21, *lanes(implementation), **FLAGS)

    def gradients(scale):
        cotangents = jax.tree.map(lambda x: scale * x, problem.cotangents)
        return solve(recurrence, implementation, *problem.arrays[:3], cotangents)[1]

    expected = jax.tree.map(lambda x: np.stack([x, -2 * x]), problem.expected()[1])
    assert_close(jax.vmap(gradients)(jnp.array([1.0, -2.0])), expected)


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
    ("shape", "schedule", "layout"),
    [
        ((8, 2048, 512), "joined", "aligned"),
        ((1, 32768, 512), "chunked", "aligned"),
        ((32, 2048, 1024), "serial", "aligned"),
        ((70_000, 96, 128), "serial", "aligned"),
        ((16, 2048, 512), "joined", "aligned"),
        ((2, 2048, 512), "chunked", "aligned"),
        ((32, 2048, 192), "joined", "aligned"),
        ((8, 2048, 320, 10), "joined", "aligned"),
        ((3, 200, 130), "joined", "ragged"),
    ],
)
def test_the_schedule_follows_from_the_shape(shape, schedule, layout):
    scan = functools.partial(ops.samu_scan, implementation=mosaic(schedule, layout))
    assert jax.eval_shape(scan, *shapes(*shape))[0].shape[:2] == shape[:2]


@pytest.mark.kernel
def test_a_given_time_tile_does_not_leave_the_card_idle():
    kernel = mosaic("chunked", "aligned", time_tile=16)
    scan = functools.partial(ops.samu_scan, implementation=kernel)
    assert jax.eval_shape(scan, *shapes(8, 2048, 512))[0].shape == (8, 2048, 1024)


@pytest.mark.kernel
def test_a_case_that_misses_its_schedule_fails():
    with pytest.raises(pytest.fail.Exception, match="this case is one tile and aligned"):
        loss(
            *random_problem("samu", 1, 8, 32).operands,
            implementation=mosaic("chunked", "aligned", chunk=8),
        )


@pytest.mark.kernel
def test_a_mapped_batch_may_change_the_schedule():
    """Alone, a sequence is split into chunks. Many side by side fill the card with no need of it."""
    write, eta, delta, *modes = shapes(1, 4096, 128)
    mapped = [jax.ShapeDtypeStruct((256, *x.shape), x.dtype) for x in (write, eta, delta)]
    gradient = jax.vmap(jax.grad(loss), (0, 0, 0, None, None))
    assert kernels_launched_by(gradient, *mapped, *modes) == ["samu_forward", "samu_backward"]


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

    import samu_kernels.mosaic
    from samu_kernels.mosaic import launch

    write, *others, initial = random_problem("samu", 1, 12, 128).operands
    operands = "samu", [write], others[:2], others[2:], initial, None, None
    with pytest.raises(ValueError, match="64 bytes would misalign"):
        samu_kernels.scan(samu_kernels.mosaic.Mosaic(time_tile=4), *operands)
    with pytest.raises(ValueError, match="512 bytes would misalign"):
        launch.shared((4, 64), jnp.bfloat16, [plgpu.SwizzleTransform(128)])


@pytest.mark.slow_kernel
def test_the_interpreter_reports_a_race(monkeypatch, capfd):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    wait = plgpu.wait_smem_to_gmem  # The wait for an output's slot is left out.
    monkeypatch.setattr(plgpu, "wait_smem_to_gmem", lambda n, **_: None if n else wait(0))
    settings = Pallas(schedule="serial", time_tile=8, interpret=True)
    operands = random_problem("real", 1, 32, 128).operands
    jax.block_until_ready(ops.real_scan(*operands, implementation=settings))
    assert "RACE DETECTED" in capfd.readouterr().out
