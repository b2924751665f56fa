"""How cells spell calls: as numbers or in letters. Either way, a block of cells becomes an array.

Few cells differ, so each spelling is read once. What a call in letters means can depend on its marker, and is settled
at the end, by `letter_calls`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd

from scalegk.errors import InputError
from scalegk.formats.genotypes.cell_blocks import CellBlock
from scalegk.formats.tables.text import MISSING, MissingCodes, number
from scalegk.typedefs import Array

_NO_CALL = re.compile(
    r"[-?*]+|NO[ _]?(CALL|AMP)(_1)?|OTV(_1)?|ZEROCN|UNCALLABLE|UNUSED|UNDETERMINED|UNKNOWN|INVALID|MISSING"
    r"|FAIL(ED)?|BAD|DUPE|NTC|SHORT|OVER|EMPTY|U"
)
_PART = r"(?:[ACGT]+|[ABCDGINTX?.0+-]{1,12}|[A-F]{2}|[EFHKMRSWY]|[0-9]{1,3}|INS|DEL)"
_LETTERS = re.compile(rf"{_PART}(?:[/:]{_PART}){{0,11}}")
_BETWEEN_ALLELES = re.compile(r"\s*[/|:\s]\s*")
_SCORE = re.compile(r"(?<=[A-Z-])\|([.,]?\d[\d.,]*|NAN)$")  # GenomeStudio's matrix may have AB|0.8312.
_NAMES_AN_ALLELE = re.compile(r"[^-+?./:NX0]|0/0")
_NUMBERED_ALLELES = ("11", "12", "21", "22")
_STRING_OF_CALLS = re.compile(r"[01259]{3,}|(?:[012]\.\d+?){2,}")
_IS_IN_NUMBER = np.isin(np.arange(256), list(b"\x000123456789.,+-eE"))
_LONGEST_NUMBER = 32
_MOST_REMEMBERED = 200_000
_MOST_SPELLINGS = 2**15

Placer = Callable[[int, int], str]
"""Says where the cell in a row and a column of a block is."""


def is_call(cell: str) -> bool:
    """Say whether a cell could hold a call in any spelling. Long sequences and large numbers are likelier names."""
    parsed = number(cell)
    if parsed is not None:
        return abs(parsed[0]) < 10 or cell in _NUMBERED_ALLELES
    return cell in MISSING or (len(cell) < 24 and _plain_spelling(cell) is not None)


def is_string_of_calls(cell: str) -> bool:
    """Say whether a cell holds dosages with nothing between them, as BLUPF90 takes them."""
    return _STRING_OF_CALLS.fullmatch(cell[:200].rstrip(".")) is not None


def are_letters(cells: Iterable[str], missing: MissingCodes) -> bool:
    """Say whether more of the cells that are not missing are calls in letters than numbers."""
    balance = 0
    for cell, count in pd.Series(list(cells), dtype=object).value_counts().head(1000).items():
        if cell in missing:
            continue
        if number(cell) is not None and cell not in _NUMBERED_ALLELES:
            balance -= count * (cell.strip("0") != "")  # Among letters, 0 and 00 are missing.
        elif _NAMES_AN_ALLELE.search(_plain_spelling(cell) or ""):
            balance += count
    return balance > 0


def _plain_spelling(cell: str, has_gaps: bool = False) -> str | None:
    """Return a call in capitals, "" if it is missing, or None if it is no call.

    Alleles that were apart are joined by ":" if "-" is a deletion among them, and otherwise by "/".
    """
    text = _SCORE.sub("", cell.strip().upper())
    if text in ("-", "--"):  # These are calls at a marker that lists a deletion.
        return text
    if _NO_CALL.fullmatch(text):
        return ""
    joiner = ":" if has_gaps or ":" in text else "/"
    spelling = joiner.join(sorted(_BETWEEN_ALLELES.split(text)))
    return spelling if _LETTERS.fullmatch(spelling) else None


class Spelling(ABC):
    """A way to turn cells into values.

    Attributes
    ----------
    missing
        The texts that mean a missing call.
    """

    no_call: float
    """The value of a missing call."""

    def __init__(self, missing: MissingCodes) -> None:
        self.missing = missing

    def values(self, block: CellBlock, place: Placer, pairs: bool = False) -> Array:
        """Return the value of each cell or, with `pairs`, of each two cells that hold an allele each."""
        texts, places = block.spellings()
        if pairs:
            joint = places[:, ::2] * len(texts) + places[:, 1::2]
            places, distinct = pd.factorize(joint.ravel())
            places = places.reshape(joint.shape)
            texts = [self._joined(texts[k // len(texts)], texts[k % len(texts)]) for k in distinct.tolist()]
        try:
            return self._of_texts(texts).take(places)
        except KeyError as error:
            (text,) = error.args
            row, column = np.argwhere(places == texts.index(text))[0].tolist()
            cell = text.decode().strip()
            fault = self.fault(cell if len(cell) < 40 else f"{cell[:37]}...")
            raise InputError(f"{place(row, column * (1 + pairs))}: {fault}") from None

    def _joined(self, first: bytes, second: bytes) -> bytes:
        is_missing = any(allele.decode().strip() in self.missing for allele in (first, second))
        return b"" if is_missing else first + b"/" + second

    @abstractmethod
    def _of_texts(self, texts: list[bytes]) -> Array:
        """Return the value of each text, or raise `KeyError` with one that is no call."""

    @abstractmethod
    def fault(self, cell: str) -> str:
        """Say that a cell is no call, and what would help."""

    @abstractmethod
    def comparable(self, values: Array) -> Array:
        """Return numbers that are equal where calls are the same, with NaN for missing ones."""


class Numbers(Spelling):
    """Calls that are numbers. They stay as they are written, in single precision if that loses nothing."""

    no_call = np.nan

    def _of_texts(self, texts: list[bytes]) -> Array:
        values = self._of_plain_texts(texts)
        for k in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = texts[k].decode().strip()
            parsed = (np.nan, "") if cell in self.missing else number(cell)
            if parsed is None:
                raise KeyError(texts[k])
            values[k] = parsed[0]
        codes = [parsed[0] for parsed in map(number, self.missing.given) if parsed]
        values[np.isin(values, codes)] = np.nan
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        return single if np.array_equal(single, values, equal_nan=True) else values

    @staticmethod
    def _of_plain_texts(texts: list[bytes]) -> Array:
        """Convert at once the texts that have only the characters of a number, and give NaN for the others."""
        cells = np.array(list(map(bytes.strip, texts)), f"S{_LONGEST_NUMBER}")
        characters = cells.view(np.uint8).reshape(len(cells), -1)
        characters[characters == ord(",")] = ord(".")
        has_digit = np.any(characters - np.uint8(ord("0")) < 10, axis=1)
        is_plain = has_digit & _IS_IN_NUMBER[characters].all(axis=1) & (characters[:, -1] == 0)
        values = np.full(len(cells), np.nan)
        try:
            values[is_plain] = cells[is_plain].astype(float)
        except ValueError:
            values[:] = np.nan
        return values

    def fault(self, cell: str) -> str:
        return (
            f"{cell!r} is not a dosage. Correct it, name it as a code for a missing call (--missing-call), or delete "
            "the column if it holds no calls."
        )

    def comparable(self, values: Array) -> Array:
        return values


class Letters(Spelling):
    """Calls that name alleles, such as AG, A/G, R, H or AAAB. The value of each is the number of its spelling.

    Parameters
    ----------
    missing
        The texts that mean a missing call.
    has_gaps
        Whether "-" beside a separator is a deletion, and not a missing allele. Beside a colon it always is.
    aliases
        The spellings that some whole numbers, or other codes, stand for.

    Attributes
    ----------
    spellings
        The number of each plain spelling so far. That of a missing call, "", is 0.
    as_written
        For each number, the first cell that had it.
    """

    no_call = 0

    def __init__(self, missing: MissingCodes, has_gaps: bool = False, aliases: Mapping[str, str] | None = None) -> None:
        super().__init__(missing)
        self.spellings = {"": 0}
        self.as_written = [""]
        self._has_gaps = has_gaps
        self._aliases = aliases or {}
        self._number_of = _Remembered(self._number)

    def _number(self, text: bytes) -> int:
        cell = text.decode().strip()
        parsed = number(cell)
        meant = self._aliases.get(f"{parsed[0]:g}" if parsed else cell, cell)
        spelling = "" if cell in self.missing else _plain_spelling(meant, self._has_gaps)
        if spelling is None:
            raise KeyError(text)
        if spelling not in self.spellings:
            if len(self.spellings) == _MOST_SPELLINGS:
                raise InputError(f"The table has over {_MOST_SPELLINGS:,} different calls. Give such variants as VCF.")
            self.spellings[spelling] = len(self.spellings)
            self.as_written.append(cell)
        return self.spellings[spelling]

    def _of_texts(self, texts: list[bytes]) -> Array:
        numbers = np.fromiter(map(self._number_of.__getitem__, texts), np.uint16, len(texts))
        return numbers.astype(np.min_scalar_type(len(self.spellings)))

    def fault(self, cell: str) -> str:
        remedy = "Correct it, or name it as a code for a missing call (--missing-call)"
        return f"{cell!r} is no call such as A, R, AG or A/G. {remedy}."

    def comparable(self, values: Array) -> Array:
        first_numbers: dict[str, int] = {}
        numbers = np.full(len(self.spellings), np.nan)
        for spelling, k in self.spellings.items():
            is_missing = not spelling or (":" not in spelling and set(spelling) <= set("-/NX?.0"))
            if not is_missing and spelling != "NC":
                letters = spelling if ":" in spelling else "".join(sorted(spelling.replace("/", "")))
                numbers[k] = first_numbers.setdefault(letters, k)
        return numbers[values]


class _Remembered(dict[bytes, int]):
    """The results of a function, as many as are worth keeping. One that is kept costs no Python code."""

    def __init__(self, function: Callable[[bytes], int]) -> None:
        self.function = function

    def __missing__(self, text: bytes) -> int:
        result = self.function(text)
        if len(self) < _MOST_REMEMBERED:
            self[text] = result
        return result
