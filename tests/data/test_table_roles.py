"""Each column of a table has the right role, or gets a question. pandas writes the files."""

import numpy as np
import pandas as pd
import pytest

from samu_jax import data
from samu_jax.errors import UserError

X = np.random.default_rng(0).normal(size=(24, 6)).round(3)
LABELS = ["run"] * 12 + ["walk"] * 12  # Sorted, so that a row's number gives its class away
WIDE = pd.DataFrame(X, columns=[f"t{i}" for i in range(6)]).assign(label=LABELS)
LONG = pd.DataFrame(
    {"id": np.arange(24).repeat(6), "time": [*range(6)] * 24, "x": X.ravel()}
).assign(label=np.repeat(LABELS, 6))


def csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def with_first(frame, name, column):
    return pd.concat([pd.DataFrame({name: column}), frame], axis=1)


def named(*names):
    return csv(WIDE.set_axis([*names, "label"], axis=1))


def assert_is_clean(found):
    np.testing.assert_array_equal([series.values for series in found.series], X[..., None])
    assert [series.target for series in found.series] == LABELS


def expectation(found):
    return data.Encoding.fit(found).expectation(None, False)


@pytest.mark.parametrize("name", ["", "...1", "Unnamed: 0", "index", "X", "row", "V1", "t9"])
def test_row_numbers_are_ignored_under_any_name(read, name):
    for frame, layout in (WIDE, {}), (LONG, {"time_column": "time"}):
        found = read(csv(with_first(frame, name, 1 + frame.index)), **layout)
        assert_is_clean(found)
        assert found.ignored in ([name], ["column 1"])
        few = csv(with_first(frame, name, 1 + frame.index)[:6])  # Too few to tell by themselves
        assert read(few, expected=expectation(found), **layout).channels == 1


def test_row_numbers_as_r_writes_them(read):
    assert_is_clean(read(WIDE.to_csv(sep=" ", index_label=False, quoting=2)))
    assert_is_clean(read(csv(with_first(LONG, "X", 3 * LONG.index + 7)), time_column="time"))
    assert_is_clean(read(WIDE.to_csv(header=False), label_column="last"))


def test_a_rising_column_is_a_channel_only_on_the_users_word(read):
    text = csv(LONG.assign(record=1000 + 2 * LONG.index))
    with pytest.raises(UserError, match=r"'record' may number the rows.*ignore_columns"):
        read(text, time_column="time")
    assert_is_clean(read(text, time_column="time", ignore_columns="record"))
    assert read(text, time_column="time", channel_columns="x,record").channels == 2


@pytest.mark.parametrize("stray", ["batch2", "2nd visit", "age", "x0", "400", "t1_err"])
def test_a_column_outside_the_steps_family_is_refused_by_name(read, stray):
    text = csv(WIDE.assign(**{stray: 0.5}))
    with pytest.raises(UserError, match=f"'{stray}' doesn't look like a time step"):
        read(text)
    assert_is_clean(read(text, ignore_columns=stray))
    assert read(text, channel_columns="*").series[0].values.shape == (7, 1)


@pytest.mark.parametrize(
    "names",
    [
        "X400 X400.5 X401 X401.5 X402 X402.5",
        "-0.2s -0.1s 0s 0.1s 0.2s 0.3s",
        "Nov-23 Dec-23 Jan-24 Feb-24 Mar-24 Apr-24",
        "2023-01 2023-02 2023-03 2024-01 2024-02 2024-03",
        "00:00 00:30 01:00 01:30 02:00 02:30",
        "a b c d e f",
    ],
)
def test_steps_of_one_family_are_read_from_left_to_right(read, names):
    assert_is_clean(read(named(*names.split())))


def test_families_with_the_same_steps_are_channels(read):
    found = read(named("x0", "y0", "x1", "y1", "x2", "y2"))
    assert found.channel_names == ["x*", "y*"]
    np.testing.assert_array_equal(found.series[0].values, X[0].reshape(3, 2))
    later = read(named("y0", "y1", "y2", "x0", "x1", "x2"), expected=expectation(found))
    np.testing.assert_array_equal(later.series[0].values.T, [X[0, 3:], X[0, :3]])

    grid = named(*(f"ch{channel}_t{step}" for channel in (1, 2) for step in range(3)))
    with pytest.raises(UserError, match=r"'ch1_t0' may be of one channel or of several"):
        read(grid)
    found = read(grid, channel_columns="ch1_*,ch2_*")
    np.testing.assert_array_equal(found.series[0].values.T, X[0].reshape(2, 3))


