"""Reads each kernel's occupancy and its DRAM, L2 and special-function counters with Nsight Compute.

    python benchmarks/gpu_counters.py [--out FOLDER] [--toy]

`ncu` must be on the PATH. It empties the caches before each kernel, so these figures leave out
what one launch finds in L2 of the launch before. `--toy` runs tiny sizes in the interpreter.
"""

import argparse
import csv
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
from timing import print_row

from samu_jax.calibration import Workload
from samu_jax.ops import Pallas
from samu_jax.ops.checks import programs

METRICS = {
    "ns": "gpu__time_duration.sum",
    "occupancy %": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "DRAM read bytes": "dram__bytes_read.sum",
    "DRAM written bytes": "dram__bytes_write.sum",
    "DRAM busy %": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2 bytes": "lts__t_bytes.sum",
    "L2 hits %": "lts__t_sector_hit_rate.pct",
    "special functions busy %": "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_active",
    "issue busy %": "sm__issue_active.avg.pct_of_peak_sustained_active",
}
_WORKLOADS = [
    Workload("samu", "bfloat16", 8, 2048, 1024),
    Workload("rglru", "bfloat16", 8, 2048, 1024),
    Workload("convolution", "bfloat16", 8, 2048, 1024),
    Workload("samu_cell", "bfloat16", 16, 1, 1024, 1, 1024),
    Workload("rglru_cell", "bfloat16", 16, 1, 1024, 4, 1024),
]
_TOY_WORKLOADS = [Workload("rglru_cell", "bfloat16", 2, 1, 64, 1, 64)]


def launch_kernels(toy: bool) -> None:
    for workload in _TOY_WORKLOADS if toy else _WORKLOADS:
        arguments = jax.jit(functools.partial(programs.random_arguments, workload, False))(0)
        backend = Pallas(interpret=toy)
        program = functools.partial(programs.run, workload, not workload.is_cell, backend)
        jax.block_until_ready(jax.jit(program)(arguments))


def print_table(log: str) -> None:
    """Nsight Compute writes its own remarks, which start with ==, among the rows."""
    launches: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        name = row["Kernel Name"].split("_mosaic_gpu")[0]
        launch = launches.setdefault(row["ID"], {"kernel": name, "grid": row["Grid Size"]})
        launch[row["Metric Name"]] = row["Metric Value"]
    if not launches:
        sys.exit(f"error: Nsight Compute measured no kernel:\n{log}")
    print_row("kernel", "grid", *METRICS)
    print_row(*["---"] * (2 + len(METRICS)))
    for launch in launches.values():
        print_row(*(launch.get(key, "") for key in ("kernel", "grid", *METRICS.values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.launch:
        return launch_kernels(options.toy)
    if not shutil.which("ncu"):
        sys.exit("error: Nsight Compute's `ncu` is not on the PATH")

    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "counters.csv"
    log.write_text("")
    command = ["ncu", "--csv", f"--log-file={log}", "--print-units=base", "--clock-control=none"]
    command += ["--kernel-name=regex:mosaic_gpu", f"--metrics={','.join(METRICS.values())}"]
    command += [sys.executable, __file__, "--launch", *["--toy"] * options.toy]
    # With preallocation, Nsight Compute would save and restore most of the card for each pass.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    status = subprocess.run(command, env=environment, check=False).returncode
    print_table(log.read_text())
    sys.exit(status)


if __name__ == "__main__":
    main()
