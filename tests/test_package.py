"""The package's imports, and the examples in its docs."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from samu_jax.training.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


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


@pytest.mark.walkthrough
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in PAGES[page] and "```sh" not in PAGES[page]]
)
def test_the_examples_in_the_docs_run_and_print_what_they_say(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    if jax.__version_info__ >= (0, 12):  # Where Flax's NNX may not import
        blocks = [block for block in blocks if "import nnx" not in block]
    code = "".join(blocks)
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    exec(code, {"__name__": "example"})
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize("page", PAGES)
def test_the_links_between_pages_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(((?:docs/)?[a-z-]+\.md)?(?:#([a-z-]+))?\)", PAGES[page]):
        target = (Path(page).parent / name).as_posix() if name else page
        headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
        assert not anchor or anchor in [re.sub("[`.]", "", x).replace(" ", "-") for x in headings]


def test_the_docs_give_each_settings_line_of_help_once():
    lines = {
        f"| `{key}` | {x.help} |" for task in TASKS.values() for key, x in task.settings.items()
    }
    tables = re.findall(r"\| `--config.` .*\n.*\n((?:\|.*\n)+)", "".join(PAGES.values()))
    assert sorted("".join(tables).splitlines()) == sorted(lines)


@pytest.mark.thorough
def test_the_study_s_tables_are_those_of_its_raw_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    page = PAGES["docs/choosing-a-cell.md"]
    blank = re.sub(r"(<!-- study_tables.py -->\n)(\|.*\n)+", r"\1", page)
    assert blank != page
    assert importlib.import_module("study_tables").with_current_tables(blank) == page


@pytest.mark.walkthrough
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