@pytest.mark.parametrize("numbers", ["400.12 402.07 404.03 405.98 407.94 409.9", "7 3 9 12 5 1"])
def test_a_header_of_numbers_is_no_series(read, numbers):
    text = csv(WIDE[["label", *WIDE.columns[:-1]]], header=["species", *numbers.split()])
    with pytest.raises(UserError, match=r"line 1 may be a header.*label_column to 'species'"):
        read(text)
    assert len(read(text, label_column="first").series) == 25
    assert len(read(text, label_column="species").series) == 24


def test_pandas_default_names_are_a_header(read):
    frame = pd.DataFrame(np.column_stack([np.arange(24) % 2, X]))
    for text in csv(frame), frame.to_csv():
        with pytest.raises(UserError, match="label_column must name"):
            read(text)
        assert len(read(text, label_column="0").series) == 24


@pytest.mark.parametrize(
    ("readings", "last"),
    [
        (X, np.arange(24) % 2),
        (np.round(500 + 20 * X), np.arange(24) % 2),
        (np.round(5 + X), 100 + np.arange(24) % 3),
        (X, 70 + X[:, 0]),
    ],
)
def test_labels_in_the_last_column_of_a_table_with_no_header(read, readings, last):
    text = csv(pd.DataFrame(np.column_stack([readings, last])), header=False)
    with pytest.raises(UserError, match="labels seem to be in the last column"):
        read(text)
    found = read(text, label_column="last")
    np.testing.assert_array_equal([float(series.target) for series in found.series], last)
    text = csv(pd.DataFrame(np.column_stack([last, readings])), header=False)
    np.testing.assert_array_equal([float(series.target) for series in read(text).series], last)


def test_a_later_file_must_have_the_training_files_steps(read):
    known = expectation(read(csv(WIDE)))
    for lacking in ["t4", "t5"], ["t0"], ["t2"]:
        with pytest.raises(UserError, match=f"lacks the training file's column '{lacking[0]}'"):
            read(csv(WIDE.drop(columns=lacking)), expected=known)
    with pytest.raises(UserError, match="3 values in a row, not 6"):
        read("run,1,2,3\n", expected=data.Expectation(6, True))
    assert len(read(csv(WIDE.assign(t6=1.5)), expected=known).series[0].values) == 7


def test_the_width_of_a_row_settles_whether_it_has_a_target(read):
    known = data.Expectation(6, None, presumed_labelled=True)
    found = read(csv(pd.DataFrame(X), header=False), expected=known)
    assert not found.has_targets
    np.testing.assert_array_equal(found.series[0].values[:, 0], X[0])


SECONDS = np.array([0, 1, 2, 3, 4, 13]) * 86400.0
DAYS = pd.Timestamp("2024-01-30") + pd.to_timedelta(SECONDS, "s")


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.tz_localize("Europe/Berlin"),
        DAYS - DAYS[0],
        *map(DAYS.strftime, ["%Y%m%d", "%Y%m%d%H%M%S", "%d.%m.%Y", "%m/%d/%y %I:%M %p"]),
        *map(DAYS.strftime, ["%d-%b-%Y", "%Y/%m/%d %H:%M", "%G-W%V-%u", "%Y-%m-%dT%H:%M:%S,5"]),
    ],
    ids=lambda times: str(times[0]),
)
def test_dates_and_durations_become_seconds(read, times):
    found = read(csv(LONG.assign(time=list(times) * 24)), time_column="time")
    assert_is_clean(found)
    np.testing.assert_array_equal(found.series[0].times - found.series[0].times[0], SECONDS)


def test_dates_that_may_be_day_first_or_month_first_get_a_question(read):
    text = csv(LONG.assign(time=[f"3/{day}/2024 0:00" for day in range(1, 7)] * 24))
    with pytest.raises(UserError, match=r"line 2.*day-first or month-first.*time_format"):
        read(text, time_column="time")
    found = read(text, time_column="time", time_format="%m/%d/%Y %H:%M")
    assert np.diff(found.series[0].times).tolist() == [86400] * 5
    later = read(text, expected=expectation(found), time_column="time")
    assert later.fingerprint() == found.fingerprint()


