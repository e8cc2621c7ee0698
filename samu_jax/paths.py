"""The user's paths."""

import hashlib
import os
from pathlib import Path


def user_path(name: str | Path) -> Path:
    """Expands `~`, which a shell leaves alone in `--flag=~/file`. An unknown `~name` stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (`Path.expanduser` would raise.)


def cache_folder() -> Path:
    """Where the project keeps what it can make again."""
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "samu-jax"


def file_hash(name: str | Path) -> str:
    with user_path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
