import collections

import numpy as np
import pytest

from samu_jax import data
from samu_jax.data.ts_format import parse
from samu_jax.errors import UserError


def classes(rows, labels="a b"):
    return parse(f"@classLabel true {labels}\n@data\n" + "\n".join(rows), "file.ts")


def test_other_data_is_scaled_by_the_training_statistics():
    encoding = data.Encoding.fit(classes(["1,3:a", "1,3,1,3:b"]))
    inputs, lengths, targets = encoding.encode(classes(["2,4,6:B", "0:a"], labels="B a"))
    np.testing.assert_array_equal(inputs[..., 0], [[0, 2, 4], [-2, 0, 0]])
    assert (lengths.tolist(), targets.tolist()) == ([3, 1], [1, 0])


def test_gaps_are_interpolated_and_flagged():
    train = classes(["?,-1,?,1,?:0,0,0,0,0:a"])
    (inputs,) = data.Encoding.fit(train).encode(train).inputs
    np.testing.assert_array_equal(inputs.T, [[-1, -1, 0, 1, 1], [0] * 5, [1, 0, 1, 0, 1]])


def test_gaps_that_only_other_data_has_add_no_feature():
    encoding = data.Encoding.fit(classes(["-1,1:a"]))
    inputs = encoding.encode(classes(["1,?,3:a", "?,?,?:b"])).inputs
    np.testing.assert_array_equal(inputs, [[[1], [2], [3]], [[0], [0], [0]]])


def test_timestamps_weigh_the_interpolation_and_become_a_feature():
    train = parse("@timeStamps true\n@targetLabel true\n@data\n(0,-1),(1,?),(4,1):5", "file.ts")
    (inputs,) = data.Encoding.fit(train).encode(train).inputs
    gaps = np.log([1, 1, 3]) - np.log(3) / 2
    np.testing.assert_allclose(inputs.T, [[-1, -0.5, 1], gaps, [0, 1, 0]], rtol=1e-6)


@pytest.mark.parametrize("period", [0.01, 86400])
def test_a_sample_dropped_from_regular_data_is_a_modest_input(period):
    def sampled(ticks):
        pairs = ",".join(f"({1.7e9 + period * tick},{tick})" for tick in ticks)
        return parse(f"@timeStamps true\n@targetLabel true\n@data\n{pairs}:5", "file.ts")

    (inputs,) = data.Encoding.fit(sampled(range(9))).encode(sampled([0, 1, 2, 4])).inputs
    np.testing.assert_allclose(inputs[:, 1], [0, 0, 0, np.log(2)], atol=1e-4)


def test_a_large_offset_and_a_constant_channel_survive_float32():
    train = classes(["1000000001,1000000003:0.1,0.1:a", "1000000001,1000000003:0.1,0.1:a"] * 3)
    inputs = data.Encoding.fit(train).encode(train).inputs
    np.testing.assert_allclose(inputs[0].T, [[-1, 1], [0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (classes(["1:a", "1e30:a"]), "line 4: a value lies over 1e\\+12 deviations"),
        (classes(["1:2:a"]), "has 2 channel.*training data has 1 channel"),
        (classes(["1:a", "1:c"], "a c"), "line 4: the label 'c' is not"),
        (parse("@targetLabel true\n@data\n1:2", "file.ts"), "numeric targets.*class labels"),
    ],
)
def test_data_of_another_kind_is_refused(other, message):
    with pytest.raises(UserError, match=message):
        data.Encoding.fit(classes(["1:a"])).encode(other)


def test_the_validation_split_is_stratified_and_seeded():
    whole = classes([f"{i}:{label}" for i, label in enumerate("a" * 20 + "b" * 10 + "c")], "a b c")

    def lines(seed):
        return [[s.line for s in part.series] for part in data.hold_out(whole, 0.6, seed)]

    _, held = data.hold_out(whole, 0.6, seed=0)
    assert collections.Counter(series.target for series in held.series) == {"a": 12, "b": 6}
    assert sorted(lines(0)[0] + lines(0)[1]) == [series.line for series in whole.series]
    assert lines(0) == lines(0) != lines(1)
    assert data.hold_out(whole, 0, seed=0)[1] is None


def test_each_epoch_visits_every_series_once_in_a_new_order():
    stream = np.concatenate([data.batch_indices(10, 4, seed=0, step=step) for step in range(5)])
    first, second = stream.reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
