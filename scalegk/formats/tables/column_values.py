"""Turn a column's cells into numbers, if all of them plainly are, and find which mark in them is the decimal one."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scalegk.formats.tables.text import GROUPED, NUMBER, MissingCodes, may_be_thousands, number
from scalegk.typedefs import Array, Floats, Texts

_TEXT_BYTES = 64  # of a Python string, beside its characters

# These search the distinct cells of a column all at once, in one text that has NUL before and after each.
_NO_NUMBER = re.compile(rf"\0(?!(?:{NUMBER.pattern})\0|\Z)", re.ASCII)
_DECIMAL = {mark: re.compile(rf"\0(?!{GROUPED.pattern}\0)[^\0]*?[{mark}]") for mark in ".,"}
_GROUPING = {mark: re.compile(rf"\0(?={GROUPED.pattern}\0)[^\0]*?[{mark}]") for mark in ".,"}
_HUNDREDS = re.compile(r"\0\d{3}\0")
_PADDED_OR_LONG = re.compile(r"\0(0\d+|\d{16,})(?=\0)")


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """A column, read with either mark as the decimal one.

    Attributes
    ----------
    values
        Floats with NaN for missing or, if a cell is no number, text with "".
    as_typed
        The cells as text, where numbers lose a difference between them.
    first_text
        The place of the first cell that is no number, if there is one.
    decimal, grouping
        The marks that some cell shows to be decimal, and those that in some cell could group thousands.
    has_hundreds
        Whether a cell has three digits and nothing else.
    text_bytes
        The memory that any text takes.
    """

    values: Array
    as_typed: Texts | None = None
    first_text: int | None = None
    decimal: Set[str] = frozenset()
    grouping: Set[str] = frozenset()
    has_hundreds: bool = False
    text_bytes: int = 0

    def doubtful_marks(self, separator: str, marks_of_table: Callable[[], Set[str]]) -> Set[str]:
        """Return the marks that may group thousands here, given those that are decimal in the whole table."""
        if not self.grouping:
            return self.grouping
        decimal_marks = self._decimal_marks(separator, marks_of_table)
        return {mark for mark in self.grouping if decimal_marks != {mark}}

    def _decimal_marks(self, separator: str, marks_of_table: Callable[[], Set[str]]) -> Set[str]:
        """Return the marks that the column may use as decimal."""
        if not separator:  # A workbook's numbers are numbers.
            return {"."}
        # 8.123 and 10.250 beside 987 are thousands more likely than not, whatever other columns hold.
        if not self.decimal and self.has_hundreds:
            return set()
        used = self.decimal | self.grouping
        certain = self.decimal or marks_of_table()
        if not certain:  # With no evidence, 1.234 is a decimal, and 1,234 is one only between semicolons.
            return {","} if separator == ";" and "," in used else {"."}
        if used == {"."} and "." in certain:
            return {"."}
        return certain


def parse_column(cells: list[str], missing: MissingCodes) -> ParsedColumn:
    """Read a column's tidied cells. Each different one is read once."""
    codes, distinct = _distinct_cells(cells, missing)
    is_given = distinct != ""
    given = distinct[is_given]
    joined = "\0".join(["", *given, ""]).replace("−", "-")
    text_bytes = len(joined) + _TEXT_BYTES * len(given) + 16 * len(cells)
    numbers = None if _NO_NUMBER.search(joined) else np.array(joined.replace(",", ".").split("\0")[1:-1], float)
    if numbers is None or len(numbers) != len(given) or not np.isfinite(numbers).all():
        first_text = cells.index(next(cell for cell in given if number(cell) is None))
        return ParsedColumn(distinct[codes], first_text=first_text, text_bytes=text_bytes)

    values = np.full(len(distinct), np.nan)
    values[is_given] = numbers
    keeps_text = _lose_a_difference(numbers, joined)
    marks = [mark for mark in ".," if mark in joined]
    return ParsedColumn(
        values[codes],
        distinct[codes] if keeps_text else None,
        decimal={mark for mark in marks if _DECIMAL[mark].search(joined)},
        grouping={mark for mark in marks if _GROUPING[mark].search(joined)},
        has_hundreds=bool(_HUNDREDS.search(joined)),
        text_bytes=text_bytes if keeps_text else 0,
    )


def with_doubtful_marks(cells: list[str], missing: MissingCodes, marks: Set[str]) -> tuple[Texts, int]:
    """Return a column as text, and the place of its first cell in which one of the `marks` could group thousands."""
    codes, distinct = _distinct_cells(cells, missing)
    return distinct[codes], cells.index(next(cell for cell in distinct if may_be_thousands(cell) and cell[-4] in marks))


def _distinct_cells(cells: list[str], missing: MissingCodes) -> tuple[Array, Texts]:
    """Return each cell's place among the different ones, and those, with "" for each that is missing."""
    codes, distinct = pd.factorize(np.array(cells, object))
    distinct[np.fromiter(map(missing.__contains__, distinct), bool, len(distinct))] = ""
    return codes, distinct


def _lose_a_difference(numbers: Floats, joined: str) -> bool:
    """Say whether numbers would merge or change the levels of a factor, as with 1.1 and 1.10, or with 007."""
    # Their bits are compared, since 0.0 and the -0.0 that rounding leaves keep their own labels.
    if len(pd.unique(numbers.view(np.int64))) < len(numbers):
        return True
    return any(cell[1] != f"{float(cell[1]):.0f}" for cell in _PADDED_OR_LONG.finditer(joined))
