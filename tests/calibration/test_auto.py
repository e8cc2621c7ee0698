"""What `auto` makes of a record. The times in these records are made up."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, kernels_launched_by, random_problem, scan_of, solve
from jax.sharding import NamedSharding, PartitionSpec

from samu_jax import SAMUCell, ops
from samu_jax.calibration import Trial, Workload
from samu_jax.ops import Pallas, derivatives
from samu_jax.ops.backends import Associative, Auto, Xla
from samu_jax.ops.records import winner

pytestmark = pytest.mark.kernel  # An older JAX picks no kernel.

MEASURED = Workload("samu", "bfloat16", 8, 2048, 1024)
JOINED, SERIAL = Pallas(schedule="joined"), Pallas(schedule="serial")


def trials(workload, times, training=True):
    checks = [Trial(workload._replace(batch=3), True, True, i, "right") for i in times]
    return checks + [Trial(workload, training, False, i, "right", t) for i, t in times.items()]


RECORD = trials(MEASURED, {Associative(): 900, SERIAL: 200, JOINED: 80})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, JOINED),
        ({"batch": 2, "time": 8000, "width": 2048}, JOINED),
        ({"groups": 4}, JOINED),
        ({"time": 256}, None),
        ({"batch": 64}, None),
        ({"dtype": "float32"}, None),
        ({"op": "rglru"}, None),
        ({"groups": 64}, None),  # The kernels would hold controls for each lane.
    ],
)
def test_a_record_speaks_only_for_similar_workloads(changes, expected):
    assert winner(RECORD, MEASURED._replace(**changes), training=True) == expected


def test_the_nearest_workload_decides_and_not_the_shortest_time():
    small = trials(MEASURED._replace(time=1024), {Xla(): 5, JOINED: 6})
    assert winner(RECORD + small, MEASURED._replace(time=1900), True) == JOINED
    assert winner(RECORD + small, MEASURED._replace(time=1100), True) == Xla()


@pytest.mark.parametrize(
    ("outcome", "expected"), [("wrong", SERIAL), ("crashed", SERIAL), ("unavailable", JOINED)]
)
def test_a_kernel_that_failed_on_any_shape_is_never_picked(outcome, expected):
    elsewhere = Trial(MEASURED._replace(time=16, dtype="float32"), False, False, JOINED, outcome)
    assert winner([*RECORD, elsewhere], MEASURED, True) == expected


def test_a_fault_in_xla_elsewhere_costs_no_kernel_its_place():
    elsewhere = Trial(MEASURED._replace(time=16), False, False, Associative(), "crashed")
    assert winner([*RECORD, elsewhere], MEASURED, True) == JOINED


def test_a_symbolic_batch_is_left_to_xla(record):
    cell = SAMUCell(128, dtype=jnp.bfloat16)
    shape = jax.export.symbolic_shape("batch, 256")

    def run(carry):
        xs = jnp.ones((carry.shape[0], 5, 128), jnp.bfloat16)
        return cell.init_with_output(jax.random.key(0), carry, xs, method="scan")[0][1]

    assert jax.eval_shape(run, jax.ShapeDtypeStruct(shape, jnp.float32)).shape[1:] == (5, 256)


def test_a_kernel_must_be_checked_with_flags_and_timed_beside_xla():
    assert winner([t for t in RECORD if not t.flags], MEASURED, True) == Associative()
    assert winner(trials(MEASURED, {JOINED: 80}), MEASURED, True) is None
    assert winner(RECORD, MEASURED, training=False) is None


def test_a_scan_that_the_kernels_would_refuse_is_left_to_xla(record):
    large = MEASURED._replace(batch=256)
    record.save(trials(large, {Xla(): 2, SERIAL: 1}))
    assert Auto().choose(large, True) == SERIAL
    assert Auto().choose(large._replace(batch=1024), True) == Xla()


def test_the_users_record_adds_to_the_shipped_one_and_overrules_it(record):
    record.save(RECORD)
    assert record.load() == tuple(RECORD)
    record.SHIPPED.mkdir()
    record.path().rename(record.SHIPPED / record.path().name)
    record.save([])
    assert record.fastest(MEASURED, True) == JOINED
    record.save([Trial(MEASURED, True, False, JOINED, "right", 300)])
    assert record.fastest(MEASURED, True) == SERIAL


def test_another_jax_or_other_kernels_have_no_record(record, monkeypatch):
    record.save(RECORD)
    for change in [(jax, "__version__", "9.9"), (record, "_kernels_digest", lambda: "edited")]:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            record.load.cache_clear()
            assert record.fastest(MEASURED, True) is None


@pytest.mark.parametrize("text", ["", "[{", "{}x", '[{"workload": 1}]', "[1]", "3"])
def test_a_damaged_record_is_named_and_ignored(record, caplog, text):
    record.save([])
    record.path().write_text(text)
    assert record.fastest(MEASURED, True) is None
    assert str(record.path()) in caplog.text


@pytest.mark.slow_kernel
def test_auto_runs_the_winner_for_inference_or_for_training(record):
    workload = Workload("samu", "float32", 4, 24, 256)
    record.save(trials(workload, {Xla(): 9, SERIAL: 1}, training=False))
    record.save(trials(workload, {Xla(): 9, SERIAL: 2, Pallas(chunk=8): 1}))
    problem = random_problem("samu", 4, 24, 128, resets=0.1, padding=0.1)
    train = functools.partial(solve, "samu", "auto")

    assert ops.resolve_implementation("auto", "samu", (4, 24, 256)) == "pallas"
    assert kernels_launched_by(scan_of("samu", "auto"), *problem.operands) == ["samu_forward"]
    lowered = jax.jit(train).trace(*problem.arrays).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("custom_call @mosaic_gpu") == 6  # Chunked, in each direction
    assert "stablehlo.while" not in lowered.as_text()
    rematerialised = jax.checkpoint(lambda *x: scan_of("samu", "auto")(*x)[0].sum())
    traced = jax.jit(jax.grad(rematerialised)).trace(*problem.operands)
    assert "samu_backward" in traced.lower(lowering_platforms=("cuda",)).as_text()
    problem.check("auto")  # On this CPU, which can run no kernel.

    mesh = jax.make_mesh((4,), ("batch",), (jax.sharding.AxisType.Auto,))
    write = jax.device_put(problem.operands[0], NamedSharding(mesh, PartitionSpec("batch")))
    assert not kernels_launched_by(scan_of("samu", "auto"), write, *problem.operands[1:])
    with jax.enable_x64():
        state = problem.operands[-1].astype(np.float64)
        assert not kernels_launched_by(scan_of("samu", "auto"), *problem.operands[:-1], state)


def test_auto_decodes_in_one_launch_only_where_that_won(record):
    cell, x = SAMUCell(64, dtype=jnp.bfloat16), jnp.ones((2, 128), jnp.bfloat16)
    carry = cell.initialize_carry(None, x.shape)
    arguments = jax.eval_shape(cell.init, jax.random.key(0), carry, x), carry, x
    workload = Workload("samu_cell", "bfloat16", 2, 1, 128, 1, 128)
    for xla_time, expected in [(1, []), (3, ["samu_step"])]:
        record.save(trials(workload, {Xla(): xla_time, Pallas(fused=True): 2}, training=False))
        assert kernels_launched_by(lambda *x: cell.apply(*x), *arguments) == expected


@pytest.mark.parametrize(
    "kernel",
    [
        "reverse mode alone",
        pytest.param("pallas_interpret", marks=pytest.mark.slow_kernel),
        pytest.param("pallas", marks=pytest.mark.gpu),
    ],
)
def test_a_kernel_picked_by_auto_keeps_every_derivative(kernel):
    def program(implementation):
        return lambda operands, flags: ops.real_scan(*operands, *flags, implementation)

    reverse_only = jax.custom_vjp(program("reference"))
    reverse_only.defvjp(
        lambda operands, flags: jax.vjp(lambda x: program("reference")(x, flags), operands),
        lambda pull_back, cotangents: (*pull_back(cotangents), None),
    )
    stand_in = derivatives.with_every_derivative(
        program(kernel) if kernel.startswith("pallas") else reverse_only, program("xla")
    )
    problem = random_problem("real", 1, 5, 32, resets=0.2, padding=0.2)

    @functools.partial(jax.jit, static_argnums=0)
    def all_derivatives(scan):
        def loss(scale):
            operands = scale * problem.operands[0], scale * problem.operands[1], problem.operands[2]
            return sum(jnp.sin(x).sum() for x in scan(operands, (problem.reset, problem.mask)))

        firsts = [jax.grad(loss), jax.jacfwd(loss)]
        seconds = [outer(first) for outer in (jax.grad, jax.jacfwd) for first in firsts]
        mapped = jax.grad(lambda x: jax.vmap(loss)(x * jnp.array([1, 0.5])).sum())
        return [f(0.9) for f in (loss, *firsts, *seconds, mapped)]

    assert_close(all_derivatives(stand_in), all_derivatives(program("reference")))
