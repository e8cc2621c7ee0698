"""Any file as a sequence of bytes."""

import hashlib
from typing import NamedTuple

import numpy as np

from samu_jax.data.sources import reading
from samu_jax.errors import UserError


class Corpus(NamedTuple):
    """In the file's order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    fingerprint: str


def read_bytes(source: str) -> np.ndarray:
    with reading(source) as path:
        content = np.frombuffer(path.read_bytes(), np.uint8)
    if len(content) < 2:
        raise UserError(f"{source}: the file has {len(content)} bytes, so none to predict")
    return content


def fingerprint(content: np.ndarray) -> str:
    return hashlib.sha256(content.data).hexdigest()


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
