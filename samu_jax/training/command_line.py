"""What the commands share: flags for a config's settings, help, and one-line errors."""

import json
import sys
from collections.abc import Callable
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from samu_jax.errors import UserError, plain
from samu_jax.training.config import load_config, settings_of, type_of
from samu_jax.training.loop import NonFiniteError
from samu_jax.training.process import keep_freed_memory

DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def wants_help(argv: list[str]) -> bool:
    return bool({"-h", "--help"} & set(argv))


def parse(argv: list[str], values: flags.FlagValues, summary: str | None) -> None:
    if wants_help(argv):
        lines = (f"  --{name}={values[name].default}  {values[name].help}" for name in values)
        print(summary, "", *lines, sep="\n")
        sys.exit(0)
    try:
        stray = values(argv)[1:]
    except flags.Error as error:
        raise UserError(" ".join(str(error).split())) from error
    if stray:
        raise UserError(f"unexpected argument {stray[0]!r}; flags look like --name=value")


def parse_with_config(argv: list[str], values: flags.FlagValues, summary: str | None) -> ConfigDict:
    """Adds `--config`, and a typed flag for each setting, so that absl suggests spellings."""
    flags.DEFINE_string(
        "config", "vowels", "A config file, or a shipped one's name.", flag_values=values
    )
    values(argv, known_only=True)  # The config decides which other flags there are.
    config = load_config(values.config)
    for key, default in settings_of(config).items():
        kind = type_of(config, key)
        define = DEFINERS.get(kind, flags.DEFINE_string)
        define(f"config.{key}", default, f"({kind.__name__})", flag_values=values)
    values.unparse_flags()  # Or a flag that may be repeated would count twice.
    parse(argv, values, summary)
    config.update_from_flattened_dict({k: values[f"config.{k}"].value for k in settings_of(config)})
    return config


def exit_with(run: Callable[[list[str]], dict[str, Any] | None]) -> None:
    keep_freed_memory()
    try:
        if (result := run(sys.argv)) is not None:
            print(json.dumps(result, indent=2))
    except (UserError, NonFiniteError, flags.Error, OSError) as error:
        sys.exit(f"error: {plain(error)}")
    except KeyboardInterrupt:
        print("Interrupted. Training resumes from its last checkpoint.", file=sys.stderr)
        sys.exit(130)
