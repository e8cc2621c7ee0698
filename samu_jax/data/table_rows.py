"""Finds where a table starts, and has pandas parse its rows."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from samu_jax.data import fields
from samu_jax.data.series import check_size
from samu_jax.errors import UserError

_TOP = 50  # The rows in which the table must start
_MISSING = [*(f(x) for x in fields.MISSING for f in (str.lower, str.upper, str.title)), "NaN"]
_EXACT = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}
_STRIP = np.frompyfunc(str.strip, 1, 1)
_OPEN_QUOTE = re.compile(rb'(?m)^(\d+)[^"\n]*(?:"[^"\n]*"[^"\n]*)*"[^"\n]*$')


class Table:
    def __init__(self, source: str, text: str, names: Collection[str], label_is_last: bool) -> None:
        """`names` are casefolded ones by which a header can be told from the data."""
        lines = text.split("\n")
        self.source, self.separator = source, (gap := _separator(lines))
        ends, top = _top_rows(source, lines, gap)
        start, has_header = _start(top, names, text)
        self.header = _names(top[start], top[start + 1 :]) if has_header else None
        repeated = lines[ends[start] - 1] if has_header else None  # As in files that were joined
        first = 1 + [0, *ends][start + has_header]
        rows = {
            number: line.rstrip(f"{gap} ")
            for number, line in enumerate(lines[first - 1 :], first)
            if line != repeated and line.strip(f'{gap}", ')
        }
        if not rows:
            raise UserError(f"{source}: the file has a header but no rows")
        if label_is_last and not has_header:  # Rows may be ragged, so it moves to the front.
            last = re.compile(rf'^(.*?)[{gap}] *("[^"]*"|[^"{gap}]*)$')
            rows = {number: last.sub(rf"\2{gap}\1", row) for number, row in rows.items()}
        self.top_width = max(map(len, top[start:]))
        sizes = (len(x.split()) if gap == " " else x.count(gap) + 1 for x in rows.values())
        self.width = max(max(sizes), len(self.header or ()))
        check_size(source, len(rows), self.width)
        numbered = (f"{number}{gap}{row}" for number, row in rows.items())
        self._body = "\n".join([gap.join(map(str, range(1 + self.width))), *numbered, ""]).encode()

    def texts(self, columns: Iterable[int], count: int | None = None) -> np.ndarray:
        """These columns, from 0, of the first `count` rows or of all. Column -1 is the line."""
        return _STRIP(self._read(columns, object, na_filter=False, nrows=count))

    def numbers(self, columns: Iterable[int], mark: str) -> np.ndarray:
        """Raises a ValueError if these columns have more than plain numbers and missing values."""
        return self._read(columns, float, decimal=mark, na_values=_MISSING, keep_default_na=False)

    def _read(self, columns: Iterable[int], dtype: type, **options: Any) -> np.ndarray:
        used, order = np.unique(np.add(list(columns), 1), return_inverse=True)
        options |= dict(sep=self.separator, skipinitialspace=True, **_EXACT)
        try:
            frame = pd.read_csv(io.BytesIO(self._body), usecols=used, dtype=dtype, **options)
            return frame.to_numpy(dtype)[:, order]
        except pd.errors.ParserError:
            line = "".join(f", line {int(x)}" for x in _OPEN_QUOTE.findall(self._body)[:1])
            raise UserError(f"{self.source}{line}: a quotation mark is not closed") from None


def is_monotonic(cells: Iterable) -> bool:
    """As the numbers in a header are."""
    numbers = pd.to_numeric([str(cell).replace(",", ".") for cell in cells], errors="coerce")
    return abs(np.sign(gaps := np.diff(numbers[~np.isnan(numbers)])).sum()) == len(gaps) > 0


def _separator(lines: list[str]) -> str:
    """pandas would go by one line, which may be a title, and take a decimal comma for it."""
    lines = list(itertools.islice(filter(str.strip, lines), 2 * _TOP))
    unquoted = [re.sub('"[^"]*"', "", line.strip()) for line in lines[len(lines) // 2 :]]
    # A comma between numbers that spaces keep apart is a decimal mark.
    spaced = sum(len(x.split()) > 2 and ", " not in x and _is_data(x.split()) for x in unquoted)
    gaps = "\t;|" if 2 * spaced > len(unquoted) else "\t;|,"
    return next((g for g in gaps if 2 * sum(g in x for x in unquoted) > len(unquoted)), " ")


def _top_rows(source: str, lines: list[str], gap: str) -> tuple[list[int], list[list[str]]]:
    """The first rows that aren't blank, less their last blank cells, and the lines they end on."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=gap, skipinitialspace=True)
    rows = ("\0".join(map(str.strip, row)).rstrip("\0") for row in reader)
    try:
        top = dict(itertools.islice(((reader.line_num, row) for row in rows if row), _TOP))
    except csv.Error as error:
        raise UserError(f"{source}, line {reader.line_num}: {error}") from None
    if not top:
        raise UserError(f"{source}: the file has no rows")
    return list(top), [row.split("\0") for row in top.values()]


def _start(rows: list[list[str]], names: Collection[str], text: str) -> tuple[int, bool]:
    """Which row is the header or else the first series, below any titles; and if it is a header."""
    data = [cells for cells in rows if _is_data(cells)]
    width, widest_above = max(map(len, data or rows)), 0
    firsts = collections.Counter(cells[0] for cells in set(map(tuple, rows)))
    for index, cells in enumerate(rows):
        named = {cell.lstrip("# ").casefold() for cell in cells}.intersection(names)
        is_clear = any(not x.isdecimal() and x not in ("target", "first", "last") for x in named)
        # A label recurs in other rows, as a column's name doesn't.
        is_alone = named and firsts[cells[0]] == 1 and (is_clear or is_monotonic(cells[1:]))
        is_wide = len(cells) > max(widest_above, width // 4)
        if named and is_wide and (is_alone or not _is_data(cells)):
            return index, True
        widest_above = max(widest_above, len(cells) * _is_data(cells))

    header = None
    for index, cells in enumerate(rows):
        is_wide, counted = 2 * len(cells) > width, cells[not cells[0] :]
        if not _is_data(cells):
            header = index if is_wide and (data or header is None) else header
        elif len(cells) > 3 and counted == list(map(str, range(len(counted)))):  # pandas' names
            return index, not any(map(is_monotonic, rows[index + 1 :][:2]))
        elif is_wide or len(cells) > 3 or text.count(cells[0]) > 1:  # Unlike "Gait study, 2024"
            return (index, False) if header is None else (header, True)
    return header or 0, True


def _is_data(cells: list[str]) -> bool:
    """A title may hold a number or two, but a row of data is mostly numbers."""
    rest = [cell.lower() for cell in cells[1:_TOP] if cell.lower() not in fields.MISSING]
    return 2 * sum(fields.looks_like_number(x) or x in fields.BOOLEANS for x in rest) > len(rest)


def _names(cells: list[str], rows: list[list[str]]) -> list[str]:
    """NumPy starts a header with a hash, and R leaves out the name of its row names."""
    names = cells[cells[0] == "#" and len(cells) > max(map(len, rows), default=0) :]
    if names[0] == "X" and "x" in names and all(row[0].isdecimal() for row in rows):
        return ["", *names[1:]]  # R's name for a nameless column, which differs by case alone
    row_names = {row[0] for row in rows if len(row) == len(names) + 1}
    return [""] * (len(row_names) == len(rows) > 1) + [names[0].lstrip("# "), *names[1:]]