def test_times_of_day_may_not_cross_midnight(read):
    text = "id,time,x,label\na,23:59:58,1,u\na,23:59:59,2,u\n"
    assert np.diff(read(text, time_column="time").series[0].times) == 1
    with pytest.raises(UserError, match="may cross midnight"):
        read(text + "a,00:00:00,3,u\n", time_column="time")


def test_a_later_files_times_must_be_in_the_same_unit(read):
    encoding = data.Encoding.fit(read(csv(LONG), time_column="time"))
    with pytest.raises(UserError, match="1e\\+03 times as far apart"):
        encoding.encode(read(csv(LONG.assign(time=1000 * LONG.time)), time_column="time"))


@pytest.mark.parametrize("words", [(False, True), ("FALSE", "TRUE")])
def test_booleans_are_0_and_1(read, words):
    column = [None, *(words[int(x > 0)] for x in LONG.x[1:])]
    found = read(csv(LONG.assign(x=column)), time_column="time")
    np.testing.assert_array_equal(found.series[0].values[:, 0], [np.nan, *(X[0, 1:] > 0)])


@pytest.mark.parametrize("gap", ";\t,")
def test_dots_that_may_mark_thousands_get_a_question(read, gap):
    text = "a;980;1.250;12.400\n".replace(";", gap)
    with pytest.raises(UserError, match=r"'1\.250' may have decimals or thousands"):
        read(text)
    assert read(text, decimal=",").series[0].values.ravel().tolist() == [980, 1250, 12400]
    assert read("a,1.250,12.400\n").series[0].values.ravel().tolist() == [1.25, 12.4]


def test_every_number_is_read_to_the_last_bit(read):
    x = np.random.default_rng(0).normal(size=(200, 20)) * 10.0 ** np.arange(-10, 10)
    for options in {}, {"sep": ";", "decimal": ","}:
        found = read(csv(pd.DataFrame(x).assign(label="a"), **options))
        np.testing.assert_array_equal([series.values[:, 0] for series in found.series], x)


@pytest.mark.parametrize(
    ("targets", "name", "is_clear"),
    [
        (range(18, 90), "label", False),
        (range(20, 35), "label", False),
        (range(72), "age", False),
        (range(0, 90, 6), "label", False),
        (range(0, 2001, 250), "label", False),
        (range(1, 61), "label", True),
        ([1, 2, 3, 4, 5, 6, 7, 12, 13, 16, 17, 24], "activity", True),
    ],
)
def test_many_whole_numbers_are_classes_only_if_they_look_like_codes(read, targets, name, is_clear):
    text = csv(pd.DataFrame({"t0": 0.5, name: list(targets) * 4}))
    if is_clear:
        assert len(read(text, label_column=name).labels) == len(targets)
    else:
        with pytest.raises(UserError, match=r"data\.target to 'class' or 'number'"):
            read(text, label_column=name)


def test_words_for_a_missing_value_as_labels(read):
    text = "id,t,x,label\na,0,1,u\na,1,2,NA\nb,0,1,NA\nb,1,2,v\n"
    for target in "auto", "class":
        assert read(text, time_column="t", target=target).labels == ["u", "v"]
    found = read("null,1,2\nreal,3,4\n", target="class")
    assert found.labels == ["null", "real"]
    later = read("null,1,2\nNA,1,2\n,1,2\n", expected=expectation(found), target="class")
    assert [series.target for series in later.series] == ["null", None, None]


def test_a_line_is_named_rightly_below_cells_of_several_lines(read):
    text = 'label,"a\nnote",t0\na,"one\ntwo",1\nb,,oops\n'
    with pytest.raises(UserError, match="line 5, column 't0': 'oops'"):
        read(text, ignore_columns="a*")


def test_escape_codes_stay_out_of_messages(read):
    with pytest.raises(UserError, match=r"columns: \\x1b\[2J, t0$"):
        read("\x1b[2J,t0\na,1\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", [("été", "hiver"), ("≥5", "<5"), ("ёж", "щи"), ("ß", "€")])
