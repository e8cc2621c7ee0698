"""Saves a tiny random RecurrentGemma with `transformers`, and its logits. It needs torch.

Usage: python tests/models/make_tiny_recurrentgemma.py
"""

from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

FOLDER, WINDOW = Path(__file__).with_name("tiny_recurrentgemma"), 5


def model_with(window):
    torch.manual_seed(0)
    sizes = dict(vocab_size=40, hidden_size=24, lru_width=18, intermediate_size=52)
    heads = dict(num_attention_heads=3, num_key_value_heads=1, attention_window_size=window)
    config = transformers.RecurrentGemmaConfig(num_hidden_layers=3, **sizes, **heads)
    model = transformers.RecurrentGemmaForCausalLM(config).eval()
    for weights in model.parameters():  # Biases and norms start at zero, which would hide faults.
        weights.data = (weights.data + 0.3 * torch.randn_like(weights)).bfloat16().float()
    return model


def tokenizer():
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyzé.\n", "▁t", "he"]
    ids = {piece: index for index, piece in enumerate(pieces)}
    found = tokenizers.Tokenizer(
        tokenizers.models.BPE(ids, [("▁", "t"), ("h", "e")], unk_token="<unk>")
    )
    found.add_special_tokens(pieces[:4])
    found.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    found.decoder = tokenizers.decoders.Replace("▁", " ")
    found.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 2)]
    )
    return found


if __name__ == "__main__":
    tokens = torch.tensor(np.random.default_rng(0).integers(3, 40, (2, 14)))
    # The official model sees one more key than `transformers` does.
    logits = model_with(WINDOW + 1)(tokens, use_cache=False).logits
    model_with(WINDOW).bfloat16().save_pretrained(FOLDER, max_shard_size=12_000)
    np.savez(FOLDER / "logits.npz", tokens=tokens.numpy(), logits=logits.detach().numpy())
    tokenizer().save(str(FOLDER / "tokenizer.json"))
