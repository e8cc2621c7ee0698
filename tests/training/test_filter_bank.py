"""The series recipe's filters, their fit, and its other aids to classifying."""

import chex
import jax
import numpy as np
import pytest
from jobs import TINY, changed, saved_state

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.models import filter_bank
from samu_jax.models.series import _on_their_own_scale, cropped
from samu_jax.training.tasks import series_bank

RNG = np.random.default_rng(0)
X, LENGTHS = RNG.normal(size=(3, 11, 2)).astype(np.float32), np.array([11, 6, 1])


def plain_statistics(filters, x):
    """Of one series with no padding, in complex float64."""
    changes = np.diff(x, axis=0, prepend=x[:1])
    signal = np.einsum("tv,gvb->tgb", np.hstack([x, changes, abs(changes)]), filters.mix)
    gain, turn = 1 - np.exp(-filters.nu), np.exp(-filters.nu + 1j * filters.theta)
    parts = []
    for order in slice(None), slice(None, None, -1):
        z = 0
        states = np.array([z := turn * z + gain * s[..., None] for s in signal[order]])[order]
        parts += [states.real, states.imag]
    over = np.einsum("tgbp,gbpf->tgbf", np.concatenate(parts, -1), filters.weights)
    over -= filters.thresholds

    def of_filter(over):
        stays = [len(s) for s in "".join(np.where(over > 0, "x", " ")).split()]
        counts = np.array([sum(stays), len(stays), max(stays, default=0)])
        return [over.clip(0).sum() / max(sum(stays), 1), *counts / len(over)]

    return np.apply_along_axis(of_filter, 0, over).swapaxes(0, 1).ravel()


def test_the_statistics_are_those_of_a_plain_loop_whatever_the_padding():
    filters = filter_bank.draw_filters(192, X, LENGTHS, np.random.default_rng(0))
    padded = np.where(np.arange(11)[None, :, None] < LENGTHS[:, None, None], X, np.nan)
    exact = jax.tree.map(lambda a: np.asarray(a, float), filters)
    expected = [
        plain_statistics(exact, x[:n].astype(float)) for x, n in zip(X, LENGTHS, strict=True)
    ]
    np.testing.assert_allclose(
        filter_bank.statistics(filters, padded, LENGTHS), expected, atol=1e-5
    )
    assert np.mean(expected[0] > 0) > 0.3


def test_the_ridge_s_held_out_predictions_are_those_of_fitting_without_the_unit(monkeypatch):
    monkeypatch.setattr(series_bank, "_PENALTIES", [0.3])
    x, y = 2 + RNG.normal(size=(7, 12)), RNG.normal(size=(7, 2))

    def solved(x, y):
        centred = x - x.mean(0)
        weights = np.linalg.solve(centred.T @ centred + 0.3 * 12 * np.eye(12), centred.T @ y)
        return weights, y.mean(0) - x.mean(0) @ weights

    units = np.array([0, 1, 2, 1, 3, 1, 3])
    others = [solved(x[units != unit], y[units != unit]) for unit in units]
    held_out = np.array([row @ w + b for row, (w, b) in zip(x, others, strict=True)])
    chex.assert_trees_all_close(
        series_bank.ridge(x, y, units), (*solved(x, y), held_out), atol=1e-9
    )


def test_every_one_of_many_channels_is_read_in_every_view():
    filters = filter_bank.draw_filters(96, np.ones((1, 2, 300), "f4"), np.array([2]), RNG)
    assert filters.mix.any(axis=(0, 2)).all()


def test_a_large_set_is_sampled_with_its_rare_classes():
    classes = np.repeat([0, 1, 2, -1], [900, 98, 2, 5])
    taken = series_bank._some_of_each_class(classes, 100, RNG)
    assert np.bincount(classes[taken]).tolist() == [90, 10, 2]


