"""The user's paths and files."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from samu_jax.errors import UserError


def user_path(name: str | Path) -> Path:
    """Expands `~`, which a shell leaves alone in `--flag=~/file`. An unknown `~name` stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (`Path.expanduser` would raise.)


def cache_folder() -> Path:
    """Where the project keeps what it can make again."""
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "samu-jax"


def file_hash(name: str | Path) -> str:
    with user_path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from error
