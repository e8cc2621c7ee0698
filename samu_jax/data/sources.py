"""Finds the file that a config names."""

from pathlib import Path

from samu_jax.data import ts_format
from samu_jax.data.series import SeriesSet
from samu_jax.errors import UserError
from samu_jax.paths import user_path

_BUNDLED = "bundled:"


def absolute_source(source: str) -> str:
    """Returns a name for the same file that holds from any working directory."""
    if not source or source.startswith(_BUNDLED):
        return source
    return str(user_path(source).resolve())


def read_series(source: str) -> SeriesSet:
    """Reads a `.ts` file, given as a path or as `bundled:FILE`."""
    path = user_path(source)
    if source.startswith(_BUNDLED):
        path = Path(__file__).parent / "bundled" / source.removeprefix(_BUNDLED)
    try:
        # Comments may hold any bytes. The parser refuses a replaced byte anywhere else.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"{source}: {error.strerror}") from error
    return ts_format.parse(text, source)
