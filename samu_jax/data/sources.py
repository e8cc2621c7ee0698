"""Finds the file that a config names, and reads it by its extension."""

import contextlib
import math
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from samu_jax.data import npz_format, ts_format
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import SeriesSet
from samu_jax.errors import UserError
from samu_jax.paths import user_path

MOST_BYTES = 2**31

_BUNDLED = "bundled:"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def absolute_source(source: str) -> str:
    """Returns a name for the same file that holds from any working directory."""
    if not source or source.startswith(_BUNDLED):
        return source
    return str(user_path(source).resolve())


def path_of(source: str) -> Path:
    """From a path, or `bundled:FILE`."""
    if source.startswith(_BUNDLED):
        return Path(__file__).parent / "bundled" / source.removeprefix(_BUNDLED)
    return user_path(source)


@contextlib.contextmanager
def reading(source: str) -> Iterator[Path]:
    """Yields the path of a file within the size limit."""
    path = path_of(source)
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UserError(f"{source}: the file has {size:,} bytes, but the limit is 2 GiB")
        yield path
    except OSError as error:
        raise UserError(f"{source}: {error.strerror}") from error


def kind_of(source: str) -> str:
    """Returns "table", "npz" or "ts"."""
    kinds = {".csv": "table", ".tsv": "table", ".txt": "table", ".npz": "npz"}
    return kinds.get(Path(source).suffix.lower(), "ts")


def _text(source: str, path: Path) -> str:
    # The first that fits. A file of numbers has too few letters for the library's ranking.
    matches = charset_normalizer.from_path(path, threshold=math.inf, cp_isolation=_ENCODINGS)
    match = min(matches, key=lambda x: _ENCODINGS.index(x.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise UserError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # An accent may be stored apart from its letter.
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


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
        if (kind := kind_of(source)) == "npz":
            data = npz_format.read(source, path, layout, expected)
        elif kind == "table":
            from samu_jax.data import table_format  # Only tables wait for pandas to load.

            data = table_format.read(source, _text(source, path), layout, expected)
        elif path.suffix.lower() in (
            ".xlsx",
            ".xls",
            ".ods",
            ".npy",
            ".zip",
            ".gz",
            ".parquet",
            ".arff",
        ):
            raise UserError(f"{source}: save it as a .csv, .tsv, .npz or .ts file")
        else:
            data = ts_format.read(source, _text(source, path), layout, expected)
    if not (expected or data.has_targets or layout.is_timeline):
        raise UserError(f"{source}: the file has no labels or targets to train on")
    return data
