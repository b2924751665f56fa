"""Fit one trait of a wide table under --memory 500MB, at a usual size and with ten times the rows or the columns.

Then read all columns in Python, from the file and from a DataFrame. Times are CPU seconds.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SCALEGK, describe_machine, measure, simulated

import scalegk as sk

BUDGET = 500_000_000
GENOTYPED = 500
ROWS = 20_000
COLUMNS = 2000
READ_ALL = "import sys, scalegk as sk; sk.add_phenotypes(None, sys.argv[1])"


def write_table(path: Path, rows: int, columns: int) -> Path:
    """Write a herd and some traits with three decimals. The first ids are those of the simulated genotypes."""
    random = np.random.default_rng(0)
    cells = np.array([f"{value:.3f}" for value in random.normal(size=100_000)], object)
    with open(path, "w", encoding="utf-8") as file:
        print("id", "herd", *(f"trait{k}" for k in range(columns)), sep=",", file=file)
        for row in range(rows):
            file.write(f"S{row + 1},H{row % 20},{','.join(random.choice(cells, columns))}\n")
    return path


def cost_of(command: list[object]) -> tuple[float, int]:
    """Return the CPU seconds of a process, and its peak memory."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    memory = measure(command).memory
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shrink", type=int, default=1, help="Divide the rows by this, for a trial.")
    rows = ROWS // parser.parse_args().shrink
    print(f"On {describe_machine()}\n\n| Work | Rows × columns | File | Time | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cohort = simulated(folder / "cohort", "--samples", GENOTYPED, "--variants", 1000, "--format", "bed")
        fit = [*SCALEGK, "fit", cohort / "genotypes.bed", "--trait=trait7", "--factor=herd", f"--memory={BUDGET}"]
        fit += ["--keep-outliers", "--quiet", "--overwrite", "--out", folder / "fit"]
        for shape in ((rows // 10, COLUMNS), (rows, COLUMNS // 10), (rows, COLUMNS)):
            path = write_table(folder / "table.csv", *shape)
            size = f"{shape[0]:,} × {shape[1]:,} | {path.stat().st_size / 1e6:,.0f} MB"
            seconds, memory = cost_of([*fit, "--pheno", path])
            print(f"| `fit` of one trait | {size} | {seconds:.1f} s | {memory / 1e6:,.0f} MB |", flush=True)
            if memory > BUDGET:
                raise SystemExit("The fit took more memory than its budget.")
            seconds, memory = cost_of([sys.executable, "-c", READ_ALL, path])
            print(f"| All columns in Python | {size} | {seconds:.1f} s | {memory / 1e6:,.0f} MB |", flush=True)
        frame = pd.read_csv(path, index_col="id")
        started = time.process_time()
        sk.add_phenotypes(None, frame)
        print(f"| The same from a DataFrame | {size} | {time.process_time() - started:.1f} s | |")


if __name__ == "__main__":
    main()
