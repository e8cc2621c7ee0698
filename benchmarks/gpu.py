"""Tests and times the kernels on a GPU, in under 8 minutes.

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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gpu_report
import jax
from gpu_cases import Entry, own_groups, peer_groups, toy_groups

from samu_jax.ops import records
from samu_jax.ops.checks import workers
from samu_jax.ops.checks.attempts import Attempt

ROOT = Path(__file__).parents[1]

# The share of the time by which each stage must end. One that is early leaves the next its time.
_TESTS_END, _OWN_TIMING_END, _PEER_TIMING_END = 0.42, 0.85, 0.97
_TESTS = (
    "tests/kernels",
    "tests/ops",
    "tests/cells",
    "tests/calibration",
    "tests/training/test_learning.py",
)
_TOY_TESTS = ("tests/kernels/test_scans.py::test_a_case_that_misses_its_schedule_fails",)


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


def timed_rows(groups: Iterable[list[Entry]], seconds: float) -> Iterator[dict[str, Any]]:
    """In one wave of processes, since starting them takes longer than timing a few more cases."""
    shares: list[list[Entry]] = [[] for _ in range(workers.default_processes())]
    for group in groups:
        min(shares, key=len).extend(group)
    for entry, result in workers.run_apart(shares, seconds=seconds):
        result = entry.task.trial(result) if isinstance(entry.task, Attempt) else result
        place = {name: getattr(entry, name) for name in ("section", "cell", "shape", "column")}
        fields = "microseconds", "launches", "outcome", "detail"
        yield place | {name: getattr(result, name, None) for name in fields}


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
    if toy == records.can_calibrate():
        sys.exit("error: run this on an NVIDIA GPU with jax 0.11 or later, or on a CPU with --toy")
    if (out / "results.jsonl").exists():
        sys.exit(f"error: {out} already holds results")
    out.mkdir(parents=True, exist_ok=True)

    def seconds_until(end: float) -> float:
        return start + end * 60 * options.minutes - time.monotonic()

    own, peers = (toy_groups(), []) if toy else (own_groups(), list(peer_groups()))
    with (out / "results.jsonl").open("w", buffering=1) as results:
        # The peers build and tune for minutes, into caches of their own, while nothing is timed.
        seconds = seconds_until(_TESTS_END)
        warm_up = workers.run_apart(peers, seconds=seconds / workers.SHARE_TO_PREPARE)
        tests = run_tests(out / "tests.log", toy, seconds, warm_up)
        heading = {"device": jax.devices()[0].device_kind, "jax": jax.__version__, "tests": tests}
        print(json.dumps(heading), file=results)
        print("Tests:", tests, flush=True)
        for groups, end in ((own, _OWN_TIMING_END), (peers, _PEER_TIMING_END)):
            for row in timed_rows(groups, seconds_until(end)):
                print(json.dumps(row), file=results)
    print(gpu_report.write(out))


if __name__ == "__main__":
    main()
