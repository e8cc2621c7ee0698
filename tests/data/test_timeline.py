"""Dated rows on a grid, and the windows that are cut from them."""

import numpy as np
import pandas as pd
import pytest

from samu_jax.data import windows
from samu_jax.data.timeline import TimelineLayout, read_timeline, regular
from samu_jax.errors import UserError


@pytest.fixture
def timeline(tmp_path):
    def timeline(times, name="date"):
        frame = pd.DataFrame(
            {"load": np.arange(len(times)) + 0.5, "label": 7.25}, pd.Index(times, name=name)
        )
        frame.to_csv(tmp_path / "a.csv")
        return read_timeline(str(tmp_path / "a.csv"), TimelineLayout(), None)

    return timeline


def dates(freq, spelling=None, **options):
    found = pd.date_range("2024-01-01", periods=33, freq=freq, **options)
    return list(found.strftime(spelling) if spelling else found.astype(str))


@pytest.mark.parametrize("name", ["date", None, "when"])
@pytest.mark.parametrize(
    ("times", "season"),
    [
        (dates("h"), 24),
        (dates("15min", tz="Asia/Tokyo"), 96),
        (dates("D", "%d.%m.%Y"), 7),
        (dates("B"), 5),
        (dates("W"), 52),
        (dates("MS", "%Y-%m"), 12),
        (dates("ME"), 12),
        (dates("BME"), 12),
        (dates("MS", "%Y-%m-15"), 12),
        (dates("MS", tz="Europe/Berlin"), 12),
        (dates("B", tz="America/New_York"), 5),
        (list(pd.period_range("2020", periods=33, freq="Q").astype(str)), 4),
        (list(range(100, 265, 5)), None),
        ([round(0.1 * i, 1) for i in range(33)], None),
    ],
    ids=lambda x: str(x[1]) if isinstance(x, list) else "",
)
def test_absent_rows_are_gaps_and_the_next_times_follow(timeline, times, season, name):
    found = timeline(times[:10] + times[12:30], name)
    assert (found.file.channel_names, found.season) == (["label", "load"], season)
    assert np.flatnonzero(np.isnan(found.values[:, 1])).tolist() == [10, 11]
    assert found.next_times(3) == times[30:]
    frame = pd.DataFrame({"Day": times[:10] + times[12:30], "load": np.arange(28) + 0.5})[::-1]
    filled = regular(frame, "day", found.file.time_format, found.step)
    np.testing.assert_array_equal(filled.load, found.values[:, 1])


def test_irregular_rows_are_refused(timeline):
    with pytest.raises(UserError, match=r"row at 45 is not a whole number of steps"):
        timeline([0, 10, 20, 30, 45, 55])


@pytest.mark.parametrize("split", ["14,4,2", "0.7,0.2,0.1"])
def test_no_windows_targets_cross_the_split_and_no_gap_is_filled_from_the_future(timeline, split):
    found = timeline([*range(5), *range(6, 21)])
    parts = windows.split_steps(found, split)
    assert list(parts.values()) == [range(15), range(15, 19), range(19, 21)]
    values = np.where(np.isnan(found.values[:, 1:]), np.nan, np.arange(21)[:, None])
    for steps in parts.values():
        part = windows.Windows(values, steps, context=3, horizon=2)
        contexts, targets = part.take(np.arange(len(part)))
        assert set(targets[~np.isnan(targets)]) == set(steps) - {0, 1, 2, 5}
        assert (contexts.max(axis=1) < np.nanmin(targets, axis=1)).all()


def test_the_linear_map_and_the_naive_forecast_continue_a_wave():
    wave = np.sin(np.arange(400) * 2 * np.pi / 8)[:, None] + 3
    train, later = (windows.Windows(wave, x, 20, 11) for x in (range(300), range(300, 400)))
    contexts, targets = later.sample(5)
    level = contexts.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        level + (contexts - level) @ windows.linear_map(train, later), targets, atol=1e-3
    )
    assert windows.best_season(train) in (8, 16)
    np.testing.assert_allclose(windows.seasonal_naive(contexts, 8, 11), targets, atol=1e-5)


def test_each_step_ahead_is_fitted_to_the_windows_that_have_it():
    """Gaps that follow the clock, as a shop's do"""
    hours = np.arange(400)
    values = np.sin(hours / 3) + np.random.default_rng(0).normal(0, 0.1, 400)
    values = np.where(hours % 6 < 4, values, np.nan)[:, None]
    train, none = (windows.Windows(values, x, 12, 3) for x in (range(400), range(0)))
    x, y = train.sample(400)
    x, y = (a - x.mean(axis=1, keepdims=True, dtype=float) for a in (x, y))
    for found, wanted in zip(windows.linear_map(train, none).T, y.T, strict=True):
        own = x[has := ~np.isnan(wanted)]
        slope = own.T @ (own @ found - wanted[has]) / has.sum() + 10**-2.5 * found
        np.testing.assert_allclose(slope, 0, atol=1e-6)