def test_a_series_on_its_own_scale_keeps_its_shape_and_tells_its_size():
    found, larger = (_on_their_own_scale(x, LENGTHS) for x in (X, 5 + 1000 * X))
    np.testing.assert_allclose(
        found[1, :6, :2], (X[1, :6] - X[1, :6].mean(0)) / X[1, :6].std(0), 1e-4
    )
    np.testing.assert_allclose((larger - found)[0, 0], [0] * 4 + [np.log(1000) / 3] * 2, atol=1e-4)


def test_a_crop_stretches_a_part_of_the_series_and_never_reads_its_padding():
    ramps = np.where(np.arange(30) < 21, np.arange(30), np.nan)[None, :, None].repeat(200, 0)
    found = np.asarray(cropped(ramps, np.full(200, 21), 0.25, jax.random.key(0)))[:, :21, 0]
    np.testing.assert_allclose(np.diff(found, 2), 0, atol=1e-4)
    for cut in found[:, 0], 20 - found[:, -1]:
        assert (np.isclose(cut.min(), 0, atol=1e-4), 4.5 < cut.max() <= 5) == (True, True)


def waves(count, speeds, seed):
    rng, y = np.random.default_rng(seed), np.resize(speeds, count)
    x = np.sin(np.outer(y / 10, range(24)) + rng.uniform(0, 7, (count, 1)))
    return dict(x=x + rng.normal(0, 0.1, x.shape), y=y)


def recipe(folder, arrays, **settings):
    np.savez(folder / "a.npz", **arrays)
    files = dict(data__train=str(folder / "a.npz"), data__test_fraction=0.0, model__filters=192)
    frozen = dict(optimizer__learning_rate=1e-30, checkpoint_every=99)
    return changed(training.load_config("series"), **TINY | files | frozen | settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    training.train(recipe(folder, waves(30, [3, 6, 12], 0)), folder / "run")
    return folder / "run"


@pytest.mark.thorough
def test_the_filters_classify_where_the_layers_have_learnt_nothing_and_are_exported(trained):
    run, new = training.load(trained), waves(30, [3, 6, 12], 1)
    assert (run.predict(new["x"]) == new["y"]).all()
    assert "bank" not in saved_state(trained, 4)["optimizer"][1][0]["mu"]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("series, time"), np.float32)
    exported = jax.export.export(jax.jit(run.predict_proba))(shape)
    found = exported.call(new["x"].astype(np.float32))
    np.testing.assert_allclose(found, run.predict_proba(new["x"]), atol=1e-3)


def test_fine_tuning_on_a_few_series_keeps_what_the_filters_knew(trained, tmp_path):
    arrays = waves(30, [3, 6, 12], 2)
    few = {name: x[:3] for name, x in arrays.items()}
    training.train(recipe(tmp_path, few, init_from=str(trained)), tmp_path / "run")
    old, new = (training.load(x) for x in (trained, tmp_path / "run"))
    for name in "weights", "thresholds", "mean":
        np.testing.assert_array_equal(new.params["bank"][name], old.params["bank"][name])
    before, after = (x.params["bank"]["head"]["kernel"] for x in (old, new))
    assert 0 < np.linalg.norm(after - before) < 0.2 * np.linalg.norm(before)
    assert (new.predict(arrays["x"]) == arrays["y"]).all()


def test_numeric_targets_have_no_filters_and_refuse_a_crop_of_the_users_own(tmp_path):
    config = recipe(tmp_path, waves(9, [3.5, 6.5], 0), model__filters=6144, model__crop=0.3)
    assert "bank" not in training.tasks.TASKS["series"](config).shapes()["params"]
    with pytest.raises(UserError, match=r"model\.crop would have no effect"):
        training.train(config, tmp_path / "run")


@pytest.mark.thorough
def test_a_classifier_is_fine_tuned_to_numbers(trained, tmp_path):
    training.train(
        recipe(tmp_path, waves(9, [3.5, 6.5], 0), init_from=str(trained), model__filters=6144),
        tmp_path / "b",
    )
    old, new = (training.load(x).params for x in (trained, tmp_path / "b"))
    chex.assert_trees_all_close(new["encoder"], old["encoder"], atol=1e-20)
