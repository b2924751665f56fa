"""The text of a VCF, parsed a block of lines at a time.

A block has many calls, and few ways of spelling one. So NumPy finds the fields GT and DS and tells their spellings
apart, and each spelling is parsed once. No other field is looked at.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from scalegk.formats.genotypes import vcf_ending
from scalegk.formats.genotypes.call_writer import FILL, memory_budget
from scalegk.formats.genotypes.variant_writer import MOST_ALLELES, Variant
from scalegk.formats.genotypes.vcf_records import (
    FIXED_COLUMNS,
    MOST_PLOIDY,
    OpenVcf,
    Records,
    damaged,
    dosages_wanted,
    samples_in,
)
from scalegk.formats.genotypes.vcf_stream import VcfStream
from scalegk.runtime.machine import cpu_count
from scalegk.runtime.resources import active_runtime
from scalegk.typedefs import Array, Indexes

T = TypeVar("T")

_BLOCK_BYTES = 2**19  # The arrays of a block are many times its text, and should stay in the cache.
_MOST_THREADS = 4  # Beyond these, the one thread that reads and stores is the limit.
_THREAD_SHARE = 64  # A thread is started only for each so many blocks, or lines, that the budget would hold.
_LONGEST_FIELD = 2048
_WORD = 8
_MASK_OF_LENGTH = np.array([256**length - 1 for length in range(_WORD + 1)], "<u8")
_ROUND_POSITION = re.compile(r"\d(\.\d+)?e\+0\d")  # R writes 100000 as 1e+05.
_GENOTYPE = re.compile(rb"[/|]?(\d{1,3}|\.)([/|](\d{1,3}|\.))*")


def open_text_vcf(stream: VcfStream, dosages: bool | None) -> OpenVcf:
    """Read the header, and give the records as they are parsed."""
    line = stream.read_lines().removeprefix("\N{BYTE ORDER MARK}".encode())
    while line.startswith(b"##") or line.isspace():
        line = stream.read_lines()
    samples = samples_in(line, stream.path)
    first_line = next(filter(bytes.strip, iter(stream.read_lines, b"")), b"")
    first_fields = _fields_of(b"".join(first_line.split(b"\t", FIXED_COLUMNS)[8:9]))
    dosages = dosages_wanted(dosages, lacks_genotypes="GT" not in first_fields)
    return OpenVcf(samples, dosages, _parsed_blocks(stream, first_line, samples, dosages is not False))


def _parsed_blocks(
    stream: VcfStream, first_line: bytes, samples: list[str], with_dosages: bool
) -> Generator[Records, None, None]:
    """Yield the blocks in order, while other threads parse the next few."""
    affordable = memory_budget() // (_THREAD_SHARE * max(len(first_line), _BLOCK_BYTES))
    threads = max(min(active_runtime().threads or cpu_count(), affordable, _MOST_THREADS), 1)
    parsing: deque[Future[Records]] = deque()
    count = 0
    with ThreadPoolExecutor(threads) as pool:
        text = first_line + stream.read_lines(_BLOCK_BYTES)
        while text:
            first_record = count + 1
            count += text.count(b"\n")
            unended = text[text.rfind(b"\n") + 1 :]
            if unended.strip() and not unended.endswith(b"\r") and not stream.is_gzipped:
                vcf_ending.require_whole_last_line(stream.path, unended, count + 1, with_dosages)
            if not text.isspace():
                parsing.append(pool.submit(_parse, text, samples, with_dosages, stream.path, first_record))
            if len(parsing) > threads:
                yield parsing.popleft().result()
            text = stream.read_lines(_BLOCK_BYTES)
        while parsing:
            yield parsing.popleft().result()


class _RecordError(Exception):
    """A fault in the record at this `row` of a block."""

    def __init__(self, row: int, reason: str) -> None:
        self.row = row
        self.reason = reason


def _parse(text: bytes, samples: list[str], with_dosages: bool, path: Path, first_record: int) -> Records:
    """Parse whole lines, the first of which is the record with this number."""
    try:
        block = _Block(text, samples)
        has_dosages = with_dosages and any("DS" in fields for fields in block.fields)
        return Records(block.variants(), *block.genotypes(), block.dosages() if has_dosages else None)
    except _RecordError as error:
        raise damaged(path, first_record + error.row, error.reason) from None


class _Block:
    """Lines, and where their cells are.

    Attributes
    ----------
    text
        The lines, and then a word of padding.
    samples
        The ids of those that have the calls.
    ends
        Where each cell ends, (records, columns).
    fields
        The FORMAT of each record.
    """

    def __init__(self, text: bytes, samples: list[str]) -> None:
        self.samples = samples
        self.text, self.ends = _cells(text, FIXED_COLUMNS + len(samples))
        self.fields = [_fields_of(self.text[start + 1 : stop]) for start, stop in self.ends[:, 7:9].tolist()]

    def variants(self) -> list[Variant]:
        """Parse the first five columns."""
        starts = [0, *(self.ends[:-1, -1] + 1).tolist()]
        variants = []
        for row, (start, stop) in enumerate(zip(starts, self.ends[:, 4].tolist(), strict=True)):
            try:
                contig, position, name, reference, others = self.text[start:stop].decode().split("\t")
            except ValueError:
                raise _RecordError(row, "its first columns are not UTF-8 text") from None
            if not position.removeprefix("-").isdecimal() or len(position) > 18:
                if not _ROUND_POSITION.fullmatch(position) or not float(position).is_integer():
                    raise _RecordError(row, f"its POS is {position[:20]!r}, which is no whole number")
                position = f"{float(position):.0f}"
            alleles = [reference] if others == "." else [reference, *others.split(",")]
            variants.append(Variant(contig, int(position), "" if name == "." else name, alleles))
        return variants

    def genotypes(self) -> tuple[Array, Array]:
        """Return the allele indexes of GT, and whether it is phased."""
        codes, spellings = self._spellings("GT")
        calls = self._parsed("GT", _alleles, codes, spellings)
        table = np.full((len(calls), max(map(len, calls))), FILL, np.int8)
        for row, alleles in zip(table, calls, strict=True):
            row[: len(alleles)] = alleles
        is_phased = np.array([b"|" in spelling and b"/" not in spelling for spelling in spellings])
        return table.take(codes, axis=0), is_phased.take(codes)

    def dosages(self) -> Array:
        """Return the sum of DS over all alleles after the first."""
        codes, spellings = self._spellings("DS")
        with np.errstate(over="ignore"):
            return np.array(self._parsed("DS", _dosage, codes, spellings), np.float32).take(codes)

    def _parsed(self, field: str, parse: Callable[[bytes], T], codes: Indexes, spellings: list[bytes]) -> list[T]:
        """Parse each spelling. An error names the first call that has it."""
        values = []
        for code, spelling in enumerate(spellings):
            try:
                values.append(parse(spelling))
            except ValueError:
                row, column = np.argwhere(codes == code)[0].tolist()
                shown = spelling[:20].decode(errors="replace")
                raise _RecordError(row, f"the {field} of {self.samples[column]!r} cannot be {shown!r}") from None
        return values

    def _spellings(self, field: str) -> tuple[Indexes, list[bytes]]:
        """Return which spelling each call has in a field, and the spellings. A call without it has an empty one."""
        starts = self.ends[:, FIXED_COLUMNS - 1 : -1] + 1
        lengths = self.ends[:, FIXED_COLUMNS:] - starts
        self._refuse(lengths == 0, "is empty")
        if any(fields != [field] for fields in self.fields):
            places = np.array([fields.index(field) if field in fields else -1 for fields in self.fields])[:, None]
            colons = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord(":"))
            colons = np.append(colons, len(self.text))
            closing_colon = colons.searchsorted(starts) + places
            stops = np.minimum(colons.take(closing_colon, mode="clip"), starts + lengths)
            if places.any():
                starts = np.where(places > 0, colons.take(closing_colon - 1, mode="clip") + 1, starts)
                starts = np.where(places < 0, stops, np.minimum(starts, stops))
            lengths = stops - starts
        self._refuse(lengths > _LONGEST_FIELD, f"has a {field} of over {_LONGEST_FIELD:,} characters")
        codes, spellings = _distinct(self.text, starts.ravel(), lengths.ravel())
        return codes.reshape(starts.shape), spellings

    def _refuse(self, is_faulty: Array, fault: str) -> None:
        if is_faulty.any():
            row, column = np.argwhere(is_faulty)[0].tolist()
            raise _RecordError(row, f"the call of {self.samples[column]!r} {fault}")


def _cells(text: bytes, columns: int) -> tuple[bytes, Indexes]:
    """Return the padded text and the ends of its cells. Blank lines and spaces at the end of a line do not count."""
    ends = _ends_of_cells(text, columns) if text.endswith(b"\n") else None
    if ends is None or any(text[end - 1 : end].isspace() for end in ends[:, -1].tolist()):
        lines = [line.rstrip() for line in text.split(b"\n") if line.strip()]
        for row, line in enumerate(lines):
            if (found := line.count(b"\t") + 1) != columns:
                raise _RecordError(row, f"it has {found:,} columns, and the header has {columns:,}")
        text = b"\n".join([*lines, b""])
        ends = _ends_of_cells(text, columns)
    if ends is None:
        raise _RecordError(next(row for row, line in enumerate(lines) if min(line) < ord("\t")), "it is not text")
    return text + bytes(_WORD), ends


def _ends_of_cells(text: bytes, columns: int) -> Indexes | None:
    """Return the places of the tabs and line ends, (lines, columns), or None if the lines have other widths."""
    characters = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(characters <= ord("\n"))
    if len(ends) % columns or len(ends) // columns != np.count_nonzero(characters == ord("\n")):
        return None
    ends = ends.reshape(-1, columns)
    return ends if np.all(characters[ends[:, -1]] == ord("\n")) and characters.min() >= ord("\t") else None


def _distinct(text: bytes, starts: Indexes, lengths: Indexes) -> tuple[Indexes, list[bytes]]:
    """Return a code for each piece of the text, and the piece that each code stands for.

    The first eight bytes of a piece are compared as one number, and then the rest in the same way.
    """
    words: Array = np.ndarray(len(text) - _WORD + 1, "<u8", text, strides=1)
    codes, heads = pd.factorize(words[starts] & _MASK_OF_LENGTH.take(lengths, mode="clip"), size_hint=1024)
    spellings = heads.view(f"S{_WORD}").tolist()
    if lengths.max() <= _WORD:
        return codes, spellings
    longer = np.flatnonzero(lengths > _WORD)
    tail_codes, tails = _distinct(text, starts[longer] + _WORD, lengths[longer] - _WORD)
    tails.insert(0, b"")
    codes *= len(tails)
    codes[longer] += tail_codes + 1
    codes, pairs = pd.factorize(codes, size_hint=1024)
    return codes, [spellings[pair // len(tails)] + tails[pair % len(tails)] for pair in pairs.tolist()]


@lru_cache(maxsize=256)
def _fields_of(cell: bytes) -> list[str]:
    return cell.decode(errors="replace").split(":")


@lru_cache(maxsize=4096)
def _alleles(spelling: bytes) -> list[int]:
    """Parse a GT. Since VCF 4.4, it may start with a mark of its phase."""
    if spelling and not _GENOTYPE.fullmatch(spelling):
        raise ValueError
    alleles = [-1 if allele == b"." else int(allele) for allele in re.findall(rb"[^/|]+", spelling or b".")]
    if len(alleles) > MOST_PLOIDY:
        raise ValueError
    return [min(allele, MOST_ALLELES) for allele in alleles]


def _dosage(spelling: bytes) -> float:
    """Parse a DS, which has a number for each allele after the first. It is missing if the first of them is."""
    first, *others = (math.nan if part in (b"", b".") else float(part) for part in spelling.split(b","))
    return first if not others or math.isnan(first) else float(np.nansum(np.array([first, *others], np.float32)))
