"""A scan over sets: its tests, each trait's null model, and its tasks."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api import relatedness
from scalegk.api.account import Account, report_dropped
from scalegk.api.formula import Formula, Names, listed
from scalegk.api.genotypes import source_of
from scalegk.api.inputs import DatasetInputs
from scalegk.api.records import Table, resolve
from scalegk.api.sets import Sets, SetsLike
from scalegk.errors import InputError, some
from scalegk.genotypes import variants
from scalegk.genotypes.source import Source
from scalegk.inference.design import Basis
from scalegk.inference.frame import naming, require_variation
from scalegk.inference.sets.members import Filter
from scalegk.inference.sets.methods import TESTS, Kbac, KernelSir, SetMethod
from scalegk.inference.sets.null import Null
from scalegk.inference.sets.scan import EMPTY, Outcome, Scan, scan_sets
from scalegk.inference.structure import Records
from scalegk.kernels.bandwidth import is_open
from scalegk.kernels.base import Kernel
from scalegk.kernels.genomic import Genomic
from scalegk.kernels.linear import Additive
from scalegk.kernels.relationship import FromPedigree
from scalegk.kernels.spec import KernelsLike, named, parse_recipe
from scalegk.planning.planner import check_seed
from scalegk.planning.scan import ScanPlan
from scalegk.runtime.graph import Graph, Handle
from scalegk.runtime.resources import Capacity, Runtime
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array, Indexes

log = logging.getLogger(__name__)

_LEAST_PERMUTATIONS = 10_000
_TILE = 8192


@dataclass(frozen=True, eq=False)
class Candidates:
    source: Source
    match: variants.Match

    def read(self, graph: Graph, places: Indexes) -> list[Handle]:
        """The tested genotypes' variants at these `places`, with their alleles."""
        chosen = self.match.chosen[places]
        needed = np.unique(chosen.clip(min=0))
        order = np.where(chosen < 0, -1, np.searchsorted(needed, chosen))
        tiling = Tiling.regular(len(self.source.samples), _TILE)
        return self.source.take(needed).read(graph, tiling, self.match.counted[needed], order)


