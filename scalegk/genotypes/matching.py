"""Match the variants and alleles of a file to those of a model, or of the cohort that it joins."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scalegk.genotypes.variants import Variants, bare_contig
from scalegk.typedefs import Flags, Indexes, Texts

_COMPLEMENT = str.maketrans("ACGT", "TGCA")


@dataclass(frozen=True, eq=False)
class Match:
    """How to read a file so that its dosages mean what a model's do.

    Attributes
    ----------
    chosen
        For each variant of the model, its place in the file, or −1.
    counted
        For each variant of the file, flags for the alleles to count.
    outcome
        For each variant of the model, what was found, as one of the phrases below.
    """

    chosen: Indexes
    counted: Flags
    outcome: Texts


# The outcomes with which a variant is used.
SAME = "same alleles"
SWAPPED = "alleles swapped"
OTHER_STRAND = "other strand"
UNNAMED = "alleles not named"
CODED = "alleles coded 1/2 or A/B"
BY_ORDER = "matched by order"
UNVERIFIED = (UNNAMED, CODED, BY_ORDER)

# The outcomes with which it counts as missing.
ABSENT = "absent"
CONFLICT = "other alleles"
AMBIGUOUS = "A/T or C/G among strand flips"
OTHER_INDEL = "an insertion for a deletion, or the reverse"

Orient = Callable[[list[str], list[str]], tuple[str, list[bool] | None]]
"""Judges the alleles of one variant, as `orient` does."""


def match(model: Variants, file: Variants) -> Match:
    """Match variants by name, or by position where a name is lacking, and then their alleles by name."""
    chosen = locate(model, file)
    counted, outcome, palindromes = compare_alleles(model, file, chosen, orient)
    chosen[outcome == OTHER_INDEL] = -1
    outcome[(chosen >= 0) & indistinguishable(model)] = BY_ORDER
    if np.any(outcome == OTHER_STRAND):
        outcome[palindromes] = AMBIGUOUS
    chosen[(outcome == CONFLICT) | (outcome == AMBIGUOUS)] = -1
    return Match(chosen, counted, outcome)


def compare_alleles(model: Variants, file: Variants, chosen: Indexes, judge: Orient) -> tuple[Flags, Texts, Flags]:
    """Return `Match.counted` and `Match.outcome` of the `chosen` variants, as if A/T and C/G showed their strand.

    Last come flags for the model's variants of that kind.
    """
    counted = file.default_counted
    outcome = np.full(len(model), ABSENT, object)
    palindromes = np.zeros(len(model), bool)
    model_alleles = model.alleles.tolist()
    file_alleles = file.alleles.tolist()
    for variant in np.flatnonzero(chosen >= 0).tolist():
        place = chosen[variant]
        outcome[variant], flags = judge(model_alleles[variant], file_alleles[place])
        if flags:
            counted[place] = flags
            palindromes[variant] = is_palindrome(model_alleles[variant]) or is_palindrome(file_alleles[place])
    outcome[_other_indels(model, file, chosen, outcome)] = OTHER_INDEL
    return counted, outcome, palindromes


def indistinguishable(variants: Variants) -> Flags:
    """Flag the variants that have no label, or that have the name, locus and alleles of another."""
    if len(set(variants.labels)) == len(variants):
        return variants.labels == ""
    keys = list(zip(variants.names, variants.loci, allele_sets(variants), strict=True))
    times = Counter(keys)
    repeated = np.array([times[key] > 1 for key in keys])
    return repeated | (variants.labels == "")


def is_palindrome(alleles: list[str]) -> bool:
    """Return whether the first allele, read on the other strand, is another of them, as with A/T and C/G."""
    return bool(alleles[0]) and other_strand(alleles[0]) in alleles[1:]


def _is_indel(alleles: list[str]) -> bool:
    """Return whether one allele is the first with bases added or taken away at an end, as A and AT are."""
    reference = alleles[0]
    if not reference:
        return False
    for allele in filter(None, alleles[1:]):
        short, long = sorted((reference, allele), key=len)
        if len(short) < len(long) and (long.startswith(short) or long.endswith(short)):
            return True
    return False


def _other_indels(model: Variants, file: Variants, chosen: Indexes, outcome: Texts) -> Indexes:
    """Return the model's indels that only look swapped: A to AT is an insertion, and AT to A is a deletion.

    They are one variant only if they share a real name, in files whose other markers show that the order of the
    alleles means nothing, as in PLINK 1.
    """
    swapped = np.flatnonzero(outcome == SWAPPED)
    is_indel = np.array([_is_indel(alleles) for alleles in model.alleles[swapped].tolist()], bool)
    indels = swapped[is_indel]
    if is_indel.all():  # no other marker is swapped
        return indels
    in_model = model[indels]
    in_file = file[chosen[indels]]
    spells_alleles = np.array([bool(re.search("[:_][ACGT]+[:_/][ACGT]+$", name)) for name in in_model.names], bool)
    same_variant = (in_model.names == in_file.names) & (~in_model.nameless | spells_alleles)
    return indels[~same_variant]


def locate(model: Variants, file: Variants) -> Indexes:
    """Return the place in the file of each variant of the model, or −1.

    Two lists that are the same match by order. Otherwise a key is used only if it is unique on both sides, and a
    position only if one side has no name.
    """
    if np.array_equal(model.names, file.names) and np.array_equal(model.loci, file.loci):
        repeated = len(set(model.labels)) < len(model)
        if not repeated or allele_sets(model) == allele_sets(file):
            return np.arange(len(model))
    chosen = np.full(len(model), -1)
    for by_name, with_alleles in ((True, False), (True, True), (False, True), (False, False)):
        model_keys = _unique_keys(model, by_name, with_alleles)
        file_keys = _unique_keys(file, by_name, with_alleles)
        taken = set(chosen.tolist())
        may_match_in_model = np.ones(len(model), bool) if by_name else model.nameless
        may_match_in_file = np.ones(len(file), bool) if by_name else file.nameless
        for key in model_keys.keys() & file_keys.keys():
            variant = model_keys[key]
            place = file_keys[key]
            both_free = chosen[variant] < 0 and place not in taken
            if both_free and (may_match_in_model[variant] or may_match_in_file[place]):
                chosen[variant] = place
        if np.sum(chosen >= 0) == min(len(model), len(file)):
            break
    return chosen


def allele_sets(variants: Variants) -> list[frozenset[str]]:
    """Return each variant's alleles in no order, except that an indel's set also says which is the reference."""
    sets = []
    for alleles in variants.alleles.tolist():
        named = frozenset(alleles) - {""}
        if max(map(len, alleles)) > 1 and _is_indel(alleles):
            named |= {f"reference {alleles[0]}"}
        sets.append(named)
    return sets


def _unique_keys(variants: Variants, by_name: bool, with_alleles: bool) -> dict[object, int]:
    """Map each name or locus, alone or with its alleles, to its variant's place, if only one variant has it."""
    labels = variants.names.tolist() if by_name else list(map(bare_contig, variants.loci))
    keys = list(zip(labels, allele_sets(variants), strict=True)) if with_alleles else labels
    times = Counter(keys)
    return {key: place for place, key in enumerate(keys) if labels[place] and times[key] == 1}


