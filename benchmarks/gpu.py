"""Tests, calibrates and times the kernels on a GPU, in under 8 minutes.

    python benchmarks/gpu.py [--out FOLDER] [--minutes 8] [--toy]

Each result is saved as it comes, and each stage has a deadline. `--toy` tries the script out on a
CPU, at tiny sizes in the interpreter; its times mean nothing.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gpu_report
import jax
from gpu_baselines import Copy, Peer, installed_peers
from gpu_workloads import TARGET_SHAPES, TOY_WORKLOADS, WORKLOADS, modes

from samu_jax.calibration import Trial, Workload, calibrate
from samu_jax.ops import Backend, Pallas, backends, records
from samu_jax.ops.checks import workers
from samu_jax.ops.checks.attempts import Attempt

ROOT = Path(__file__).parents[1]

# The share of the time by which each stage must end. One that is early leaves the next its time.
_TESTS_END, _CALIBRATION_END, _OWN_TIMING_END, _PEER_TIMING_END = 0.22, 0.55, 0.85, 0.96
_TESTS = "tests/kernels", "tests/cells/test_every_cell.py", "tests/ops"
_TOY_TESTS = ("tests/kernels/test_one_launch.py::test_small_steps_and_a_short_prefill",)


def run_tests(log: Path, toy: bool, seconds: float, meanwhile: Iterable[Any]) -> str:
    """Returns pytest's last line. One that is interrupted still says how far it came."""
    deadline = time.monotonic() + seconds
    selection = _TOY_TESTS if toy else ("-m", "gpu", f"-n{workers.default_processes()}", *_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *selection]
    environment = os.environ | {"JAX_PLATFORMS": "cpu" if toy else "cuda,cpu"}
    with log.open("w") as file:
        tests = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        list(meanwhile)
        tests.wait(deadline - time.monotonic())
        ending = ""
    except subprocess.TimeoutExpired:
        os.killpg(tests.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            tests.wait(10)
        ending = " (stopped at the deadline)"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(tests.pid, signal.SIGKILL)
    return "".join(log.read_text().strip().splitlines()[-1:]) + ending


def contenders(trials: Sequence[Trial], workload: Workload, training: bool) -> Iterator[Attempt]:
    """Each back end at the setting that calibration chose, to be timed anew on other data."""
    kinds: dict[str, list[Trial]] = {}
    for trial in trials:
        if (trial.workload, trial.training) == (workload, training) and trial.microseconds:
            kinds.setdefault(_column(trial.implementation), []).append(trial)
    if not kinds:  # Calibration had no time for it.
        defaults = (
            Pallas(fused=workload.is_cell or None),
            backends.resolve("xla" if workload.time == 1 else "associative"),
        )
        yield from (Attempt(workload, training, False, i, seed=1) for i in defaults)
    for same_kind in kinds.values():
        best = min(same_kind, key=lambda trial: trial.microseconds or 0)
        yield Attempt(workload, training, False, best.implementation, seed=1)


def _column(implementation: Backend) -> str:
    if isinstance(implementation, Pallas):
        return "unfused" if implementation.fused is False else "pallas"
    return implementation.name


def own_groups(workloads: Sequence[Workload]) -> list[list[Any]]:
    passes = [(w, training) for w in workloads for training in modes(w)]
    return [[Copy(*p), *contenders(records.load(), *p)] for p in passes]


def peer_groups(workloads: Sequence[Workload]) -> list[list[Any]]:
    shapes = dict.fromkeys(w._replace(op="real") for w in workloads if w[2:5] in TARGET_SHAPES)
    return [
        [Peer(name, w, mode) for mode in modes(w)] for w in shapes for name in installed_peers()
    ]


def timed_rows(groups: list[list[Any]], seconds: float) -> Iterator[dict[str, Any]]:
    trials = records.load()
    for task, result in workers.run_apart(groups, seconds=seconds):
        row = {"workload": task.workload._asdict(), "training": task.training}
        if isinstance(task, Attempt):
            result, implementation = task.trial(result), task.implementation
            is_picked = implementation == records.winner(trials, task.workload, task.training)
            row |= {
                "column": _column(implementation),
                "setting": str(implementation),
                "auto": is_picked,
            }
        else:
            row["column"] = task.name
        fields = "microseconds", "launches", "outcome", "detail"
        yield row | {name: getattr(result, name, None) for name in fields}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("runs", time.strftime("gpu-%Y%m%d-%H%M%S"))
    )
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--toy", action="store_true")
    options = parser.parse_args()
    start, out, toy = time.monotonic(), options.out.absolute(), options.toy
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", SAMU_CALIBRATION_DIR=str(out))
    # A build that the deadline stops leaves a lock, which must not hang a later run.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(out / "torch_extensions")
    # What calibration compiled is not compiled again to be timed.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".xla_cache"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if toy == records.can_calibrate():
        sys.exit("error: run this on an NVIDIA GPU with jax 0.11 or later, or on a CPU with --toy")
    if (out / "results.jsonl").exists():
        sys.exit(f"error: {out} already holds results")
    out.mkdir(parents=True, exist_ok=True)

    def seconds_until(end: float) -> float:
        return start + end * 60 * options.minutes - time.monotonic()

    workloads = TOY_WORKLOADS if toy else WORKLOADS
    with (out / "results.jsonl").open("w", buffering=1) as results:
        # The peers build and tune for minutes, into caches of their own, while nothing is timed.
        peers, seconds = peer_groups(workloads), seconds_until(_TESTS_END)
        warm_up = workers.run_apart(
            peers[: len(installed_peers())], seconds=seconds / workers.SHARE_TO_PREPARE
        )
        tests = run_tests(out / "tests.log", toy, seconds, warm_up)
        heading = {"device": jax.devices()[0].device_kind, "jax": jax.__version__, "tests": tests}
        print(json.dumps(heading), file=results)
        print("Tests:", tests, flush=True)

        trials = list(calibrate(workloads, seconds=seconds_until(_CALIBRATION_END), interpret=toy))
        for trial in trials:
            if trial.outcome != "right":
                print(json.dumps({"fault": str(trial)}), file=results)
        print(f"Calibration: {len(trials)} trials in {records.path()}", flush=True)

        for groups, end in ((own_groups(workloads), _OWN_TIMING_END), (peers, _PEER_TIMING_END)):
            for row in timed_rows(groups, seconds_until(end)):
                print(json.dumps(row), file=results)
    print(gpu_report.write(out))


if __name__ == "__main__":
    main()
