"""The settings of a run: their defaults, their checks, and the files that hold them."""

import math
import runpy
from collections.abc import Callable
from importlib import resources
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict, config_dict

from samu_jax.errors import UserError
from samu_jax.paths import user_path


def series_config() -> ConfigDict:
    """Returns the defaults for classification and regression; docs/training.md explains them."""
    config = ConfigDict(
        dict(
            task="series",
            seed=0,
            steps=2000,
            batch_size=32,
            eval_every=100,
            checkpoint_every=500,
            data=dict(train="", test="", validation_fraction=0.1),
            model=dict(
                cell="samu",
                state_size=32,
                width=32,
                layers=2,
                bidirectional=True,
                dropout=0.2,
                groups=1,
                num_blocks=1,
                r_min=0.5,
                r_max=0.99,
                max_phase=math.pi / 2,
                gamma="derived",
                control_scale=config_dict.placeholder(float),
                implementation="auto",
                dtype="float32",
            ),
            optimizer=dict(
                learning_rate=1e-2,
                warmup_fraction=0.1,
                weight_decay=0.05,
                clip_norm=1.0,
                label_smoothing=0.1,
            ),
        )
    )
    return config.lock()  # A misspelt key in a config file is then an error.


_Rule = tuple[str, Callable[[Any], bool]]
_POSITIVE: _Rule = "positive", lambda x: 0 < x < math.inf
_NOT_NEGATIVE: _Rule = "0 or more", lambda x: 0 <= x < math.inf
_FRACTION: _Rule = "at least 0 and less than 1", lambda x: 0 <= x < 1
_RULES: dict[str, _Rule] = {
    "task": ("'series'", lambda x: x == "series"),
    "seed": ("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32),
    "steps": _POSITIVE,
    "batch_size": _POSITIVE,
    "eval_every": _POSITIVE,
    "checkpoint_every": _POSITIVE,
    "data.train": ("the path of a .ts file", bool),
    "data.validation_fraction": _FRACTION,
    "model.state_size": _POSITIVE,
    "model.width": _POSITIVE,
    "model.layers": _POSITIVE,
    "model.dropout": _FRACTION,
    "model.control_scale": ("0 or more", lambda x: x is None or 0 <= x < math.inf),
    "optimizer.learning_rate": _POSITIVE,
    "optimizer.warmup_fraction": _FRACTION,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.clip_norm": _POSITIVE,
    "optimizer.label_smoothing": _FRACTION,
}


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """Returns every setting under its dotted key."""
    return flatten_dict(config.to_dict(), sep=".")


def check_config(config: ConfigDict) -> None:
    """Raises a UserError that names the first setting that is unknown, absent or out of range."""
    settings, known = settings_of(config), settings_of(series_config())
    if unknown := settings.keys() - known.keys():
        raise UserError(f"config.{min(unknown)} is not a setting")
    if absent := known.keys() - settings.keys():
        raise UserError(f"config.{min(absent)} is not set; start from series_config()")
    for key, value in settings.items():
        if value is None and known[key] is not None:
            raise UserError(f"config.{key} is None, but must be a value such as {known[key]!r}")
    for key, (requirement, holds) in _RULES.items():
        if not holds(settings[key]):
            raise UserError(f"config.{key} is {settings[key]!r}, but must be {requirement}")


def load_config(name: str) -> ConfigDict:
    """Runs a config file, given by its path or by the name of one that ships in the package."""
    shipped = {
        file.name.removesuffix(".py"): str(file)
        for file in resources.files("samu_configs").iterdir()
        if file.name.endswith(".py") and not file.name.startswith("_")
    }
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
