"""Tables and arrays, clean and as people really save them."""

import csv

import numpy as np
import pytest

from samu_jax import data
from samu_jax.data import series as series_module
from samu_jax.data import sources
from samu_jax.data.predictions import write_predictions
from samu_jax.errors import UserError

NAN = np.nan
UCR = "walk\t0.5\t1.25\t-2\nrun\t3\tNaN\t1000.5\nwalk\t1\t2\tNaN\n"
WIDE = "id,t0,t1,t2,label\na,0.5,1.25,-2,walk\nb,3,,1000.5,run\nc,1,2,,walk\n"
LONG = (
    "who,when,y,x,activity\n"
    "a,2,-2,9,walk\na,0,0.5,7,walk\na,1,1.25,8,\n"
    "b,0,3,7,run\nb,1,?,8,run\nb,2,1000.5,9,run\n"
    "c,0,1,7,walk\nc,1,2,8,walk\n"
)
STEPS = dict(series_column="who", time_column="when", label_column="activity")
VALUES = [[0.5, 1.25, -2], [3, NAN, 1000.5], [1, 2]]


def assert_is_the_clean_set(found):
    assert found.labels == ["run", "walk"]
    assert [series.target for series in found.series] == ["walk", "run", "walk"]
    for series, expected in zip(found.series, VALUES, strict=True):
        np.testing.assert_array_equal(series.values[:, -1], expected)


def each_cell(text, change, separator):
    rows = [line.replace("\t", ",").split(",") for line in text.splitlines()]
    return "\n".join(separator.join(map(change, row)) for row in rows)


HABITS = {
    "clean": lambda t: t,
    "semicolons": lambda t: each_cell(t, str, ";"),
    "bars and spaces": lambda t: each_cell(t, str, " | "),
    "decimal commas": lambda t: each_cell(t, lambda c: c.replace(".", ","), ";"),
    "quoted decimal commas": lambda t: each_cell(t, lambda c: f'"{c.replace(".", ",")}"', ","),
    "thousands": lambda t: each_cell(
        t, lambda c: c.replace(".", ",").replace("1000", "1.000"), ";"
    ),
    "byte-order mark and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "blank rows": lambda t: "\n,,,\n" + each_cell(t, str, ",").replace("\n", "\n\n,,,\n"),
    "a title": lambda t: "Gait study, spring 2024\nExported 1.2.2024\n\n" + t,
    "a title with a number": lambda t: "Gait study, 2024\n" + each_cell(t, str, ","),
    "Excel's hint": lambda t: "sep=;\n" + each_cell(t, str, ";"),
    "trailing separators": lambda t: each_cell(t, str, ",").replace("\n", ",,\n"),
    "Excel's Unicode text": lambda t: each_cell(t, str, "\t").encode("utf-16"),
    "Windows-1252": lambda t: f"Zoë's study\n{t}".encode("cp1252"),
    "every cell quoted": lambda t: each_cell(t, lambda c: f'"{c}"', ","),
    "a header in capitals": lambda t: t.replace("label", "LABEL").replace("who,when", "Who,WHEN"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_every_layout_gives_the_clean_result_however_it_is_saved(read, habit):
    for text, name, layout in [(UCR, "a.tsv", {}), (WIDE, "a.CSV", {}), (LONG, "a.csv", STEPS)]:
        assert_is_the_clean_set(read(HABITS[habit](text), name, **layout))


def test_steps_are_sorted_by_time_and_channels_by_name(read):
    found = read(LONG.replace("a,2,", "a,5,"), **STEPS)
    assert (found.channel_names, [s.name for s in found.series]) == (["x", "y"], ["a", "b", "c"])
    assert found.series[0].times.tolist() == [0, 1, 5]
    assert found.series[0].values[:, 0].tolist() == [7, 8, 9]
    other = read(LONG.replace(",x,", ",w,"), **STEPS)
    with pytest.raises(UserError, match="has the channels w, y, but the training data has x, y"):
        data.Encoding.fit(found).encode(other)


def test_numbered_columns_are_read_in_the_order_of_their_numbers(read):
    assert read("t1,t10,t2,label\n1,10,2,a\n").series[0].values.ravel().tolist() == [1, 2, 10]


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("label,0.05,0.1,0.15\na,3.5,1,2\n", {}),
        ("label,t-3,t-2,t-1\na,3.5,1,2\n", {}),
        ("label,-300,-200,-100\na,3.5,1,2\n", {}),
        ("Unnamed: 0,t0,t1,t2,label\n0,3.5,1,2,a\n", {}),
        ("# label t0 t1 t2\na 3.5 1 2\n", {}),
        ("# label,t0,t1,t2\na,3.5,1,2\n", {}),
        ("Sampling rate,100,50\nSubject,12\nlabel,t0,t1,t2\na,3.5,1,2\n", {}),
        ("Study 12 2024\na 3.5 1 2 ? ? ? ?\n", {}),
        ("a 3,5 1,0 2,0\n", {}),
        ("3.5,1,2,a\n", {"label_column": "last"}),
    ],
)
def test_other_peoples_tables(read, text, layout):
    (series,) = read(text, **layout).series
    assert (series.target, series.values.ravel().tolist()) == ("a", [3.5, 1, 2])


