"""Text files, and the cells in them: missing values, numbers, and text that a spreadsheet would run."""

import gzip
import io
import math
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import IO

from scalegk.errors import InputError

MISSING = frozenset({"", ".", "NA", "na", "NaN", "nan", "NAN", "N/A", "n/a", "#N/A"})
NUMBER = re.compile(r"[+-]?(\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_HEAD_BYTES = 2**22  # that show the encoding
_ID_NAME = re.compile(r"(sample|animal|individual|line|genotype|entry|accession)?[ _.]?(i?id|gid)?|taxa", re.IGNORECASE)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open text as a stream. It may be in UTF-8, UTF-16 or Windows-1252, and is gzipped if its name says so."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file, io.BufferedReader(file, _HEAD_BYTES) as buffered:
            yield io.TextIOWrapper(buffered, encoding_of(buffered.peek()), newline="")
    except UnicodeError:
        raise not_text_error(path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def encoding_of(head: bytes) -> str:
    """Return the encoding of a file that starts with these bytes.

    A table has too few words to show its language, so no other script's code page is on offer.
    """
    import chardet

    encoding = chardet.detect(head, max_bytes=_HEAD_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return "utf-8" if encoding["encoding"] in (None, "ascii") else str(encoding["encoding"])


def not_text_error(path: Path) -> InputError:
    """Return the error for bytes that cannot be decoded."""
    return InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252 throughout. Save it again as 'CSV UTF-8'.")


def number(cell: str) -> tuple[float, str] | None:
    """Return the finite number in a cell and its decimal mark ("" if it has none), or None for text."""
    cell = cell.replace("−", "-")
    match = NUMBER.fullmatch(cell)
    if match is None:
        return None
    value = float(cell.replace(",", "."))
    if not math.isfinite(value):
        return None
    return value, match[2] or match[3] or ""


def is_mostly_numbers(cells: Iterable[str]) -> bool:
    """Say whether most of the different cells are numbers."""
    distinct = set(cells)
    return 2 * len(list(filter(number, distinct))) > len(distinct)


def may_be_thousands(cell: str) -> bool:
    """Say whether the mark could as well group digits, as in 1,234."""
    return cell[-4:-3] in (".", ",") and GROUPED.fullmatch(cell.replace("−", "-")) is not None


class MissingCodes:
    """The usual spellings of a missing value, and the user's own. A code -9 also covers -9.0.

    Attributes
    ----------
    given
        The user's codes, as text.
    numbers
        Those of them that are numbers.
    """

    def __init__(self, codes: Iterable[object] | str | float | None) -> None:
        if codes is None:
            codes = []
        elif isinstance(codes, str) or not isinstance(codes, Iterable):
            codes = [codes]
        self.given = [str(code).strip() for code in codes]
        self._texts = MISSING.union(self.given)
        self.numbers = {parsed[0] for parsed in map(number, self.given) if parsed}

    def of_column(self, name: str) -> "MissingCodes":
        """Return the codes that hold in one column. A code such as ``weight=0`` holds in that column alone."""
        codes = list(self.given)
        for text in self.given:
            column, _, code = text.rpartition("=")
            if column.casefold() == name.casefold():
                codes.append(code)
        return MissingCodes(codes)

    def __contains__(self, cell: str) -> bool:
        if cell in self._texts:
            return True
        if not self.numbers:
            return False
        parsed = number(cell)
        return parsed is not None and parsed[0] in self.numbers


def tidy(text: str) -> str:
    """Strip text of surrounding spaces, and give one spelling to accents and spaces that look the same."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()


def tidy_all(texts: list[str]) -> list[str]:
    """Return each text as `tidy` does, but several times faster if all are ASCII."""
    return list(map(str.strip if all(map(str.isascii, texts)) else tidy, texts))


def plain_cells(cells: list[str]) -> list[str]:
    """Return cells tidied, and without the apostrophes of `protect`."""
    cells = tidy_all(cells)
    return list(map(unprotect, cells)) if "'" in "".join(cells) else cells


def names_ids(name: str) -> bool:
    """Say whether a column's name suggests that it holds ids."""
    return bool(name and _ID_NAME.fullmatch(name))


def names_totals(label: str) -> bool:
    """Say whether a row's label is one that people give to the sums or means under a table."""
    return label.casefold().rstrip(":s") in ("total", "grand total", "sum", "mean", "average")


def loose(name: str) -> str:
    """Return what is left of an id after a spreadsheet or a typist. Near misses give the same."""
    return name.casefold().lstrip("0").removesuffix(".0")


def spelt_alike(labels: Iterable[str]) -> list[list[str]]:
    """Return each set of labels that differ only in case, spaces or a closing full stop.

    A space between two digits does count.
    """
    spellings: dict[str, list[str]] = {}
    for label in sorted(set(labels)):
        words = unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split()
        plain = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))
        spellings.setdefault(plain, []).append(label)
    return [alike for alike in spellings.values() if len(alike) > 1]


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return "'" + text if _FORMULA.match(text) and number(text) is None else text


def any_formula(texts: Iterable[str]) -> bool:
    """Say whether `protect` may change any of some texts."""
    return any(map(_FORMULA.match, texts))


def unprotect(cell: str) -> str:
    """Undo `protect`."""
    return cell[1:] if cell.startswith("'") and protect(cell[1:]) == cell else cell


def require_same_letters(listed: Iterable[str], known: Collection[str], source: str) -> None:
    """Stop if no accented id of a table is `known`, although one differs from a known id only in those letters."""
    accented = list(filterfalse(str.isascii, listed))
    if not accented or not set(accented).isdisjoint(known):
        return
    by_plain_letters = {_BEYOND_ASCII.sub("?", name): name for name in filterfalse(str.isascii, known)}
    for name in accented:
        if twin := by_plain_letters.get(_BEYOND_ASCII.sub("?", name)):
            raise InputError(
                f"No id with an accent in {source} is in the genotypes: it has {name!r} where they have {twin!r}. One "
                "of the two may be in another encoding, such as Mac Roman. Save it again as 'CSV UTF-8'."
            )


def near_misses(names: Sequence[str], known: Iterable[str]) -> list[str]:
    """Return each of the `names` that is loosely one of the `known`, as "name ~ known"."""
    similar = {loose(name): name for name in known} if names else {}
    return [f"{name} ~ {similar[loose(name)]}" for name in names if loose(name) in similar]
