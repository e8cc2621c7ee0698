"""Checking and timing the candidates, in processes that may die."""

import itertools
import os
import time
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest

from samu_jax import calibration, ops
from samu_jax.calibration import Workload, campaign, cli, timing, workers
from samu_jax.calibration.attempts import Attempt
from samu_jax.ops import Pallas
from samu_jax.ops.backends import Associative, Xla

SMALL = Workload("real", "float32", 2, 5, 4)


class Stunt(NamedTuple):
    """A task that returns its process's id, unless it goes wrong in the way that it is told to."""

    name: str
    fault: str = ""

    def prepare(self):
        self.act("preparing")
        return lambda: self.act("running")

    def act(self, stage):
        if self.fault == f"raises {stage}":
            raise RuntimeError("illegal address")
        if self.fault == f"dies {stage}":
            os._exit(3)
        if self.fault == f"hangs {stage}":
            time.sleep(600)
        return os.getpid()


@pytest.mark.slow_kernel
def test_a_fault_loses_no_other_task(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_TO_RUN", 2)
    groups = [
        [
            Stunt("a"),
            Stunt("b", "raises preparing"),
            Stunt("c"),
            Stunt("d", "raises running"),
            Stunt("e"),
        ],
        [Stunt("f"), Stunt("g", "dies preparing"), Stunt("h", "hangs running")],
        [Stunt("i", "dies running")],
    ]
    results = {task.name: result for task, result in workers.run_apart(groups, processes=3)}
    failures = {name: r for name, r in results.items() if isinstance(r, workers.Failure)}
    assert sorted(results) == list("abcdefghi")
    assert {name: failure.outcome for name, failure in failures.items()} == {
        **dict.fromkeys("bg", "unavailable"),
        **dict.fromkeys("dhi", "crashed"),
    }
    assert "illegal address" in failures["d"].detail
    assert "status 3" in failures["i"].detail
    assert results["a"] == results["c"] != results["e"]  # A fault ruins its process.


@pytest.mark.slow_kernel
def test_a_slow_compilation_leaves_the_others_time_to_run():
    groups = [[Stunt("slow", "hangs preparing")], [Stunt("quick")]]
    assert [task.name for task, _ in workers.run_apart(groups, 2, seconds=40)] == ["quick"]


def test_nothing_is_blamed_for_the_deadline():
    assert not list(workers.run_apart([[Stunt("a", "hangs preparing")]], seconds=0.5))


@pytest.mark.parametrize("fault", [None, "a value", "a gradient", "a NaN"])
def test_a_candidate_is_timed_only_if_it_matches_the_reference(monkeypatch, fault):
    right = ops.real_scan

    def faulty(write, *operands, implementation, **flags):
        if implementation == Xla() and fault == "a gradient":
            write = 1.01 * write - jax.lax.stop_gradient(0.01 * write)
        elif implementation == Xla() and fault:
            write = write.at[1, 2, 3].add(0.05 if fault == "a value" else jnp.nan)
        return right(write, *operands, implementation=implementation, **flags)

    monkeypatch.setattr(ops, "real_scan", faulty)
    trial = Attempt(SMALL, True, False, Xla()).prepare()()
    assert (trial.outcome, bool(trial.microseconds)) == (
        ("wrong", False) if fault else ("right", True)
    )


def test_a_calls_time_is_the_sum_of_its_kernels_and_the_median_call_counts():
    assert timing.from_kernel_times([50, 50, 1, 2, 3, 4], calls=3) == (7, 2)
    assert timing.from_kernel_times([1, 2, 3, 6], calls=3) == (4, 1)


def test_a_profiler_that_fails_blames_no_candidate(monkeypatch):
    monkeypatch.setattr(timing, "measure", lambda *_: timing.from_kernel_times([], calls=9))
    trial = Attempt(SMALL, True, False, Xla()).prepare()()
    assert (trial.outcome, trial.detail) == (
        "unavailable",
        "the profiler saw 0 launches in 9 calls",
    )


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


def test_each_kernel_is_checked_with_flags_once_for_each_layout():
    aligned = Workload("samu", "bfloat16", 8, 2048, 1024)
    groups = campaign._attempts(
        [aligned, aligned._replace(batch=1), aligned._replace(width=96)], True
    )
    checks = [a for group in groups for a in group if a.flags]
    joined = [
        a.workload.width
        for a in checks
        if a.implementation == Pallas(schedule="joined", interpret=True)
    ]
    assert joined == [1024, 96]
    assert all(a.training and a.workload.time % 8 for a in checks)


@pytest.mark.slow_kernel
def test_a_workload_is_calibrated_once(record, monkeypatch):
    calibration.calibrate_if_new([SMALL])
    found = {(t.training, t.implementation, t.outcome) for t in record.load()}
    assert found == {(mode, i, "right") for mode in (False, True) for i in (Xla(), Associative())}
    assert record.fastest(SMALL, True) in (Xla(), Associative())
    monkeypatch.setattr(workers, "run_apart", pytest.fail)
    calibration.calibrate_if_new([SMALL])


def test_a_record_that_cannot_be_written_stops_no_job(record, monkeypatch, caplog):
    monkeypatch.setenv("SAMU_CALIBRATION_DIR", os.devnull)
    monkeypatch.setattr(workers, "run_apart", pytest.fail)
    calibration.calibrate_if_new([SMALL])
    assert "can't be written" in caplog.text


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
    cli.main(["--ops", "rglru", "--dtypes", "bfloat16", "--shapes", "2,1,8"])
    lines = capfd.readouterr().out.splitlines()
    assert "rglru bfloat16 (2, 1, 8) forward and backward: auto runs xla" in lines
    assert lines[-1] == f"The record is {record.path()}"


@pytest.mark.slow_kernel
@pytest.mark.parametrize(
    ("workload", "implementation"),
    [
        (Workload("samu", "bfloat16", 1, 20, 256), Pallas(chunk=8, interpret=True)),
        (Workload("rglru", "float32", 2, 12, 8), Pallas(interpret=True)),
        (Workload("samu_cell", "bfloat16", 3, 1, 64, 2, 128), Pallas(interpret=True)),
        (Workload("samu_cell", "bfloat16", 1, 40, 256, 1, 128), Pallas(interpret=True)),
        (Workload("rglru_cell", "bfloat16", 70, 1, 128, 2, 128), Pallas(interpret=True)),
    ],
)
def test_right_kernels_pass_the_check(workload, implementation):
    assert (
        Attempt(workload, not workload.is_cell, True, implementation).prepare()().outcome == "right"
    )
