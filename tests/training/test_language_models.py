"""Griffin and RecurrentGemma in the trainer, and training at size."""

import json
import math
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from harness import assert_close
from jobs import changed, metrics_of, saved_state
from scipy import special

from samu_jax import comparison, training
from samu_jax.errors import UserError
from samu_jax.training import cli, devices, loop, migrations, resuming

GEMMA = Path(__file__).parents[1] / "models" / "tiny_recurrentgemma"
WORDS = ["the", "cat", "sat", "é"]


def corpus(path):
    rng = np.random.default_rng(0)
    texts = (" ".join(rng.choice(WORDS, rng.integers(1, 9))) for _ in range(60))
    path.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    return str(path)


def config_for(folder, **settings):
    sizes = dict(steps=2, batch_size=8, data__length=12, data__train=corpus(folder / "a.jsonl"))
    return changed(training.text_config(), **sizes | settings)


def test_a_checkpoint_is_scored_as_it_is_whole_or_in_windows(tmp_path):
    saved = np.load(GEMMA / "logits.npz")
    np.save(tmp_path / "a.npy", saved["tokens"][0])
    nats = -special.log_softmax(saved["logits"][0], -1)[np.arange(13), saved["tokens"][0, 1:]]
    scores = training.evaluate(GEMMA, tmp_path / "a.npy")
    assert scores["test_perplexity"] == pytest.approx(math.exp(nats.mean()), rel=1e-4)
    assert "test_bits_per_byte" not in scores
    np.save(
        tmp_path / "b.npy", np.append(np.tile(saved["tokens"][0, :7], 17), saved["tokens"][0, 0])
    )
    nats[6] = -special.log_softmax(saved["logits"][0, 6])[saved["tokens"][0, 0]]
    in_windows = training.evaluate(GEMMA, tmp_path / "b.npy", length=7)["test_loss"]
    assert in_windows == pytest.approx(nats[:7].mean(), rel=1e-4)


@pytest.mark.thorough
def test_a_checkpoint_is_fine_tuned_and_the_run_then_stands_alone(tmp_path):
    parent = shutil.copytree(GEMMA, tmp_path / "parent")
    config = config_for(tmp_path, init_from=str(parent), data__test=corpus(tmp_path / "b.jsonl"))
    (tmp_path / "b.jsonl").write_text('{"text": "the é"}')
    result = training.train(config, tmp_path / "run")
    before = training.evaluate(parent, tmp_path / "b.jsonl")
    assert result["test_loss"] == pytest.approx(before["test_loss"], rel=0.01)
    assert result["test_loss"] != before["test_loss"]
    # t, he, ▁, é and the end: five tokens, and six bytes
    assert result["test_bits_per_byte"] == pytest.approx(result["test_loss"] * 5 / 6 / math.log(2))
    with pytest.raises(UserError, match=r"model\.width is 16, but .* has 24"):
        training.train(config_for(tmp_path, init_from=str(parent), model__width=16), tmp_path / "b")
    expected = training.load(parent).generate(["the", "a cat"], 5, temperature=0)
    shutil.rmtree(parent)
    parent.mkdir()
    assert training.load(tmp_path / "run").generate(["the", "a cat"], 5, temperature=0) == expected
    assert training.evaluate(tmp_path / "run", report=True)["test_loss"] == result["test_loss"]

    assert training.train(changed(config, steps=3), tmp_path / "run")["step"] == 3
    again = config_for(tmp_path, init_from=str(tmp_path / "run"))
    assert training.train(again, tmp_path / "child")["data"]["pretrained"] == str(parent)
    child = training.load(tmp_path / "child")
    assert child.model == training.load(tmp_path / "run").model
    assert child.config.optimizer.learning_rate == 2e-5
    shutil.rmtree(tmp_path / "run")
    assert training.train(changed(again, steps=3), tmp_path / "child")["step"] == 3


def test_a_resume_does_without_a_lost_tokenizer_and_refuses_a_changed_one(tmp_path):
    path = Path(shutil.copy(GEMMA / "tokenizer.json", tmp_path))
    sizes = dict(model__width=8, model__state_size=8, model__layers=1, data__test_fraction=0.0)
    config = config_for(tmp_path, data__tokenizer=str(path), data__validation_fraction=0.0, **sizes)
    training.train(config, tmp_path / "run")
    path.write_text(path.read_text() + " ")
    with pytest.raises(UserError, match=r"data\.tokenizer held other data"):
        training.train(changed(config, steps=3), tmp_path / "run")
    path.unlink()
    assert training.train(changed(config, steps=3), tmp_path / "run")["step"] == 3


