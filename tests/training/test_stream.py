import chex
import jax
import numpy as np
import pytest
from jobs import changed, saved_state

from samu_jax import training
from samu_jax.data.streams import NO_TARGET, DelayedRecall


def test_each_query_asks_for_the_last_cue_however_the_stream_is_cut():
    recall, key = DelayedRecall(symbols=3, delay=5), jax.random.key(0)
    read = jax.jit(recall.read, static_argnums=(1, 3))
    tokens, targets = np.array(read(key, 7, 0, 60))
    np.testing.assert_array_equal(read(key, 7, 17, 60)[1][:, :43], targets[:, 17:])
    for stream, wanted in zip(tokens, targets, strict=True):
        for t, token in enumerate(stream):
            assert wanted[t] == (stream[t - 6] if token == 6 and t >= 6 else NO_TARGET)
        assert set(np.diff(np.flatnonzero(stream < 3))) == {7}
    assert set(targets.ravel()) == {NO_TARGET, 0, 1, 2}


@pytest.mark.thorough
def test_real_time_learning_recalls_what_truncated_backpropagation_cannot(tmp_path):
    config = training.load_config("stream")
    assert config.stream.delay > config.stream.chunk
    result = training.train(config, tmp_path / "real_time")
    assert result["test_accuracy"] > 0.95
    assert training.evaluate(tmp_path / "real_time")["test_loss"] == result["test_loss"]
    config.credit = "backprop"
    assert training.train(config, tmp_path / "backprop")["test_accuracy"] < 0.4


@pytest.mark.thorough
def test_a_resume_restores_the_traces(tmp_path):
    config = changed(training.load_config("stream"), steps=2, stream__delay=10, model__cell="rglru")
    for name, stops in {"whole": (2, 4), "resumed": (2, 3, 4)}.items():
        for config.steps in stops:
            training.train(config, tmp_path / name)
    chex.assert_trees_all_equal(*(saved_state(tmp_path / n, 4) for n in ("whole", "resumed")))
