"""Finds the file that a config names, and reads it by its extension."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from samu_jax.data import npz_format, table_format, ts_format
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import SeriesSet
from samu_jax.errors import UserError
from samu_jax.paths import user_path

MOST_BYTES = 2**31

_BUNDLED = "bundled:"


def absolute_source(source: str) -> str:
    """Returns a name for the same file that holds from any working directory."""
    if not source or source.startswith(_BUNDLED):
        return source
    return str(user_path(source).resolve())


@contextlib.contextmanager
def reading(source: str) -> Iterator[Path]:
    """Yields the path of a file within the size limit, given as a path or as `bundled:FILE`."""
    path = user_path(source)
    if source.startswith(_BUNDLED):
        path = Path(__file__).parent / "bundled" / source.removeprefix(_BUNDLED)
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UserError(f"{source}: the file has {size:,} bytes, but the limit is 2 GiB")
        yield path
    except OSError as error:
        raise UserError(f"{source}: {error.strerror}") from error


def read_series(
    source: str, layout: Layout | None = None, expected: Expectation | None = None
) -> SeriesSet:
    """Reads a `.ts`, `.csv`, `.tsv`, `.txt` or `.npz` file.

    Args:
        source: A path, or `bundled:FILE`.
        layout: For a table or an `.npz` file.
        expected: For any file but the training one. With it, the labels may be absent.
    """
    layout = layout or Layout()
    with reading(source) as path:
        # Comments may hold any bytes. The parsers refuse a replaced byte anywhere else.
        text = functools.partial(path.open, "r", encoding="utf-8-sig", errors="replace")
        suffix = path.suffix.lower()
        if suffix == ".npz":
            data = npz_format.read(source, path, layout, expected)
        elif suffix in (".csv", ".tsv", ".txt"):
            data = table_format.read(source, text, layout, expected)
        elif suffix in (".xlsx", ".xls", ".ods", ".npy", ".zip", ".gz", ".parquet", ".arff"):
            raise UserError(f"{source}: save it as a .csv, .tsv, .npz or .ts file")
        else:
            with text() as file:
                data = ts_format.parse(file.read(), source)
    if expected is None and not data.has_targets:
        raise UserError(f"{source}: the file has no labels or targets to train on")
    return data
