"""Time `scalegk convert` on text files of calls under a cap on memory, each at two sizes that differ tenfold.

At full size the final report has 100 million lines and takes 5 GB, and the tables have 200 million calls. Each file is
removed before the next is written. Every store is checked against the calls that were written.

    python benchmarks/convert_tables.py --shrink 20
"""

import argparse
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from harness import SCALEGK, give_all_threads, measure

MARKERS = 50_000
NAMES = [f"BovineHD{k * 7919:010}" for k in range(MARKERS)]


def calls_of(sample: int) -> np.ndarray:
    """Return a sample's dosages, with 3 for a missing call."""
    random = np.random.default_rng(sample)
    return np.where(random.random(MARKERS) < 0.01, 3, random.integers(0, 2, (2, MARKERS)).sum(axis=0))


def spelt(spellings: list[str], calls: np.ndarray) -> np.ndarray:
    """Return the bytes of each call, in a row each. The spellings are of one length."""
    return np.array([list(spelling.encode()) for spelling in spellings], np.uint8)[calls]


def final_report(samples: int) -> Iterator[bytes]:
    yield f"[Header]\r\nGSGT Version\t2.0.4\r\nNum SNPs\t{MARKERS}\r\nNum Samples\t{samples}\r\n[Data]\r\n".encode()
    yield b"SNP Name\tSample ID\tAllele1 - Top\tAllele2 - Top\tAllele1 - AB\tAllele2 - AB\tGC Score\r\n"
    names = spelt([f"{name}\t" for name in NAMES], np.arange(MARKERS))
    scores = spelt([f"0.{k}\r\n" for k in range(1500, 10_000)], np.arange(MARKERS) % 8500)
    for sample in range(samples):
        ids = spelt([f"HOLUSAM{sample:07}\t"], np.zeros(MARKERS, int))
        alleles = spelt(["A\tA\tA\tA\t", "A\tG\tA\tB\t", "G\tG\tB\tB\t", "-\t-\t-\t-\t"], calls_of(sample))
        yield np.hstack([names, ids, alleles, scores]).tobytes()


def wide(spellings: list[str], samples: int) -> Iterator[bytes]:
    yield ",".join(["id", *NAMES]).encode() + b"\n"
    for sample in range(samples):
        yield f"s{sample}".encode() + spelt(spellings, calls_of(sample)).tobytes() + b"\n"


def blupf90(samples: int) -> Iterator[bytes]:
    for sample in range(samples):
        yield f"{sample:<10} ".encode() + spelt([*"0125"], calls_of(sample)).tobytes() + b"\n"


KINDS = {
    "final-report": (final_report, 2000),
    "dosages": (lambda samples: wide([",0", ",1", ",2", ",."], samples), 4000),
    "letters": (lambda samples: wide([",AA", ",AG", ",GG", ",--"], samples), 4000),
    "blupf90": (blupf90, 4000),
}


def check(store: Path, samples: int) -> None:
    """Compare the last sample's heterozygous and missing calls, which do not depend on the order of the alleles."""
    calls = zarr.open_array(str(store / "call_genotype"), mode="r")
    first, second = calls[:, -1].T
    written = calls_of(samples - 1)
    is_right = np.array_equal(first != second, written == 1) and np.array_equal(first < 0, written == 3)
    if calls.shape != (MARKERS, samples, 2) or not is_right:
        raise SystemExit(f"{store} does not have the calls that were written.")


def convert(kind: str, samples: int, folder: Path, memory: str) -> None:
    """Write a file, convert it, and print its row."""
    path = folder / "calls.txt"
    store = folder / "calls.vcz"
    with open(path, "wb") as file:
        file.writelines(KINDS[kind][0](samples))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure([*SCALEGK, "convert", path, store, "--memory", memory, "--quiet"])
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    check(store, samples)
    size = f"{samples * MARKERS / 1e6:g} million | {path.stat().st_size / 1e6:,.0f} MB"
    print(f"| {kind} | {size} | {run.seconds:.1f} s | {cpu:.1f} s | {run.memory / 1e6:,.0f} MB |", flush=True)
    path.unlink()
    shutil.rmtree(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), help="Kinds of file.")
    parser.add_argument("--shrink", type=int, default=1, help="Divide the numbers of samples by this, for a trial.")
    parser.add_argument("--memory", default="1GB", help="The cap.")
    parser.add_argument("--data", type=Path, help="Write the files under this folder.")
    options = parser.parse_args()
    give_all_threads()
    print("| File | Calls | Size | Time | CPU | Peak memory |\n|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(dir=options.data) as folder:
        for kind in options.only:
            samples = max(KINDS[kind][1] // options.shrink // 10, 1)
            for count in (samples, 10 * samples):
                convert(kind, count, Path(folder), options.memory)


if __name__ == "__main__":
    main()
