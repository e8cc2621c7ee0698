"""The `recurrentgemma` package's model, on the parameters of ours."""

import warnings
from typing import Any

import jax.numpy as jnp

from samu_jax.models import Hawk

with warnings.catch_warnings(action="ignore"):  # It warns of what it can't type-check.
    from recurrentgemma import common
    from recurrentgemma.jax.griffin import Griffin


def official(model: Hawk, **options: Any) -> tuple[Any, Any]:
    """Returns its module, and a function from our parameters to its variables."""
    config = common.GriffinConfig(
        vocab_size=model.vocabulary,
        width=model.width,
        mlp_expanded_width=round(model.expansion * model.width),
        num_heads=model.heads,
        block_types=tuple(common.TemporalBlockType[kind.upper()] for kind in model.kinds),
        embeddings_scale_by_sqrt_dim=True,
        attention_window_size=model.window,
        logits_soft_cap=model.logit_cap,
        lru_width=model.spec.state_size,
    )

    def block(layer: Any, kind: str) -> dict[str, Any]:
        w, b = (jnp.stack([layer["gate"][k], layer["up"][k]]) for k in ("kernel", "bias"))
        return {
            "temporal_pre_norm": {"scale": layer["block_norm"]["scale"] - 1},
            "channel_pre_norm": {"scale": layer["mlp_norm"]["scale"] - 1},
            f"{kind}_block": layer["block"],
            "mlp_block": {"ffw_up": {"w": w, "b": b[:, None, None]}, "ffw_down": layer["down"]},
        }

    def converted(params: Any) -> Any:
        found = {f"blocks.{i}": block(params[f"layer_{i}"], x) for i, x in enumerate(model.kinds)}
        found["embedder"] = {"input_embedding": params["encoder"]["embedding"]}
        return {"params": found | {"final_norm": {"scale": params["norm"]["scale"] - 1}}}

    return Griffin(config, gradient_checkpointing=model.remat, **options), converted
