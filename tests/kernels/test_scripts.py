"""The scripts that compile, time and profile the kernels, on a machine with no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow_kernel

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run(script, *arguments, **options):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    return subprocess.check_output(command, text=True, **options)


def test_every_mosaic_kernel_compiles_for_hopper_without_spills():
    rows = json.loads(run("compile_kernels.py", "--json", "mosaic"))
    scans = {
        f"{op}_{way}{stage}"
        for op in ("samu", "rglru", "real")
        for way in ("forward", "backward")
        for stage in ("", "_summaries", "_entries")
    }
    assert {row["kernel"] for row in rows} == scans | {"samu_step", "rglru_step", "samu_prefill"}
    assert {(row["architecture"], row["spilled bytes"]) for row in rows} == {("sm_90a", 0)}
    plain_cells = [r for r in rows if "_cell" in r["workload"] and "flags" not in r["workload"]]
    assert [row["XLA launches"] for row in plain_cells] == [0, 0, 0]


def test_the_triton_kernels_compile_for_ampere_and_hopper_without_spills():
    rows = json.loads(run("compile_kernels.py", "--json", "triton"))
    found = {(r["workload"].split()[0], r["kernel"], r["architecture"]) for r in rows}
    assert found == {
        (op, kernel, architecture)
        for op in ("samu", "rglru", "real")
        for kernel in ("forward", "backward")
        for architecture in ("sm_80", "sm_90a")
    }
    assert {row["spilled bytes"] for row in rows} == {0}


def test_the_benchmark_from_end_to_end(tmp_path):
    report = run("gpu.py", "--toy", "--minutes=30", "--out", tmp_path)
    assert "Tests: 1 passed" in report
    assert "Faults" not in report
    heading, *rows = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert heading["device"] == "cpu"
    timed = {(r["workload"]["op"], r["training"], r["column"]) for r in rows if r["microseconds"]}
    for column in ("copy", "pallas", "xla"):
        assert {
            ("samu", False, column),
            ("samu", True, column),
            ("rglru_cell", False, column),
        } <= timed
    assert (tmp_path / "report.png").stat().st_size > 10_000
    assert len(list(tmp_path.glob("cpu_jax-*.json"))) == 1


def test_the_report_of_a_run_that_was_cut_short_gives_losses_as_plainly_as_wins(tmp_path):
    workload = {"op": "samu", "dtype": "bfloat16", "batch": 8, "time": 2048, "width": 1024}
    times = {"copy": 20, "pallas": 40, "associative": 400, "triton": None, "fla chunk": 30}
    rows = [
        {
            "workload": workload | ({"op": "real"} if "fla" in column else {}),
            "training": False,
            "column": column,
            "microseconds": microseconds,
            "outcome": "right" if microseconds else "crashed",
        }
        for column, microseconds in times.items()
    ]
    heading = {"device": "made up", "jax": "0", "tests": "none"}
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, [heading, *rows])))
    ratios = "2.00 (MISSES 1.75) | 10.00 (meets 3) | 0.75 (MISSES 1)"
    assert f"20.0 | 40.0 | crashed | 400.0 | 30.0 | {ratios}" in run("gpu_report.py", tmp_path)


def test_the_counters_script_with_a_stand_in_for_nsight_compute(tmp_path):
    stand_in = tmp_path / "ncu"
    stand_in.write_text(f"""#!{sys.executable}
import subprocess, sys
options = dict(a.split("=", 1) for a in sys.argv if "=" in a)
subprocess.check_call(sys.argv[sys.argv.index("{sys.executable}"):])
with open(options["--log-file"], "w") as log:
    print('==PROF== Connected', file=log)
    print('"ID","Kernel Name","Grid Size","Metric Name","Metric Unit","Metric Value"', file=log)
    for i, name in enumerate(options["--metrics"].split(",")):
        print(f'"0","samu_step_mosaic_gpu_kernel","(4, 1, 1)","{{name}}","","1,00{{i}}"', file=log)
""")
    stand_in.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    table = run("gpu_counters.py", "--toy", "--out", tmp_path, env=environment)
    assert "| samu_step | (4, 1, 1) | 1,000 | 1,001 | 1,002 |" in table
