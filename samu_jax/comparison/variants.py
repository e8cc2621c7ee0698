"""Reads the settings that vary in a comparison: a cell's own, and the tuned ones."""

import copy
import difflib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.models import CELLS
from samu_jax.training.config import settings_of, type_of

Settings = dict[str, Any]

_PARSERS: dict[type, Any] = {bool: flags.BooleanParser().parse, int: int, float: float, str: str}
# These would change the problem or the grid, not the way of solving it.
_FIXED = "task", "seed", "data.", "env.", "eval_", "memory.", "stream.", "model.cell"
_FREE = "data.differences", "data.length", "env.count", "stream.chunk"
_OF_SOME_CELLS = {setting for entry in CELLS.values() for setting in entry.settings}


def changed(config: ConfigDict, settings: Settings) -> ConfigDict:
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(settings)
    return config


def cell_settings(config: ConfigDict, cell: str) -> Settings:
    """From `samu:groups=4:control_scale=1`, the cell's name and those keys of `config.model`."""
    name, *changes = cell.split(":")
    settings: Settings = {"model.cell": name}
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise UserError(f"the cell {cell!r} must look like samu or samu:groups=4")
        settings[f"model.{key}"] = _typed(config, f"model.{key}", value)
        if name in CELLS and key in _OF_SOME_CELLS - set(CELLS[name].settings):
            raise UserError(
                f"the cell {name} has no setting {key}, so {cell} would be no different"
            )
    return settings


def candidates(config: ConfigDict, tune: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """Every combination of the values. With nothing to tune, that is one, which changes nothing."""
    options = {key: [_typed(config, key, value) for value in tune[key]] for key in sorted(tune)}
    for key, values in options.items():
        if not values or len(set(values)) < len(values):
            raise UserError(f"give {key} some values to try, each once")
    return [
        dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())
    ]


def label(settings: Settings) -> str:
    return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())


def _typed(config: ConfigDict, key: str, value: Any) -> Any:
    if key not in (known := settings_of(config)):
        hint = "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, known, 1))
        raise UserError(f"{key} is not a setting of the task {config.task!r}{hint}")
    if key.startswith(_FIXED) and key not in _FREE:
        raise UserError(f"{key} can't vary within a comparison")
    kind = type_of(config, key)
    try:
        return _PARSERS[kind](str(value))
    except ValueError:
        raise UserError(f"{key} is {value!r}, but must be of type {kind.__name__}") from None
