"""Reads RecurrentGemma (Botev et al. 2024) from Hugging Face's format into a `Hawk`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from samu_jax import hub
from samu_jax.errors import UserError
from samu_jax.models.attention import ROPE_WAVELENGTH
from samu_jax.models.hawk import Hawk
from samu_jax.models.recurrent_block import TAPS
from samu_jax.models.registry import CellSpec
from samu_jax.paths import read_json

_INDEX = "model.safetensors.index.json"
# What the official model fixes, and so does ours
_FIXED = {
    "conv1d_width": TAPS,
    "partial_rotary_factor": 0.5,
    "rope_theta": ROPE_WAVELENGTH,
    "rope_type": "default",
    "rms_norm_eps": 1e-6,
    "num_key_value_heads": 1,
    "attention_bias": False,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
}
# From a parameter's path here to its tensor's name there, in this order
_RENAMED = {
    "layer_": "layers.",
    "encoder.embedding": "embed_tokens.weight",
    ".block_norm": ".temporal_pre_norm",
    ".mlp_norm": ".channel_pre_norm",
    "model.norm": "model.final_norm",
    ".block.": ".temporal_block.",
    **{f".{name}.": f".mlp_block.{name}_proj." for name in ("gate", "up", "down")},
    **{f"proj_{name}": f"{name}_proj" for name in "qkv"},
    "proj_final": "o_proj",
    "a_param": "recurrent_param",
    "a_gate": "recurrent_gate",
    "_gate.w": "_gate_weight",
    "_gate.b": "_gate_bias",
    "conv_1d.w": "conv_1d.weight",
    "conv_1d.b": "conv_1d.bias",
    "kernel": "weight",
    "scale": "weight",
}


def load_recurrentgemma(folder_or_hub_name: str | Path, dtype: str = "float32") -> tuple[Hawk, Any]:
    """Returns the model and its parameters.

    Args:
        folder_or_hub_name: In `transformers`' format, such as `google/recurrentgemma-2b`.
        dtype: Of the activations, and of the large matrices: "float32" or "bfloat16".

    Raises:
        UserError: If it is another architecture, or a tensor is missing or of another shape.
    """
    model = architecture(folder_or_hub_name, dtype)

    def placed(path: tuple[str, ...], array: np.ndarray) -> jax.Array:
        return jnp.asarray(array, dtype if path[-1] in ("kernel", "embedding") else "float32")

    return model, read_params(folder_or_hub_name, model, placed)


def is_checkpoint(name: str | Path) -> bool:
    """As against a run's folder. A mistyped one of those mustn't be looked for on the hub."""
    if hub.is_hub_name(name):
        return "recurrentgemma" in str(name).lower()
    folder = hub.folder_of(name)
    return bool(name) and (folder / "config.json").exists() and not (folder / "run.json").exists()


def architecture(name: str | Path, dtype: str = "float32") -> Hawk:
    """From the checkpoint's `config.json` alone."""
    config = read_json(path := hub.folder_of(name, "config.json") / "config.json")
    if (kind := config.get("model_type")) != "recurrent_gemma":
        raise UserError(f"{path} has the model_type {kind!r}, and not 'recurrent_gemma'")
    config |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    try:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        for key, value in (_FIXED | {"head_dim": width // heads}).items():
            if config.get(key, value) != value:
                raise ValueError(f"{key} is {config[key]!r}, but RecurrentGemma's is {value!r}")
        return Hawk(
            CellSpec("rglru", config.get("lru_width") or width, {"num_blocks": heads}, dtype=dtype),
            vocabulary=config["vocab_size"],
            outputs=config["vocab_size"],
            width=width,
            layers=config["num_hidden_layers"],
            expansion=config["intermediate_size"] // 2 / width,
            blocks=tuple(config.get("_block_types") or config["block_types"]),
            window=config["attention_window_size"],
            heads=heads,
            tied=True,
            logit_cap=float(config["logits_soft_cap"] or 0),
        )
    except KeyError as error:
        raise UserError(f"{path} has no {error}") from None
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UserError(f"{path}: {error}") from error


def read_params(name: str | Path, model: Hawk, place: Callable[[Any, np.ndarray], Any]) -> Any:
    """Checks every tensor's shape, and then hands each in turn to `place`, with its path."""
    shapes = jax.eval_shape(model.initial_params, jax.random.key(0), np.zeros((1, 1), np.int32))
    wanted = {_tensor_name(path): (path, x.shape) for path, x in flatten_dict(shapes).items()}
    folder = hub.folder_of(name, "*.safetensors", _INDEX)
    with _opened(folder) as files:
        for tensor, (path, shape) in wanted.items():
            if tensor not in files:
                raise UserError(f"{folder} lacks the tensor {tensor}")
            stored = (shape[1], 1, shape[0]) if path[-2:] == ("conv_1d", "w") else shape
            stored = shape[::-1] if path[-1] == "kernel" else stored
            if (found := tuple(files[tensor].get_slice(tensor).get_shape())) != stored:
                raise UserError(f"{folder}: {tensor} has shape {found}, but must have {stored}")
        if unused := {x for x in files.keys() - wanted if x.startswith("model.layers.")}:
            raise UserError(
                f"{folder} has the tensor {min(unused)}, but its config has no use for it"
            )
        arrays = {
            path: place(path, _converted(path, files[tensor].get_tensor(tensor)))
            for tensor, (path, _) in wanted.items()
        }
    return unflatten_dict(arrays)


def _tensor_name(path: tuple[str, ...]) -> str:
    name = ".".join(["model", *path])
    for ours, theirs in _RENAMED.items():
        name = name.replace(ours, theirs)
    return name


def _converted(path: tuple[str, ...], tensor: np.ndarray) -> np.ndarray:
    if path[-1] == "scale":
        return 1 + tensor.astype(np.float32)
    if path[-2:] == ("conv_1d", "w"):
        return tensor[:, 0].T
    return tensor.T if path[-1] == "kernel" else tensor


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[dict[str, Any]]:
    """The open file of each tensor."""
    safetensors = hub.text_package("safetensors")
    index = read_json(folder / _INDEX).get("weight_map", {}) if (folder / _INDEX).exists() else {}
    with contextlib.ExitStack() as stack:
        files: dict[str, Any] = {}
        for name in sorted(set(index.values())) or ["model.safetensors"]:
            try:
                file = stack.enter_context(safetensors.safe_open(folder / Path(name).name, "numpy"))
            except (OSError, safetensors.SafetensorError) as error:
                raise UserError(f"{folder / name} cannot be read: {error}") from error
            files |= dict.fromkeys(file.keys(), file)
        yield files
