"""Merge a cohort that was typed in batches on two chips, add a batch, and read the result.

The cohort has 20,000 samples in ten batches, and 50,000 markers. Every other batch is on a chip with two fifths of the
markers. Each batch has its own order of alleles, and types 1% of the one before it again. The batch that is added has
1,000 new samples and 20 old ones, and brings 5,000 markers. No strand is flipped, since PLINK 1.9 could not merge them
then. It is timed too if it is found, and its calls must equal ours.
"""

import argparse
import resource
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from harness import SCALEGK, give_all_threads, measure, simulated

import scalegk as sk

BATCHES = 10


def write_batch(ds: xr.Dataset, path: Path, random: np.random.Generator) -> Path:
    """Write a batch with its alleles swapped at some markers, and with 1% of its calls missing."""
    if path.exists():
        return path
    ds = ds.drop_vars("call_genotype_mask").load()
    swapped = random.random(ds.sizes["variants"]) < 0.3
    alleles = ds["variant_allele"].values.copy()
    alleles[swapped] = alleles[swapped, ::-1]
    calls = ds["call_genotype"].values
    calls[swapped] = 1 - calls[swapped]
    calls[tuple(random.integers(size, size=calls.size // 200) for size in calls.shape[:2])] = -1
    sk.write_genotypes(ds.assign(variant_allele=(("variants", "alleles"), alleles)), path)
    return path


def write_batches(folder: Path, shrink: int) -> tuple[list[Path], Path]:
    """Return the batches of the cohort, and the one to add."""
    size = 20_000 // BATCHES // shrink
    samples = BATCHES * size
    markers = 50_000 // shrink
    sizes = ["--samples", samples + size // 2, "--variants", markers + markers // 10]
    cohort = simulated(folder / f"merging-{shrink}", *sizes, "--format", "bed")
    ds = sk.open_genotypes(cohort / "genotypes.bed")
    random = np.random.default_rng(0)
    large_chip = np.sort(random.choice(ds.sizes["variants"], markers, replace=False))
    chips = large_chip, np.sort(random.choice(large_chip, 2 * markers // 5, replace=False))
    batches = []
    for k in range(BATCHES):
        typed = slice(max(k * size - size // 100, 0), (k + 1) * size)
        batches.append(write_batch(ds.isel(samples=typed, variants=chips[k % 2]), cohort / f"batch{k}.bed", random))
    again = np.sort(random.choice(samples, max(size // 100, 1), replace=False))
    later = ds.isel(samples=np.append(again, np.arange(samples, ds.sizes["samples"])))
    return batches, write_batch(later, cohort / "later.bed", random)


def print_row(work: str, program: str, command: Sequence[object]) -> None:
    """Run a command, and print its times and memory."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = measure(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"| {work} | {program} | {run.seconds:.1f} s | {cpu:.1f} s | {run.memory / 1e9:.2f} GB |", flush=True)


def plink_merge(plink: str, work: str, files: Sequence[Path], out: Path) -> None:
    """Time PLINK's merge, whose default treats a sample that was typed twice as we do."""
    listing = out.with_suffix(".list")
    listing.write_text("".join(f"{file.with_suffix('')}\n" for file in files))
    print_row(work, "PLINK 1.9", [plink, "--merge-list", listing, "--memory", 1000, "--silent", "--out", out])


def check_calls(store: Path, bed: Path) -> None:
    """Stop unless PLINK's calls are ours, at 500 markers from all over the store."""
    ours = sk.open_genotypes(store)
    ours = ours.isel(variants=slice(None, None, max(ours.sizes["variants"] // 500, 1))).load()
    theirs = sk.open_genotypes(bed)
    variants = pd.Index(theirs["variant_id"].values).get_indexer(ours["variant_id"].values)
    samples = pd.Index(theirs["sample_id"].values).get_indexer(ours["sample_id"].values)
    theirs = theirs.isel(variants=variants).load().isel(samples=samples)
    calls = theirs["call_genotype"].values
    swapped = theirs["variant_allele"].values[:, 0] != ours["variant_allele"].values[:, 0]
    calls = np.where(swapped[:, None, None] & (calls >= 0), 1 - calls, calls)
    if not np.array_equal(calls.sum(axis=2), ours["call_genotype"].values.sum(axis=2)):
        raise SystemExit("PLINK's calls differ from ours.")


def chunk_files(store: Path) -> dict[Path, tuple[int, int]]:
    """Return the size and the time of each chunk of calls."""
    return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in store.glob("call_*/[0-9]*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shrink", type=int, default=1, help="Divide samples and markers by this, for a trial.")
    parser.add_argument("--data", type=Path, help="Keep the simulated inputs here, for further runs.")
    parser.add_argument("--plink", default=shutil.which("plink1.9"), metavar="PATH", help="The program PLINK 1.9.")
    parser.add_argument("--memory", default="1GB", help="The budget of each merge.")
    options = parser.parse_args()
    give_all_threads()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        batches, later = write_batches(options.data or scratch, options.shrink)
        store = scratch / "cohort.vcz"
        settings = ["--out", store, "--memory", options.memory, "--quiet"]
        print("| Work | Program | Time | CPU time | Memory |\n|---|---|---|---|---|")
        print_row("Merge ten batches", "scalegk", [*SCALEGK, "merge", *batches, *settings])
        if options.plink:
            plink_merge(options.plink, "Merge ten batches", batches, scratch / "merged")
        before = chunk_files(store)
        print_row("Add a batch", "scalegk", [*SCALEGK, "merge", store, later, *settings])
        after = chunk_files(store)
        if options.plink:
            plink_merge(options.plink, "Add a batch", [scratch / "merged.bed", later], scratch / "grown")
            check_calls(store, scratch / "grown.bed")

        converted = scratch / "converted.vcz"
        measure([*SCALEGK, "convert", store, converted, "--quiet"])
        for chunks, genotypes in (("its narrow chunks", store), ("the chunks of `convert`", converted)):
            command = [*SCALEGK, "convert", genotypes, scratch / "all.bed", "--overwrite", "--quiet"]
            print_row(f"Write the store as a `.bed`, from {chunks}", "scalegk", command)
    replaced = sum(after[file] != before[file] for file in before)
    size = sum(size for size, _ in after.values())
    print(f"The add replaced {replaced:,} of {len(before):,} chunk files. The store's calls take {size / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
