"""Finds the separator, the header and the rows of a CSV or TSV file."""

import csv
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from typing import TextIO

import numpy as np

from samu_jax.data import fields
from samu_jax.errors import UserError

_TOP = 50  # The lines in which the table must start

Row = tuple[int, list[str]]  # A line's number, and its cells less the blank ones at the end


@dataclasses.dataclass(frozen=True)
class Table:
    """It reads the file again for each pass, so that the text is never all in memory."""

    source: str
    open: Callable[[], TextIO]
    separator: str
    header: list[str] | None = None
    first_line: int = 1

    @classmethod
    def find(cls, source: str, open: Callable[[], TextIO], names: Collection[str]) -> "Table":
        """`names` are casefolded ones by which a header can be told from the data."""
        with open() as file:
            lines = list(itertools.islice(filter(str.strip, file), 2 * _TOP))
        # The last lines are the likeliest to be data, rather than titles.
        table = cls(source, open, _separator(lines[len(lines) // 2 :]))
        top = list(itertools.islice(table.rows(), _TOP))
        if not top:
            raise UserError(f"{source}: the file has no rows")

        def starting(line: int, header: list[str] | None) -> "Table":
            return dataclasses.replace(table, header=header, first_line=line)

        def could_be_header(cells: list[str]) -> bool:
            """A label recurs in other rows, as a column's name doesn't."""
            others = (other for _, other in top if other != cells)
            return not _is_data(cells) or (
                _rises(cells) and not any(other[0] == cells[0] for other in others)
            )

        widest = 0
        for line, cells in top:
            header = table._as_header(cells)
            is_named = any(cell.casefold() in names for cell in header)
            if is_named and len(cells) > widest and could_be_header(cells):
                return starting(line + 1, header)
            widest = max(widest, len(cells) if _is_data(cells) else 0)

        unknown_header = None
        for index, (line, cells) in enumerate(top):
            is_wide, below = 2 * len(cells) > widest, top[index + 1 : index + 4]
            is_unlike_the_rest = below and not any(_rises(other) for _, other in below)
            if not _is_data(cells):
                unknown_header = table._as_header(cells) if is_wide else unknown_header
            elif is_wide and _is_scale(cells) and could_be_header(cells) and is_unlike_the_rest:
                return starting(line + 1, cells)
            elif is_wide or not table._is_title(cells):
                return starting(line, unknown_header)
        raise UserError(f"{source}: found no header and no numbers in the first {_TOP} rows")

    def top(self) -> list[list[str]]:
        return [cells for _, cells in itertools.islice(self.rows(), _TOP)]

    def _as_header(self, cells: list[str]) -> list[str]:
        """NumPy starts a header with a hash and a space."""
        if self.separator == " " and cells[0] == "#":
            return cells[1:]
        return [cells[0].lstrip("# "), *cells[1:]]

    def _is_title(self, cells: list[str]) -> bool:
        """Such as "Gait study, 2024". A short series' label would recur further down."""
        if len(cells) > 3 or fields.looks_like_number(cells[0]):
            return False
        return not any(other[0] == cells[0] and other != cells for _, other in self.rows())

    def rows(self) -> Iterator[Row]:
        """Those that aren't blank, nor the header again."""
        with self.open() as file:
            reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True, strict=True)
            end = 0
            try:
                for row in reader:
                    line, end = end + 1, reader.line_num
                    if "\ufffd" in (text := "".join(row)) or "\0" in text:
                        raise csv.Error("this is not UTF-8 text; save the file as UTF-8")
                    if not text.isascii():  # An accent may be stored apart from its letter.
                        row = [unicodedata.normalize("NFC", cell) for cell in row]
                    cells = [cell.strip() for cell in row]
                    while cells and not cells[-1]:
                        cells.pop()
                    if cells and line >= self.first_line and cells != self.header:
                        yield line, cells
            except csv.Error as error:
                raise UserError(f"{self.source}, line {end + 1}: {error}") from None


def _separator(lines: list[str]) -> str:
    unquoted = ["".join(line.strip().split('"')[::2]) for line in lines]
    for separator in "\t;|":
        if 2 * sum(separator in line for line in unquoted) > len(lines):
            return separator
    # A comma between numbers that spaces keep apart is a decimal mark.
    spaced = [line.split()[1:] for line in unquoted if ", " not in line]
    count = sum(len(cells) > 1 and all(map(fields.looks_like_number, cells)) for cells in spaced)
    has_commas = 2 * sum("," in line for line in unquoted) > len(lines)
    return "," if has_commas and 2 * count <= len(lines) else " "


def _is_data(cells: list[str]) -> bool:
    """A title may hold a number or two, but a row of data is mostly numbers."""
    rest = [cell for cell in cells[1:] if cell.lower() not in fields.MISSING]
    return 2 * sum(map(fields.looks_like_number, rest)) > len(rest)


def _gaps(cells: list[str]) -> np.ndarray:
    plain = [cell.replace(",", ".") for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    return np.diff(np.array(plain, float))


def _rises(cells: list[str]) -> bool:
    """Or falls, as the numbers in a header do."""
    return abs(np.sign(gaps := _gaps(cells)).sum()) == len(gaps) > 0


def _is_scale(cells: list[str]) -> bool:
    """Evenly spaced numbers, such as times, wavelengths or pandas' default names."""
    return len(gaps := _gaps(cells)) > 2 and _rises(cells) and np.allclose(gaps, gaps[0])
