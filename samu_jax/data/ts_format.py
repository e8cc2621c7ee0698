"""The `.ts` format of the UCR, UEA and TSER archives.

Header lines start with `@` and end at `@data`. Each later line is one series: channels separated
by colons, then its target. A channel is `value,value,...`, or `(time,value),...` with timestamps.
"""

import dataclasses
import datetime
import math
import re

import numpy as np

from samu_jax.data import targets
from samu_jax.data.fields import LARGEST, MISSING, quote
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import MOST_VALUES, Series, SeriesSet, match_label
from samu_jax.errors import UserError

_MISSING = {"?", "nan"}
_FEW_FRACTIONS = 4  # As doses may be, which are classes
_FLAGS = {"timestamps", "missing", "univariate", "equallength", "classlabel", "targetlabel"}
_TARGET_FLAGS = {"classlabel", "targetlabel"}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_PAIR = r"\(([^(),]*),([^(),]*)\)"
_PAIRS = re.compile(rf"\s*{_PAIR}\s*(?:,\s*{_PAIR}\s*)*")
_COLON_OR_PAIR = re.compile(r"\([^()]*\)|:")


class LineError(Exception):
    """A fault in the line being read."""


@dataclasses.dataclass
class _Header:
    flags: set[str] = dataclasses.field(default_factory=set)  # Those that are true
    labels: list[str] | None = None
    channels: int | None = None
    length: int | None = None
    denied: set[str] = dataclasses.field(default_factory=set)  # The flags that are false
    is_complete: bool = False

    @property
    def has_targets(self) -> bool:
        return bool(self.flags & _TARGET_FLAGS)


def read(source: str, text: str, layout: Layout, expected: Expectation | None) -> SeriesSet:
    """Raises a UserError with the source, the line and the cause, if the file is malformed."""
    data = parse(text, source, expected)
    if layout.labels_per == "step" and data.has_targets:
        raise UserError(f"{source}: a .ts file has one target for each series, and not each step")
    declared = "number" if data.labels is None else "class"
    if layout.target not in ("auto", declared):
        texts = [s._replace(target="" if s.target is None else str(s.target)) for s in data.series]
        return targets.with_targets(SeriesSet(source, texts, None), layout, expected)
    numbers = targets.as_numbers(set(data.labels or ()))
    if layout.target == "auto" and len(numbers) == len(data.labels or ()):
        fractions = sum(not value.is_integer() for value in numbers.values())
        if fractions > _FEW_FRACTIONS or targets.may_be_measurements(set(numbers.values())):
            raise UserError(  # sktime writes a regression's targets so.
                f"{source}: @classLabel lists {len(numbers)} numbers, which may be measurements; "
                "set config.data.target to 'class' or 'number'"
            )
    return data


def parse(text: str, source: str, expected: Expectation | None = None) -> SeriesSet:
    header, series = _Header(), []
    for number, line in enumerate(text.split("\n"), start=1):
        line = line.strip()
        if not line or line.startswith(("#", "%")):
            continue
        try:
            if header.is_complete:
                series.append(_read_series(line, number, header, expected))
            else:
                _read_header_line(line, header)
        except LineError as error:
            raise UserError(f"{source}, line {number}: {error}") from None
    if not series:
        lack = "no series after @data" if header.is_complete else "no @data line"
        raise UserError(f"{source}: the file has {lack}")
    return SeriesSet(source, series, header.labels)


def _read_header_line(line: str, header: _Header) -> None:
    if not line.startswith("@"):
        raise LineError(
            f"expected a .ts header line such as @data, or a # comment, but found {quote(line)}"
        )
    tag, *words = line.split()
    key = tag[1:].lower().replace("_", "")
    if key in _FLAGS:
        if not words or words[0].lower() not in ("true", "false"):
            raise LineError(f"{tag} must be followed by true or false")
        if words[0].lower() == "true":
            header.flags.add(key)
            if key == "classlabel":
                header.labels = _declared_labels(words[1:])
        else:
            header.denied.add(key)
    elif key in ("dimensions", "dimension"):
        header.channels = _count(tag, words)
    elif key == "serieslength":
        header.length = _count(tag, words)
    elif key == "data":
        if words:
            raise LineError("the series must start on the line after @data")
        if header.flags >= _TARGET_FLAGS or not (header.flags | header.denied) & _TARGET_FLAGS:
            raise LineError(
                "the header must have either '@classLabel true' with the labels, or "
                "'@targetLabel true'; or with no targets, '@classLabel false'"
            )
        if "univariate" in header.flags and (header.channels or 1) > 1:
            raise LineError(f"the header has '@univariate true' and {header.channels} dimensions")
        header.is_complete = True
    elif key != "problemname":
        raise LineError(f"{quote(tag)} is not a .ts header key")


