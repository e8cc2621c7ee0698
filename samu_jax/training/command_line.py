"""What the commands share: flags for a config's settings, help, and one-line errors."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from samu_jax.errors import NonFiniteError, UserError, plain
from samu_jax.training.config import OPTIONS, changed, option_value, settings_of, type_of
from samu_jax.training.config_files import load_config
from samu_jax.training.pretrained import refuse_replaced
from samu_jax.training.process import keep_freed_memory
from samu_jax.training.tasks import find_task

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
        lines = (f"  --{name}={values[name].default}\n      {values[name].help}" for name in values)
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
    # These decide it too. A NUL can't be in an argument, so it keeps them apart.
    given = dict(re.findall(r"\0--?config\.([\w.]+)[=\0]([^\0]*)", "\0".join(argv)))
    config = load_config(values.config)
    if (name := given.get("task", config.get("task"))) != config.get("task"):
        kept = settings_of(config) if values["config"].present else {}
        config = find_task(name).default_config()
        config = changed(config, {k: x for k, x in kept.items() if k in settings_of(config)})
    known = find_task(name).settings
    settings = {key: x for key, x in settings_of(config).items() if not key.startswith(OPTIONS)}
    for key, default in settings.items():
        define = DEFINERS.get(type_of(config, key), flags.DEFINE_string)
        line = known[key].help if key in known else "One of our tasks, or your module:Class."
        define(f"config.{key}", default, line, flag_values=values)
    options = {key: option_value(text) for key, text in given.items() if key.startswith(OPTIONS)}
    for key in options or [f"{OPTIONS}NAME"] * wants_help(argv):
        flags.DEFINE_string(f"config.{key}", None, known[OPTIONS[:-1]].help, flag_values=values)
    values.unparse_flags()  # Or a flag that may be repeated would count twice.
    parse(argv, values, summary)
    flagged = {key: x.value for key in settings if (x := values[f"config.{key}"]).present}
    config = changed(config, flagged | options)
    refuse_replaced(config, flagged, values.workdir)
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
