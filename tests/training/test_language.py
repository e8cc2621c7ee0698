"""The text and memory tasks."""

import json
import math
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from harness import perturbed
from jobs import changed
from scipy import special

from samu_jax import training
from samu_jax.data.memory import MEMORY_TASKS
from samu_jax.data.text import Tokens
from samu_jax.errors import UserError
from samu_jax.models import CellSpec, Hawk
from samu_jax.training import cli
from samu_jax.training.tasks import text


def examples(name, length):
    task = MEMORY_TASKS[name](5, 3)
    keys = jax.random.split(jax.random.key(0), 300)
    return zip(
        *jax.device_get(jax.jit(jax.vmap(lambda k: task.example(k, length)))(keys)), strict=True
    )


def test_selective_copying_asks_for_the_scattered_tokens_in_order():
    places = set()
    for inputs, targets in examples("selective_copying", 12):
        assert inputs[inputs < 5].tolist() == targets.tolist()
        assert np.flatnonzero(inputs == 6).tolist() == [9, 10, 11]
        places.update(np.flatnonzero(inputs < 5))
    assert places == set(range(9))


def test_induction_heads_asks_for_what_followed_the_marker():
    places = set()
    for inputs, (target,) in examples("induction_heads", 8):
        first, last = np.flatnonzero(inputs == 5)
        assert (last, inputs[first + 1]) == (7, target)
        places.add(first)
    assert places == set(range(6))


def test_adding_asks_for_one_marked_number_from_each_half():
    for inputs, (target,) in examples("adding", 10):
        assert inputs[:5, 1].sum() == inputs[5:, 1].sum() == 1
        assert inputs[:, 0] @ inputs[:, 1] == pytest.approx(target)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["selective_copying", "adding"])
def test_a_memory_task_is_learned_and_scored_at_other_lengths(tmp_path, name):
    sizes = dict(memory__length=12, memory__test_lengths="30")
    sizes |= {} if name == "adding" else dict(memory__copies=2, memory__symbols=4)
    config = changed(training.load_config("memory"), memory__name=name, steps=400, **sizes)
    result = training.train(changed(config, model__layers=1, model__state_size=32), tmp_path)
    assert result["test_rmse"] < 0.1 if name == "adding" else result["test_accuracy"] > 0.9
    longer = training.evaluate(tmp_path, length=30)["test_loss"]
    assert longer == result["by_length"]["30"]["test_loss"] != result["test_loss"]


def test_bits_per_byte_count_each_byte_but_the_first_once():
    model = Hawk(CellSpec("rtu", 4), 256, 256, width=4, layers=1)
    content = np.random.default_rng(0).integers(256, size=700).astype(np.uint8)
    inputs = content[None, :-1].astype(np.int32)
    params = perturbed(jax.jit(model.initial_params)(jax.random.key(0), inputs))
    logits = jax.jit(model.apply)({"params": params}, model.initialize_carry(1), inputs)[1][0]
    nats = -special.log_softmax(logits, axis=-1)[np.arange(699), content[1:]].mean()
    scores = text.score(model, params, Tokens(content, np.ones(700, int)))
    assert scores["bits_per_byte"] == pytest.approx(nats / math.log(2), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.thorough)])
def test_a_language_model_learns_a_text_and_streams_it_back(tmp_path, monkeypatch, capsys, dtype):
    line = "ça va très bien, 世界\n"
    (tmp_path / "a.txt").write_text(line * 60, "utf-8")
    config = changed(training.text_config(), data__train=str(tmp_path / "a.txt"), steps=100)
    changed(config, data__length=32, model__layers=1, model__width=32, model__state_size=16)
    changed(
        config, model__dtype=dtype, model__remat=dtype == "bfloat16", optimizer__learning_rate=0.02
    )
    result = training.train(config, tmp_path / "run")
    assert result["test_bits_per_byte"] < 0.1

    def printed(*flags):
        monkeypatch.setattr(sys, "argv", ["eval.py", f"--workdir={tmp_path / 'run'}", *flags])
        cli.eval_main()
        return capsys.readouterr().out

    assert json.loads(printed())["test_bits_per_byte"] == result["test_bits_per_byte"]
    length = len((line * 2).encode()) - len("ça va".encode())
    assert printed("--prompt=ça va", f"--length={length}", "--temperature=0") == line * 2 + "\n"


@pytest.mark.parametrize("name", ["text", "memory", "stream", "ppo"])
def test_a_causal_model_refuses_to_be_bidirectional(tmp_path, name):
    config = changed(training.load_config(name), model__bidirectional=True)
    if name == "text":
        config.data.train = __file__
    with pytest.raises(UserError, match=r"bidirectional is True.*must not see the future"):
        training.train(config, tmp_path)


@pytest.mark.parametrize("name", ["tokens.npy", "tokens.txt", "train.bin"])
def test_token_ids_are_not_taken_for_text(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        if name.endswith(".bin"):
            np.arange(999, dtype=np.uint16).tofile(file)
        else:
            np.save(file, np.arange(999))
    config = changed(training.load_config("text"), data__train=str(tmp_path / name))
    with pytest.raises(UserError, match="must be plain text"):
        training.train(config, tmp_path / "run")


def test_test_text_that_is_in_the_training_file_is_reported(tmp_path):
    content = np.random.default_rng(0).integers(97, 123, 40_000, np.uint8).tobytes()
    (tmp_path / "train.txt").write_bytes(content[:30_000])
    (tmp_path / "test.txt").write_bytes(content[20_000:])
    files = {f"data__{name}": str(tmp_path / f"{name}.txt") for name in ("train", "test")}
    summary = text.Text(changed(training.load_config("text"), **files)).summary()
    assert summary["test_text_in_training"] == "about 45%"


@pytest.mark.parametrize("option", ["stop", "temperature", "seed"])
def test_an_option_for_generating_needs_a_prompt(option):
    with pytest.raises(UserError, match="with --prompt"):
        training.evaluate(Path(__file__).parent / "run_format_2/text", **{option: 1})
