"""Decides whether a column of text holds class labels or numbers to regress on."""

import contextlib
import dataclasses
import math

import numpy as np

from samu_jax.data import fields
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet, match_label
from samu_jax.errors import UserError

_FEW_CLASSES, _SOME_CLASSES = 10, 20
_NEVER_CLASSES = {"", "?", "nan"}
_CLASSY = {"", "first", "last", "label", "class"}  # Names of a column that don't hint at a quantity


def with_targets(data: SeriesSet, layout: Layout, expected: Expectation | None) -> SeriesSet:
    """Takes series whose targets are still as the file has them: each a text, or an array."""
    if not data.has_targets:
        return data
    raw = [series.target for series in data.series]
    cells = np.concatenate(raw, axis=None) if np.ndim(raw[0]) else np.array(raw, object)
    ends = np.cumsum([np.size(target) for target in raw])
    if data.target_names:
        if layout.target == "class":
            raise UserError(f"{data.source} has several targets, which must be numbers")
        layout = dataclasses.replace(layout, target="number")

    labels = None
    if not _are_plain_numbers(cells, layout):
        distinct, firsts, codes = np.unique(
            cells.astype(str), return_index=True, return_inverse=True
        )
        owners = np.searchsorted(ends, firsts, "right")
        places = {str(distinct[i]): data.series[owners[i]] for i in np.argsort(firsts)}
        meanings, labels = _meanings(data, places, len(cells), layout, expected)
        cells = np.array([meanings[text] for text in distinct], object if labels else float)[codes]

    def finished(series: Series, target: np.ndarray) -> Series:
        if np.equal(target, None).all() if labels else np.isnan(target).all():
            return series._replace(target=None)
        if not np.ndim(series.target):
            return series._replace(target=target.item())
        return series._replace(target=target if labels else target.reshape(series.target.shape))

    done = list(map(finished, data.series, np.split(cells, ends[:-1])))
    return dataclasses.replace(data, series=done, labels=labels)


def _are_plain_numbers(cells: np.ndarray, layout: Layout) -> bool:
    """An array of fractions needn't be turned into text and back."""
    if cells.dtype.kind != "f" or layout.target == "class" or layout.unlabelled not in ("auto", ""):
        return False
    return not (np.abs(cells) > fields.LARGEST).any() and bool((cells % 1 > 0).any())


def _meanings(
    data: SeriesSet,
    places: dict[str, Series],
    count: int,
    layout: Layout,
    expected: Expectation | None,
) -> tuple[dict[str, str | float | None], list[str] | None]:
    """What each text stands for, and any classes. `places` has the first series with each."""
    numbers = as_numbers(set(places), data.decimal)
    marker = as_numbers({layout.unlabelled}).get(layout.unlabelled, math.nan)

    def is_marked(text: str) -> bool:
        return layout.unlabelled != "auto" and (
            text == layout.unlabelled or numbers.get(text) == marker
        )

    def is_blank(text: str) -> bool:
        """NA or null may be a class, but only on the user's word or the training data's."""
        if expected:
            return text.lower() in fields.MISSING and not match_label(text, expected.labels or [])
        blanks = _NEVER_CLASSES if layout.target == "class" else fields.MISSING - {"none"}
        return text.lower() in blanks

    blanks = [text for text in places if is_marked(text) or is_blank(text)]
    if blanks and not (expected or data.per_step or data.target_names):
        advice = f"; if {blanks[0]} is a class, set config.data.target to 'class'"
        advice *= blanks[0].lower() not in _NEVER_CLASSES
        raise UserError(f"{data.place_of(places[blanks[0]])}: the label is missing{advice}")
    meanings: dict[str, str | float | None] = dict.fromkeys(blanks)
    texts = [text for text in places if text not in meanings]
    numbers = {text: numbers[text] for text in texts if text in numbers}
    kind = _kind(data, texts, count, numbers, layout) if layout.target == "auto" else layout.target
    least = min(numbers, key=numbers.__getitem__, default="")
    is_unsure = data.per_step and kind == "class" and layout.unlabelled == "auto" and not expected
    if is_unsure and numbers.get(least, 0) < 0:
        raise UserError(
            f"{data.source}: if {least} marks a step with no label, set config.data.unlabelled "
            "to it; if it is a class, to ''"
        )

    spellings: dict[str, str] = {}
    for text in texts:
        first, place = spellings.setdefault(text.casefold(), text), data.place_of(places[text])
        if kind == "number":
            if text not in numbers:
                raise UserError(f"{place}: the target {fields.quote(text)} is not a number")
            meanings[text] = numbers[text]
        # 1, 1.0 and 1e0 are one class, but neither 01 and 1, nor 1.1 and 1.10.
        elif text in numbers and numbers[text].is_integer() and not text.isdecimal():
            meanings[text] = f"{numbers[text]:.15g}"
        elif first != text and layout.label_case == "auto":
            raise UserError(
                f"{place}: the labels {first!r} and {text!r} differ only in case; "
                "set config.data.label_case to 'fold' for one class, or 'keep' for two"
            )
        else:
            meanings[text] = text if layout.label_case == "keep" else first
    labels = {label for label in meanings.values() if isinstance(label, str)}
    return meanings, sorted(labels, key=lambda label: (label.casefold(), label)) or None


def as_numbers(texts: set[str], mark: str = ".") -> dict[str, float]:
    """Of those texts that are numbers."""
    numbers = {}
    for text in filter(fields.looks_like_number, texts):
        with contextlib.suppress(fields.CellError):
            numbers[text] = fields.number(text, mark)
    return numbers


def may_be_measurements(values: set[float], may_be_codes: bool = True) -> bool:
    """As ages or counts are. The codes of many classes start from 0 or 1, and skip none."""
    spacing = (max(values, default=0) - min(values, default=0)) / max(len(values), 1)
    if len(values) <= _FEW_CLASSES:
        return len(values) > 6 and spacing > 10
    are_whole = all(value.is_integer() for value in values)
    if len(values) <= _SOME_CLASSES:
        return not are_whole or min(values) > 1 or spacing > 3
    is_run = min(values) in (0, 1) and max(values) - min(values) == len(values) - 1
    return not (may_be_codes and are_whole and is_run)


def _kind(
    data: SeriesSet, texts: list[str], count: int, numbers: dict[str, float], layout: Layout
) -> str:
    are_numbers = 2 * len(numbers) > len(texts)
    if are_numbers and not all(value.is_integer() for value in numbers.values()):
        return "number"
    may_be_codes = layout.label_column.casefold() in _CLASSY
    if len(texts) > max(_SOME_CLASSES, count / 2) or (
        are_numbers and may_be_measurements(set(numbers.values()), may_be_codes)
    ):
        raise UserError(
            f"{data.source}: {count} {'steps' if data.per_step else 'series'} have {len(texts)} "
            "different labels. If they are right, set config.data.target to 'class' or 'number'"
        )
    return "class"
