"""Checking and timing the candidates, in processes that may die."""

import dataclasses
import functools
import itertools
import types

import jax
import jax.numpy as jnp
import pytest

from samu_jax import RGLRUCell, SAMUCell
from samu_jax.calibration import Trial, Workload, campaign, cli
from samu_jax.ops import Pallas
from samu_jax.ops.backends import Xla
from samu_jax.ops.checks import programs, timing
from samu_jax.ops.checks.attempts import Attempt

SMALL = Workload("real", "float32", 2, 5, 4)


@dataclasses.dataclass(frozen=True)
class Faulty(Xla):
    fault: str | None

    def scan(self, scan):
        write, *others = scan.tokens
        if self.fault == "a gradient":
            write = 1.01 * write - jax.lax.stop_gradient(0.01 * write)
        elif self.fault in ("a value", "a NaN"):
            write = write.at[1, 2, 3].add(0.05 if self.fault == "a value" else jnp.nan)
        elif self.fault == "relu":
            scan = dataclasses.replace(scan, relu=False)
        elif self.fault:
            scan = dataclasses.replace(
                scan, **{self.fault: jax.tree.map(jnp.zeros_like, getattr(scan, self.fault))}
            )
        return super().scan(dataclasses.replace(scan, tokens=(write, *others)))


@pytest.mark.parametrize(
    ("op", "fault"), [("samu", "relu"), ("samu", "gate_bias"), ("rglru", "biases")]
)
def test_the_check_covers_what_a_cell_hands_to_a_scan(op, fault):
    trial = Attempt(SMALL._replace(op=op), False, True, Faulty(fault)).prepare()()
    assert trial.outcome == "wrong"


@pytest.mark.parametrize("fault", [None, "a value", "a gradient", "a NaN"])
def test_a_candidate_is_timed_only_if_it_matches_the_reference(fault):
    trial = Attempt(SMALL, True, False, Faulty(fault)).prepare()()
    if not fault:
        assert trial.result == Trial(SMALL, True, False, Faulty(None), "right")  # Not yet timed
        trial = trial.finish()
    assert (trial.outcome, bool(trial.microseconds)) == (
        ("wrong", False) if fault else ("right", True)
    )


def test_a_calls_time_is_the_sum_of_its_kernels_and_the_median_call_counts():
    assert timing.from_kernel_times([50, 50, 1, 2, 3, 4], calls=3) == (7, 2)
    assert timing.from_kernel_times([1, 2, 3, 6], calls=3) == (4, 1)


def test_a_profiler_that_fails_blames_no_candidate(monkeypatch):
    monkeypatch.setattr(timing, "measure", lambda *_: timing.from_kernel_times([], calls=9))
    attempt = Attempt(SMALL, True, False, Xla())
    checked, finish = attempt.prepare()()
    failure = finish()
    assert failure.outcome == "unavailable"
    trial = attempt.trial(failure._replace(so_far=checked))
    assert (trial.outcome, trial.microseconds) == ("right", None)
    assert "the profiler saw 0 launches in 9 calls" in trial.detail


@pytest.mark.kernel
def test_timing_on_a_gpu_rotates_its_arguments(monkeypatch):
    from jax.experimental.mosaic.gpu import profiler

    seen = []

    class Cupti:
        def _cupti_init(self):
            seen.clear()

        def _cupti_get_timings(self, finalize):
            return [("kernel", 0.025)] * len(seen)

    library = types.SimpleNamespace(_mosaic_gpu_ext=Cupti())
    monkeypatch.setattr(profiler, "mosaic_gpu_lib", library)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    result = timing.measure(lambda x: seen.append(x.unsafe_buffer_pointer()), jnp.ones(2**24))
    assert result == (25, 1)
    assert len(set(seen)) == 3
    assert all(a != b for a, b in itertools.pairwise(seen))


@pytest.mark.kernel
def test_each_kernel_is_checked_with_flags_once_for_each_layout():
    aligned = Workload("samu", "bfloat16", 8, 2048, 1024)
    groups = campaign._attempts(
        [aligned, aligned._replace(width=96), aligned._replace(groups=64)], True
    )
    checks = [a for group in groups for a in group if a.flags]
    joined = [
        a.workload.groups
        for a in checks
        if a.implementation == Pallas(schedule="joined", interpret=True)
    ]
    assert joined == [1, 64]
    assert all(a.training and a.workload.time % 8 for a in checks)


@pytest.mark.kernel
def test_the_candidates_include_a_short_tile_of_time():
    found = campaign.candidates(Workload("samu", "float32", 8, 2048, 1024), interpret=True)
    assert 8 in {c.time_tile for c in found if isinstance(c, Pallas)}


@pytest.mark.parametrize(
    ("cell", "op"), [(SAMUCell(4, 2), "samu_cell"), (RGLRUCell(8, 2), "rglru_cell")]
)
def test_a_cell_is_checked_on_the_parameters_that_it_has(cell, op):
    workload = Workload(op, "float32", 3, 1, 8, 2, 8)
    params, carry, xs = jax.eval_shape(lambda: programs.random_arguments(workload, True, 0))[0]
    own = jax.eval_shape(functools.partial(cell.init, method="scan"), jax.random.key(0), carry, xs)
    assert params == own["params"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs an NVIDIA GPU"),
        (["--shapes", "8,2048"], "BATCH,TIME,WIDTH"),
        (["--shapes", "8,0,64"], "'0' is not a positive"),
        (["--shapes", "8,16,64", "--groups", "3"], "no multiple of twice its groups"),
        (["--ops", "samu_cell", "--dtypes", "float32"], "none of these shapes"),
    ],
)
def test_the_commands_mistakes(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments)
    assert stop.value.code
    assert message in f"{stop.value.code}{capsys.readouterr().err}"


@pytest.mark.slow_kernel
def test_the_command_says_what_auto_will_run(record, capfd):
    cli.main(["--ops", "real", "--dtypes", "bfloat16", "--shapes", "2,1,8"])
    lines = capfd.readouterr().out.splitlines()
    assert "real bfloat16 (2, 1, 8) forward and backward: auto runs xla" in lines
    assert lines[-1] == f"The record is {record.path()}"


@pytest.mark.slow_kernel
@pytest.mark.parametrize(
    ("workload", "implementation"),
    [
        (Workload("samu", "bfloat16", 1, 12, 64), Pallas(chunk=8, interpret=True)),
        (Workload("rglru", "float32", 1, 5, 64), Pallas(interpret=True)),
        (Workload("mingru", "bfloat16", 1, 5, 32), Pallas(interpret=True)),
        (Workload("convolution", "bfloat16", 1, 5, 32), Pallas(interpret=True)),
        (Workload("samu_cell", "bfloat16", 3, 1, 64, 2, 128), Pallas(interpret=True)),
        (Workload("samu_cell", "bfloat16", 1, 40, 256, 1, 128), Pallas(interpret=True)),
        (Workload("rglru_cell", "bfloat16", 70, 1, 128, 2, 128), Pallas(interpret=True)),
    ],
)
def test_right_kernels_pass_the_check(workload, implementation):
    assert (
        Attempt(workload, not workload.is_cell, True, implementation).prepare()().outcome == "right"
    )