@dataclass(frozen=True, eq=False)
class SetRequest:
    """A scan to run. Faults in it show here, before any genotype is read."""

    source: Source
    table: Table
    sets: Sets
    tests: dict[str, tuple[SetMethod, Kernel]]
    family: str | None
    unrelated: bool
    permutations: int
    filter: Filter
    features: bool
    candidates: Candidates | None
    seed: int

    @classmethod
    def of(
        cls, ds: xr.Dataset, *, sets: SetsLike = None, methods: Names = "ksir", kernels: KernelsLike | None = None,
        family: str | None = None, unrelated: bool = False, permutations: int | None = None, alpha: float = 0.05,
        maf: float = 0.0, max_maf: float = 0.5, call_rate: float = 0.0, features: bool = False,
        candidates: xr.Dataset | None = None, seed: int = 0, **columns: Any,
    ) -> "SetRequest":  # fmt: skip
        check_seed(seed)
        source = source_of(ds)
        tests, features = _tests(methods, kernels, DatasetInputs(ds, source, seed)), features or candidates is not None
        for faulty, message in (
            (not 0 < alpha < 1, f"alpha is between 0 and 1, not {alpha}."),
            (permutations is not None and not 1 <= permutations <= 10**9, "Give from 1 to a billion permutations."),
            (
                not (0 <= maf <= max_maf <= 0.5 and 0 <= call_rate <= 1),
                "Give 0 ≤ maf ≤ max_maf ≤ 0.5, and a call rate up to 1.",
            ),
            (family and unrelated, "Give either a family column or unrelated."),
            (
                features and not any(method.reduces for method, _ in tests.values()),
                "Only ksir, sir and pca give features.",
            ),
        ):
            if faulty:
                raise InputError(message)
        table, own = Table.of(ds, source.ids, Formula.of(**columns)), Sets.of(ds, source.variants, sets)
        needed = len(own.places) / alpha
        if permutations is not None and permutations + 1 < needed:
            log.warning(
                "With %d permutations, no p-value can pass the Bonferroni threshold of %.3g.", permutations, 1 / needed
            )
        permutations = int(permutations or max(_LEAST_PERMUTATIONS, math.ceil(5 * needed)))
        others = None if candidates is None else _candidates(source, own, source_of(candidates))
        family = family and resolve(ds, family)
        return cls(
            source,
            table,
            own,
            tests,
            family,
            unrelated,
            permutations,
            Filter(maf, max_maf, call_rate),
            features,
            others,
            seed,
        )

    def plan(self, capacity: Capacity) -> ScanPlan:
        sources = [self.source, *([self.candidates.source] if self.candidates else [])]
        samples, traits = sum(len(source.samples) for source in sources), len(self.table.traits)
        return ScanPlan.of(
            samples, [len(places) for places in self.sets.places.values()], traits, len(self.tests), self.permutations,
            max(source.bytes_per_call for source in sources), max(source.chunk_bytes for source in sources),
            samples * traits * len(self.tests) * self.features, capacity,
        )  # fmt: skip

    def scans(self, plan: ScanPlan, runtime: Runtime) -> list[Scan]:
        """One for each trait."""
        records, rows = self.table.records(np.ones(len(self.source.samples), bool))
        families = self.table.labels(self.family)[rows] if self.family else None
        pairs, found = None if self.family else relatedness.related_pairs(self.source, runtime), []
        if self.unrelated and pairs is None:
            raise InputError(
                f"An unrelated subset can only be found from {relatedness.LEAST_MARKERS:,} markers that vary."
            )
        for trait in records.traits:
            with naming(f"Trait {trait!r}"):
                used = self._used(records, trait, pairs)
                null = self._null(records, trait, used, None if families is None else families[used])
            scan = Scan(
                null,
                records.sample[used],
                [*self.tests.values()],
                self.filter,
                self.source.ploidy,
                plan.room,
                self.features,
            )
            found.append(scan)
        return found

    def _used(self, records: Records, trait: str, pairs: Array | None) -> Indexes:
        used, ids = np.flatnonzero(records.used([trait])[0]), self.source.samples
        samples = records.sample[used]
        if len(twice := samples[1:][np.diff(samples) == 0]):
            raise InputError(
                f"A set test takes one record of a sample, and {some(ids[np.unique(twice)])} have more. Give means."
            )
        if pairs is not None and self.unrelated:
            kept = relatedness.unrelated(pairs, samples)
            report_dropped(
                f"samples with {trait!r} are left out, so that the others are unrelated", ids[samples[~kept]]
            )
            return used[kept]
        if pairs is not None:
            relatedness.require_few_relatives(pairs, samples, ids)
        return used

    def _null(self, records: Records, trait: str, used: Indexes, families: Array | None) -> Null:
        y, basis, groups = records.traits[trait][used], Basis(records.design[used], np.ones(len(used))), None
        require_variation(y, "It")
        report_dropped(
            f"covariates are aliased with others for {trait!r}, and are dropped", records.design.terms[basis.aliased]
        )
        if len(y) < len(basis.kept) + 3:
            raise InputError(f"{len(y)} records are too few for {len(basis.kept)} fixed effects.")
        if families is not None:  # samples with no relative here can be permuted with each other
            names, groups, sizes = np.unique(families, return_inverse=True, return_counts=True)
            alone = (sizes == 1) | (names == "")
            groups = np.where(alone[groups], -1, groups)
            log.info(
                "%r is permuted within %d families, and among %d samples without one.",
                trait,
                np.sum(~alone),
                np.sum(groups < 0),
            )
        null = Null.of(y, basis.span.basis(), groups, self.permutations, self.seed)
        if not null.observed.binary and any(isinstance(method, Kbac) for method, _ in self.tests.values()):
            raise InputError("kbac needs a binary trait.")
        log.info(
            "Trait %r: %d records, %s.",
            trait,
            len(y),
            f"with {np.sum(y == y.max())} cases" if null.observed.binary else "quantitative",
        )
        return null

    def account(self, scans: list[Scan]) -> Account:
        account, table, ids = Account(self.table.ds), self.table, self.source.samples
        account.sift(
            "samples",
            ids,
            {"no usable record": ~np.isin(np.arange(len(ids)), np.concatenate([scan.samples for scan in scans]))},
        )
        related = {
            trait: {"are of relatives": ~np.isin(table.sample, scan.samples)}
            for trait, scan in zip(table.traits, scans, strict=True)
        }
        table.add_to(account, np.ones(len(ids), bool), related)
        in_sets = np.isin(np.arange(len(self.source.variants)), np.concatenate([*self.sets.places.values()]))
        account.sift("markers", self.source.variants.labels, {"in no set": ~in_sets})
        return account

    def run(self, scans: list[Scan], plan: ScanPlan) -> list[list[list[Outcome]]]:
        """By set, trait and test. Sets go in the order of the genome, so that those that overlap are read together."""
        places, graph = list(self.sets.places.values()), Graph()
        jobs = [graph.share(scan) for scan in scans]
        held = graph.persist([*jobs, *(graph.add(Scan.shared, job) for job in jobs)])
        order = sorted((k for k, own in enumerate(places) if len(own)), key=lambda k: places[k][0])
        found = [[[Outcome(note=EMPTY)] * len(self.tests)] * len(scans)] * len(places)
        blocks = list(_blocks(order, places, plan.block_variants))
        for wave in Tiling.regular(len(blocks), plan.blocks).slices:
            graph, tasks = Graph(), []
            for block in blocks[wave]:
                union = np.unique(np.concatenate([places[k] for k in block]))
                tiles = self.source.take(union).read(graph, Tiling.regular(len(self.source.samples), _TILE))
                tiles += self.candidates.read(graph, union) if self.candidates else []
                given = held[: len(scans)], held[len(scans) :], tiles, graph.share(union)
                for at in Tiling.regular(len(block), plan.sets_in_task).slices:
                    tasks.append((block[at], graph.add(scan_sets, *given, [places[k] for k in block[at]])))
            label = f"Testing sets, part {wave.start // plan.blocks + 1} of {math.ceil(len(blocks) / plan.blocks)}"
            for (sets, _), outcomes in zip(tasks, graph.compute([key for _, key in tasks], label), strict=True):
                for k, own in zip(sets, outcomes, strict=True):
                    found[k] = own
        return found


