"""Reads the settings that vary in a comparison: a cell's own, and the tuned ones."""

import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.models import CELLS
from samu_jax.models.registry import cell_entry
from samu_jax.training.config import (
    OPTIONS,
    changed,
    option_value,
    settings_of,
    type_of,
    unused_by_cell,
)

Settings = dict[str, Any]

_PARSERS: dict[type, Any] = {bool: flags.BooleanParser().parse, int: int, float: float, str: str}
# These would change the problem or the grid, not the way of solving it.
_FIXED = "task", "seed", "init_from", "data.", "env.", "eval_", "memory.", "stream.", "model.cell"
_FREE = "data.differences", "data.length", "env.count", "stream.chunk"


def cell_settings(config: ConfigDict, cell: str) -> Settings:
    """From `samu:groups=4` or `my_module:MyCell:leak=0.5`, the cell's name and those settings."""
    parts = cell.split(":")
    count = 2 if len(parts) > 1 and parts[0] not in CELLS and "=" not in parts[1] else 1
    name = ":".join(parts[:count])
    settings: Settings = {"model.cell": name}
    for change in parts[count:]:
        key, equals, value = change.partition("=")
        if not equals:
            raise UserError(f"the cell {cell!r} must look like samu or samu:groups=4")
        key = OPTIONS + key if key in _own_options(name) else f"model.{key}"
        settings[key] = _typed(config, key, value)
        if key in unused_by_cell(changed(config, {"model.cell": name})):
            raise UserError(
                f"the cell {name} has no setting {key[6:]}, so {cell} would be no different"
            )
    return settings


def candidates(
    config: ConfigDict, cells: Mapping[str, Settings], tune: Mapping[str, Sequence[Any]]
) -> dict[str, list[Settings]]:
    """For each cell, every combination of the values. With nothing to tune, that is one."""
    options = {key: [_typed(config, key, value) for value in tune[key]] for key in sorted(tune)}
    for key, values in options.items():
        if not values or len(set(map(str, values))) < len(values):
            raise UserError(f"give {key} some values to try, each once")
    found = {}
    for cell, settings in cells.items():
        foreign = foreign_options(settings["model.cell"], options, cells)
        own = {key: values for key, values in options.items() if key not in foreign}
        found[cell] = [dict(zip(own, x, strict=True)) for x in itertools.product(*own.values())]
    return found


def foreign_options(name: str, keys: Iterable[str], cells: Mapping[str, Settings]) -> list[str]:
    """Those of the keys that are options of another cell in the comparison, and not of this one."""
    others = set().union(*(_own_options(settings["model.cell"]) for settings in cells.values()))
    return [key for key in keys if key in {OPTIONS + x for x in others - _own_options(name)}]


def _own_options(name: str) -> set[str]:
    try:
        entry = cell_entry(name)
    except ValueError as error:
        raise UserError(f"--cells has {name}, but {error}") from error
    return entry.keywords.keys() - set(entry.settings)


def label(settings: Settings) -> str:
    return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())


def _typed(config: ConfigDict, key: str, value: Any) -> Any:
    if key.startswith(OPTIONS):
        return option_value(value) if isinstance(value, str) else value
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
