"""Corpora of text, of documents and of token ids."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from samu_jax.data import documents, text
from samu_jax.data.tokenizer import Bytes, Pieces
from samu_jax.errors import UserError

GEMMA = Pieces(str(Path(__file__).parents[1] / "models" / "tiny_recurrentgemma"))
TEXT = "the cat's 世界 is  here,\r\nça va\n\n" * 30


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def of_bytes(tmp_path):
    """Like GPT-2's, but saved with a limit on length."""
    own = tokenizers.ByteLevelBPETokenizer(trim_offsets=True)
    own.train_from_iterator(["the cat is here"] * 3, vocab_size=270, show_progress=False)
    whole = own.encode(TEXT).ids
    own.enable_truncation(8)
    own.save(str(tmp_path / "tokenizer.json"))
    return Pieces(str(tmp_path / "tokenizer.json")), whole


def read(path, tokenizer=GEMMA, vocabulary=40):
    return text.read_tokens(str(path), tokenizer, vocabulary)[0]


def test_a_text_is_tokenised_in_pieces_as_it_is_whole_and_only_once(
    tmp_path, monkeypatch, of_bytes
):
    monkeypatch.setattr(documents, "_PIECE", 50)
    (tmp_path / "a.txt").write_bytes(TEXT.encode("utf-8-sig"))
    tokens = read(tmp_path / "a.txt", of_bytes[0], 270)
    assert (tokens.ids.tolist(), tokens.sizes.sum()) == (of_bytes[1], len(TEXT.encode()))
    monkeypatch.delattr(documents, "_write")
    assert isinstance(read(tmp_path / "a.txt", of_bytes[0], 270).ids, np.memmap)
    pieces = list(of_bytes[0].decode(of_bytes[1][2:], after=of_bytes[1][:2]))
    assert ("".join(pieces), "世" in pieces) == (TEXT.removeprefix("the cat"), True)


def test_documents_are_packed_with_resets_and_none_predicts_the_next(tmp_path):
    (tmp_path / "in" / ".git").mkdir(parents=True)
    for name, content in {"1.txt": "ab", "2.txt": "", "3.md": "é", ".git/x": "z"}.items():
        (tmp_path / "in" / name).write_text(content, "utf-8")
    lines = (json.dumps({"text": x}) + "\r\n" for x in ("ab", "", "é"))
    (tmp_path / "a.jsonl").write_text("".join([*lines, "\n"]), "utf-8-sig", newline="")
    (tmp_path / "a.json").symlink_to(tmp_path / "a.jsonl")
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    for tokens in map(read, [tmp_path / "in", tmp_path / "a.jsonl", tmp_path / "a.json"]):
        assert (tokens.ids.tolist(), tokens.sizes.tolist()) == (
            [2, 5, 6, 1, 2, 31, 1],
            [0, 1, 1, 0, 0, 2, 0],
        )
        inputs, targets, reset = (x[0].tolist() for x in tokens.take(np.array([1]), 6))
        assert (inputs, targets, reset) == (
            [2, 6, 1, 2, 31, 1],
            [6, 1, -1, 31, 1, -1],
            [0, 0, 0, 1, 0, 0],
        )
    assert read(tmp_path / "in", Bytes(), 0).firsts.tolist() == [1, 0, 1, 0]
    (tmp_path / "in" / "4.png").write_bytes(b"\x89PNG\0")
    with pytest.raises(UserError, match=r"4\.png is not text"):
        read(tmp_path / "in", Bytes(), 0)


def test_a_long_run_of_fallback_bytes_is_decoded_whole(tmp_path):
    pieces = {"a": 0} | {f"<0x{byte:02X}>": byte + 1 for byte in range(256)}
    own = tokenizers.Tokenizer(tokenizers.models.BPE(pieces, [], byte_fallback=True))
    own.decoder = tokenizers.decoders.ByteFallback()
    own.save(str(tmp_path / "tokenizer.json"))
    prompt, rest = (own.encode(x).ids for x in ("日本語", "のテキストa🙂"))
    assert "".join(Pieces(str(tmp_path)).decode(rest, prompt)) == "のテキストa🙂"


@pytest.mark.parametrize(
    ("name", "dtype", "size"),
    [("a.bin", "u2", 50_257), ("a.bin", "u4", 256_000), ("a.npy", "i8", 9)],
)
def test_a_file_of_ids_is_mapped(tmp_path, name, dtype, size):
    ids = np.array([size - 1, 0, 3], dtype)
    np.save(tmp_path / name, ids) if name == "a.npy" else ids.tofile(tmp_path / name)
    found = read(tmp_path / name, Bytes(), size).ids
    assert (type(found), found.tolist()) == (np.memmap, ids.tolist())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", np.array([1, 40, 2], "u2").tobytes(), "has the id 40 at place 1"),
        ("a.bin", np.ones(99, "u4").tobytes(), "seem wider than the uint16"),
        ("a.bin", b"abc", "cannot be read as token ids"),
        ("a.npy", b"abc", "cannot be read as token ids"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2: it must be a JSON object"),
        ("a.txt", "café au lait".encode("cp1252"), "is not UTF-8"),
        ("a.txt", b"", "none to predict"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)
