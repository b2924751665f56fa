"""Search all samples for the true parent, where the listed one is wrong."""

from dataclasses import dataclass
from functools import cached_property
from operator import add

import numpy as np
import pandas as pd

from scalegk.genotypes.call_bits import WORD, CallBits
from scalegk.genotypes.hemizygous import FEMALE, MALE, UNKNOWN
from scalegk.quality.counts import share
from scalegk.quality.inheritance import Evidence, Links, Test, count_conflicts, demands, shortfalls
from scalegk.quality.panel import STRIP, Matches, Panel, as_planes, products
from scalegk.quality.sexes import Sexes
from scalegk.runtime.graph import Graph
from scalegk.runtime.grid import owners_of_rows
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Floats, Indexes

SEX_OF_ROLE = np.array([MALE, FEMALE])
_DEVIATIONS = 4


@dataclass(frozen=True, eq=False)
class Relatives:
    """All samples as possible parents.

    Attributes
    ----------
    screen, panel
        Their calls at a few markers, and at many.
    parents
        The places of their listed sires and dams, (samples, 2), with −1 for one that is no sample.
    sexes
        Their sexes.
    individual
        A number that duplicates share.
    inbred
        Which are lines.
    """

    screen: Panel
    panel: Panel
    parents: Indexes
    sexes: Sexes
    individual: Indexes
    inbred: Flags


