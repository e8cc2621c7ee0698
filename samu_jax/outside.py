"""Classes in the user's own modules, named as `module:Class`."""

import importlib
import importlib.util
import itertools
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from samu_jax.errors import UserError


def is_outside(name: object) -> bool:
    return bool(re.fullmatch(r"\w[\w.]*:\w+", str(name)))


def import_module(module: str, advice: str = "is it on PYTHONPATH?") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{error}: {advice}") from error


def find_class(name: str, base: type, public_name: str) -> Any:
    """Imports `module:Class`, which must be a subclass of `base`."""
    module, _, identifier = name.rpartition(":")
    found = getattr(import_module(module), identifier, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{name} is not a subclass of {public_name}")
    return found


def refuse_code_from(folder: Path, name: str) -> None:
    """A folder that somebody else made must not get its own modules imported."""
    module = name.rpartition(":")[0].rpartition(":")[2]  # An environment's library may come first.
    # Looking a module up imports its parents, so each is checked before its child.
    for part in itertools.accumulate(filter(None, module.split(".")), "{}.{}".format):
        try:
            spec = importlib.util.find_spec(part)
        except (ImportError, ValueError):
            return  # The import will say what is wrong, or the module is `__main__`.
        if (
            spec
            and spec.has_location
            and folder.resolve() in Path(str(spec.origin)).resolve().parents
        ):
            raise UserError(
                f"the module {part} lies in the run folder, and no code is run from there: move it "
                "elsewhere on PYTHONPATH"
            )
