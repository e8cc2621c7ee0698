"""The commands `samu-train` and `samu-eval`, which are also `train.py` and `eval.py`."""

import functools
import json
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
from absl import flags
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.training import devices
from samu_jax.training.config import load_config, settings_of
from samu_jax.training.evaluation import OPTIONS, evaluate
from samu_jax.training.loop import NonFiniteError, train

_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def train_main() -> None:
    """Trains a model, and prints its result. The same command again resumes."""

    def run(argv: list[str]) -> dict[str, Any] | None:
        values = flags.FlagValues()
        flags.DEFINE_string(
            "config", "vowels", "A config file, or a shipped one's name.", flag_values=values
        )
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
        values(argv, known_only=True)  # The config decides which other flags there are.
        config = load_config(values.config)
        _define_overrides(config, values)
        _parse(argv, values, train_main.__doc__)
        overrides = {key: values[f"config.{key}"].value for key in settings_of(config)}
        config.update_from_flattened_dict(overrides)
        _join_processes(values.coordinator, values.processes, values.process)
        result = train(config, values.workdir)
        return result if devices.is_leader() else None

    _exit_with(run)


def eval_main() -> None:
    """Scores the latest checkpoint of a run, or predicts or generates with it."""

    def run(argv: list[str]) -> dict[str, Any] | None:
        values = flags.FlagValues()
        flags.DEFINE_string("workdir", None, "The run's folder.", flag_values=values)
        for option in OPTIONS.values():
            _DEFINERS[option.kind](option.flag, None, option.help, flag_values=values)
        flags.DEFINE_string(
            "implementation", None, "The scan; by default the run's.", flag_values=values
        )
        _parse(argv, values, eval_main.__doc__)
        if not values.workdir:
            raise UserError("name the run's folder with --workdir")
        options = {name: values[option.flag].value for name, option in OPTIONS.items()}
        if values.prompt is None:
            return evaluate(values.workdir, implementation=values.implementation, **options)
        show = functools.partial(print, end="", flush=True)
        evaluate(values.workdir, implementation=values.implementation, on_text=show, **options)
        print()
        return None

    _exit_with(run)


def _join_processes(coordinator: str | None, count: int | None, index: int | None) -> None:
    if (coordinator, count, index) == (None, None, None):
        return
    if coordinator == "auto":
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


def _define_overrides(config: ConfigDict, values: flags.FlagValues) -> None:
    """One typed flag for each setting, so that absl lists them and suggests spellings."""
    for key, default in settings_of(config).items():
        parent, _, leaf = key.rpartition(".")
        kind = (config[parent] if parent else config).get_type(leaf)
        define = _DEFINERS.get(kind, flags.DEFINE_string)
        define(f"config.{key}", default, f"({kind.__name__})", flag_values=values)


def _parse(argv: list[str], values: flags.FlagValues, summary: str | None) -> None:
    if {"-h", "--help"} & set(argv):
        lines = (f"  --{name}={values[name].default}  {values[name].help}" for name in values)
        print(summary, "", *lines, sep="\n")
        sys.exit(0)
    if stray := values(argv)[1:]:
        raise UserError(f"unexpected argument {stray[0]!r}; flags look like --name=value")


def _exit_with(run: Callable[[list[str]], dict[str, Any] | None]) -> None:
    try:
        if (result := run(sys.argv)) is not None:
            print(json.dumps(result, indent=2))
    except (UserError, NonFiniteError, flags.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Training resumes from its last checkpoint.", file=sys.stderr)
        sys.exit(130)