def _blocks(order: Iterable[int], places: list[Indexes], most: int) -> Iterator[list[int]]:
    block, size = list[int](), 0
    for k in order:
        if block and size + len(places[k]) > most:
            yield block
            block, size = [], 0
        block.append(k)
        size += len(places[k])
    yield from [block] if block else []


def _tests(methods: Names, kernels: KernelsLike | None, inputs: DatasetInputs) -> dict[str, tuple[SetMethod, Kernel]]:
    """By their labels. The linear reductions have the additive kernel."""
    recipes, tests = {text.strip(): parse_recipe(text, TESTS, text) for text in listed(methods) or ["ksir"]}, {}
    if kernels and not any(isinstance(method, KernelSir) for method in recipes.values()):
        raise InputError("Only the ksir test takes a kernel.")
    for text, method in recipes.items():
        for name, kernel in (named(kernels or "ibs") if isinstance(method, KernelSir) else {"": Additive()}).items():
            if not all(isinstance(f, Genomic) and not isinstance(f, FromPedigree) for f in kernel.factors):
                raise InputError(f"The kernel {name} is no function of a set's genotypes.")
            if is_open(kernel):
                raise InputError(f"In a set test, the kernel {name} needs a number for its bandwidth.")
            tests[f"{text} {name}".strip()] = method, kernel.map(lambda factor: factor.bind(inputs))
    return tests


def _candidates(source: Source, sets: Sets, others: Source) -> Candidates:
    match, used = variants.match(source.variants, others.variants), np.unique(np.concatenate([*sets.places.values()]))
    if others.ploidy != source.ploidy:
        raise InputError(f"The candidates have ploidy {others.ploidy}, and the tested samples {source.ploidy}.")
    lacking = source.variants.labels[used[match.chosen[used] < 0]]
    if len(lacking) > 0.1 * len(used):
        raise InputError(
            f"The candidates lack {len(lacking):,} of the sets' {len(used):,} variants, such as {some(lacking, 2)}."
        )
    report_dropped("of the sets' variants do not match the candidates', and count as missing", lacking)
    if unnamed := int(np.isin(match.outcome[used], variants.UNVERIFIED).sum()):
        log.warning("At %d variants, names cannot show that the candidates count the same allele.", unnamed)
    return Candidates(others, match)
