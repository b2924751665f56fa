"""Plant breeders' models: many environments, many traits, and hybrids, beside sommer where it can fit them.

sommer takes hours over the environments, so give --patience, or --shrink to compare the answers. A group of rows stops
if a program fails or two answers disagree, and the run goes on with the next.
"""

import math
import shlex
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from bench import Command, Row, Times
from command_line import print_table, table_parser
from harness import PEERS, SCALEGK, measure
from large_jobs import LargeBench

import scalegk as sk

TRIALS = [sys.executable, Path(__file__).with_name("trials.py")]
FACTOR_ANALYTIC = ["--factor=site", "--residual-by=site", "--kernel=additive:by=site,cov=fa2"]
COMBINING = ["additive:of=female", "additive:of=male", "additive:of=female*additive:of=male"]


def _trial(bench: LargeBench, kind: str, lines: int, **options: int) -> Path:
    """Return the folder that trials.py makes, unless it is there already. Only the number of lines shrinks."""
    options = {"lines": bench.size(lines)} | options
    folder = bench.folder / "-".join([kind, *(f"{name}{value}" for name, value in options.items())])
    if not folder.exists():
        measure([*TRIALS, kind, folder, *(f"--{name}={value}" for name, value in options.items())])
    return folder


def _sommer(bench: LargeBench, name: str, job: str, folder: Path) -> dict[str, Command]:
    return {name: [bench.rscript, PEERS / "sommer.R", job, folder, bench.out(name)]}


def _describe_accuracy(bench: LargeBench, name: str, folder: Path) -> None:
    """Print how well a program ranks the lines by their true mean over the environments."""
    truth = pd.read_csv(folder / "true_values.csv", index_col="id").mean(axis=1)
    accuracy = truth.corr(bench.predictions(name)["genetic_value"])
    print(f"  The values of {name} have a correlation of {accuracy:.4f} with the true ones.", flush=True)


def environments(bench: LargeBench) -> Iterator[Row]:
    """Compare two factors in ten environments with both of sommer's algorithms."""
    folder = _trial(bench, "environments", 500, environments=10, plots=10)
    theirs = _sommer(bench, "sommer", "environments", folder)
    theirs |= _sommer(bench, "sommer's equations", "environments-henderson", folder)
    times = bench.compare(bench.scalegk("scalegk", folder, *FACTOR_ANALYTIC) | theirs)
    for name in times:
        if not times[name].stopped:
            _describe_accuracy(bench, name, folder)
    fastest = min(theirs, key=lambda name: times[name].median)
    work = f"{bench.size(500):,} lines in 10 environments, `fa2`"
    yield Row(work, bench.with_plan("scalegk", times["scalegk"]), fastest, times[fastest], least=10)


def many_environments(bench: LargeBench) -> Iterator[Row]:
    """Time a sparse trial, in which each line is in a quarter of the environments."""
    folder = _trial(bench, "environments", 2000, environments=40, plots=10)
    times = bench.compare(bench.scalegk("scalegk", folder, *FACTOR_ANALYTIC))
    _describe_accuracy(bench, "scalegk", folder)
    work = f"{bench.size(2000):,} lines in 40 environments, {10 * bench.size(2000):,} plots, `fa2`"
    yield Row(work, bench.with_plan("scalegk", times["scalegk"]), seconds=300)


def many_traits(bench: LargeBench) -> Iterator[Row]:
    """Time thirty traits, with two genetic and two residual factors."""
    folder = _trial(bench, "traits", 500, environments=30)
    traits = [option for number in range(1, 31) for option in ("--trait", f"trait{number:02}")]
    times = bench.compare(bench.scalegk("scalegk", folder, *traits, "--multi-trait", "--kernel=additive:cov=fa2"))
    yield Row(f"{bench.size(500):,} lines with 30 traits, `fa2`", bench.with_plan("scalegk", times["scalegk"]))


def hybrids(bench: LargeBench) -> Iterator[Row]:
    """Compare general and specific combining ability, at the size of the maize hybrids of Technow et al. (2014)."""
    folder = _trial(bench, "hybrids", 209, plots=6)
    ours = bench.scalegk("scalegk", folder, *(f"--kernel={kernel}" for kernel in COMBINING))
    times = bench.compare(ours | _sommer(bench, "sommer", "hybrids", folder))
    if not times["sommer"].stopped:
        bench.check_variances("scalegk", "sommer", 0.02)
    work = f"{6 * bench.size(209):,} hybrids of {bench.size(209)} lines, general and specific combining ability"
    yield Row(work, times["scalegk"], "sommer", times["sommer"], least=10)
    if not times["sommer"].stopped:
        theirs = Times(pd.read_csv(bench.out("sommer") / "seconds.csv")["seconds"].tolist(), 0)
        yield Row("The same in an open session", _hybrids_in_session(folder, bench.runs), "sommer", theirs, least=10)


def all_hybrids(bench: LargeBench) -> Iterator[Row]:
    """Compare the same fit, and then the value and the reliability of every possible cross."""
    folder = _trial(bench, "hybrids", 209, plots=6)
    tested = pd.read_csv(folder / "phenotypes.csv")
    crosses = tested[["female"]].drop_duplicates().merge(tested[["male"]].drop_duplicates(), how="cross")
    crosses.to_csv(bench.scratch / "crosses.csv", index=False)
    (fit,) = bench.scalegk("model", folder, *(f"--kernel={kernel}" for kernel in COMBINING)).values()
    predict = [*SCALEGK, "predict", bench.out("model"), folder / "genotypes.bed", "--quiet"]
    predict += ["--crosses", bench.scratch / "crosses.csv", "--out", bench.out("scalegk")]
    script = " && ".join(shlex.join(map(str, command)) for command in ([*fit, "--overwrite"], predict))
    times = bench.compare({"scalegk": ["sh", "-c", script]} | _sommer(bench, "sommer", "all-hybrids", folder))
    if not times["sommer"].stopped:
        bench.check_variances("model", "sommer", 0.02)
    work = f"The hybrids' fit, and all {len(crosses):,} possible crosses with reliabilities"
    yield Row(work, times["scalegk"], "sommer", times["sommer"], least=10)


def _hybrids_in_session(folder: Path, runs: int) -> Times:
    """Time the kernels and the fit alone, once all is imported and read."""
    ds = sk.add_phenotypes(sk.open_genotypes(folder / "genotypes.bed"), folder / "phenotypes.csv", parents=COMBINING)
    seconds = timeit.repeat(lambda: sk.fit(ds, traits="trait", kernels=COMBINING), number=1, repeat=runs + 1)
    return Times(seconds[1:], 0)


GROUPS = {
    "environments": environments,
    "many-environments": many_environments,
    "traits": many_traits,
    "hybrids": hybrids,
    "all-hybrids": all_hybrids,
}


def main() -> None:
    parser = table_parser(__doc__, GROUPS)
    parser.add_argument("--rscript", default="Rscript", help="An Rscript that has sommer.")
    parser.add_argument(
        "--patience", type=float, default=math.inf, metavar="FACTOR", help="Stop sommer at so many times our time."
    )
    options = parser.parse_args()
    print_table(GROUPS, options, LargeBench, rscript=options.rscript, patience=options.patience)


if __name__ == "__main__":
    main()
