"""Tasks in processes that may die."""

import os
import time
import types
from pathlib import Path
from typing import NamedTuple

import pytest

from samu_jax.ops.checks import workers


class Stunt(NamedTuple):
    """A task that returns its process's id, unless it goes wrong in the way that it is told to."""

    name: str
    fault: str = ""
    only_until: Path | None = None  # The fault makes this file, and is then over.

    def prepare(self):
        self.act("preparing")
        return lambda: workers.Provisional(self.act("running"), lambda: self.act("finishing"))

    def act(self, stage):
        if self.only_until and stage in self.fault:
            if self.only_until.exists():
                return os.getpid()
            self.only_until.touch()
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
            Stunt("i", "dies running"),
        ],
        [Stunt("f"), Stunt("g", "dies preparing"), Stunt("h", "hangs running")],
    ]
    results = {task.name: result for task, result in workers.run_apart(groups, processes=2)}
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
def test_a_death_after_the_first_result_is_retried_once_and_not_blamed(tmp_path):
    tasks = [
        Stunt("once", "dies finishing", tmp_path / "died"),
        Stunt("always", "dies finishing"),
        Stunt("faults", "raises finishing"),
    ]
    results = {task.name: result for task, result in workers.run_apart([tasks])}
    assert isinstance(results["once"], int)
    assert results["always"].outcome == "unavailable"
    assert results["always"].so_far not in (None, results["once"])  # From its second process
    assert results["faults"].outcome == "crashed"


@pytest.mark.slow_kernel
def test_a_slow_compilation_leaves_the_others_time_to_run(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(workers, "time", clock)
    quick = [Stunt("quick"), Stunt("first", "raises preparing")]
    results = workers.run_apart([quick, [Stunt("slow", "hangs preparing")]], 2, seconds=100)
    assert next(results)[0].name == "first"
    clock.monotonic = lambda: 100 * workers.SHARE_TO_PREPARE
    assert [task.name for task, _ in results] == ["quick"]


def test_nothing_is_blamed_for_the_deadline():
    assert not list(workers.run_apart([[Stunt("a", "hangs preparing")]], seconds=0.5))
