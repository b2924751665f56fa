"""Breeding populations with linkage and selection, and the faults that a laboratory adds. None uses scalegk."""

from dataclasses import dataclass

import numpy as np

from tests import builders

CHROMOSOMES = 20


def founders(random, count, markers, ploidy=2, frequency=None):
    """Haplotypes, (count, ploidy, markers)."""
    frequency = random.uniform(0.05, 0.95, markers) if frequency is None else frequency
    return random.random((count, ploidy, markers)) < frequency


def gametes(random, parents):
    """A gamete of each parent, (parents, ploidy/2, markers), with one crossover on each chromosome of each bivalent."""
    count, ploidy, markers = parents.shape
    length = markers // CHROMOSOMES
    shape = (count, ploidy // 2, CHROMOSOMES, 1)
    from_first = (np.arange(length) < random.integers(length, size=shape)) ^ (random.random(shape) < 0.5)
    return np.where(from_first.reshape(count, -1, markers), parents[:, ::2], parents[:, 1::2])


def cross(random, sires, dams):
    return np.concatenate([gametes(random, sires), gametes(random, dams)], axis=1)


def doubled_haploids(random, parents):
    return np.repeat(gametes(random, parents), 2, axis=1)


def mistyped(random, x, rate=0.01, missing=0.01, ploidy=2):
    """With a call that is surely wrong in a share `rate` of the places."""
    x = np.where(random.random(x.shape) < rate, (x + random.integers(1, ploidy + 1, x.shape)) % (ploidy + 1), x)
    return np.where(random.random(x.shape) < missing, np.nan, x)


def sequenced(random, x, depth, error=0.005):
    """The posterior mean dosages of diploids, from reads at this mean depth and the allele frequencies."""
    reads = random.poisson(depth, x.shape)
    chances = np.array([error, 0.5, 1 - error])
    counted = random.binomial(reads, chances[x.astype(int)])
    p = x.mean(axis=0) / 2
    priors = [(1 - p) ** 2, 2 * p * (1 - p), p**2]
    weights = [prior * q**counted * (1 - q) ** (reads - counted) for prior, q in zip(priors, chances, strict=True)]
    return ((weights[1] + 2 * weights[2]) / sum(weights)).round(2)


@dataclass
class Herd:
    """True dosages, the places of each one's sire and dam or −1, sexes as 1 and 2, and generations."""

    x: np.ndarray
    parents: np.ndarray
    sex: np.ndarray
    generation: np.ndarray


def herd(random, size=100, generations=4, markers=4000, ploidy=2, with_x=False):
    """A closed herd, whose five best males and twenty best females have the next generation.

    `with_x`, the last chromosome is X, and the calls of males are written as homozygous.
    """
    effects = random.standard_normal(markers) * (random.random(markers) < 0.05)
    on_x = slice(markers - markers // CHROMOSOMES * with_x, markers)
    sex = 1 + np.arange(size) % 2
    haplotypes = [founders(random, size, markers, ploidy)]
    parents = [np.full((size, 2), -1)]
    for number in range(generations):
        last = haplotypes[-1]
        last[sex == 1, 0, on_x] = last[sex == 1, 1, on_x]
        if number < generations - 1:
            ranked = np.argsort(-(last.sum(axis=1) @ effects))
            dams = np.repeat(ranked[sex[ranked] == 2][:20], size // 20)
            sires = np.repeat(ranked[sex[ranked] == 1][:5], size // 5)
            haplotypes.append(cross(random, last[sires], last[dams]))
            parents.append(np.column_stack([sires, dams]) + number * size)
    x = np.concatenate(haplotypes).sum(axis=1).astype(float)
    return Herd(x, np.concatenate(parents), np.tile(sex, generations), np.repeat(np.arange(generations), size))


def dataset(x, parents=None, sex=None, ploidy=2, last_contig="20", variable="call_genotype"):
    """A Dataset with a map of the chromosomes, whose samples are s0, s1, …"""
    ds = builders.dataset(x, variable if ploidy == 2 else "call_dosage")
    markers = x.shape[1]
    ds["contig_id"] = "contigs", [*map(str, range(1, CHROMOSOMES)), last_contig]
    ds["variant_contig"] = "variants", np.arange(markers) * CHROMOSOMES // markers
    ds["variant_position"] = ds["variant_position"] * 1000
    if ploidy != 2:
        ds = ds.assign_coords(ploidy=np.arange(ploidy))
    if parents is not None:
        ds["parent_id"] = ("samples", "parents"), np.append(builders.ids(len(x)), ".")[parents]
    if sex is not None:
        ds["sample_sex"] = "samples", sex
    return ds


def plant_faults(random, animals, count=4):
    """Return the dosages with further samples that are duplicates, a pedigree with wrong parents, and the truth.

    That is the pairs of duplicates, and the true parent of each wrong (offspring, role). The wrong ones are by turns a
    stranger of the parents' generation, a full sib of the true parent, and a full sib of the offspring.
    """
    originals = random.choice(len(animals.x), count, replace=False)
    parents = np.vstack([animals.parents, np.full((count, 2), -1)])
    true_parents = {}
    offspring = random.choice(np.flatnonzero(animals.generation >= 2), 3 * count + 1, replace=False)
    for k, child in enumerate(offspring):
        for role in (0, 1) if k == 3 * count else (k % 2,):
            true = animals.parents[child, role]
            kinds = (
                animals.generation == animals.generation[true],
                np.all(animals.parents == animals.parents[true], axis=1),
                np.all(animals.parents == animals.parents[child], axis=1),
            )
            possible = np.flatnonzero(kinds[k % 3] & (animals.sex == role + 1))
            possible = np.setdiff1d(possible, [true, *offspring])
            if len(possible):
                parents[child, role] = random.choice(possible)
                true_parents[f"s{child}", ("sire", "dam")[role]] = f"s{true}"
    duplicates = {(f"s{original}", f"s{len(animals.x) + k}") for k, original in enumerate(originals)}
    return np.vstack([animals.x, animals.x[originals]]), parents, duplicates, true_parents


def pairs(checked, duplicate=True):
    shown = checked.isel(pairs=checked["pair_duplicate"].values == duplicate)
    return set(zip(shown["pair_id"].values, shown["pair_other_id"].values, strict=True))


def wrong_parents(checked):
    """The suggested parent of each (offspring, role) that fails."""
    failed = checked.isel(links=~checked["link_passed"].values)
    keys = zip(failed["link_id"].values, failed["link_role"].values, strict=True)
    return dict(zip(keys, failed["link_suggested"].values, strict=True))


def failures(checked, kind="sample"):
    """The reason of each sample or variant that fails."""
    failed = ~checked[f"{kind}_passed"].values
    return dict(zip(checked[f"{kind}_id"].values[failed], checked[f"{kind}_reason"].values[failed], strict=True))
