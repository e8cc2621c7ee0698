"""Finds the separator, the header and the rows of a CSV or TSV file."""

import csv
import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Collection, Iterator
from typing import TextIO

from samu_jax.data import fields
from samu_jax.errors import UserError

# A comma comes late, since it also marks decimals in files that use one of the others.
_SEPARATORS = "\t;|, "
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
        lines = lines[len(lines) // 2 :]
        splitting = (
            separator
            for separator in _SEPARATORS
            if 2 * sum(_is_split(line, separator) for line in lines) > len(lines)
        )
        table = cls(source, open, next(splitting, ","))

        top = list(itertools.islice(table.rows(), _TOP))
        if not top:
            raise UserError(f"{source}: the file has no rows")
        widest = max(len(cells) for _, cells in top)
        wide = [cells for _, cells in top if 2 * len(cells) > widest]
        header = None
        for line, cells in top:
            # A label recurs in other rows, as a column's name or a title doesn't.
            once = set(cells).difference(*(other for other in wide if other != cells))
            if cells in wide:
                if _counts_up(cells) or any(cell.casefold() in names for cell in once):
                    return dataclasses.replace(table, header=cells, first_line=line + 1)
            elif len(cells) <= 3 and cells[0] in once and not fields.looks_like_number(cells[0]):
                continue  # A title, such as "Gait study, 2024"
            if _is_data(cells):
                return dataclasses.replace(table, header=header, first_line=line)
            header = cells if cells in wide else header
        raise UserError(f"{source}: found no header and no numbers in the first {_TOP} rows")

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


def _is_split(line: str, separator: str) -> bool:
    unquoted = "".join(line.strip().split('"')[::2])
    return separator in unquoted


def _is_data(cells: list[str]) -> bool:
    """A title may hold a number or two, but a row of data is mostly numbers."""
    rest = [cell for cell in cells[1:] if cell.lower() not in fields.MISSING]
    return 2 * sum(map(fields.looks_like_number, rest)) > len(rest)


def _counts_up(cells: list[str]) -> bool:
    """As pandas names columns by default."""
    named = cells[1:] if cells[0] == "" else cells
    return len(named) > 3 and named == [str(i) for i in range(len(named))]
