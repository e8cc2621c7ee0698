"""Any file as a sequence of bytes."""

import hashlib
from typing import NamedTuple

import numpy as np

from samu_jax.data.sources import reading
from samu_jax.errors import UserError

_PASSAGES, _PASSAGE = 20, 256  # How many are looked for, and the bytes of each
_PACKED_SUFFIXES = ".npy", ".npz", ".bin", ".pt", ".pkl", ".arrow", ".parquet", ".h5", ".bz2"
# Of NumPy, zip, gzip, xz and zstd files
_PACKED_OPENINGS = b"\x93NUMPY", b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"


class Corpus(NamedTuple):
    """In the file's order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    fingerprint: str


def check_is_text(source: str) -> None:
    """A model of the bytes of an archive or of token ids would train, and mean nothing."""
    with reading(source) as path, path.open("rb") as file:
        if path.suffix.lower() in _PACKED_SUFFIXES or file.read(8).startswith(_PACKED_OPENINGS):
            raise UserError(
                f"{source} holds token ids, arrays or compressed data, but must be plain text"
            )


def read_bytes(source: str) -> np.ndarray:
    with reading(source) as path:
        content = np.frombuffer(path.read_bytes(), np.uint8)
    if len(content) < 2:
        raise UserError(f"{source}: the file has {len(content)} bytes, so none to predict")
    return content


def fingerprint(content: np.ndarray) -> str:
    return hashlib.sha256(content.data).hexdigest()


def share_within(test: np.ndarray, train: np.ndarray) -> float:
    """Of some passages from across `test`, the share that `train` has word for word."""
    if len(test) < _PASSAGE:
        return 0.0
    starts, whole = np.linspace(0, len(test) - _PASSAGE, _PASSAGES).astype(int), train.tobytes()
    return float(np.mean([test[i : i + _PASSAGE].tobytes() in whole for i in starts]))


def split_corpus(content: np.ndarray, validation_fraction: float, test_fraction: float) -> Corpus:
    """The test bytes are the file's last, and the validation bytes the last of the rest."""
    test_start = int(len(content) * (1 - test_fraction))
    train_end = int(test_start * (1 - validation_fraction))
    parts = content[:train_end], content[train_end:test_start], content[test_start:]
    return Corpus(*parts, fingerprint(content))


def windows(content: np.ndarray, count: int, length: int, seed: int, step: int) -> np.ndarray:
    """The random windows of update `step`, each of `length + 1` bytes."""
    starts = np.random.default_rng([seed, step]).integers(len(content) - length, size=count)
    return content[starts[:, None] + np.arange(length + 1)]
