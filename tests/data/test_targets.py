"""Several targets, and a target for each step."""

import numpy as np
import pytest

from samu_jax import data
from samu_jax.errors import UserError

NAN, X = np.nan, np.array([[1.0, 2, 3], [4, 5, np.nan]])


def encoded(found):
    encoding = data.Encoding.fit(found)
    targets = encoding.encode(found).targets
    return targets if found.labels else encoding.in_own_units(targets)


def test_several_columns_are_several_numbers(read):
    wide = read("h,t0,W\n1,0.5,20\n,0.7,40\n3,0.1,60\n", label_column="w, h")
    long = "id,t,x,h,W\na,0,1,1,\na,1,1,,20\nb,0,1,,40\nc,0,1,3,60\n"
    for found in wide, read(long, label_column="w,h", time_column="t"):
        assert found.target_names == ["W", "h"]
        np.testing.assert_allclose(encoded(found), [[20, 1], [40, NAN], [60, 3]], rtol=1e-6)


def test_steps_labels_follow_their_rows_into_the_order_of_time(read):
    text = "id,t,x,label\na,2,1,up\na,0,1,down\na,1,1,NA\nb,0,1,\n"
    found = read(text, time_column="t", labels_per="step")
    assert found.labels == ["down", "up"]
    assert encoded(found).tolist() == [[0, -1, 1], [-1, -1, -1]]


@pytest.mark.parametrize(
    ("y", "layout", "expected"),
    [
        ([[7, NAN, 8], [8, 7, 99]], {}, [[0, -1, 1], [1, 0, -1]]),
        ([[0, -1, 1], [1, 0, -1]], {"unlabelled": "-1"}, [[0, -1, 1], [1, 0, -1]]),
        ([[0, -1, 1], [1, 0, -1]], {"unlabelled": ""}, [[1, 0, 2], [2, 1, -1]]),
        ([[0.5, NAN, 2], [3, 4, 5]], {}, [[[0.5], [NAN], [2]], [[3], [4], [NAN]]]),
        ([[0.5, 1, 2], [3, 4, 5]], {"labels_per": "series"}, [[0.5, 1, 2], [3, 4, 5]]),
        (
            np.arange(12).reshape(2, 3, 2),
            {},
            [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9], [NAN] * 2]],
        ),
    ],
)
def test_an_array_of_targets(read, y, layout, expected):
    np.testing.assert_allclose(encoded(read({"x": X, "y": y}, **layout)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ({"x": X, "y": [[0, -1, 1], [1, 0, 0]]}, {}, "if -1 marks a step with no label"),
        ({"x": X, "y": [[0, 1], [1, 0]]}, {}, "looks one-hot"),
        ({"x": X, "y": [0, 1]}, {"labels_per": "step"}, "each of their 3 steps"),
        ("t0,label\n1,a\n", {"labels_per": "step"}, "needs config.data.time_column"),
        ("t0,a,b\n1,2,x\n", {"label_column": "a,b"}, "'x' is not a number"),
        ("t0,a,b\n1,2,3\n", {"label_column": "a,c"}, "lacks some of config.data.label_column"),
    ],
)
def test_a_fault_or_a_doubt_about_targets_is_named(read, content, layout, message):
    with pytest.raises(UserError, match=message):
        read(content, **layout)


def test_every_steps_target_is_in_the_fingerprint(read):
    x, y = np.ones((2, 2000)), np.full((2, 2000), 0.5)
    before = read({"x": x, "y": y}).fingerprint()
    y[0, 1000] = 1.5
    assert read({"x": x, "y": y}).fingerprint() != before
