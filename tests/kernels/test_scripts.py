"""The scripts that compile, time and profile the kernels, on a machine with no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow_kernel

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(autouse=True)
def optimised(monkeypatch):
    """The counts are of programs as users get them."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS", raising=False)


def run(script, *arguments, **options):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    return subprocess.check_output(command, text=True, **options)


def test_every_mosaic_kernel_compiles_for_hopper_and_leaves_room_for_a_second_block():
    rows = json.loads(run("compile_kernels.py", "--json", "mosaic"))
    streaming = {"chunks_forward", "convolution_forward", "convolution_backward"} | {
        f"{op}_{way}{stage}"
        for op in ("samu", "rglru", "mingru", "real")
        for way in ("forward", "backward")
        for stage in ("", "_summaries")
    }
    assert {r["kernel"] for r in rows} == streaming | {"samu_step", "rglru_step", "samu_prefill"}
    assert {(row["architecture"], row["spilled bytes"]) for row in rows} == {("sm_90a", 0)}
    assert all(row["shared bytes"] for row in rows)
    assert not [row for row in rows if row["kernel"] in streaming and row["blocks that fit"] < 2]


def test_the_triton_kernels_compile_for_ampere_and_hopper_without_spills():
    rows = json.loads(run("compile_kernels.py", "--json", "triton"))
    assert {row["workload"].split()[0] for row in rows} == {"samu", "rglru", "mingru", "real"}
    assert {(r["architecture"], r["spilled bytes"]) for r in rows} == {("sm_80", 0), ("sm_90a", 0)}


def test_whole_layers_move_no_more_than_their_budgets():
    rows = {row["program"]: row for row in json.loads(run("traffic.py", "--json", "--skip=model"))}
    mib, times = ({name: row[key] for name, row in rows.items()} for key in ("MiB", "times"))
    # No count can be under the three products' six passes, and the scans' five.
    assert 11 * 32 < mib["SAMU layer, no ReLU"] <= mib["SAMU layer"] <= 600
    assert max(mib["RG-LRU layer"], mib["LRU layer"], mib["minGRU layer"]) <= 1050
    assert max(mib["SAMU block"], mib["RG-LRU block"]) <= 1700
    assert max(mib["SAMU block, masked"], mib["SAMU block, with resets"]) <= 1.1 * mib["SAMU block"]
    assert max(times["SAMU, 192 modes"], times["SAMU, 320 modes"]) <= 1.1 * times["SAMU, 256 modes"]
    assert [0.99 < times[name] <= 1.15 for name in times if name.endswith("token")] == [True] * 5


def test_the_benchmark_from_end_to_end(tmp_path):
    report = run("gpu.py", "--toy", "--minutes=30", "--out", tmp_path)
    assert "Tests: 1 passed" in report
    assert "Faults" not in report
    heading, *rows = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert heading["device"] == "cpu"
    timed = sorted(f"{row['cell']} {row['column']}" for row in rows if row["microseconds"])
    assert timed == ["rglru pallas", "rglru products", "samu copy", "samu pallas", "samu xla"]


def test_the_report_of_a_run_that_was_cut_short_gives_losses_as_plainly_as_wins(tmp_path):
    times = {"copy": 20, "pallas": 40, "triton": None, "associative": 400, "fla chunk": 100}
    rows = [
        {
            "section": "Scan, forward and backward",
            "cell": "" if "fla" in column else "samu",
            "shape": [8, 2048, 1024],
            "column": column,
            "microseconds": microseconds,
            "outcome": "right" if microseconds else "crashed",
        }
        for column, microseconds in times.items()
    ]
    heading = {"device": "made up", "jax": "0", "tests": "none"}
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, [heading, *rows])))
    ratios = "2.00 (MISSES 1.25) | 2.50 (meets 2) | 10.00"
    assert f"20.0 | 40.0 | crashed | 400.0 | 100.0 | {ratios}" in run("gpu_report.py", tmp_path)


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
