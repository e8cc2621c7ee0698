"""Decides whether a column of text holds class labels or numbers to regress on."""

import contextlib
import dataclasses

from samu_jax.data import fields
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet, match_label
from samu_jax.errors import UserError

_FEW_CLASSES, _SOME_CLASSES = 10, 20
_NEVER_CLASSES = {"", "?", "nan"}
_CLASSY = {"", "first", "last", "label", "class"}  # Names of a column that don't hint at a quantity


def with_targets(data: SeriesSet, layout: Layout, expected: Expectation | None) -> SeriesSet:
    """Takes series whose targets are still text. In a later file, some may have none."""
    if not data.has_targets:
        return data

    def is_blank(text: str) -> bool:
        """NA or null may be a class, but only on the user's word or the training data's."""
        if expected:
            return text.lower() in fields.MISSING and not match_label(text, expected.labels or [])
        blanks = _NEVER_CLASSES if layout.target == "class" else fields.MISSING - {"none"}
        return text.lower() in blanks

    texts = [str(series.target) for series in data.series]
    blanks = set(filter(is_blank, set(texts)))
    if blanks and not expected:
        series = next(series for series in data.series if series.target in blanks)
        advice = f"; if {series.target} is a class, set config.data.target to 'class'"
        is_word = str(series.target).lower() not in _NEVER_CLASSES
        raise UserError(f"{data.place_of(series)}: the label is missing{advice * is_word}")
    numbers = as_numbers(set(texts), data.decimal)
    kind = layout.target
    if kind == "auto":
        kind = _kind(
            data.source, texts, numbers, may_be_codes=layout.label_column.casefold() in _CLASSY
        )
    spellings: dict[str, str] = {}

    def target(series: Series) -> str | float | None:
        if (text := str(series.target)) in blanks:
            return None
        if kind == "number":
            if text not in numbers:
                place = data.place_of(series)
                raise UserError(f"{place}: the target {fields.quote(text)} is not a number")
            return numbers[text]
        # 1, 1.0 and 1e0 are one class, but neither 01 and 1, nor 1.1 and 1.10.
        if text in numbers and numbers[text].is_integer() and not text.isdecimal():
            return f"{numbers[text]:.15g}"
        first = spellings.setdefault(text.casefold(), text)
        if first != text and layout.label_case == "auto":
            raise UserError(
                f"{data.place_of(series)}: the labels {first!r} and {text!r} differ only in case; "
                "set config.data.label_case to 'fold' for one class, or 'keep' for two"
            )
        return text if layout.label_case == "keep" else first

    done = [series._replace(target=target(series)) for series in data.series]
    found = {str(series.target) for series in done if series.target is not None}
    labels = sorted(found, key=lambda label: (label.casefold(), label))
    return dataclasses.replace(
        data, series=done, labels=labels if kind == "class" and labels else None
    )


def as_numbers(texts: set[str], mark: str = ".") -> dict[str, float]:
    """Of those texts that are numbers."""
    numbers = {}
    for text in filter(fields.looks_like_number, texts):
        with contextlib.suppress(fields.CellError):
            numbers[text] = fields.number(text, mark)
    return numbers


def may_be_measurements(values: set[float], may_be_codes: bool = True) -> bool:
    """As ages or counts are. The codes of many classes start from 0 or 1, and skip none."""
    if len(values) <= _FEW_CLASSES:
        return False
    are_whole = all(value.is_integer() for value in values)
    if len(values) <= _SOME_CLASSES:
        return not are_whole or min(values) > 1
    is_run = min(values) in (0, 1) and max(values) - min(values) == len(values) - 1
    return not (may_be_codes and are_whole and is_run)


def _kind(source: str, texts: list[str], numbers: dict[str, float], may_be_codes: bool) -> str:
    distinct = set(texts)
    are_numbers = 2 * len(numbers) > len(distinct)
    if are_numbers and not all(value.is_integer() for value in numbers.values()):
        return "number"
    if len(distinct) > max(_SOME_CLASSES, len(texts) / 2) or (
        are_numbers and may_be_measurements(set(numbers.values()), may_be_codes)
    ):
        raise UserError(
            f"{source}: {len(texts)} series have {len(distinct)} different labels. If that column "
            "is right, set config.data.target to 'class' or 'number'"
        )
    return "class"
