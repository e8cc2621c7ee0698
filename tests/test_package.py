"""The package's imports, and the examples in its docs."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]


def modules_loaded_by(package):
    script = f"import sys, {package}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_library_loads_no_trainer_plotting_or_gpu_module():
    heavy = {
        "samu_jax.training",
        "samu_jax.calibration",
        "samu_kernels",
        "matplotlib",
        "flax.nnx",
        "jax.experimental.pallas",
    }
    loaded = modules_loaded_by("samu_jax")
    assert "samu_jax.cells" in loaded
    assert not loaded & (heavy | {"ml_collections", "orbax.checkpoint"})


def test_importing_the_library_or_the_trainer_defines_no_flags():
    script = (
        "import samu_jax.training.cli, samu_jax.comparison.cli; from absl import flags; "
        "print(*flags.FLAGS.flags_by_module_dict())"
    )
    assert "samu" not in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.kernel
def test_the_kernels_stand_on_jax_alone():
    assert not modules_loaded_by("samu_kernels.mosaic") & {"flax", "samu_jax"}


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/cells.md",
        "docs/kernels.md",
        "docs/real-time.md",
        "docs/rl.md",
        "docs/adding-a-cell.md",
        "docs/devices.md",
    ],
)
def test_the_examples_in_the_docs_run_and_print_what_they_say(page, capsys):
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    if "import nnx" in code and jax.__version_info__ >= (0, 12):  # Where Flax's own may not import
        code = code[: code.index("from flax import nnx")]
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    exec(code, {"__name__": "example"})
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize(
    "module",
    [
        "analysis.gates",
        "analysis.modes",
        "analysis.profiles",
        "ops.samu",
        "ops.real",
        "ops.rglru",
        "cells.samu",
        "cells.rglru",
        "cells.rnn",
        "cells.real_time",
        "cells.lru",
        "cells.mingru",
    ],
)
def test_the_examples_in_the_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"samu_jax.{module}"))
    assert attempted
    assert not failed