def test_a_named_setting_is_never_replaced_by_the_checkpoint_s(tmp_path, monkeypatch):
    config = config_for(tmp_path, init_from=str(GEMMA))
    with pytest.raises(UserError, match=r"cell is 'samu', the default, .* with 'rglru'"):
        comparison.compare(config, tmp_path / "cells", cells=["samu", "rglru"])
    with pytest.raises(UserError, match=r"rate is 0\.005, the default, .* with 2e-05"):
        comparison.compare(
            config, tmp_path / "cells", ["rglru"], tune={"optimizer.learning_rate": [0.005, 0.001]}
        )
    settings = f"init_from={GEMMA}", f"data.train={config.data.train}", "model.cell=samu"
    flags = "--config=text", f"--workdir={tmp_path / 'run'}", *(f"--config.{x}" for x in settings)
    monkeypatch.setattr(sys, "argv", ["samu-train", *flags])
    with pytest.raises(SystemExit, match="cell is 'samu', the default"):
        cli.train_main()


def test_the_checkpoint_s_tokenizer_may_be_named_by_any_path_but_not_be_another(tmp_path):
    path = Path(shutil.copy(GEMMA / "tokenizer.json", tmp_path))
    config = config_for(tmp_path, init_from=str(GEMMA), data__tokenizer=str(path))
    assert resuming.settled(config, None).model.width == 24
    path.write_text(path.read_text().replace("é", "è"))
    with pytest.raises(UserError, match=r"data\.tokenizer is not that of"):
        resuming.settled(config, None)


@pytest.mark.thorough
def test_micro_batches_on_shards_train_as_one_large_batch_and_resume_on_one_device(
    tmp_path, monkeypatch
):
    sizes = dict(model__blocks="recurrent,attention", model__window=4, model__width=16)
    config = config_for(tmp_path, model__state_size=8, data__validation_fraction=0.0, **sizes)
    training.train(changed(config, steps=3, data__test_fraction=0.0), tmp_path / "one")

    def stopping_early(config, learner, spread, journal, state, steps):
        state = run_updates(changed(config, steps=2), learner, spread, journal, state, steps[:2])
        for tree in state["params"], state["optimizer"][1][0].nu:
            assert tree["head"]["kernel"].addressable_data(0).shape == (16, 64)
        raise KeyboardInterrupt

    run_updates = loop.run_updates
    with monkeypatch.context() as patch:
        patch.setattr(devices, "available", jax.devices)
        patch.setattr(loop, "run_updates", stopping_early)
        with pytest.raises(KeyboardInterrupt):
            training.train(changed(config, shard=True, accumulate=2), tmp_path / "four")
    training.train(changed(config, shard=False, accumulate=1), tmp_path / "four")
    for key in "loss", "gradient_norm":
        assert_close(
            *(np.array([row[key] for row in metrics_of(tmp_path / x)]) for x in ("four", "one"))
        )
    assert_close(*(saved_state(tmp_path / x, 3)["params"] for x in ("four", "one")), 2e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__window": 8}, "no layer is attention"),
        ({"model__blocks": "attention", "model__cell": "gru"}, "no layer is recurrent"),
        ({"model__blocks": "attention", "model__heads": 3}, r"multiple of 4 \* heads"),
        ({"model__blocks": "local"}, "must be a tuple of"),
        ({"model__blocks": "recurrent,recurrent,attention"}, "more kinds than the 2"),
        ({"data__validation": __file__, "data__test": __file__}, "test has the same text as"),
        ({"accumulate": 3}, "must divide a batch of 8"),
        ({"data__vocabulary": 300}, r"there is no data\.tokenizer"),
        ({"data__vocabulary": 9, "data__tokenizer": str(GEMMA)}, "the tokenizer has 36 ids"),
    ],
)
def test_a_mistake_is_named_before_training(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        training.train(config_for(tmp_path, **settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_held_out_file_in_the_training_folder_is_refused(tmp_path):
    config = config_for(tmp_path, data__validation=str(tmp_path / "a.jsonl"))
    with pytest.raises(UserError, match=r"a\.jsonl is in both"):
        training.train(changed(config, data__train=str(tmp_path)), tmp_path / "run")


def test_the_users_own_tokenizer_in_the_workdir_is_not_overwritten(tmp_path):
    (tmp_path / "tokenizer.json").write_text("mine")
    with pytest.raises(UserError, match=r"already has tokenizer\.json"):
        training.train(config_for(tmp_path, data__tokenizer=str(GEMMA)), tmp_path)
    assert (tmp_path / "tokenizer.json").read_text() == "mine"


def test_a_run_of_format_2_still_takes_json_lines_for_bytes(tmp_path):
    task = training.Text(config_for(tmp_path), migrations.record_from_format_2({}))
    assert b'"text"' in task.batch(0).inputs.astype(np.uint8).tobytes()
