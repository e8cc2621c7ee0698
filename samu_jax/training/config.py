"""The settings of a run: their checks, and the files that hold them."""

import dataclasses
import math
import runpy
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict, config_dict

from samu_jax.errors import UserError
from samu_jax.models import CellSpec
from samu_jax.paths import user_path

Rule = tuple[str, Callable[[Any], bool]]  # What a setting must be, and the test of that

POSITIVE: Rule = "positive", lambda x: 0 < x < math.inf
NOT_NEGATIVE: Rule = "0 or more", lambda x: 0 <= x < math.inf
FRACTION: Rule = "at least 0 and less than 1", lambda x: 0 <= x < 1
PROPORTION: Rule = "from 0 to 1", lambda x: 0 <= x <= 1
CAUSAL: Rule = "false, since this model must not see the future", lambda x: not x


def one_of(*options: str) -> Rule:
    return " or ".join(map(repr, options)), lambda x: x in options


_COMMON_RULES: dict[str, Rule] = {
    "seed": ("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32),
    "steps": POSITIVE,
    "batch_size": POSITIVE,
    "eval_every": POSITIVE,
    "checkpoint_every": POSITIVE,
    "credit": one_of("backprop", "real_time"),
    "model.state_size": POSITIVE,
    "model.width": POSITIVE,
    "model.layers": POSITIVE,
    "model.expansion": POSITIVE,
    "model.dropout": FRACTION,
    "model.control_scale": ("0 or more", lambda x: x is None or 0 <= x < math.inf),
    "optimizer.learning_rate": POSITIVE,
    "optimizer.warmup_fraction": FRACTION,
    "optimizer.weight_decay": NOT_NEGATIVE,
    "optimizer.clip_norm": POSITIVE,
    "optimizer.label_smoothing": FRACTION,
}


def cell_settings(**changes: Any) -> dict[str, Any]:
    """The keys of `config.model` that describe the cell, which every task has."""
    settings = {field.name: field.default for field in dataclasses.fields(CellSpec)}
    return settings | {"cell": "samu", "control_scale": config_dict.placeholder(float)} | changes


def locked(**settings: Any) -> ConfigDict:
    """A config in which a misspelt key is an error."""
    return ConfigDict(settings).lock()


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """Returns every setting under its dotted key."""
    return flatten_dict(config.to_dict(), sep=".")


def type_of(config: ConfigDict, key: str) -> type:
    """The type of the setting with this dotted key, even while it is None."""
    parent, _, leaf = key.rpartition(".")
    return (config[parent] if parent else config).get_type(leaf)


def check_config(config: ConfigDict, defaults: ConfigDict, rules: Mapping[str, Rule]) -> None:
    """Raises a UserError that names the first setting that is unknown, absent or out of range."""
    settings, known = settings_of(config), settings_of(defaults)
    if unknown := settings.keys() - known.keys():
        raise UserError(f"config.{min(unknown)} is not a setting of the task {config.task!r}")
    if absent := known.keys() - settings.keys():
        raise UserError(f"config.{min(absent)} is not set; start from {config.task}_config()")
    for key, value in settings.items():
        if value is None and known[key] is not None:
            raise UserError(f"config.{key} is None, but must be a value such as {known[key]!r}")
    for key, (requirement, holds) in {**_COMMON_RULES, **rules}.items():
        if key in settings and not holds(settings[key]):
            raise UserError(f"config.{key} is {settings[key]!r}, but must be {requirement}")


def refuse_unused(config: ConfigDict, defaults: ConfigDict, unused: Mapping[str, str]) -> None:
    """Raises a UserError if the user has changed a setting that has no effect, for these reasons.

    A shipped config's own values aren't the user's: its modes stay when a flag picks a GRU.
    """
    settings = settings_of(config)
    if changed := [key for key in unused if settings[key] != settings_of(defaults)[key]]:
        recipes = [settings_of(load_config(name)) for name in _shipped()]
        recipes = [settings_of(defaults), *(x for x in recipes if x["task"] == config.task)]
        nearest = min(recipes, key=lambda x: sum(x.get(k) != v for k, v in settings.items()))
        for key in (key for key in changed if settings[key] != nearest[key]):
            raise UserError(f"config.{key} would have no effect, since {unused[key]}; leave it out")


def _shipped() -> dict[str, str]:
    return {
        file.name.removesuffix(".py"): str(file)
        for file in resources.files("samu_configs").iterdir()
        if file.name.endswith(".py") and not file.name.startswith("_")
    }


def load_config(name: str) -> ConfigDict:
    """Runs a config file, given by its path or by the name of one that ships in the package."""
    shipped = _shipped()
    path = user_path(shipped.get(name, name))
    if not path.is_file():
        raise UserError(
            f"--config={name} is neither a file nor a shipped config ({', '.join(sorted(shipped))})"
        )
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:  # The file is the user's own code.
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: get_config() failed: {type(error).__name__}: {cause}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return a ConfigDict")
    return config
