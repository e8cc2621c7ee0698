"""Against the official package, and against logits that `transformers` gave."""

import importlib
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close
from safetensors.numpy import load_file, save_file

from samu_jax.errors import UserError
from samu_jax.models import load_recurrentgemma, recurrentgemma

TINY = Path(__file__).with_name("tiny_recurrentgemma")
SAVED = np.load(TINY / "logits.npz")


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float32", 1e-5), pytest.param("bfloat16", 0.08, marks=pytest.mark.thorough)],
)
def test_a_sharded_checkpoint_gives_the_logits_of_transformers(dtype, tolerance):
    assert len(list(TINY.glob("*.safetensors"))) > 1
    model, params = load_recurrentgemma(TINY, dtype)
    _, logits = jax.jit(model.apply)({"params": params}, model.initialize_carry(2), SAVED["tokens"])
    assert_close(logits, SAVED["logits"], tolerance)
    assert params["encoder"]["embedding"].dtype == dtype


@pytest.mark.thorough
def test_logits_and_gradients_on_packed_documents_are_the_official_models(monkeypatch):
    model, params = load_recurrentgemma(TINY)
    positions = np.array([[*range(9), *range(5)], [0, *range(13)]])
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    griffin, converted = importlib.import_module("official_griffin").official(model)

    def ours(params):
        inputs = model.initialize_carry(2), SAVED["tokens"], positions == 0
        return model.apply({"params": params}, *inputs)[1]

    def theirs(params):
        return griffin.apply(converted(params), SAVED["tokens"], positions, return_cache=False)[0]

    def with_gradient(run):
        return jax.jit(jax.grad(lambda p: (jnp.sin(y := run(p)).sum(), y), has_aux=True))(params)

    assert_close(with_gradient(ours), with_gradient(theirs), 2e-4)


def altered(folder, config=(), drop="", reshape=""):
    """A copy in one file."""
    tensors = {k: x for path in TINY.glob("*.safetensors") for k, x in load_file(path).items()}
    kept = {k: x[1:] if k.endswith(reshape or "?") else x for k, x in tensors.items() if k != drop}
    save_file(kept, folder / "model.safetensors")
    own = json.loads((TINY / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(own | dict(config)))
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": {"model_type": "gemma"}}, "has the model_type 'gemma'"),
        ({"config": {"rope_parameters": {"rope_theta": 5}}}, "rope_theta is 5"),
        ({"config": {"num_hidden_layers": 2}}, r"has the tensor model\.layers\.2\."),
        ({"drop": "model.final_norm.weight"}, r"lacks the tensor model\.final_norm\.weight"),
        (
            {"reshape": "q_proj.weight"},
            r"q_proj\.weight has shape \(23, 24\), but must have \(24, 24\)",
        ),
    ],
)
def test_a_wrong_checkpoint_gets_one_line(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_recurrentgemma(altered(tmp_path, **changes))


def test_a_torn_shard_is_named(tmp_path):
    shard = max(shutil.copytree(TINY, tmp_path / "a").glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{shard.name} cannot be read"):
        load_recurrentgemma(tmp_path / "a")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("width", "inner", "layers", "heads", "millions"),
    [(2560, 15360, 26, 10, 2683), (4096, 24576, 38, 16, 8580)],  # Botev et al. 2024, table 1
)
def test_the_released_shapes_trace(tmp_path, width, inner, layers, heads, millions):
    sizes = dict(hidden_size=width, lru_width=width, intermediate_size=inner, head_dim=256)
    sizes |= dict(num_hidden_layers=layers, num_attention_heads=heads, vocab_size=256_000)
    model = recurrentgemma.architecture(altered(tmp_path, sizes | {"attention_window_size": 2048}))
    params = jax.eval_shape(model.initial_params, jax.random.key(0), np.zeros((1, 1), np.int32))
    assert sum(x.size for x in jax.tree.leaves(params)) / 1e6 == pytest.approx(millions, rel=0.01)