def test_labels_keep_their_letters_in_each_encoding(read, labels, encoding):
    raw = csv(WIDE.assign(label=np.repeat(labels, 12))).encode(encoding, "replace")
    expected = [label.encode(encoding, "replace").decode(encoding) for label in labels]
    assert set(read(raw, target="class").labels) == set(expected)


@pytest.mark.parametrize(
    ("frame", "name"),
    [
        (
            with_first(WIDE.set_axis([*"abcdef", "label"], axis=1), "store", 101 + WIDE.index),
            "store",
        ),
        (with_first(WIDE, "t9", 3 * WIDE.index + 7), "t9"),
        (LONG.assign(person=LONG.id + 100), "person"),
        (LONG.assign(subject_id=LONG.id // 4), "subject_id"),
        (LONG.assign(row=np.random.default_rng(0).permutation(300)[:144]), "row"),
    ],
)
def test_a_column_that_may_identify_a_row_or_a_series_gets_a_question(read, frame, name):
    layout = {"time_column": "time"} if "time" in frame else {}
    with pytest.raises(UserError, match=f"'{name}' may number the rows or the series"):
        read(csv(frame), **layout)
    assert_is_clean(read(csv(frame), ignore_columns=name, **layout))


def test_whole_numbers_that_are_readings_stay(read):
    counts = np.random.default_rng(0).permutation(10**5)[:144]
    frame = LONG.assign(X=counts, age=LONG.id // 4).rename(columns={"x": "y"})
    assert read(csv(frame), time_column="time").channel_names == ["age", "X", "y"]
    wide = pd.DataFrame(counts.reshape(24, 6)).add_prefix("t").assign(label=LABELS)
    assert len(read(csv(wide)).series[0].values) == 6


@pytest.mark.parametrize(
    "names", ["1h 2h 3h 9h 10h 11h", "Jan Feb Mar Apr May Jun", "c1_8 c1_9 c1_10 c1_11 c1_12 c1_13"]
)
def test_steps_that_a_pivot_has_sorted_as_text_are_put_in_order(read, names):
    frame = WIDE.set_axis([*names.split(), "label"], axis=1)
    assert_is_clean(read(csv(frame.sort_index(axis=1))))


@pytest.mark.parametrize("name", ["acc{}.{}", "s{}_202{}", "ch{}_100{}ms"])
def test_two_numbers_in_each_name_get_a_question(read, name):
    with pytest.raises(UserError, match="of one channel or of several"):
        read(named(*(name.format(channel, step) for step in range(3) for channel in (1, 2))))


@pytest.mark.parametrize(
    ("times", "gaps"),
    [
        ("20240131.0 20240201.0", [86400]),
        ("10:00:00 23:00:00", [46800]),
        ("23:00:00 25:00:00", [7200]),
        ("2023Q4 2024Q1", [92 * 86400]),
        ("Dec-23 Jan-24", [31 * 86400]),
        ("00:59.5 01:00.0", [0.5]),
        ("100001 100002 100003", [1, 1]),
        ("240130 240131 240201", "a date or a number"),
        ("24-01-13 24-01-14", "day-first"),
    ],
)
def test_other_spellings_of_time(read, times, gaps):
    text = "id,time,x,label\n" + "".join(f"a,{time},0.5,u\n" for time in times.split())
    if isinstance(gaps, str):
        with pytest.raises(UserError, match=f"{gaps}.*time_format"):
            read(text, time_column="time")
    else:
        assert np.diff(read(text, time_column="time").series[0].times).tolist() == gaps


def test_a_later_file_of_other_columns_or_with_an_index_is_refused(read):
    with pytest.raises(UserError, match="lacks the training file's column 't0'"):
        read(named(*"abcdef"), expected=expectation(read(csv(WIDE))))
    with pytest.raises(UserError, match="the labels count the rows"):
        read(pd.DataFrame(X).to_csv(header=False), expected=data.Expectation(6, None))


def test_a_usual_name_gives_way_to_a_role_that_is_given(read):
    text = csv(WIDE.assign(id=WIDE.index // 2))
    assert read(text, group_column="id").series[3].group == "1"
    assert read(text, ignore_columns="id").ignored == ["id"]
