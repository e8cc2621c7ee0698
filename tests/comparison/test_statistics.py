"""Intervals and verdicts."""

import math

import numpy as np
import pytest
from scipy import stats

from samu_jax.comparison import Interval, Record, presentation, read_records, summarize
from samu_jax.comparison.records import to_csv
from samu_jax.errors import UserError


def records(score="accuracy", sign=1, **by_cell):
    return [
        Record(cell, "", "score", seed, score, math.nan, test, 1000, 256, 1.5, sign)
        for cell, tests in by_cell.items()
        for seed, test in enumerate(tests)
    ]


def verdicts(runs):
    return [summary.verdict for summary in summarize(runs)]


def test_an_interval_holds_the_true_mean_19_times_in_20():
    intervals = map(Interval.of, np.random.default_rng(0).normal(3, 2, (3000, 3)))
    covered = np.mean([abs(mean - 3) < margin for mean, margin in intervals])
    assert covered == pytest.approx(0.95, abs=0.012)


def test_the_verdict_is_that_of_a_paired_t_test():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        luck = rng.normal(size=4)
        a, b = luck + 0.1 * rng.normal(size=(2, 4)) + [[0], [rng.uniform(-0.4, 0.4)]]
        test = stats.ttest_rel(b, a)
        expected = "tie" if test.pvalue > 0.05 else "better" if test.statistic > 0 else "worse"
        assert verdicts(records(a=a) + records(b=b)[::-1]) == ["baseline", expected]
        seen.add(expected)
    assert len(seen) == 3


@pytest.mark.parametrize(("sign", "verdict"), [(1, "better"), (-1, "worse")])
def test_a_higher_error_is_worse(sign, verdict):
    assert verdicts(records("mine", sign, a=[1, 2, 3], b=[2, 3.1, 4]))[1] == verdict


def test_a_baseline_that_diverges_ties_with_nothing():
    runs = records(a=[0.5, 0.5, math.nan], b=[0.5, 0.5, 0.5])
    assert verdicts(runs) == ["diverged", "unknown"]


def test_a_file_that_a_spreadsheet_has_changed_is_refused(tmp_path):
    (tmp_path / "a.csv").write_bytes(to_csv(records(a=[1, 2])).replace(b",", b";"))
    with pytest.raises(UserError, match="not as samu-compare wrote it"):
        read_records(tmp_path / "a.csv")


def test_equal_scores_tie():
    assert verdicts(records(a=[1, 1, 1], b=[1, 1, 1]))[1] == "tie"


def test_a_cell_that_diverges_never_wins_on_its_other_seeds(tmp_path):
    runs = records(a=[0.1, 0.1, 0.1], b=[0.9, 0.9, math.nan], c=[math.nan] * 3)
    (tmp_path / "a.csv").write_bytes(to_csv(runs))
    summaries = summarize(read_records(tmp_path / "a.csv"))
    assert [summary.verdict for summary in summaries] == ["baseline", "diverged", "diverged"]
    assert presentation.table(summaries).splitlines()[3:5] == [
        "| `b` | 0.900 ± 0.000 | +0.800 ± 0.000 | 1 diverged | 1,000 | 256 | 1.5 |",
        "| `c` |  |  | 3 diverged | 1,000 | 256 | 1.5 |",
    ]
    assert presentation.plot({"": summaries}).startswith(b"\x89PNG")


def test_the_table_keeps_its_columns_when_only_some_cells_are_tuned():
    runs = records(a=[1, 2]) + [run._replace(tuned="leak=1") for run in records(b=[2, 4])]
    lines = presentation.table(summarize(runs)).splitlines()[:4]
    assert {line.count("|") for line in lines} == {9}
