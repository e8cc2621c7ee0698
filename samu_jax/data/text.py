"""A corpus as one long run of tokens, which stays on the disk."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from samu_jax.data import documents
from samu_jax.data.sources import path_of
from samu_jax.data.tokenizer import Bytes, Pieces
from samu_jax.errors import UserError

OF_IDS = ".bin", ".npy"
_PASSAGES, _PASSAGE = 20, 256  # How many are looked for, and the tokens of each
_MOST_SEARCHED = 2**26


class Batch(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray  # -1 where there is nothing to predict
    reset: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Tokens:
    """Slices like an array.

    Attributes:
        ids: The tokens.
        sizes: The bytes of text that each stands for, if those are known.
        firsts: Whether each begins a document, if there are several.
        start: The token, if any, that the model expects before all others.
    """

    ids: np.ndarray
    sizes: np.ndarray | None = None
    firsts: np.ndarray | None = None
    start: int | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, part: slice) -> "Tokens":
        sizes, firsts = (None if x is None else x[part] for x in (self.sizes, self.firsts))
        return Tokens(self.ids[part], sizes, firsts, self.start)

    def take(self, starts: np.ndarray, length: int, is_fresh: bool = True) -> Batch:
        """Windows from these places. A document's first token is no target."""
        places = np.minimum(wanted := starts[:, None] + np.arange(length + 1), len(self) - 1)
        ids, is_idle = self.ids[places].astype(np.int32), wanted >= len(self)
        reset = None if self.firsts is None else np.asarray(self.firsts[places])
        targets = np.where(is_idle if reset is None else is_idle | reset, -1, ids)[:, 1:]
        if is_fresh and self.start is not None:
            ids[:, 0] = self.start
        return Batch(ids[:, :-1], targets, None if reset is None else reset[:, :-1])

    def windows(self, count: int, length: int, seed: int, step: int) -> Batch:
        """The random ones of update `step`."""
        starts = np.random.default_rng([seed, step]).integers(len(self) - length, size=count)
        return self.take(starts, length)


def read_tokens(
    source: str, tokenizer: Bytes, vocabulary: int, is_raw: bool = False
) -> tuple[Tokens, str]:
    """The tokens, and a hash of the files.

    `vocabulary` is 0 for a model of bytes. With `is_raw`, any file is taken for its bytes.
    """
    path = path_of(source)
    try:
        fingerprint = documents.fingerprint(path)
        if vocabulary and path.suffix.lower() in OF_IDS:
            tokens = Tokens(_ids(path, vocabulary))
        elif vocabulary and not isinstance(tokenizer, Pieces):
            raise UserError(
                f"{source} is no .bin or .npy file of ids, but there is no data.tokenizer"
            )
        elif vocabulary or (documents.are_documents(path) and not is_raw):
            records = documents.tokenized(path, fingerprint, tokenizer)
            firsts = records["first"] if documents.are_documents(path) else None
            tokens = Tokens(records["id"], records["bytes"], firsts, tokenizer.start)
        else:
            if not is_raw:
                documents.check_is_text(path)
            ids = _mapped(path, np.uint8)
            tokens = Tokens(ids, np.broadcast_to(1, ids.shape))
    except OSError as error:
        raise UserError(f"{error.filename or source}: {error.strerror}") from error
    if len(tokens) < 2:
        raise UserError(f"{source} has {len(tokens)} tokens, so none to predict")
    return tokens, fingerprint


def share_within(test: Tokens, train: Tokens) -> float:
    """Of some passages from across `test`, the share that `train`'s start has word for word."""
    if len(test) < _PASSAGE:
        return 0.0
    starts = np.linspace(0, len(test) - _PASSAGE, _PASSAGES).astype(int)
    passages = [test.ids[i : i + _PASSAGE].astype(train.ids.dtype).tobytes() for i in starts]
    found = set[bytes]()
    for start in range(0, min(len(train), _MOST_SEARCHED), 2**22):
        part = train.ids[start : start + 2**22 + _PASSAGE].tobytes()
        found |= {passage for passage in passages if passage in part}
    return float(np.mean([passage in found for passage in passages]))


def _mapped(path: Path, dtype: type) -> np.ndarray:
    return np.memmap(path, dtype, "r") if path.stat().st_size else np.zeros(0, dtype)


def _ids(path: Path, vocabulary: int) -> np.ndarray:
    is_raw, dtype = path.suffix.lower() == ".bin", np.uint16 if vocabulary <= 2**16 else np.uint32
    try:
        ids = _mapped(path, dtype) if is_raw else np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise UserError(f"{path} cannot be read as token ids: {error}") from error
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise UserError(
            f"{path} has {ids.dtype} of shape {ids.shape}, but must be one row of integers"
        )
    if is_raw and len(ids) >= 64 and not ids[1:4096:2].any():
        raise UserError(
            f"every other id of {path} is 0, so they seem wider than the {np.dtype(dtype)} of a "
            ".bin file; save them with numpy.save"
        )
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocabulary:
        place = ids.argmin() if ids.min() < 0 else ids.argmax()
        raise UserError(
            f"{path} has the id {ids[place]} at place {place:,}, but the vocabulary runs from 0 to "
            f"{vocabulary - 1}"
        )
    return ids