def _declared_labels(labels: list[str]) -> list[str]:
    if not labels:
        raise LineError("'@classLabel true' must be followed by the labels")
    return list(dict.fromkeys(labels))


def _count(tag: str, words: list[str]) -> int:
    if len(words) != 1 or not words[0].isdecimal():
        raise LineError(f"{tag} must be followed by one whole number")
    return int(words[0])


def _read_series(line: str, number: int, header: _Header, expected: Expectation | None) -> Series:
    if line.startswith("@"):
        raise LineError(f"the header line {quote(line)} comes after @data")
    has_times = "timestamps" in header.flags
    if has_times:  # A time of day holds colons too.
        fields = _COLON_OR_PAIR.sub(lambda m: "\n" if m[0] == ":" else m[0], line).split("\n")
    elif line.startswith("("):
        raise LineError("the series has (time,value) pairs, but there is no '@timeStamps true'")
    else:
        fields = line.split(":")
    channels = [field.strip() for field in fields]
    target = channels.pop() if header.has_targets else None
    if not channels or (target == "" and not expected):
        raise LineError("expected the values, a colon and the target; is the line cut short?")
    # aeon and sktime end a line with a colon, even where no target follows.
    count = header.channels or (expected.channels if expected else None)
    if target is None and len(channels) > 1 and not channels[-1] and len(channels) != count:
        channels.pop()
    if (
        expected
        and str(target).lower() in MISSING
        and not match_label(str(target), header.labels or [])
    ):
        target = None

    header.channels = header.channels or (1 if "univariate" in header.flags else len(channels))
    if len(channels) != header.channels:
        raise LineError(
            f"expected {header.channels} channel(s) and {'a' if header.has_targets else 'no'} "
            f"target, separated by colons, but found {len(fields)} fields"
        )
    values, times = _timed_channels(channels) if has_times else (_plain_channels(channels), None)
    if len(values) == 0:
        raise LineError("the series has no values")
    if "equallength" in header.flags and not has_times:
        header.length = header.length or len(values)
        for length in (channel.count(",") + 1 for channel in channels if channel):
            if length != header.length:
                raise LineError(
                    f"found {length} values in a channel, but '@equalLength true' needs "
                    f"{header.length}"
                )
    return Series(values, times, target and _target(target, header.labels), number)


def _number(text: str) -> float:
    text = text.strip()
    if text.lower() in _MISSING:
        return math.nan
    if not _NUMBER.fullmatch(text):
        raise LineError(
            f"{quote(text)} is not a number; commas separate values, and ? marks a missing one"
        )
    if abs(value := float(text)) > LARGEST:
        raise LineError(f"{quote(text)} is too large for float32; ? marks a missing value")
    return value


def _plain_channels(channels: list[str]) -> np.ndarray:
    """Lines the channels up at their starts. The end of a shorter one is missing."""
    columns = [[_number(x) for x in channel.split(",")] if channel else [] for channel in channels]
    values = _blank(max(map(len, columns)), len(columns))
    for index, column in enumerate(columns):
        values[: len(column), index] = column
    return values


def _timed_channels(channels: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Lines the channels up on all their timestamps. A channel is missing at the others'."""
    columns: list[dict[float, float]] = []
    for channel in channels:
        if channel and not _PAIRS.fullmatch(channel):
            raise LineError(f"expected (time,value) pairs, but found {quote(channel)}")
        columns.append({})
        for stamp, value in re.findall(_PAIR, channel):
            time = _time(stamp.strip())
            if time in columns[-1]:
                raise LineError(f"the timestamp {quote(stamp)} occurs twice in one channel")
            columns[-1][time] = _number(value)
    times = np.array(sorted(set().union(*columns)))
    values = _blank(len(times), len(columns))
    for index, column in enumerate(columns):
        values[np.searchsorted(times, list(column)), index] = list(column.values())
    return values, times


def _blank(length: int, channels: int) -> np.ndarray:
    if length * channels > MOST_VALUES:
        raise LineError(f"the channels line up to more than the limit of {MOST_VALUES:,} values")
    return np.full((length, channels), np.nan)


def _time(stamp: str) -> float:
    if _NUMBER.fullmatch(stamp):
        return _number(stamp)
    try:
        moment = datetime.datetime.fromisoformat(stamp)
    except ValueError:
        raise LineError(
            f"the timestamp {quote(stamp)} is neither a number nor an ISO 8601 date, "
            "such as 2024-03-01 12:00:00"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _target(text: str, labels: list[str] | None) -> str | float:
    if labels is None:
        if math.isnan(value := _number(text)):
            raise LineError("the target is missing")
        return value
    if (label := match_label(text, labels)) is None:
        declared = quote(" ".join(labels))
        raise LineError(f"the label {quote(text)} is not among @classLabel's {declared}")
    return label
