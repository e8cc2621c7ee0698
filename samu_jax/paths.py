"""Paths as users type them."""

import os
from pathlib import Path


def user_path(name: str | Path) -> Path:
    """Expands `~`, which a shell leaves alone in `--flag=~/file`. An unknown `~name` stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (`Path.expanduser` would raise.)
