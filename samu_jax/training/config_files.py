"""Configs in files: the user's own, and those that ship in the package."""

import runpy
from collections.abc import Mapping
from importlib import resources

from ml_collections import ConfigDict

from samu_jax import outside
from samu_jax.errors import UserError
from samu_jax.paths import user_path
from samu_jax.training.config import changed, settings_of
from samu_jax.training.tasks import find_task


def refuse_unused(config: ConfigDict, unused: Mapping[str, str]) -> None:
    """Raises a UserError if the user has changed a setting that has no effect, for these reasons.

    A shipped config's own values aren't the user's: its modes stay when a flag picks a GRU.
    """
    settings, defaults = settings_of(config), settings_of(find_task(config.task).default_config())
    if differing := [key for key in unused if settings[key] != defaults[key]]:
        recipes = [settings_of(load_config(name)) for name in _shipped()]
        recipes = [defaults, *(x for x in recipes if x.keys() <= settings.keys())]
        nearest = min(recipes, key=lambda x: sum(x.get(k) != v for k, v in settings.items()))
        for key in (key for key in differing if settings[key] != nearest.get(key)):
            raise UserError(f"config.{key} would have no effect, since {unused[key]}; leave it out")


def _shipped() -> dict[str, str]:
    return {
        file.name.removesuffix(".py"): str(file)
        for file in resources.files("samu_configs").iterdir()
        if file.name.endswith(".py") and not file.name.startswith("_")
    }


def load_config(name: str) -> ConfigDict:
    """Runs a config file, given by its path or by the name of one that ships in the package.

    For a task of your own, `module:Class` gives its defaults.
    """
    if outside.is_outside(name) and not user_path(name).is_file():
        return changed(find_task(name).default_config(), {"task": name})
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
