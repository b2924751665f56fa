"""Whether a listed parent can have given an offspring its alleles.

A gamete has half of a parent's alleles. So each call of the offspring makes a demand: that the parent have at least so
many copies of an allele. For diploids, a parent that does not meet it is the opposing homozygote. The tests are:

    pair   of one parent alone
    trio   of one parent given the other, which makes demands at the offspring's heterozygous calls too
    line   of both parents of an inbred line, which may be homozygous for any allele that either has
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from scalegk.genotypes.call_bits import CallBits, count_bits
from scalegk.genotypes.markers import Markers
from scalegk.quality.counts import share
from scalegk.typedefs import Array, Flags, Floats, Indexes

_PLAUSIBLE = 0.25  # of the conflicts of a stranger: links with fewer show the rate of errors
_MARGIN = 0.1  # of the conflicts of a stranger, which a true parent may have beyond that rate
_USUAL_ERRORS = 0.1  # the same share, that errors are taken to give where few links show their rate
_MOST_ERRORS = 0.45  # the same share, which a grandparent exceeds, and so errors are never taken to
_FEW_LINKS = 10
_AT_FIXED_MARKERS = np.array([0.01, 0.015, 0.01])  # each test's conflicts from 1% of errors, where nothing varies


class Test(IntEnum):
    """The tests of a link between an offspring and a parent."""

    PAIR = 0
    TRIO = 1
    LINE = 2


@dataclass(frozen=True, eq=False)
class Links:
    """Each offspring with each of its listed parents, where both are samples.

    Attributes
    ----------
    offspring, parent
        Their places among the samples.
    role
        0 for a sire and 1 for a dam.
    partner
        The place among the links of the offspring's other parent, or −1 if that is no sample.
    """

    offspring: Indexes
    parent: Indexes
    role: Indexes
    partner: Indexes

    @classmethod
    def of(cls, parents: Indexes) -> "Links":
        """Make the links from the places of each sample's sire and dam, (samples, 2), with −1 for none."""
        offspring, role = np.nonzero(parents >= 0)
        link = np.full(parents.shape, -1)
        link[offspring, role] = np.arange(len(offspring))
        return cls(offspring, parents[offspring, role], role, link[offspring, 1 - role])

    def __len__(self) -> int:
        return len(self.offspring)

    @property
    def other(self) -> Indexes:
        """The offspring's other parent, or −1."""
        return self.of_partner(self.parent, -1)

    @property
    def selfed(self) -> Flags:
        """Whether the parent is the other parent too."""
        return self.parent == self.other

    @property
    def trios(self) -> Indexes:
        """The cases of `count_conflicts`, (3, links). The parent stands in for another that is no sample."""
        return np.array([self.offspring, self.parent, np.where(self.partner >= 0, self.other, self.parent)])

    def of_partner(self, values: Array, without: object) -> Array:
        """Return the value of each link's partner, or that for a link `without` one."""
        return np.where(self.partner >= 0, values[self.partner], np.array(without))


def demands(offspring: CallBits, other: CallBits, test: Test) -> Array:
    """Return the bits at which a parent needs 1, 2, … copies of the counted allele, and then of the other allele.

    The result is (2 × copies in a gamete, samples, words), as that of `shortfalls` is.
    """
    gamete = _gamete(offspring.ploidy)
    needs = np.zeros((2, gamete, *offspring.called.shape), np.uint64)
    # To count the other allele turns "at most k" into "at least ploidy − k".
    alleles = ((offspring.at_least, other.at_most), (offspring.at_most[::-1], other.at_least[::-1]))
    for of_allele, (has_at_least, other_has_at_most) in zip(needs, alleles, strict=True):
        if test is Test.LINE:
            of_allele[0] = has_at_least[1] & other_has_at_most[0]
            continue
        for copies, need in enumerate(of_allele, 1):
            if copies + gamete <= offspring.ploidy:
                need |= has_at_least[copies + gamete]
            if test is Test.TRIO:
                for from_other in range(gamete):
                    need |= has_at_least[copies + from_other] & other_has_at_most[from_other]
    return needs.reshape(2 * gamete, *offspring.called.shape)


def shortfalls(parent: CallBits) -> Array:
    """Return the bits at which a parent has fewer copies than each of the `demands` asks for."""
    gamete = _gamete(parent.ploidy)
    return np.concatenate([parent.at_most[:gamete], parent.at_least[::-1][:gamete]])


def _gamete(ploidy: int) -> int:
    """Return the most copies that a gamete has."""
    return (ploidy + 1) // 2


def count_conflicts(offspring: CallBits, parent: CallBits, other: CallBits) -> Indexes:
    """Count the conflicts of each `Test`, and the markers at which it is made, (cases, 2, tests)."""
    counts = np.empty((len(offspring.called), 2, len(Test)), np.int32)
    lacking = shortfalls(parent)
    of_pair = offspring.called & parent.called
    for test in Test:
        shared = of_pair if test is Test.PAIR else of_pair & other.called
        conflicts = np.bitwise_or.reduce(demands(offspring, other, test) & lacking)
        counts[:, 0, test] = count_bits(conflicts & shared)
        counts[:, 1, test] = count_bits(shared)
    return counts


