"""Runs every Mosaic GPU kernel under NVIDIA's `compute-sanitizer`, which must be on the PATH.

    python benchmarks/gpu_sanitizer.py

It finds what the interpreter can't: a race between a block's threads, a misused barrier, and an
access out of bounds or misaligned. The sizes leave the last tiles partly empty.
"""

import functools
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax

from samu_jax.ops import Pallas, Workload
from samu_jax.ops.checks import programs, workers

_TOOLS = "memcheck", "racecheck", "synccheck"
_CASES = [
    (Workload("samu", "bfloat16", 2, 301, 80), Pallas(schedule="chunked")),
    (Workload("samu", "bfloat16", 2, 77, 272), Pallas(schedule="serial", mode_tile=128)),
    (Workload("rglru", "bfloat16", 2, 301, 128), Pallas(schedule="chunked", mode_tile=64)),
    (Workload("convolution", "bfloat16", 2, 301, 264), Pallas()),
    (Workload("mingru", "float32", 2, 301, 40), Pallas(schedule="chunked")),
    (Workload("real", "float32", 2, 65, 136), Pallas(chunk=32, mode_tile=128)),
    (Workload("samu_cell", "bfloat16", 70, 1, 128, 2, 1280), Pallas(fused=True)),
    (Workload("samu_cell", "bfloat16", 3, 70, 256, 1, 256), Pallas(fused=True)),
    (Workload("rglru_cell", "bfloat16", 70, 1, 256, 2, 256), Pallas(fused=True)),
]


def launch_kernels(index: int) -> None:
    workload, backend = _CASES[index]
    make = functools.partial(programs.random_arguments, workload, True, extras=True)
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = jax.device_get(jax.jit(make)(0))
    program = functools.partial(programs.run, workload, not workload.is_cell, backend)
    jax.block_until_ready(jax.jit(program)(arguments))


def sanitize(tool: str, index: int) -> bool:
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=3"]
    command += ["--kernel-name=kns=mosaic_gpu", "--report-api-errors=no"]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command += [sys.executable, __file__, str(index)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    summary = done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1]
    print(tool, *_CASES[index][0][:5], summary[-3000:], flush=True)
    return done.returncode == 0


def main() -> None:
    if len(sys.argv) > 1:
        return launch_kernels(int(sys.argv[1]))
    if not shutil.which("compute-sanitizer"):
        sys.exit("error: `compute-sanitizer` is not on the PATH")
    with ThreadPoolExecutor(workers.default_processes()) as pool:
        runs = itertools.product(_TOOLS, range(len(_CASES)))
        passed = list(pool.map(lambda run: sanitize(*run), runs))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
