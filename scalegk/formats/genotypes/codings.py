"""What the numbers in a table of dosages mean."""

from typing import Any

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.genotypes import dart
from scalegk.formats.genotypes.cells import Cells
from scalegk.formats.genotypes.chunkwise import Span
from scalegk.typedefs import Array

_FEWEST = 10  # samples and markers from which the shares of the values say anything


def limits(coding: str, ploidy: int) -> tuple[float, float]:
    """Return the least and the greatest value of a coding."""
    if coding == dart.CODING and ploidy != 2:
        raise InputError(f"DArT's codes are of diploids, and the ploidy is {ploidy}.")
    ranges = {"012": (0, ploidy), "-101": (-ploidy / 2, ploidy / 2), "01": (0, 1), dart.CODING: (0, 2)}
    return ranges[coding]


def to_dosages(values: Any, coding: str, ploidy: int) -> Any:
    """Turn values that lie within the coding's limits into allele counts, in place where that can be done."""
    if coding == dart.CODING:
        return dart.dosages(values)
    least, most = limits(coding, ploidy)
    if least:
        values -= least
    if most - least != ploidy:
        values *= ploidy / (most - least)
    return values


def is_uncertain(coding: str, span: Span, shape: tuple[int, ...]) -> bool:
    """Say whether a guessed coding could be wrong for candidates.

    A few may show only 0 and 1, or too little to say what −1 is.
    """
    return coding == "01" or (coding == "-101" and min(shape) < _FEWEST and span.low == -1)


def guess_coding(cells: Cells, span: Span, ploidy: int) -> str:
    """Return the coding that the range of the values shows, or raise an error where it could mislead."""
    is_centred = span.low <= -ploidy / 4 and span.high <= ploidy / 2
    if not is_centred:
        return "01" if span.high <= 1 else "012"
    if span.low != -1 or min(cells.values.shape) < _FEWEST:
        return "-101"
    values = cells.probed()[0].values
    if _minus_one_may_be_missing(values, ploidy):
        raise InputError(
            f"In {cells.path.name}, {np.mean(values == -1):.1%} of the values are -1, and they do not fall as a "
            "homozygote would. If -1 is a missing call, give --missing-call -1. If the calls are centred, give "
            "--coding -101."
        )
    return "-101"


def _minus_one_may_be_missing(values: Array, ploidy: int) -> bool:
    """Say whether −1, which is the least value, could be a missing call among others that start at 0.

    Under the coding -101, 0 is the heterozygote. It is then either rare, as in inbred lines, or the commoner the more
    there are of the rarer homozygote, and it is never most of the calls.
    """
    is_minus_one = values == -1
    if np.any((values < 0) & ~is_minus_one):
        return False
    is_zero = values == 0
    minus_ones = is_minus_one.sum()
    zeros = is_zero.sum()
    positives = np.sum(values > 0)
    if ploidy > 2 or np.any(values % 1 > 0) or zeros > 1.5 * (minus_ones + positives):
        return True
    if zeros <= minus_ones or minus_ones >= 0.6 * positives:
        return False
    # Which axis has the markers may still be open, so either may show it.
    for axis in (0, 1):
        share_of_zeros = is_zero.sum(axis) / np.maximum(np.sum(values >= 0, axis), 1)
        counts = is_minus_one.sum(axis)
        if counts.std() and share_of_zeros.std() and np.corrcoef(counts, share_of_zeros)[0, 1] > 0.5:
            return False
    return True