def test_a_first_series_is_not_taken_for_a_title_or_a_header(read):
    rest = "b,3,1,4,1,5,9,2\n" * 60
    assert len(read(f"a,1,2\n{rest}a,1,3\n").series) == 62
    assert len(read(f"b,1,2,3,4,5,6,7\n{rest}").series) == 61
    assert len(read(f"target,2,7,1,8,2,8,1\n{rest}").series) == 61


def test_a_later_file_is_read_as_the_training_file_was(read):
    known = data.Expectation(3, None, ["jan", "feb", "mar"], ",")
    (series,) = read("Feb;Jan;Mar\n2.000;1.250;3\n", expected=known).series
    assert series.values.ravel().tolist() == [1250, 2000, 3]
    with pytest.raises(UserError, match="'sample' doesn't look like a time step"):
        read("sample,jan,feb,mar\n101,1,2,3\n", expected=known)
    assert read("7,1,2\n", expected=data.Expectation(None, True)).labels == ["7"]


def test_pandas_index_and_ignored_columns_are_no_values(read):
    text = ",note,0,1,2,class\n0,x,0.5,1.25,-2,walk\n1,y,3,,1000.5,run\n2,z,1,2,,walk\n"
    assert_is_the_clean_set(read(text, ignore_columns="Note"))


