"""Tokenises a text, a folder of texts or JSON Lines once, into a file that is then mapped."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from samu_jax.data.tokenizer import Bytes
from samu_jax.errors import UserError
from samu_jax.paths import cache_folder, file_hash

_LAYOUT = 1  # Raise it when what is cached changes.
_PIECE, _BATCH = 2**16, 2**20  # About how many bytes are one text for the tokenizer, and one call
# Tokenizers split before a lone space or line break, so a cut there changes no token.
_CUT = re.compile(rb"(?s).*[!-~](?=[ \n][!-~])")
_PACKED_SUFFIXES = ".npy", ".npz", ".bin", ".pt", ".pkl", ".arrow", ".parquet", ".h5", ".bz2"
# Of NumPy, zip, gzip, xz and zstd files
_PACKED_OPENINGS = b"\x93NUMPY", b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"


def are_documents(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() != ".json":
        return path.is_dir() or path.suffix.lower() in (".jsonl", ".ndjson")
    with path.open("rb") as file:  # JSON Lines often go by this name.
        return bool(re.match(rb'(\xef\xbb\xbf)?\{.*"text" *:', file.readline(_BATCH)))


def files_of(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """A folder's, at any depth and by name, less the hidden ones and any runs'."""
    if not path.is_dir():
        return [path]
    if (real := path.resolve()) in above or (path / "run.json").exists():
        return []
    entries = (x for x in sorted(path.iterdir()) if not x.name.startswith("."))
    return [file for entry in entries for file in files_of(entry, (*above, real))]


def fingerprint(path: Path) -> str:
    if not path.is_dir():
        return file_hash(path)
    return hashlib.sha256(
        " ".join(x.suffix + file_hash(x) for x in files_of(path)).encode()
    ).hexdigest()


def check_is_text(path: Path, is_one_of_many: bool = False) -> None:
    """A model of the bytes of an archive or of token ids would train, and mean nothing."""
    with path.open("rb") as file:
        if is_one_of_many and b"\0" in file.peek(1024):
            raise UserError(
                f"{path} is not text in UTF-8; convert it, or move it out of the folder"
            )
        if path.suffix.lower() in _PACKED_SUFFIXES or file.read(8).startswith(_PACKED_OPENINGS):
            raise UserError(
                f"{path} holds token ids, arrays or compressed data, but must be plain text; ids "
                "need a .bin or .npy file, and config.data.vocabulary or data.tokenizer"
            )


def tokenized(path: Path, content_hash: str, tokenizer: Bytes) -> np.ndarray:
    """A record for each token: its "id", its "bytes", and whether it is a document's "first"."""
    record = np.dtype(
        [("id", np.min_scalar_type(tokenizer.size - 1)), ("bytes", "u2"), ("first", "?")]
    )
    key = _LAYOUT, content_hash, tokenizer.fingerprint, are_documents(path)
    cached = cache_folder() / "tokens" / hashlib.sha256(repr(key).encode()).hexdigest()
    if not cached.exists():
        cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            with (partial := Path(scratch, "tokens")).open("wb") as file:
                _write(file, path, tokenizer, record)
            partial.replace(cached)
    return np.memmap(cached, record, "r") if cached.stat().st_size else np.zeros(0, record)


def _write(file: IO[bytes], path: Path, tokenizer: Bytes, record: np.dtype) -> None:
    is_first, has_ends = True, tokenizer.end is not None and are_documents(path)

    def write(ids: np.ndarray | list[int], sizes: np.ndarray | int = 0) -> None:
        nonlocal is_first
        records = np.zeros(len(ids), record)
        records["id"], records["first"][:1] = ids, is_first
        records["bytes"] = np.minimum(sizes, 2**16 - 1)
        file.write(records.tobytes())
        is_first &= not len(ids)

    for batch in _batches(path):
        try:
            encoded = list(tokenizer.encode([text for text, _ in batch]))
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise UserError(f"{path} is not UTF-8, near {near!r}; save it as UTF-8") from error
        for (ids, sizes), (_, is_last) in zip(encoded, batch, strict=True):
            if is_first and len(ids) and tokenizer.start is not None:
                write([tokenizer.start])
            write(ids, sizes)
            if is_last and has_ends and not is_first:
                write([tokenizer.end])  # type: ignore[list-item]
            is_first |= is_last


def _batches(path: Path) -> Iterator[list[tuple[bytes, bool]]]:
    """Pieces of text, each with whether it ends its document."""
    batch, size = list[tuple[bytes, bool]](), 0
    for each in files_of(path):
        check_is_text(each, each != path)
        for piece in _lines(each) if are_documents(each) else _pieces(each):
            batch.append(piece)
            if (size := size + len(piece[0])) >= _BATCH:
                yield batch
                batch, size = [], 0
    yield batch


def _pieces(path: Path) -> Iterator[tuple[bytes, bool]]:
    with path.open("rb") as file:
        text = file.read(_PIECE).removeprefix(b"\xef\xbb\xbf")
        while more := file.read(_PIECE):
            # With no such place, as in Chinese, the cut falls before the last character.
            found = _CUT.match(text) or re.match(rb"(?s).*(?=[^\x80-\xbf])", text)
            end = found.end() if found and found.end() else len(text)
            yield text[:end], False
            text = text[end:] + more
        yield text, True


def _lines(path: Path) -> Iterator[tuple[bytes, bool]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield json.loads(line)["text"].encode(), True
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise UserError(
                    f'{path}, line {number}: it must be a JSON object in UTF-8, with a "text" that '
                    f"is a string ({type(error).__name__}: {error})"
                ) from error