@dataclass(frozen=True, eq=False)
class Search:
    """The search for true parents, given the evidence on the listed ones and the links that it has `confirmed`.

    Opposing homozygotes cannot tell a parent from an offspring, the other parent or a duplicate. The other parent's
    calls, the sexes and the rest of the pedigree can.
    """

    relatives: Relatives
    links: Links
    evidence: Evidence
    confirmed: Flags

    def likely_parents(self, wrong: Flags, joint: Flags) -> Indexes:
        """Return a sample, or −1, for each link. It is sought for the `wrong`, and for those in a `joint` conflict."""
        links = self.links
        suggested = np.full(len(links), -1)
        if not np.any(wrong | joint):
            return suggested
        trusts_other = joint | links.of_partner(self.confirmed, False)
        tests = np.where(trusts_other, self.evidence.joint_test, Test.PAIR)
        link, candidate = self._screen(np.flatnonzero(wrong | joint), tests)
        rates = self._rates(links.offspring[link], candidate, links.trios[2, link], tests[link])
        # The F1 of a line's parents has all its alleles too, but a line is the likelier mate of a line.
        inbred = self.relatives.inbred
        rates += (tests[link] == Test.LINE) & inbred[links.other[link]] & ~inbred[candidate]
        eligible = ~np.isnan(rates) & self._may_be_parents(link, candidate, trusts_other[link])
        found = pd.DataFrame({"link": link, "candidate": candidate, "rate": rates})[eligible]
        found = self._one_of_each_individual(found)

        supported = trusts_other[found["link"]]
        alone = found[~supported]
        only_ones = alone.drop_duplicates("link", keep=False)
        # Two wrong parents of unknown sex would both get the one true parent that there is. It goes to the first.
        only_ones = only_ones[
            ~only_ones.assign(link=links.offspring[only_ones["link"]]).duplicated(["link", "candidate"])
        ]
        with_other = found[supported].sort_values("rate").drop_duplicates("link")
        for best in (with_other, only_ones, self._with_unlisted_mates(alone), self._couples(alone)):
            suggested[best["link"]] = best["candidate"]
        return suggested

    def _screen(self, sought: Indexes, tests: Indexes) -> tuple[Indexes, Indexes]:
        """Return pairs of a link among those `sought` and a sample that nearly meets its demands at a few markers."""
        screen = self.relatives.screen
        limits = self.evidence.limits
        matches = Matches.none()
        batches = []
        for test in Test:
            of_test = sought[tests[sought] == test]
            batches += [(test, of_test[span]) for span in Tiling.regular(len(of_test), screen.tiling.sizes[0]).slices]
        with stage("Searching for parents", len(batches)) as advance:
            for test, batch in batches:
                offspring, _, others = self.links.trios[:, batch]
                bits = screen.fetch(offspring)
                most_rate = max(limits.errors[test] + limits.strangers[test] / 4, 2 * (limits.given or 0))
                probes = _Probes(offspring, demands(bits, screen.fetch(others), test), bits.called, most_rate)
                graph = Graph()
                shared = graph.share(probes)
                tasks = []
                for (i, owner), span in zip(owners_of_rows(screen.tiling).items(), screen.tiling.slices, strict=True):
                    parents = graph.share(self._confirmed_parents[span])
                    tasks.append(graph.add(_fitting, shared, screen.tiles[i], span.start, parents, on=owner))
                fitting = graph.compute([graph.add_tree(add, tasks)])[0]
                matches += Matches(np.array([batch[fitting.pairs[0]], fitting.pairs[1]]), fitting.distances)
                advance()
        return matches.pairs[0], matches.pairs[1]

    def _rates(self, offspring: Indexes, parents: Indexes, others: Indexes, tests: Indexes) -> Floats:
        """Return the rate of conflicts of each case in its test, or NaN unless the calls confirm the parent."""
        counts = self.relatives.panel.compare(count_conflicts, np.array([offspring, parents, others]))
        limits = self.evidence.limits
        cases = np.arange(len(tests))
        exceeded = limits.exceeded(counts)
        # Many are tried, so a stranger must be far from having so few conflicts.
        of_stranger = limits.strangers * counts[:, 1]
        is_no_stranger = counts[:, 0] < of_stranger - _DEVIATIONS * np.sqrt(of_stranger)
        fits_alone = np.where(tests == Test.LINE, True, ~exceeded[:, Test.PAIR])
        has_power = is_no_stranger[cases, tests] | ((tests == Test.TRIO) & is_no_stranger[:, Test.PAIR])
        confirms = fits_alone & ~exceeded[cases, tests] & has_power
        return np.where(confirms, share(counts[cases, 0, tests], counts[cases, 1, tests]), np.nan)

    def _may_be_parents(self, link: Indexes, candidate: Indexes, trusts_other: Flags) -> Flags:
        """Flag the candidates who are not the offspring itself, its own offspring, or of the wrong sex."""
        links = self.links
        individual = self.relatives.individual
        offspring = links.offspring[link]
        sex = np.where(trusts_other, self.relatives.sexes.known[candidate], self._likely_sexes[candidate])
        # The other parent's sex counts for more than its column, which may be the wrong one.
        other_sex = np.where(trusts_other, self.relatives.sexes.known[links.other[link]], UNKNOWN)
        wrong_sex = np.where(other_sex == UNKNOWN, SEX_OF_ROLE[1 - links.role[link]], other_sex)
        possible = (individual[candidate] != individual[offspring]) & (sex != wrong_sex)
        possible &= individual[candidate] != individual[links.parent[link]]

        # A candidate is the offspring of the two if it fits them, though the pedigree does not say so.
        parents = self._confirmed_parents[candidate]
        mate = parents.max(axis=1)
        unsure = np.flatnonzero(possible & ~trusts_other & (mate >= 0) & (parents.min(axis=1) < 0))
        as_offspring = self._rates(candidate[unsure], offspring[unsure], mate[unsure], np.full(len(unsure), Test.TRIO))
        possible[unsure] = np.isnan(as_offspring)
        return possible

    def _one_of_each_individual(self, found: pd.DataFrame) -> pd.DataFrame:
        """Of duplicates among a link's candidates, keep the one that the pedigree names most often as a parent."""
        uses = np.bincount(self.links.parent[self.confirmed], minlength=len(self.relatives.parents))
        candidates = found["candidate"].to_numpy()
        ranked = found.assign(individual=self.relatives.individual[candidates], unused=-uses[candidates])
        return ranked.sort_values(["unused", "rate", "candidate"]).drop_duplicates(["link", "individual"])

    def _couples(self, found: pd.DataFrame) -> pd.DataFrame:
        """Return the links and candidates of the sire and dam that together fit each offspring best, if any do."""
        found = found.assign(offspring=self.links.offspring[found["link"]])
        is_sire = self.links.role[found["link"]] == 0
        couples = found[is_sire].merge(found[~is_sire], on="offspring", suffixes=("", "_mate"))
        # Every forebear of a selfed plant fits it, so the fewest conflicts would be no sign of its parent.
        is_selfed = self.links.selfed[couples["link"]]
        selfed = self._that_fit(couples[is_selfed & (couples["candidate"] == couples["candidate_mate"])])
        crossed = self._that_fit(couples[~is_selfed])
        best = pd.concat([crossed.drop_duplicates("offspring"), selfed.drop_duplicates("offspring", keep=False)])
        return pd.DataFrame({name: np.append(best[name], best[f"{name}_mate"]) for name in ("link", "candidate")})

    def _with_unlisted_mates(self, found: pd.DataFrame) -> pd.DataFrame:
        """Return, where the pedigree has one parent, the candidate of the right sex that fits together with another.

        That other is the parent whom the pedigree leaves out, and who fits just as well alone.
        """
        links = self.links
        found = found[links.partner[found["link"]] < 0]
        found = found.assign(offspring=links.offspring[found["link"]])
        is_right_sex = self._likely_sexes[found["candidate"]] == SEX_OF_ROLE[links.role[found["link"]]]
        couples = found[is_right_sex].merge(found[~is_right_sex], on="offspring", suffixes=("", "_mate"))
        return self._that_fit(couples).drop_duplicates("offspring")

    def _that_fit(self, couples: pd.DataFrame) -> pd.DataFrame:
        """Return the couples that the calls confirm as the two parents of their offspring, the best first."""
        offspring, candidates, mates = couples[["offspring", "candidate", "candidate_mate"]].to_numpy().T
        rates = self._rates(offspring, candidates, mates, np.full(len(couples), Test.TRIO))
        return couples.assign(rate=rates).dropna().sort_values(["rate", "candidate"])

    @cached_property
    def _confirmed_parents(self) -> Indexes:
        """The places of each sample's confirmed sire and dam, or −1."""
        parents = np.full_like(self.relatives.parents, -1)
        links = self.links
        parents[links.offspring[self.confirmed], links.role[self.confirmed]] = links.parent[self.confirmed]
        return parents

    @cached_property
    def _likely_sexes(self) -> Array:
        """Each sample's likely sex, or else that of the one role in which it is a confirmed parent."""
        samples = np.arange(len(self.relatives.parents))
        is_sire, is_dam = (np.isin(samples, parents) for parents in self._confirmed_parents.T)
        by_role = np.select([is_sire & ~is_dam, is_dam & ~is_sire], [MALE, FEMALE], UNKNOWN)
        likely = self.relatives.sexes.likely
        return np.where(likely == UNKNOWN, by_role, likely)