@pytest.mark.parametrize(
    ("targets", "layout", "labels", "expected"),
    [
        (["1.0000000e+00", "-1", "1"], {}, ["-1", "1"], ["1", "-1", "1"]),
        (["1.1", "1.10"], {"target": "class"}, ["1.1", "1.10"], ["1.1", "1.10"]),
        (["01", "1", "NA"], {"target": "class"}, ["01", "1", "NA"], ["01", "1", "NA"]),
        (["target", "x", "target"], {}, ["target", "x"], ["target", "x", "target"]),
        (["\u00e9", "e\u0301"], {}, ["\u00e9"], ["\u00e9"] * 2),
        (["0.5", "2", "3"], {}, None, [0.5, 2, 3]),
        (["1", "2", "3"], {"target": "number"}, None, [1, 2, 3]),
        (["a", "A", "b"], {"label_case": "fold"}, ["a", "b"], ["a", "a", "b"]),
        (["a", "A", "b"], {"label_case": "keep"}, ["A", "a", "b"], ["a", "A", "b"]),
    ],
)
def test_labels_and_numeric_targets(read, targets, layout, labels, expected):
    found = read("".join(f"{target}\t1.5\t{i}.25\n" for i, target in enumerate(targets)), **layout)
    assert (found.labels, [series.target for series in found.series]) == (labels, expected)


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ("a;1,500;2,250\nb;3;4\n", {}, "line 1, column '2': '1,500' may have decimals or thous"),
        (
            "a;1,5;2\nb;3.5;4\n",
            {},
            "line 2, column '2': '3.5' does not have the file's decimal mark",
        ),
        ("label,a,b\nx,1,5,2,5\n", {}, "line 2: column 4 has values.*decimal comma"),
        ("a,1,2\nb,1,oops\n", {}, "line 2, column '3': 'oops' is not a number"),
        ("a,1,2\nb,1,inf\n", {}, "line 2.*: 'inf' is not a number"),
        ("a,1,2\nb,1,1e99\n", {}, "line 2.*: '1e99' is too large"),
        ("a,1,2\n,1,2\n", {}, "line 2: the label is missing"),
        ("a,1,2\nA,1,2\n", {}, "line 2: the labels 'a' and 'A' differ only in case"),
        ('a,1,2\n"b,1,2\nc,1,2\n', {}, "line 2: a quotation mark is not closed"),
        ("".join(f"{i},1,2\n" for i in range(30)), {}, "30 different labels.*data.target"),
        ("kind,t0,t1\na,1,2\n", {}, "label_column must name one of the columns: kind, t0, t1"),
        ("label,t,T\na,1,2\n", {}, "the column 't' twice"),
        (WIDE + "Total,4.5,3.25,998.5,\n", {}, "line 5 looks like a row of totals"),
        ("label,t0\n", {}, "a header but no rows"),
        ("\n\n", {}, "no rows"),
        (WIDE.encode("utf-16-le"), {}, "save it as UTF-8"),
        (UCR, {"label_column": "kind"}, "label_column is 'kind'.*has no header"),
        (LONG, STEPS | {"time_column": "t"}, "time_column is 't', but must name one of"),
        (LONG, STEPS | {"time_column": ""}, "line 3: .*second row.*time_column"),
        ("subject,time,x,label\n1,0,5,a\n", {}, "column 'time'.*time_column"),
        ("subject,t0,t1,t2,label\n7,1,5,2,a\n", {}, "'subject' doesn't look like a time step"),
        ("id,signal,,,label\na,1,5,2,a\n", {}, "column 3 has values, but no name"),
        (
            "Species,400,402,404,406\noak,3,1,4,1\n",
            {},
            "line 1 may be a header.*label_column to 'Species'",
        ),
        ("0.5,1.2,0.3,0\n0.1,0.2,0.9,1\n", {}, "labels seem to be in the last column"),
        ("0,1,2\nNA,1,2\n", {}, "line 2: the label is missing; if NA is a class"),
        ({"x": np.ones((2, 3)), "labels": [1, 2]}, {}, "array labels; name it y"),
        (LONG + "a,1,0,0,walk\n", STEPS, "line 10: 'a' had this time on line 4"),
        (LONG + "a,3,0,0,run\n", STEPS, "line 10: .*'run' here and 'walk' above"),
        (LONG + "a,01/02/2024,0,0,\n", STEPS, "line 10, column 'when'.*time_format"),
        ({"data": np.ones((2, 3))}, {}, "no array x"),
        ({"x": np.ones((2, 3))}, {}, "no labels"),
        ({"x": np.ones((2, 3)), "y": [1]}, {}, "one entry for each of the 2 series"),
        ({"x": np.ones((2, 3, 9)), "y": [1, 2]}, {}, "time_axis to 2"),
        ({"x": np.ones((2, 3)), "y": np.array([{}, {}])}, {}, "plain arrays"),
        ({"x": np.ones((2, 3)), "y": [1, 2], "lengths": [4, 1]}, {}, "from 1 to 3"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_fault_or_a_doubt_is_named(read, content, layout, message):
    with pytest.raises(UserError, match=message):
        read(content, **layout)


@pytest.mark.parametrize(("mark", "value"), [(",", 1.5), (".", 1500)])
def test_the_decimal_mark_can_be_given(read, mark, value):
    assert read("a;1,500;2\n", decimal=mark).series[0].values[0, 0] == value


def test_npz_in_each_of_its_forms(read):
    x, y = np.array([*VALUES[:2], [1, 2, NAN]]), ["walk", "run", "walk"]
    assert_is_the_clean_set(read({"X": x, "y": np.array(y, bytes)}))
    filled = np.where([[1], [1], [0]], x, [1, 2, 77])
    assert_is_the_clean_set(read({"x": filled[..., None], "y": y, "lengths": [3, 3, 2]}))
    assert_is_the_clean_set(read({"x": x[:, None], "y": y}, time_axis=2))


def test_a_later_file_may_have_no_labels(read):
    unknown, of_two = data.Expectation(None, None), data.Expectation(2, None)
    for content, name, expected in [
        ("id,t0,t1\na,1,2\n", "a.csv", unknown),
        ("label,t0,t1\n,1,2\n", "a.csv", unknown),
        ("label,t0,t1\n?,1,2\n", "a.csv", unknown),
        ("1\t2\n", "a.tsv", of_two),
        ("1\t2\n", "a.tsv", data.Expectation(None, False)),
        ("@classLabel false\n@data\n1,2\n", "a.ts", unknown),
        ({"x": [[1, 2]]}, "", unknown),
    ]:
        (series,) = read(content, name, expected).series
        assert (series.target, series.values.tolist()) == (None, [[1], [2]])
    assert read("7\t1\t2\n", "a.tsv", of_two).labels == ["7"]
    with pytest.raises(UserError, match="--nolabelled"):
        read("1\t2\n", "a.tsv", unknown)


def test_sizes_past_the_limits_are_refused_before_they_are_allocated(read, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(sources.MOST_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 2 GiB"):
        data.read_series(str(tmp_path / "huge.csv"))

    with pytest.raises(UserError, match="10001 x 60001"):  # Small, until it is padded.
        read("a" + ",1" * 60_000 + "\n" + "b,1,2\n" * 10_000)
    ragged = read(
        "@classLabel true a\n@data\n" + "1," * 59_999 + "1:a\n" + "1:a\n" * 10_000, "a.ts"
    )
    with pytest.raises(UserError, match=f"10001 x 60000 x 1.*{series_module.MOST_VALUES:,}"):
        data.Encoding.fit(ragged).encode(ragged)


def test_predictions_stay_text_in_a_spreadsheet(tmp_path):
    labels = ["=1+1", "@SUM(A1)", "-x", "+A1", "-1", "a;=b", "é"]
    write_predictions(tmp_path / "out.csv", {"prediction": labels, "p": [-0.5] * 7})
    text = (tmp_path / "out.csv").read_text("utf-8-sig")
    written = [row[0] for row in csv.reader(text.splitlines())][1:]
    assert written == ["'=1+1", "'@SUM(A1)", "'-x", "'+A1", "-1", "a;=b", "é"]
    assert '"a;=b",-0.5' in text
    with pytest.raises(FileExistsError):
        write_predictions(tmp_path / "out.csv", {"prediction": []})