def other_strand(allele: str) -> str:
    """Return the reverse complement of an allele."""
    return allele.translate(_COMPLEMENT)[::-1]


def orient(model_alleles: list[str], file_alleles: list[str]) -> tuple[str, list[bool] | None]:
    """Return the outcome for one variant, and which of the file's alleles to count: all but the model's reference.

    Where the alleles cannot be matched, there are no flags.
    """
    reference = model_alleles[0]
    in_model = set(model_alleles) - {""}
    in_file = set(file_alleles) - {""}
    if not reference and len(in_model) == 1 and in_file:
        return _orient_on_counted(model_alleles[1], file_alleles)
    if not reference or len(in_model) < 2 or not in_file:
        return UNNAMED, None
    outcome = SAME if file_alleles[0] == reference else SWAPPED
    if in_model in ({"1", "2"}, {"A", "B"}):  # which allele gets which code is each file's own choice
        outcome = CODED
    # A file may list further alleles at the site, or only one where its samples do not vary.
    same_strand = in_file <= in_model or (reference in in_file and len(in_file & in_model) > 1)
    if not same_strand:
        if not {other_strand(allele) for allele in in_file} <= in_model:
            return CONFLICT, None
        outcome = OTHER_STRAND
        file_alleles = [other_strand(allele) for allele in file_alleles]
    flags = [allele != reference for allele in file_alleles]
    if reference not in file_alleles and len(in_file) == 1 and "" in file_alleles[:2]:
        flags[file_alleles.index("")] = False  # the allele that the file left unnamed
    return outcome, flags


def _orient_on_counted(counted: str, file_alleles: list[str]) -> tuple[str, list[bool] | None]:
    """Do as `orient` does, for a model that knows only the allele that it counts, as from PLINK's .raw."""
    if counted in file_alleles:
        outcome = SAME if file_alleles[0] != counted else SWAPPED
        flags = [allele == counted for allele in file_alleles]
    elif "" in file_alleles[:2]:  # the file names one allele too, and so counts the other
        may_be_other_strand = other_strand(counted) in file_alleles
        outcome = UNNAMED if may_be_other_strand else SWAPPED
        flags = [k == file_alleles.index("") for k in range(len(file_alleles))]
    elif other_strand(counted) in file_alleles:
        outcome = OTHER_STRAND
        flags = [allele == other_strand(counted) for allele in file_alleles]
    else:
        return CONFLICT, None
    if {counted, *file_alleles} & {"1", "2", "B"}:
        outcome = CODED
    return outcome, flags
