"""Decides whether a column of text holds class labels or numbers to regress on."""

import contextlib
import dataclasses
import math

from samu_jax.data import fields
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet
from samu_jax.errors import UserError

_FEW_CLASSES = 20
_BLANKS = fields.MISSING - {"na", "none"}


def with_targets(data: SeriesSet, layout: Layout, expected: Expectation | None) -> SeriesSet:
    """Takes series whose targets are still text."""
    if not data.has_targets:
        return data
    texts = [str(series.target) for series in data.series]
    # NA may be a class, but only on the user's word or the training data's.
    blanks = _BLANKS if layout.target == "class" else _BLANKS | {"na"}
    is_blank = [text.lower() in blanks for text in texts]
    if expected and (all if expected.labelled else any)(is_blank):  # Labels are still to come.
        return dataclasses.replace(data, series=[s._replace(target=None) for s in data.series])
    if any(is_blank):
        series = data.series[is_blank.index(True)]
        advice = "; if NA is a class, set config.data.target to 'class'"
        raise UserError(
            f"{data.place_of(series)}: the label is missing"
            + advice * (str(series.target).lower() == "na")
        )
    numbers = {}
    for text in set(texts):
        with contextlib.suppress(fields.LineError):
            if not math.isnan(value := fields.number(text, data.decimal)):
                numbers[text] = value

    kind = _kind(data.source, texts, numbers) if layout.target == "auto" else layout.target
    spellings: dict[str, str] = {}

    def target(series: Series) -> str | float:
        text, place = str(series.target), data.place_of(series)
        if kind == "number":
            if text not in numbers:
                raise UserError(f"{place}: the target {fields.quote(text)} is not a number")
            return numbers[text]
        # 1, 1.0 and 1e0 are one class, but neither 01 and 1, nor 1.1 and 1.10.
        if text in numbers and numbers[text].is_integer() and not text.isdecimal():
            return f"{numbers[text]:.15g}"
        first = spellings.setdefault(text.casefold(), text)
        if first != text and layout.label_case == "auto":
            raise UserError(
                f"{place}: the labels {first!r} and {text!r} differ only in case; set "
                "config.data.label_case to 'fold' for one class, or 'keep' for two"
            )
        return text if layout.label_case == "keep" else first

    done = [series._replace(target=target(series)) for series in data.series]
    if kind == "number":
        return dataclasses.replace(data, series=done)
    labels = sorted({str(s.target) for s in done}, key=lambda label: (label.casefold(), label))
    return dataclasses.replace(data, series=done, labels=labels)


def _kind(source: str, texts: list[str], numbers: dict[str, float]) -> str:
    distinct = set(texts)
    if not all(value.is_integer() for value in numbers.values()):
        if 2 * len(numbers) > len(distinct):
            return "number"
    elif len(distinct) > max(_FEW_CLASSES, len(texts) / 2):
        raise UserError(
            f"{source}: {len(texts)} series have {len(distinct)} different labels. If that column "
            "is right, set config.data.target to 'class' or 'number'"
        )
    return "class"
