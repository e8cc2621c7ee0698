"""Shapes, steps and errors of the public ops."""

import dataclasses
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, back_ends, for_one_tile, lanes, random_problem, scan_of

from samu_jax import ops

RECURRENCES = pytest.mark.parametrize("recurrence", ["samu", "real", "rglru"])


@back_ends()
def test_steps_match_the_oracle(recurrence, implementation):
    problem = random_problem(recurrence, 2, 4, *lanes(implementation), resets=0.3, padding=0.3)
    implementation = for_one_tile(implementation)
    step = jax.jit(getattr(ops, f"{recurrence}_step"), static_argnames="implementation")
    *operands, state = problem.operands
    outputs = []
    for t in range(4):
        token = [x[:, t] if x.ndim == 3 else x for x in operands]
        flags = problem.reset[:, t], problem.mask[:, t]
        output, state = step(*token, state, *flags, implementation=implementation)
        outputs.append(output)
    assert_close((np.stack(outputs, 1), state), problem.expected()[0])


@RECURRENCES
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_any_number_of_batch_axes(recurrence, batch):
    problem = random_problem(recurrence, int(np.prod(batch)), 5, 4, 2, resets=0.3, padding=0.3)

    def reshape(x):
        return x.reshape(*batch, *x.shape[1:]) if x.ndim > 1 else x

    arguments = jax.tree.map(reshape, (*problem.operands, problem.reset, problem.mask))
    expected = jax.tree.map(reshape, problem.expected()[0])
    assert_close(scan_of(recurrence, "auto")(*arguments), expected)


@RECURRENCES
def test_no_tokens_keep_the_state(recurrence):
    operands = random_problem(recurrence, 2, 0, 4).operands
    states, final = scan_of(recurrence, "auto")(*operands)
    assert states.shape == operands[0].shape
    np.testing.assert_array_equal(final, operands[-1])


def test_with_no_state_rglrus_first_real_token_starts_a_segment():
    problem = random_problem("rglru", 2, 5, 4)
    problem.mask = np.arange(5)[None] >= np.array([[0], [2]])
    problem.reset = np.arange(5)[None] == np.array([[0], [2]])
    assert_close(ops.rglru_scan(*problem.operands[:-1], mask=problem.mask), problem.expected()[0])


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("eta", (1, 5, 2), (3, 5, 2)),
        ("eta", (3, 5), (3, 5, 5)),
        ("delta", (3, 5, 1), (3, 5, 2)),
        ("nu", (1,), (4,)),
        ("theta", (8,), (4,)),
        ("initial_state", (8,), (3, 8)),
        ("reset", (5,), (3, 5)),
        ("mask", (3, 5, 1), (3, 5)),
    ],
)
def test_a_wrong_shape_is_named_beside_the_right_one(name, wrong, right):
    names = "write", "eta", "delta", "nu", "theta", "initial_state"
    arguments = dict(zip(names, random_problem("samu", 3, 5, 4, 2).operands, strict=True))
    with pytest.raises(ValueError, match=f"{re.escape(str(wrong))}.*{re.escape(str(right))}"):
        ops.samu_scan(**arguments | {name: jnp.ones(wrong)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.real_scan(x, x[:, :, :1]), r"\(2, 3, 1\).*\(2, 3, 4\)"),
        (lambda x: ops.real_scan(x[0, 0], x[0, 0]), r"\(4,\).*time, width"),
        (lambda x: ops.real_scan(x.astype(int), x), "write has dtype int32"),
        (lambda x: ops.real_scan(x, x + 1j), "decay has dtype complex64"),
        (lambda x: ops.real_scan(x, x, implementation="fast"), "'fast' is not one of"),
        (lambda x: ops.rglru_scan(x, x, x[0], x[0, 0]), r"a_logits.*\(3, 4\).*\(2, 3, 4\)"),
        (lambda x: ops.rglru_scan(x, x, x, x[0]), r"a_param.*\(3, 4\).*\(4,\)"),
        (lambda x: ops.Pallas(chunk=24), "power of two from 8"),
        (lambda x: ops.Pallas(chunk=8, time_tile=16), "power of two from 16"),
        (lambda x: ops.Pallas(chunk=8, schedule="serial"), "serial schedule has none"),
        (lambda x: ops.Pallas(time_tile=16.0), "time_tile is 16.0"),
        (lambda x: ops.Pallas(fused="no"), "fused is 'no'"),
        (lambda x: ops.resolve_implementation("auto", "foo", x.shape), "'foo' is not one of"),
        (lambda x: ops.Pallas(mode_tile=100), "mode_tile is 100"),
        (lambda x: ops.samu_scan(x, *[x[..., :3]] * 2, *[x[0, 0, :2]] * 2), "must divide"),
        (lambda x: ops.samu_scan(x[..., :3], x, x, x, x), r"must be 2 \* modes"),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(jnp.ones((2, 3, 4)))


def test_an_old_jax_refuses_the_kernels_by_name(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    with pytest.raises(ValueError, match=r"needs jax 0\.11 or later"):
        ops.samu_scan(*random_problem("samu", 1, 2, 1).operands, implementation="pallas")


@pytest.mark.parametrize(
    ("platform", "time", "expected"),
    [("cpu", 4096, "xla"), ("gpu", 16, "xla"), ("gpu", 4096, "associative")],
)
def test_auto_picks_an_xla_path(monkeypatch, platform, time, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    assert ops.resolve_implementation("auto", "samu", (8, time, 1024)) == expected


@pytest.mark.kernel
def test_triton_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax_triton", None)
    with pytest.raises(ValueError, match=r"samu-jax\[triton\]"):
        ops.real_scan(jnp.ones((2, 3)), jnp.ones((2, 3)), implementation="triton")


@dataclasses.dataclass(frozen=True)
class ShortOnly(ops.Backend):
    def unsupported(self, workload):
        return "it takes 4 tokens at most" if workload.time > 4 else None

    def solve(self, scan):
        return ops.backends.Reference().solve(scan)


@RECURRENCES
def test_a_users_back_end_runs_or_says_why_not(recurrence):
    random_problem(recurrence, 2, 4, 4, 2, resets=0.3, padding=0.3).check(ShortOnly())
    with pytest.raises(ValueError, match="'shortonly' cannot run this: it takes 4 tokens at most"):
        scan_of(recurrence, ShortOnly())(*random_problem(recurrence, 2, 5, 4).operands)


@pytest.mark.parametrize(
    ("implementation", "message"),
    [
        (ShortOnly, "nor an instance of ops.Backend"),
        (dataclasses.make_dataclass("Thawed", [], bases=(ops.Backend,))(), "must be hashable"),
    ],
)
def test_what_is_no_back_end_is_refused(implementation, message):
    with pytest.raises(ValueError, match=message):
        ops.real_scan(jnp.ones((2, 3)), jnp.ones((2, 3)), implementation=implementation)
