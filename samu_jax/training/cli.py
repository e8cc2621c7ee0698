"""The commands `samu-train` and `samu-eval`, which are also `train.py` and `eval.py`."""

import re
import sys
from typing import Any

import jax
from absl import flags

from samu_jax.errors import UserError, plain
from samu_jax.training import devices
from samu_jax.training.command_line import DEFINERS, exit_with, parse, parse_with_config, wants_help
from samu_jax.training.evaluation import OPTIONS, evaluate
from samu_jax.training.loop import train
from samu_jax.training.process import keep_compiled_programs


def train_main() -> None:
    """Trains a model, and prints its result. The same command again resumes."""

    def run(argv: list[str]) -> dict[str, Any] | None:
        values = flags.FlagValues()
        flags.DEFINE_string(
            "workdir", None, "The run's folder; by default a new one.", flag_values=values
        )
        flags.DEFINE_string(
            "coordinator",
            None,
            "HOST:PORT of process 0; or auto, on a cluster that JAX knows.",
            flag_values=values,
        )
        flags.DEFINE_integer("processes", None, "How many train together.", 1, flag_values=values)
        flags.DEFINE_integer("process", None, "Which this is, from 0.", 0, flag_values=values)
        # A config file may ask JAX for its devices, and after that no process can join.
        if not wants_help(argv):
            values(argv, known_only=True)
            _join_processes(values.coordinator, values.processes, values.process)
            keep_compiled_programs(values.workdir)
        with devices.all_or_none():
            config = parse_with_config(argv, values, train_main.__doc__)
        result = train(config, values.workdir)
        return result if devices.is_leader() else None

    exit_with(run)


def eval_main() -> None:
    """Scores the latest checkpoint of a run, reports on it, or predicts or generates with it."""

    def run(argv: list[str]) -> dict[str, Any] | None:
        values = flags.FlagValues()
        flags.DEFINE_string(
            "workdir", None, "The run's folder, or a RecurrentGemma checkpoint.", flag_values=values
        )
        for option in OPTIONS.values():
            DEFINERS[option.kind](option.flag, None, option.help, flag_values=values)
        flags.DEFINE_string(
            "implementation", None, "The scan; by default the run's.", flag_values=values
        )
        flags.DEFINE_string(
            "report", None, "Also writes an HTML page; by default report.html.", flag_values=values
        )
        # absl has no flag whose value may be left out.
        parse(["--report=" if x == "--report" else x for x in argv], values, eval_main.__doc__)
        if not values.workdir:
            raise UserError("name the run's folder with --workdir")
        keep_compiled_programs(values.workdir)
        options: dict[str, Any] = {
            name: values[option.flag].value for name, option in OPTIONS.items()
        }
        options["report"] = values.report or values.report == ""
        if values.prompt is None:
            return evaluate(values.workdir, implementation=values.implementation, **options)
        evaluate(values.workdir, implementation=values.implementation, on_text=_show, **options)
        print()
        return None

    exit_with(run)


def _show(text: str) -> None:
    print(plain(text, but="\n\t") if sys.stdout.isatty() else text, end="", flush=True)


def _join_processes(coordinator: str | None, count: int | None, index: int | None) -> None:
    if (coordinator, count, index) == (None, None, None):
        return
    if coordinator == "auto":
        if (count, index) != (None, None):
            raise UserError("--coordinator=auto finds --processes and --process by itself")
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(f"--coordinator=auto found no cluster: {error}") from error
    elif coordinator and re.fullmatch(r".+:\d+", coordinator) and index in range(count or 0):
        # By default JAX would listen on every interface, whichever one was named.
        jax.distributed.initialize(coordinator, count, index, coordinator_bind_address=coordinator)
    else:
        raise UserError(
            "several processes need --coordinator=HOST:PORT, --processes=N, and --process from 0 "
            "to N - 1"
        )
