"""A run's config: making it, checking it, and the cell that it describes."""

import ast
import copy
import json
from collections.abc import Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict, config_dict

from samu_jax.errors import UserError
from samu_jax.models import CELLS, CellSpec
from samu_jax.models.registry import CellEntry, cell_entry
from samu_jax.ops import backends
from samu_jax.training.settings import Settings

OPTIONS = "model.cell_options."  # Any key may follow.


def make_config(task: str, settings: Settings) -> ConfigDict:
    """With their defaults. A misspelt key is an error."""
    values = {
        k: config_dict.placeholder(float) if x.default is None else x.default
        for k, x in settings.items()
    }
    config = ConfigDict(unflatten_dict({"task": task} | values, sep=".")).lock()
    config.model.cell_options.unlock()
    return config


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """Returns every setting under its dotted key, as a run folder would keep it."""
    found = flatten_dict(config.to_dict(), sep=".")
    return {key: list(x) if isinstance(x, tuple) else x for key, x in found.items()}


def changed(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    config = copy.deepcopy(config)
    config.model.cell_options.unlock()
    for key, value in settings.items():
        parent, _, leaf = key.rpartition(".")
        if key.startswith(OPTIONS) and leaf in config[parent]:
            del config[parent][leaf]  # It may be of another type.
        (config[parent] if parent else config)[leaf] = value
    return config


def type_of(config: ConfigDict, key: str) -> type:
    """The type of the setting with this dotted key, even while it is None."""
    parent, _, leaf = key.rpartition(".")
    return (config[parent] if parent else config).get_type(leaf)


def option_value(text: str) -> Any:
    """A cell's option has no declared type, so it is what it looks like: 3, 0.5, true or a word."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def check_config(config: ConfigDict, known: Settings) -> None:
    """Raises a UserError that names the first setting that is unknown, absent or out of range."""
    settings = settings_of(config)
    if unknown := {
        key for key in settings.keys() - {"task", *known} if not key.startswith(OPTIONS)
    }:
        raise UserError(f"config.{min(unknown)} is not a setting of the task {config.task!r}")
    for key, value in settings.items():
        try:
            json.dumps(value)
        except TypeError:
            raise UserError(
                f"config.{key} must be a number, a text or a list, which a run folder can keep"
            ) from None
    for key, (default, _, rule, _) in known.items():
        if config.get(key, ...) is ...:
            raise UserError(f"config.{key} is not set; start from training.load_config()")
        if (value := config[key]) is None and default is not None:
            raise UserError(f"config.{key} is None, but must be a value such as {default!r}")
        if rule and value is not None and not rule[1](value):
            raise UserError(f"config.{key} is {value!r}, but must be {rule[0]}")


def entry_of(config: ConfigDict) -> CellEntry:
    try:
        return cell_entry(config.model.cell)
    except ValueError as error:
        raise UserError(f"config.model: {error}") from error


def cell_spec(config: ConfigDict) -> CellSpec:
    """The cell that `config.model` describes, if this machine and this task can run it."""
    model, entry = config.model, entry_of(config)
    options = model.cell_options.to_dict()
    if both := options.keys() & set(entry.settings):
        raise UserError(f"set config.model.{min(both)}, and not config.{OPTIONS}{min(both)}")
    if options and (unknown := options.keys() - entry.keywords.keys()):
        known = ", ".join(key for key in entry.keywords if key not in entry.settings) or "none"
        raise UserError(f"the cell {model.cell} has no option {min(unknown)}; it has {known}")
    for key, value in options.items():
        kind = type(entry.keywords[key])
        options[key] = str(value) if kind is str else value
        if (
            kind in (bool, int, float)
            and value is not None
            and type(value) not in (kind, int if kind is float else kind)
        ):
            raise UserError(
                f"config.{OPTIONS}{key} is {value!r}, but must be of type {kind.__name__}"
            )
    options |= {key: model[key] for key in entry.settings if key != "implementation"}
    if "activation" in entry.settings and options.pop("activation") == "none":
        options["activation_fn"] = None
    try:
        spec = CellSpec(model.cell, model.state_size, options, model.implementation, model.dtype)
    except (ValueError, TypeError) as error:
        raise UserError(f"config.model: {error}") from error
    if config.get("credit") == "real_time" and not spec.has_tracer:
        raise UserError(
            f"config.credit is 'real_time', but {spec.cell!r} is not a linear cell with a tracer"
        )
    # This machine may be able to lower a kernel that it can't run.
    if reason := backends.resolve(spec.implementation).unsupported_device(jax.devices()[0]):
        raise UserError(f"implementation {spec.implementation!r} {reason}")
    return spec


def unused_by_cell(config: ConfigDict) -> dict[str, str]:
    others = {key for entry in CELLS.values() for key in entry.settings} - {"implementation"}
    reason = f"the cell {config.model.cell} has no such setting"
    return {f"model.{key}": reason for key in sorted(others - set(entry_of(config).settings))}
