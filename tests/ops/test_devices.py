"""Scans on four devices, against one."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, random_problem
from jax import P

from samu_jax import ops

COLLECTIVE = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\("


def mesh_of(name):
    return jax.sharding.Mesh(jax.devices("cpu"), name, (jax.sharding.AxisType.Auto,))


def over_time(operands, reset, mask, implementation="auto"):
    tokens = P(None, "time")
    scan = functools.partial(ops.sharded_samu_scan, implementation=implementation, axis_name="time")
    in_specs = (tokens,) * 3 + (P(),) * 3 + (tokens,) * 2
    mapped = jax.shard_map(scan, mesh=mesh_of("time"), in_specs=in_specs, out_specs=(tokens, P()))
    return mapped(*operands, reset, mask)


@pytest.mark.parametrize("flags", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_a_scan_sharded_along_time_is_exact_and_exchanges_only_summaries(flags):
    problem = random_problem("samu", 3, 40, 6, groups=2)
    problem.reset = problem.mask = None
    if flags:  # No reset; one at a shard's start; one at a shard's end, and a shard of padding.
        problem.reset = np.arange(40) == np.array([[-1], [10], [19]])
        problem.mask = ~(np.arange(40) // 10 == np.array([[-1], [-1], [2]]))
        problem.mask[0, 7] = False

    @jax.jit
    def solve(operands):
        outputs, pull_back = jax.vjp(
            lambda *x: over_time(x, problem.reset, problem.mask), *operands
        )
        return outputs, pull_back(problem.cotangents)

    assert_close(solve(problem.operands), problem.expected())
    forward = jax.jit(over_time).lower(problem.operands, problem.reset, problem.mask).compile()
    (exchanged,) = re.findall(COLLECTIVE, forward.as_text())
    size = problem.operands[0].shape[-1]
    assert exchanged.startswith(f"f32[4,3,{2 + 2 * 2 + size}]")


def test_the_phase_stays_accurate_over_long_stretches():
    time, theta = 2**17, np.float32([2.9])
    write, still, state = np.zeros((1, time, 2), np.float32), np.zeros((1, time, 1)), [[1.0, 0.0]]
    operands = write, still, still, np.float32([0]), theta, jnp.array(state)
    final = jax.jit(over_time)(operands, None, None)[1]
    angle = time * np.float64(theta[0])
    np.testing.assert_allclose(final, [[np.cos(angle), np.sin(angle)]], atol=5e-4)


def test_under_a_batch_mesh_each_device_scans_its_own_rows():
    problem = random_problem("samu", 4, 16, 8)
    with jax.set_mesh(mesh_of("batch")):
        results = problem.solve("auto")
    assert results[0][0].sharding.spec == P("batch")
    assert_close(results, problem.expected())


@pytest.mark.slow_kernel
def test_the_interpreter_runs_under_shard_map_on_one_device_and_refuses_more():
    problem = random_problem("samu", 4, 16, 8)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], "batch", (jax.sharding.AxisType.Auto,))
    scan = functools.partial(ops.samu_scan, implementation="pallas_interpret")
    in_specs = (P("batch"),) * 3 + (P(), P(), P("batch"))
    mapped = jax.shard_map(
        scan, mesh=mesh, in_specs=in_specs, out_specs=P("batch"), check_vma=False
    )
    outputs, pull_back = jax.vjp(jax.jit(mapped), *problem.operands)
    assert_close((outputs, pull_back(problem.cotangents)), problem.expected())
    with jax.set_mesh(mesh_of("batch")), pytest.raises(ValueError, match="one device"):
        scan(*problem.operands)


@pytest.mark.kernel
def test_a_kernel_is_lowered_for_one_devices_rows():
    operands = random_problem("samu", 12, 64, 128).operands
    scan = jax.jit(jax.grad(lambda *x: ops.samu_scan(*x, implementation="pallas")[0].sum(), (0, 3)))
    with jax.set_mesh(mesh_of("batch")):
        text = scan.trace(*operands).lower(lowering_platforms=("cuda",)).as_text()
    calls = [line for line in text.splitlines() if "custom_call @mosaic_gpu" in line]
    assert len(calls) >= 2
    assert all("tensor<3x" in call and "tensor<12x" not in call for call in calls)
