"""What the scans compile to: memory, program size, sharding and very large arrays."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import PLAIN_RECURRENCES, assert_close, back_ends, random_problem, scan_of, solve
from jax.sharding import NamedSharding, PartitionSpec

from samu_jax import ops

OWN_BACKWARD = pytest.mark.parametrize("implementation", ["xla", "associative"])


def lower_gradient(recurrence, implementation, batch, time, width, groups=1, flags=False):
    def shaped(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    if recurrence == "samu":
        control = shaped(batch, time, groups)
        operands = [shaped(batch, time, 2 * width), control, control, shaped(width), shaped(width)]
    else:
        operands = [shaped(batch, time, width)] * 2
    flag = jax.ShapeDtypeStruct((batch, time), bool) if flags else None

    def loss(operands, reset, mask):
        outputs = scan_of(recurrence, implementation)(*operands, reset=reset, mask=mask)
        return sum(jnp.sum(x**2) for x in outputs)

    return jax.jit(jax.grad(loss)).lower(operands, flag, flag)


@OWN_BACKWARD
@pytest.mark.parametrize(
    ("time", "groups", "flags"),
    [(2048, 1, False), (2048, 4, True), (1999, 1, False), (784, 4, True)],
)
def test_samu_trains_in_three_times_the_states(implementation, time, groups, flags):
    compiled = lower_gradient("samu", implementation, 4, time, 128, groups, flags).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 3 * (4 * time * 256 * 4)
    # A stored transition would be an array with an entry for each token and mode.
    buffers = re.sub(r"(?ms)^%?(fused|wrapped)_.*?^}", "", compiled.as_text())
    sizes = {np.prod([int(n) for n in s.split(",")]) for s in re.findall(r"\[([\d,]+)\]", buffers)}
    assert 4 * time * 256 in sizes
    assert not sizes & {4 * t * 128 for t in (time, time + -time % 32)}


@OWN_BACKWARD
@pytest.mark.parametrize("recurrence", ["samu", "real"])
def test_the_loops_update_their_buffers_in_place(recurrence, implementation):
    """A copy of a whole buffer on each turn would make the scan quadratic in time."""
    text = lower_gradient(recurrence, implementation, 3, 1024, 16, flags=True).compile().as_text()
    bodies = re.findall(r"body=(%[\w.-]+)", text)
    assert len(bodies) >= 2
    for name in bodies:
        body = re.search(rf"(?ms)^{re.escape(name)} .*?^}}", text)[0]
        for shape in re.findall(r"= f32\[([\d,]+)\]\S* copy\(", body):
            assert np.prod([int(n) for n in shape.split(",")]) < 3 * 1024 * 16


@back_ends(kernels=False, recurrences=PLAIN_RECURRENCES)
def test_the_program_grows_with_log_length_at_most(recurrence, implementation):
    short, long = (
        lower_gradient(recurrence, implementation, 1, time, 4).as_text().count("\n")
        for time in (256, 65536)
    )
    assert long <= 2 * short  # log 65,536 is twice log 256.


def sharded(problem, axis_type):
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    specs = jax.tree.map(lambda x: PartitionSpec(*["batch"][: x.ndim - 1]), problem.arrays)
    arrays = jax.device_put(problem.arrays, jax.tree.map(lambda s: NamedSharding(mesh, s), specs))
    return mesh, specs, arrays


@back_ends(kernels=False)
def test_a_sharded_batch_needs_no_collective(recurrence, implementation):
    problem = random_problem(recurrence, 4, 21, 4, 2, resets=0.1, padding=0.2)
    _, _, arrays = sharded(problem, jax.sharding.AxisType.Auto)
    compiled = solve.lower(recurrence, implementation, *arrays).compile()
    assert_close(compiled(*arrays), problem.expected())

    pattern = r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\("
    for shapes, collective in re.findall(pattern, compiled.as_text()):
        # All that crosses devices is the sum of the shared parameters' gradients, 4 floats each.
        assert collective == "all-reduce"
        sizes = [np.prod([int(n) for n in s.split(",")]) for s in re.findall(r"\[(.+?)\]", shapes)]
        assert sum(sizes) == {"samu": 8, "rglru": 4, "real": 0}[recurrence]


@back_ends(kernels=False)
def test_shard_map(recurrence, implementation):
    problem = random_problem(recurrence, 4, 21, 4, 2, resets=0.1, padding=0.2)
    # So that the scan's own default state, which varies over no axis, serves.
    problem.operands[-1][:], problem.reset[:, 0], problem.mask[:, 0] = (
        0,
        recurrence == "rglru",
        True,
    )
    mesh, specs, (operands, reset, mask, cotangents) = sharded(problem, jax.sharding.AxisType.Auto)

    @functools.partial(
        jax.shard_map, mesh=mesh, in_specs=(specs[0][:-1], *specs[1:3]), out_specs=specs[3]
    )
    def scan(operands, reset, mask):
        return scan_of(recurrence, implementation)(*operands, None, reset, mask)

    @jax.jit
    def run(operands):
        outputs, pull_back = jax.vjp(lambda x: scan(x, reset, mask), operands)
        return outputs, pull_back(cotangents)

    outputs, gradients = problem.expected()
    assert_close(run(operands[:-1]), (outputs, gradients[:-1]))


@back_ends(kernels=False)
def test_explicitly_sharded_arrays(recurrence, implementation):
    problem = random_problem(recurrence, 4, 21, 4, 2, resets=0.1, padding=0.2)
    mesh, _, arrays = sharded(problem, jax.sharding.AxisType.Explicit)
    with jax.set_mesh(mesh):
        assert_close(solve(recurrence, implementation, *arrays), problem.expected())
        (*operands, _), reset, mask, _ = arrays  # A cell's fresh carry is not sharded.
        outputs = scan_of(recurrence, implementation)(*operands, problem.operands[-1], reset, mask)
        assert_close(outputs, problem.expected()[0])


@back_ends(kernels=False)
def test_a_batch_of_70000(recurrence, implementation):
    random_problem(recurrence, 70_000, 3, 1).check(implementation)


@pytest.mark.huge
@OWN_BACKWARD
def test_over_two_to_the_31_elements(implementation):
    batch, time, modes = 33, 2**16, 512  # The last sequence lies wholly past 2**31.

    @jax.jit
    def last_states(scale):
        write = jnp.broadcast_to(scale[:, None, None], (batch, time, 2 * modes))
        still, nu = jnp.zeros((batch, time, 1)), jnp.full(modes, np.log(2), jnp.float32)
        return ops.samu_scan(write, still, still, nu, 0 * nu, implementation=implementation)[1]

    scale = np.arange(1, batch + 1, dtype=np.float32)
    assert_close(last_states(scale), np.broadcast_to(2 * scale[:, None], (batch, 2 * modes)))
