"""Time `scalegk qc` beside PLINK 2 and sgkit, and count the planted duplicates and wrong parents that it finds.

    python benchmarks/quality.py [--shrink N] [--runs N] [--data DIR]

The cohort is 20,000 animals in five generations, at 50,000 markers, with 1% of wrong calls and 0.5% of missing ones.
PLINK 2 writes its kinships as binary float32, which is its quickest form. They take 0.8 GB, and the calls 0.25 GB.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from bench import Bench, Row, agree
from command_line import print_table, table_parser
from gene_dropping import Generation, drop_genes, founders
from harness import ENVIRONMENT, PEERS, SCALEGK, measure

SAMPLES = 20_000
MARKERS = 50_000
GENERATIONS = 5
ERRORS = 0.01
MISSING = 0.005
DUPLICATES = 0.005  # of the samples
WRONG_PARENTS = 0.02  # of the offspring
ROLES = ("sire", "dam")
_CODES = np.array([0, 2, 3], np.uint8)  # of the three genotypes in a .bed, where 1 is a missing call


def write_herd(folder: Path, samples: int, markers: int) -> None:
    """Write herd.bed with its faults, and the truth as duplicates.csv and parents.csv.

    Each sire has 50 offspring and each dam 5. The last samples are copies of others, and have no parents.
    """
    random = np.random.default_rng(0)
    size = samples // GENERATIONS
    everyone = np.ones(size, bool)
    first = founders(size, random)
    generations = [Generation(first.sire, first.dam, everyone)]
    for _ in range(1, GENERATIONS):
        sires = random.permutation(np.arange(0, size, 2))[np.arange(size) // 50]
        dams = random.permutation(np.arange(1, size, 2))[np.arange(size) // 5]
        generations.append(Generation(sires, dams, everyone))
    drop_genes(generations, markers, 1, folder / "herd.bed", random)
    later = [np.column_stack([each.sire, each.dam]) + k * size for k, each in enumerate(generations[1:])]
    parents = np.concatenate([np.full((size, 2), -1), *later])
    sex = 1 + np.arange(len(parents)) % size % 2

    copies = np.arange(len(parents))[-max(int(DUPLICATES * samples), 1) :]
    originals = random.choice(copies[0], len(copies), replace=False)
    parents[copies] = -1
    sex[copies] = sex[originals]
    _mistype(folder / "herd.bed", markers, originals, copies, random)

    offspring = random.choice(np.arange(size, copies[0]), int(WRONG_PARENTS * (samples - size)), replace=False)
    roles = random.integers(2, size=len(offspring))
    true_parents = parents[offspring, roles]
    for child, role, true in zip(offspring, roles, true_parents, strict=True):
        # Half of the wrong parents are sibs of the true one, as a rule, since sibs lie side by side.
        step = 2 if child % 2 else 2 * random.integers(1, size // 2)
        parents[child, role] = true - true % size + (true + step) % (size - size % 2)

    ids = np.array([*(f"A{k}" for k in range(len(parents))), "0"])
    fam = {"family": "herd", "id": ids[:-1], "sire": ids[parents[:, 0]], "dam": ids[parents[:, 1]], "sex": sex, "y": -9}
    pd.DataFrame(fam).to_csv(folder / "herd.fam", sep="\t", header=False, index=False)
    pd.DataFrame({"id": ids[originals], "other_id": ids[copies]}).to_csv(folder / "duplicates.csv", index=False)
    truth = {"id": ids[offspring], "role": np.array(ROLES)[roles], "suggested": ids[true_parents]}
    pd.DataFrame(truth).to_csv(folder / "parents.csv", index=False)


def _mistype(bed: Path, markers: int, originals: np.ndarray, copies: np.ndarray, random: np.random.Generator) -> None:
    """Copy some samples' calls over others', and then make some calls wrong and some missing."""
    data = np.memmap(bed, np.uint8, "r+", offset=3).reshape(markers, -1)
    shifts = np.arange(0, 8, 2, dtype=np.uint8)
    for start in range(0, markers, 500):
        block = data[start : start + 500]
        codes = np.stack([block >> shift & 3 for shift in shifts], axis=2).reshape(len(block), -1)
        codes[:, copies] = codes[:, originals]
        calls = codes[:, : copies[-1] + 1]
        wrong, missing = (
            np.unravel_index(random.integers(calls.size, size=int(rate * calls.size)), calls.shape)
            for rate in (ERRORS, MISSING)
        )
        calls[wrong] = _CODES[(np.searchsorted(_CODES, calls[wrong]) + random.integers(1, 3, len(wrong[0]))) % 3]
        calls[missing] = 1
        block[:] = codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    data.flush()


def count_findings(truth: Path, results: Path) -> None:
    """Print how many planted faults were found, and stop if one was missed or a false one was reported."""

    def rows(table: pd.DataFrame, *columns: str) -> set[tuple[str, ...]]:
        return set(table[list(columns)].itertuples(index=False, name=None))

    failed = pd.read_csv(results / "parentage.csv").query("not passed")
    true_parents = pd.read_csv(truth / "parents.csv")
    planted_and_found = {
        "Duplicates": [rows(pd.read_csv(folder / "duplicates.csv"), "id", "other_id") for folder in (truth, results)],
        "Wrong parents": [rows(table, "id", "role") for table in (true_parents, failed)],
        "True parents": [rows(table, "id", "role", "suggested") for table in (true_parents, failed)],
    }
    for what, (planted, found) in planted_and_found.items():
        print(
            f"  {what}: {len(planted & found)} of {len(planted)} found, and {len(found - planted)} false.", flush=True
        )
    if any(planted != found for planted, found in planted_and_found.values()):
        raise SystemExit("The findings are not the planted faults.")


def _herd(bench: Bench) -> Path:
    """Return the folder of the cohort, which is made unless it is there already."""
    folder = bench.folder / f"herd-{bench.shrink}"
    if not (folder / "parents.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_herd(folder, bench.size(SAMPLES), bench.size(MARKERS))
    return folder


def quality(bench: Bench) -> Iterator[Row]:
    """Yield the row of qc beside PLINK 2, once their call rates and p-values agree."""
    folder = _herd(bench)
    commands = {"qc": [*SCALEGK, "qc", folder / "herd.bed", "--out", bench.out("qc"), "--quiet"]}
    stem = bench.out("PLINK 2") / "plink"
    if shutil.which("plink2"):
        commands["PLINK 2"] = [
            *("plink2", "--bfile", folder / "herd", "--nonfounders", "--missing", "--hardy"),
            *("--make-king", "triangle", "bin4", "--threads", ENVIRONMENT["OMP_NUM_THREADS"], "--out", stem),
        ]
    times = bench.compare(commands)
    count_findings(folder, bench.out("qc"))
    work = f"Quality control of {bench.shape(SAMPLES, MARKERS)}"
    if "PLINK 2" not in times:
        yield Row(work, times["qc"], seconds=60)
        return
    ours = pd.read_csv(bench.out("qc") / "variants.csv")
    missing = pd.read_csv(f"{stem}.vmiss", sep="\t")["F_MISS"]
    agree("The call rates", np.abs(1 - ours["call_rate"] - missing).max(), 1e-6)
    agree("The p-values", np.abs(ours["hwe_p_value"] - pd.read_csv(f"{stem}.hardy", sep="\t")["P"]).max(), 1e-5)
    yield Row(work, times["qc"], "PLINK 2's `--missing --hardy --make-king`", times["PLINK 2"], least=1, seconds=60)


def beside_sgkit(bench: Bench) -> Iterator[Row]:
    """Yield the row of all of qc beside sgkit's statistics alone, both on one store."""
    store = bench.scratch / "herd.vcz"
    measure([*SCALEGK, "convert", _herd(bench) / "herd.bed", store, "--quiet"])
    table = bench.out("sgkit") / "variants.csv"
    commands = {
        "qc": [*SCALEGK, "qc", store, "--out", bench.out("qc"), "--quiet"],
        "sgkit": [sys.executable, PEERS / "sgkit_statistics.py", store, table],
    }
    times = bench.compare(commands)
    ours = pd.read_csv(bench.out("qc") / "variants.csv")
    agree("The p-values", np.abs(ours["hwe_p_value"] - pd.read_csv(table)["variant_hwe_p_value"]).max(), 1e-5)
    yield Row("The same from VCF Zarr", times["qc"], "sgkit's statistics", times["sgkit"], least=1)


if __name__ == "__main__":
    groups = {"quality": quality, "sgkit": beside_sgkit}
    print_table(groups, table_parser(__doc__, groups).parse_args(), Bench)