def _rates_of_strangers(markers: Markers) -> Floats:
    """Return about the share of these markers at which an unrelated sample conflicts, in each `Test`.

    For a pair it is that under Hardy–Weinberg equilibrium, which for diploids is the mean of 2p²q². The other parent
    about doubles it. A line's is pq/2.
    """
    ploidy = markers.ploidy
    dosages = np.arange(ploidy + 1)
    frequency = markers.frequency[:, None]
    orders = np.array([math.comb(ploidy, dosage) for dosage in range(ploidy + 1)], float)
    chances = orders * frequency**dosages * (1 - frequency) ** (ploidy - dosages)
    conflicting = np.abs(dosages[:, None] - dosages) > _gamete(ploidy)
    of_pair = np.mean(np.sum(chances @ conflicting * chances, axis=1))
    return np.array([of_pair, 2 * of_pair, np.mean(frequency * (1 - frequency)) / 2])


@dataclass(frozen=True, eq=False)
class Limits:
    """How many conflicts a true parent may have. Each array has an entry for each `Test`.

    Attributes
    ----------
    errors
        The rate of conflicts that typing errors give the true parents of this cohort.
    strangers
        That of an unrelated sample.
    given
        A rate for pairs that the user has set, and which takes the place of all else.
    """

    errors: Floats
    strangers: Floats
    given: float | None = None

    @classmethod
    def expected(cls, markers: Markers, inflation: float, given: float | None = None) -> "Limits":
        """Return the limits at these markers before any link is seen. `inflation` is their `error_inflation`."""
        strangers = _rates_of_strangers(markers)
        errors = _USUAL_ERRORS * strangers + (inflation - 1) * _AT_FIXED_MARKERS
        return cls(np.minimum(errors, _MOST_ERRORS * strangers), strangers, given)

    def learnt(self, counts: Indexes, applies: Flags) -> "Limits":
        """Learn the rates of errors from the `counts` of those links to which each test `applies`, (links, tests)."""
        errors = self.errors.copy()
        for test in Test:
            conflicts, shared = counts[applies[:, test] & (counts[:, 1, test] > 0), :, test].T
            if len(shared) < _FEW_LINKS:
                continue
            most_rate = _PLAUSIBLE * self.strangers[test]
            median = np.median(conflicts / shared)
            if median < _MOST_ERRORS * self.strangers[test]:  # Most parents are true, even where the calls are poor.
                most_rate = max(most_rate, median + _MARGIN * self.strangers[test])
            plausible = conflicts < most_rate * shared + 2 * np.sqrt(errors[test] * shared)
            if plausible.sum() >= _FEW_LINKS:
                errors[test] = conflicts[plausible].sum() / shared[plausible].sum()
        return replace(self, errors=errors)

    def most_conflicts(self, shared: Indexes) -> Floats:
        """Return the limit for so many `shared` calls, (…, tests). Chance exceeds it about once in a million."""
        if self.given is not None:
            return self.given * np.array([1, 2, 2]) * shared
        by_errors = self.errors * shared
        return by_errors + np.maximum(_MARGIN * self.strangers * shared, 5 * np.sqrt(by_errors) + 3)

    def exceeded(self, counts: Indexes) -> Flags:
        """Flag the tests that the `counts` of some cases fail, (cases, tests)."""
        return counts[:, 0] > self.most_conflicts(counts[:, 1])

    def have_power(self, counts: Indexes) -> Flags:
        """Flag the tests that a stranger would as a rule have failed, (cases, tests)."""
        return self.strangers * counts[:, 1] > self.most_conflicts(counts[:, 1])


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the calls say of some links, before any parent is blamed for a fault of two.

    Attributes
    ----------
    counts
        What `count_conflicts` gives.
    limits
        What the counts are held to.
    joint_test
        The test of each link together with its partner: `Test.TRIO` or `Test.LINE`.
    fails_alone, fails_jointly
        Whether the parent conflicts with the offspring, and whether only the two parents together do.
    lone_line
        Whether nothing can be said, since the offspring is a line and its other parent is no sample.
    """

    counts: Indexes
    limits: Limits
    joint_test: Indexes
    fails_alone: Flags
    fails_jointly: Flags
    lone_line: Flags

    @classmethod
    def of(cls, links: Links, counts: Indexes, inbred: Flags, expected: Limits) -> "Evidence":
        """Judge the links by their `counts`, given which samples are `inbred`."""
        has_partner = links.partner >= 0
        is_line = inbred[links.offspring]
        # The offspring of two lines may be their F1, or any number of generations further on.
        by_descent = has_partner & (is_line | (inbred[links.parent] & inbred[links.other]))
        applies = np.column_stack([~by_descent & ~is_line, has_partner & ~by_descent, by_descent])
        limits = expected.learnt(counts, applies)
        exceeded = limits.exceeded(counts)
        failed = exceeded & applies
        fails_together = failed[:, Test.TRIO] | failed[:, Test.LINE]
        fails_alone = failed[:, Test.PAIR] | (fails_together & links.selfed)
        either_fails_alone = fails_alone | links.of_partner(fails_alone, False)
        return cls(
            counts=counts,
            limits=limits,
            joint_test=np.where(by_descent | is_line, Test.LINE, Test.TRIO),
            fails_alone=fails_alone,
            fails_jointly=(fails_together | links.of_partner(fails_together, False)) & ~either_fails_alone,
            lone_line=is_line & ~has_partner & exceeded[:, Test.PAIR],
        )

    @property
    def opposing_rates(self) -> Floats:
        """The share of each pair's calls that conflict."""
        return share(self.counts[:, 0, Test.PAIR], self.counts[:, 1, Test.PAIR])
