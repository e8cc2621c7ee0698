"""Turns text into token ids and back: by its bytes, or by a Hugging Face tokenizer."""

import codecs
import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from samu_jax import hub
from samu_jax.errors import UserError

FILE = "tokenizer.json"
_END_TOKENS = "<eos>", "<|endoftext|>", "<|end_of_text|>", "</s>"


class Bytes:
    """The default tokenizer.

    Attributes:
        start: The token, if any, that opens each document.
        end: Likewise, that which closes one.
    """

    size = 256
    start: int | None = None
    end: int | None = None
    fingerprint: str | None = None

    def encode(self, texts: Sequence[bytes]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each text's ids, with no start or end, and how many of its bytes each one stands for."""
        return ((np.frombuffer(text, np.uint8), np.ones(len(text), int)) for text in texts)

    def decode(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yields text as soon as it is whole. `after` are the tokens that came before."""
        return codecs.iterdecode((bytes([x]) for x in ids), "utf-8", "replace")

    def label(self, token: int) -> str:
        return repr(bytes([token]))[2:-1].replace(" ", "␣")


class Pieces(Bytes):
    """From a `tokenizer.json`, a folder that has one, or a hub name."""

    def __init__(self, name: str) -> None:
        path = hub.folder_of(name, FILE)
        path = path / FILE if path.is_dir() else path
        library = hub.text_package("tokenizers")
        try:
            self.content = path.read_bytes()
            self._own = own = library.Tokenizer.from_str(self.content.decode("utf-8-sig"))
        except Exception as error:  # The library raises a bare Exception.
            raise UserError(f"config.data.tokenizer: {path} cannot be read: {error}") from error
        own.no_truncation()  # Some are saved with a limit, and would drop the rest of a text.
        own.no_padding()
        self.fingerprint = hashlib.sha256(self.content).hexdigest()
        self.size = max(own.get_vocab().values()) + 1
        self.end = next((x for x in map(own.token_to_id, _END_TOKENS) if x is not None), None)
        example = own.encode("a")
        self.start = example.ids[0] if example.special_tokens_mask[:1] == [1] else None

    def encode(self, texts: Sequence[bytes]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        found = self._own.encode_batch([x.decode() for x in texts], add_special_tokens=False)
        for text, encoding in zip(texts, found, strict=True):
            # Offsets count characters, and a byte like 10xxxxxx continues one.
            firsts = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) >> 6 != 2), len(text))
            ends = np.maximum.accumulate(firsts[[end for _, end in encoding.offsets]])
            ends[-1:] = len(text)
            yield np.array(encoding.ids, int), np.diff(ends, prepend=0)

    def decode(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        # A token's text may depend on those before it, as with a leading space. So each piece is
        # decoded after the one before, which began with a whole character.
        before, waiting = [int(x) for x in after], list[int]()

        def new_text() -> str:
            return self._own.decode(before + waiting)[len(self._own.decode(before)) :]

        for token in ids:
            waiting.append(int(token))
            if (text := new_text()) and not text.endswith("\ufffd"):  # Or it is half a character.
                yield text
                before, waiting = waiting, []
        yield new_text()

    def label(self, token: int) -> str:
        return self._own.id_to_token(token) or str(token)