@dataclass(frozen=True, eq=False)
class _Probes:
    """Some offspring with their `demands`, the bits of their calls, and the highest rate of conflicts to accept."""

    offspring: Indexes
    demands: Array
    called: Array
    most_rate: float


def _fitting(probes: _Probes, tile: Array, first_sample: int, parents: Indexes) -> Matches:
    """Return the samples of a tile that may be parents of each probe, other than those whose `parents` it is among."""
    candidates = CallBits(np.asarray(tile))
    lacking = as_planes(shortfalls(candidates))
    called = as_planes(candidates.called[None])
    by_errors = probes.most_rate * np.arange(candidates.called.shape[1] * WORD + 1)
    limits = np.where(by_errors > 0, by_errors + 3 * np.sqrt(by_errors), -1)
    matches = Matches.none()
    for span in Tiling.regular(len(probes.offspring), STRIP).slices:
        conflicts = products(as_planes(probes.demands[:, span]), lacking)
        shared = products(as_planes(probes.called[None, span]), called)
        fits = conflicts <= limits.take(shared)
        for listed in parents.T:
            fits &= probes.offspring[span, None] != listed
        # One is added so that a sample with next to no calls, and so no conflict, does not come first.
        matches += Matches.within(conflicts + 1, shared, fits, (span.start, first_sample))
    return matches
