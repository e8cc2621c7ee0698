import numpy as np
import pytest

from samu_jax import data
from samu_jax.errors import UserError

CLEAN = """\
# Two series.
@problemName Tiny
@timeStamps false
@univariate false
@dimensions 2
@equalLength false
@classLabel true Walk Run
@data
1,2.5,-3e2:4,?,6:Run
7:8:Walk
"""
TIMED = "@timeStamps true\n@targetLabel true\n@data\n"


@pytest.fixture
def read(tmp_path):
    def read(content, expected=None, **layout):
        path = tmp_path / "tiny.ts"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return data.read_series(str(path), data.Layout(**layout), expected)

    return read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", " \n\n"), id="blank lines"),
        pytest.param(CLEAN.rstrip(), id="no last newline"),
        pytest.param(CLEAN.replace(",", " , ").replace(":", " : "), id="spaces"),
        pytest.param(
            CLEAN.replace("@data", "@DATA").replace("Label true", "label True"), id="case"
        ),
        pytest.param(CLEAN.replace(":Run", ":run"), id="label case"),
        pytest.param(CLEAN.replace("?", "NaN"), id="nan"),
        pytest.param(("% Müller\x85\n" + CLEAN).encode("latin-1"), id="latin-1 comment"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param("# a\u2028b\x0cc\n" + CLEAN, id="separators in a comment"),
    ],
)
def test_a_file_as_people_save_it(read, content):
    found = read(content)
    assert found.labels == ["Walk", "Run"]
    assert [series.target for series in found.series] == ["Run", "Walk"]
    np.testing.assert_array_equal(found.series[0].values, [[1, 4], [2.5, np.nan], [-300, 6]])
    np.testing.assert_array_equal(found.series[1].values, [[7, 8]])
    assert found.fingerprint() == read(CLEAN).fingerprint()


def test_channels_of_unequal_lengths_line_up_at_their_starts(read):
    (series,) = read("@targetLabel true\n@data\n1,2,3:4::0.5").series
    np.testing.assert_array_equal(series.values.T, [[1, 2, 3], [4, np.nan, np.nan], [np.nan] * 3])
    assert series.target == 0.5


def test_channels_line_up_on_their_timestamps(read):
    (series,) = read(TIMED + "(5,2), (0,1):(2,3),(5,?):9").series
    np.testing.assert_array_equal(series.times, [0, 2, 5])
    np.testing.assert_array_equal(series.values.T, [[1, np.nan, 2], [np.nan, 3, np.nan]])


def test_dates_become_seconds(read):
    stamps = "2024-02-29", "2024-02-29 00:01:30", "2024-02-29T02:00:00+01:00"
    (series,) = read(TIMED + ",".join(f"({stamp},1)" for stamp in stamps) + ":9").series
    np.testing.assert_array_equal(series.times - series.times[0], [0, 90, 3600])


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN.replace("2.5", "two"), 9, "'two' is not a number"),
        (CLEAN.replace("2.5", ""), 9, "'' is not a number"),
        (CLEAN.replace("2.5", "inf"), 9, "'inf' is not a number"),
        (CLEAN.replace("2.5", "2_5"), 9, "'2_5' is not a number"),
        (CLEAN.replace("2.5", "1e39"), 9, "'1e39' is too large"),
        (CLEAN.replace("variate false", "variate true"), 8, "'@univariate true' and 2"),
        (CLEAN.replace("1,2.5,", "1;2,5;"), 9, "commas separate values"),
        (CLEAN.replace("7:8:", "7:"), 10, "expected 2 channel"),
        (CLEAN.replace("7:8:Walk", "7,8"), 10, "cut short"),
        (CLEAN.replace("7:8:", "::"), 10, "no values"),
        (CLEAN.replace(":Walk", ":Swim"), 10, "'Swim' is not among"),
        (CLEAN.replace("Length false", "Length true"), 10, "found 1 values.*needs 3"),
        (CLEAN.replace("@dimensions 2", "@dimensions two"), 5, "whole number"),
        (CLEAN.replace("@dimensions", "@dimentions"), 5, "not a .ts header key"),
        (CLEAN.replace("Stamps false", "Stamps no"), 3, "true or false"),
        (CLEAN.replace("true Walk Run", "true"), 7, "followed by the labels"),
        (CLEAN.replace("true Walk Run", "false"), 9, "2 channel.s. and no target"),
        (CLEAN.replace("@classLabel true Walk Run", ""), 8, "@targetLabel true"),
        (CLEAN.replace("@data\n", ""), 8, "such as @data"),
        (CLEAN + CLEAN, 12, "comes after @data"),
        (CLEAN.replace("7:8", "(0,7):(0,8)"), 10, "no '@timeStamps true'"),
        (TIMED + "1,2:9", 4, r"expected \(time,value\) pairs"),
        (TIMED + "(0,1),(0,2):9", 4, "occurs twice"),
        (TIMED + "(01/02/2024,1):9", 4, "ISO 8601"),
        (TIMED + "(0,1):?", 4, "target is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_reported_by_file_line_and_cause(read, content, line, cause):
    with pytest.raises(UserError, match=rf"tiny\.ts, line {line}: .*{cause}"):
        read(content)


@pytest.mark.parametrize(("content", "cause"), [("", "no @data"), (TIMED, "no series")])
def test_a_file_with_no_series(read, content, cause):
    with pytest.raises(UserError, match=rf"tiny\.ts: .*{cause}"):
        read(content)


def test_the_target_setting_overrides_the_header_and_measurements_get_a_question(read):
    masses = [0.25 + 0.5 * i for i in range(12)]
    text = f"@classLabel true {' '.join(map(str, masses))}\n@data\n"
    text += "".join(f"1,2:{mass}\n" for mass in masses)
    found = read(text, target="number")
    assert (found.labels, [series.target for series in found.series]) == (None, masses)
    assert len(read(text, target="class").labels) == 12
    with pytest.raises(UserError, match=r"12 numbers.*data\.target"):
        read(text)
    assert read("@targetLabel true\n@data\n1:2\n3:1.0\n", target="class").labels == ["1", "2"]


@pytest.mark.parametrize("header", ["@classLabel false", "@targetLabel false\n@dimensions 2"])
def test_a_colon_after_the_last_channel_is_no_channel(read, header):
    expected = data.Expectation(None, None, channels=2)
    found = read(f"{header}\n@data\n1,2:3,4:\n5,6:\n", expected)
    np.testing.assert_array_equal(found.series[0].values, [[1, 3], [2, 4]])
    np.testing.assert_array_equal(found.series[1].values, [[5, np.nan], [6, np.nan]])


def test_a_later_file_may_lack_some_labels(read):
    found = read("@classLabel true a\n@data\n1:a\n2:?\n3:\n", data.Expectation(None, None))
    assert [series.target for series in found.series] == ["a", None, None]


def test_the_bundled_vowels_are_as_published():
    train, test = (data.read_series(f"bundled:JapaneseVowels_{x}.ts") for x in ("TRAIN", "TEST"))
    assert (len(train.series), len(test.series), train.channels, len(train.labels)) == (
        270,
        370,
        12,
        9,
    )
    lengths = [len(series.values) for series in train.series + test.series]
    assert (min(lengths), max(lengths)) == (7, 29)
