"""The verdict on each listed parent."""

from dataclasses import dataclass

import numpy as np

from scalegk.genotypes.hemizygous import UNKNOWN
from scalegk.quality.counts import first_reasons, share
from scalegk.quality.inheritance import Evidence, Limits, Links, Test, count_conflicts
from scalegk.quality.likely_parents import SEX_OF_ROLE, Relatives, Search
from scalegk.quality.sexes import Sexes
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts

CONFLICT = "conflicts with the offspring"
JOINT_CONFLICT = "conflicts with the offspring given the other parent"
EITHER = "one of the two parents conflicts with the offspring"
SAME = "is a duplicate of the offspring"
SWAPPED = "sire and dam are swapped"
TOO_FEW = "not tested: too few shared calls"
LONE_LINE = "not tested: an inbred line needs both parents"

_CLEARLY_FEWER = 0.7  # of the other parent's opposing homozygotes, with which one is cleared of a joint conflict


@dataclass(frozen=True, eq=False)
class Parentage:
    """The verdict on each of some links.

    Attributes
    ----------
    links
        The offspring and their listed parents.
    conflict_rate, shared
        The share of markers that conflict in the test which decided, and the number at which it was made.
    passed, reason
        Whether nothing speaks against the parent; and what does, or why there was no test.
    suggested
        The likely parent in place of one that conflicts, or −1.
    """

    links: Links
    conflict_rate: Floats
    shared: Indexes
    passed: Flags
    reason: Texts
    suggested: Indexes

    @classmethod
    def none(cls) -> "Parentage":
        """Return the verdict on no links."""
        no_places = np.empty(0, np.intp)
        links = Links.of(np.empty((0, 2), np.intp))
        return cls(links, np.empty(0), no_places, np.empty(0, bool), np.empty(0, object), no_places)

    def support(self, samples: int) -> Array:
        """Return, for each of so many samples, how many of its links have been confirmed less how many conflict."""
        votes = np.select([(self.reason == "") | (self.reason == SWAPPED), ~self.passed], [1.0, -1.0], 0)
        return np.bincount(self.links.offspring, votes, samples) + np.bincount(self.links.parent, votes, samples)

    def of_both_parents(self, samples: int) -> Flags:
        """Flag those of so many samples whose sire and dam have both been confirmed."""
        return np.bincount(self.links.offspring[self.reason == ""], minlength=samples) == 2


def check_parents(relatives: Relatives, expected: Limits) -> Parentage:
    """Test each listed parent that is a sample."""
    links = Links.of(relatives.parents)
    counts = relatives.panel.compare(count_conflicts, links.trios)
    evidence = Evidence.of(links, counts, relatives.inbred, expected)
    is_copy = relatives.individual[links.offspring] == relatives.individual[links.parent]
    is_copy &= ~relatives.inbred[links.offspring]
    wrong = evidence.fails_alone | is_copy
    joint = evidence.fails_jointly & ~wrong & ~links.of_partner(wrong, False)

    of_line = (evidence.joint_test == Test.LINE) & (links.partner >= 0)
    test = np.where(joint | of_line, evidence.joint_test, Test.PAIR)
    has_power = evidence.limits.have_power(counts)[np.arange(len(links)), test]
    confirmed = has_power & ~wrong & ~joint & ~evidence.lone_line
    swapped = _are_swapped(links, relatives.sexes) & confirmed & ~links.of_partner(wrong, False)
    search = Search(relatives, links, evidence, confirmed)
    suggested = search.likely_parents(wrong, joint)
    cleared = joint & _are_cleared(links, suggested >= 0, evidence.opposing_rates)
    suggested[cleared] = -1
    test[cleared & ~of_line] = Test.PAIR

    faults = {
        SAME: is_copy,
        CONFLICT: wrong,
        JOINT_CONFLICT: joint & links.of_partner(cleared, False),
        EITHER: joint & ~cleared,
        SWAPPED: swapped,
    }
    reason = first_reasons(faults | {LONE_LINE: evidence.lone_line, TOO_FEW: ~has_power})
    conflicts, shared = counts[np.arange(len(links)), :, test].T
    return Parentage(links, share(conflicts, shared), shared, ~np.any(list(faults.values()), axis=0), reason, suggested)


def _are_swapped(links: Links, sexes: Sexes) -> Flags:
    """Flag the parents of the other role's sex: both, or one for certain if nothing is known of the other."""
    other_sex = SEX_OF_ROLE[1 - links.role]
    seems_wrong = sexes.likely[links.parent] == other_sex
    is_wrong = sexes.known[links.parent] == other_sex
    is_unknown = sexes.likely[links.parent] == UNKNOWN
    both = seems_wrong & links.of_partner(seems_wrong, False)
    return both | (is_wrong & links.of_partner(is_unknown, True)) | (is_unknown & links.of_partner(is_wrong, False))


def _are_cleared(links: Links, replaceable: Flags, opposing_rates: Floats) -> Flags:
    """Flag the parents not to blame for a conflict of two: only the other can be replaced, or it fits far worse."""
    other_replaceable = links.of_partner(replaceable, False)
    fits_better = opposing_rates < _CLEARLY_FEWER * links.of_partner(opposing_rates, 0.0)
    return np.where(replaceable != other_replaceable, other_replaceable, fits_better)
