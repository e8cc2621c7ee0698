"""No series is scored by a model that was trained on its copy, or on its group."""

import collections

import numpy as np
import pytest

from samu_jax import data


def series_set(values, labels, groups=None):
    entries = zip(values, labels, groups or [None] * len(labels), strict=True)
    series = [data.Series(x[:, None], None, y, i, group=g) for i, (x, y, g) in enumerate(entries)]
    return data.SeriesSet("made up", series, sorted(set(labels)))


NOISE = np.random.default_rng(0).normal(size=(60, 4))


@pytest.mark.parametrize("seed", range(5))
def test_equal_series_stay_on_one_side(seed):
    whole = series_set([*NOISE] * 3, ["a", "b"] * 90)
    rest, held = data.hold_out(whole, 0.2, seed)
    assert not {x.line % 60 for x in rest.series} & {x.line % 60 for x in held.series}
    assert collections.Counter(x.target for x in held.series) == {"a": 18, "b": 18}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("labels", [["a", "b"] * 30, ["a"] * 30 + ["b"] * 30])
def test_a_group_stays_on_one_side_and_takes_its_copies_along(seed, labels):
    values = NOISE.copy()
    values[6] = values[0]
    whole = series_set(values, labels, [f"subject {i // 6}" for i in range(60)])
    rest, held = ({x.line // 6 for x in part.series} for part in data.hold_out(whole, 0.4, seed))
    assert not rest & held
    assert (0 in held) == (1 in held)
    assert len(held) in (4, 5)


def test_different_series_are_split_class_by_class_in_the_order_of_the_seed():
    """Stored runs depend on this order."""
    labels, rng = np.array(["b", "a", "b"] * 20), np.random.default_rng(3)
    expected = [rng.permutation(np.flatnonzero(labels == x))[:n] for x, n in (("a", 4), ("b", 8))]
    held = data.hold_out(series_set(NOISE, labels.tolist()), 0.2, 3)[1]
    assert [x.line for x in held.series] == sorted(np.concatenate(expected))


def test_a_class_is_never_held_out_whole():
    whole = series_set(NOISE[:4], ["a", "b", "a", "c"], ["p", "p", "q", "q"])
    assert data.hold_out(whole, 0.5, 0)[1] is None


def test_a_copy_is_known_through_float32_and_the_sign_of_zero():
    first, second = series_set([np.array([0.1, 0.0]), np.float32([0.1, -0.0])], "aa").series
    assert first.digest() == second.digest() != first._replace(values=first.values + 1).digest()


def test_series_that_differ_only_beyond_float32_are_no_copies():
    assert len({x.digest() for x in series_set(NOISE + 1.7e9, ["a"] * 60).series}) == 60
