"""Statistics that stand among the calls of a table, such as call rates, and must not pass for samples or markers."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress, count

import numpy as np

from scalegk.typedefs import Array, Flags

# Both patterns are matched to a `bare_name`.
_SURE = re.compile(
    r"(?!(miss|diversity)$)(snp|marker|locus|site|sample|mean|avg|average|obs|observed|exp|expected|n|no|num|number|f|frac|fraction|prop"
    r"|proportion|pct|percent|percentage|minor|major|ref|alt|effect)*(of)?"
    r"(call(rate|freq|frequency)|(genotyping|missing|error)rate|miss(ing)?(ness|data|calls|freq)?|nocalls?|maf"
    r"|(allele)?freq(uency)?(of)?([ab]{1,2}|[12]|ref|alt|hets?|hom(ref|snp|alt))?|(he|ho)(tero|mo)zyg(osity|ous|otes?)"
    r"|het(rate|freq|excess)|(gene)?diversity|polymorphi(c|sm)informationcontent|hwep?(val(ue)?)?|pval(ue)?"
    r"|(gentrain|gc|info|quality|imputation)(score|r2)|(read)?depth|coverage|reproducibility|repavg|avgpic"
    r"|pic(ref|snp|value)|oneratio(ref|snp)?|avgcount(ref|snp)|inbreeding(coefficient)?|concordance)"
    r"(pct|percent|percentage)?|(grand)?totals?|remarks?|comments?|notes?"
)
_LIKELY = re.compile(
    r"pic|hets?|h[eo]|hobs|hexp|[aemr]?af|[mr]?ac|an|ns|dp|mq|cr|f|fis|fst|[ad]?r2|rsq|er2|info|qual(ity)?|score|p|q|n"
    r"|n(aa|ab|bb)|calls|called|count|sum|mean|average|sd|var(iance)?|filter|diversity"
    r"|.*(freq|frq|maf|rate|miss|call|het|hom|hwe|score|depth|rsq).*"
)
_FEWEST = 10  # values from which their kind can be told
MOST_AT_AN_END = 50  # statistics at either end of a table


def bare_name(name: str) -> str:
    """Return a column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def columns_named(header: Sequence[str], patterns: Mapping[str, str]) -> dict[str, int]:
    """Return for each role the first column whose `bare_name` fits its pattern, if any does."""
    names = list(map(bare_name, header))
    places = {}
    for role, pattern in patterns.items():
        place = next(compress(count(), map(re.compile(pattern).fullmatch, names)), None)
        if place is not None:
            places[role] = place
    return places


def names_statistic(name: str) -> bool:
    """Say whether no sample or marker would be called so."""
    return _SURE.fullmatch(bare_name(name)) is not None


def may_name_statistic(name: str) -> bool:
    """Say whether a statistic is often called so, as "He" and "R2" are, although a sample could be too."""
    return _LIKELY.fullmatch(bare_name(name)) is not None


def statistics_among(names: Sequence[str], values: Array) -> Flags:
    """Flag the rows of `values` that are statistics by their values, where their `names` leave it open.

    Such rows come before or after all the calls, and have a name that a statistic may have, or one without a digit.
    """
    flags = np.zeros(len(names), bool)
    if values.shape[1] < _FEWEST:
        return flags
    is_numbered = [bool(re.search(r"\d", name)) and not may_name_statistic(name) for name in names]
    are_numbered = 2 * sum(is_numbered) > len(names)
    if are_numbered:
        typical_rows = np.flatnonzero(is_numbered)
    else:
        quarter = len(names) // 4
        typical_rows = np.arange(quarter, len(names) - quarter)
    step = len(typical_rows) // 100 + 1
    calls = values[typical_rows[::step]]
    calls = calls[~np.isnan(calls)]
    if not calls.size:
        return flags

    numbered_stems = set(map(_stem, compress(names, is_numbered)))
    from_the_top = range(len(names))
    for order in (from_the_top, from_the_top[::-1]):
        for k in order[:MOST_AT_AN_END]:
            if is_numbered[k]:
                break
            if _stem(names[k]) not in numbered_stems:  # R2 is a sample where R1 is one.
                flags[k] = _is_unlike_calls(values[k], calls, are_numbered and may_name_statistic(names[k]))
    return flags


def _stem(name: str) -> str:
    """Return a bare name without the number at its end."""
    return bare_name(name).rstrip("0123456789")


def _is_unlike_calls(values: Array, calls: Array, likely: bool) -> bool:
    """Say whether `values` could not be more of these `calls`.

    A name that is `likely` a statistic's needs less proof.
    """
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST:
        return False
    are_mostly_too_large = np.mean(values > max(calls.max(), 2) + 1) > 0.5
    if are_mostly_too_large and (likely or len(np.unique(values)) > 3):
        return True  # These are counts, such as depths. A code for missing calls would be one value.
    calls_are_whole = bool(np.all(calls % 1 == 0))
    fractional_share = np.mean(values % 1 != 0)
    is_share = values.min() >= 0 and values.max() <= 1
    if likely and ((fractional_share > 0 and (is_share or calls_are_whole)) or np.all(values == 1)):
        return True
    # A rate lies within 0 and 1. So do the dosages of the line that gave the reference alleles, but they are near 0.
    calls_go_further = np.mean((calls < 0) | (calls > 1)) >= 0.1
    if not is_share or fractional_share < 0.1:
        return False
    return bool(calls_are_whole or (calls_go_further and np.median(values) >= 0.05))
