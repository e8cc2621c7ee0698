"""Files from Hugging Face's hub, and the packages of the extra `text`."""

import importlib
import re
from pathlib import Path
from types import ModuleType

from samu_jax.errors import UserError
from samu_jax.paths import user_path


def text_package(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(f"this needs {name}: install samu-jax with its extra [text]") from None


def is_hub_name(name: str | Path) -> bool:
    """Like `owner/model`, where `owner` is no folder here."""
    is_shaped = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    return (
        bool(is_shaped) and not str(name).endswith(".json") and not user_path(name).parent.exists()
    )


def folder_of(name: str | Path, *patterns: str) -> Path:
    """A folder as it is; or for a hub name, the hub's cache of the files that match."""
    if not is_hub_name(name):
        return user_path(name)
    hub = text_package("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        cause = " ".join(str(error).split())
        raise UserError(f"{name} is no path here, and the hub didn't give it: {cause}") from error
