"""Convert a VCF of 5 GB to VCF Zarr under --memory 1GB, beside bio2zarr's vcf2zarr on the same cores.

Both read the same bgzipped file. vcf2zarr needs an index, so bgzip and tabix must be installed. It converts every
field, and scalegk only the calls: the two do the same work in the group `genotypes`, whose file has nothing but GT.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from bench import Bench, Command, Row, Times, agree
from command_line import print_table, table_parser
from harness import SCALEGK

import scalegk as sk

SIZE = 5 * 10**9  # bytes of text
CONTIGS = 10
VCF2ZARR = Path(sys.executable).with_name("vcf2zarr")
FIELDS = {
    "GT": ("1", "String"),
    "DS": ("A", "Float"),
    "AD": ("R", "Integer"),
    "DP": ("1", "Integer"),
    "GQ": ("1", "Integer"),
    "PL": ("G", "Integer"),
}
_SPELLINGS = 1000  # of a call with each genotype


def _call(fields: list[str], dosage: int, random: np.random.Generator) -> bytes:
    """Spell a call as an imputation program or a variant caller might. A dosage of 3 is missing."""
    if dosage == 3:
        return b"./."
    depth = random.poisson(12) + 1
    other_reads = random.binomial(depth, [0.01, 0.5, 0.99][dosage])
    values = {
        "GT": ["0/0", "0/1", "1/1"][dosage],
        "DS": f"{np.clip(dosage + random.normal(0, 0.1), 0, 2):.3g}",
        "AD": f"{depth - other_reads},{other_reads}",
        "DP": str(depth),
        "GQ": str(min(3 * depth, 99)),
        "PL": ",".join(str(abs(dosage - other) * depth * random.integers(3, 20)) for other in range(3)),
    }
    return ":".join(values[field] for field in fields).encode()


def _lines(fields: list[str], samples: int, size: int) -> Iterator[bytes]:
    """Yield the header, and then records until they have `size` bytes. One call in a hundred is missing."""
    random = np.random.default_rng(0)
    header = ["##fileformat=VCFv4.2", *(f"##contig=<ID={contig + 1}>" for contig in range(CONTIGS))]
    header += ['##FORMAT=<ID={},Number={},Type={},Description="">'.format(field, *FIELDS[field]) for field in fields]
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    header.append("\t".join([*columns, *(f"S{k}" for k in range(samples))]))
    yield "\n".join([*header, ""]).encode()
    calls = np.array([[_call(fields, dosage, random) for _ in range(_SPELLINGS)] for dosage in range(4)], object)
    written = 0
    record = 0
    while written < size:
        frequencies = random.beta(0.5, 1, (100, 1))
        dosages = np.sum(random.random((2, 100, samples), np.float32) < frequencies, axis=0)
        dosages[random.random(dosages.shape, np.float32) < 0.01] = 3
        for row in calls[dosages, random.integers(_SPELLINGS, size=dosages.shape)].tolist():
            record += 1
            contig = min(CONTIGS * written // size + 1, CONTIGS)
            start = f"{contig}\t{10 * record}\tsnp{record}\tA\tG\t.\tPASS\t.\t{':'.join(fields)}"
            line = b"\t".join([start.encode(), *row]) + b"\n"
            written += len(line)
            yield line


def _vcf(bench: Bench, fields: str, samples: int, size: int) -> Path:
    """Return a bgzipped and indexed VCF, which is made unless it is there already."""
    path = bench.folder / f"{fields.replace(':', '-')}-{samples}-{bench.size(size)}.vcf.gz"
    if not path.with_suffix(".gz.tbi").exists():
        bench.folder.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file, subprocess.Popen(["bgzip", "-l1"], stdin=subprocess.PIPE, stdout=file) as bgzip:
            bgzip.stdin.writelines(_lines(fields.split(":"), samples, bench.size(size)))
        subprocess.run(["tabix", path], check=True)
    return path


def _convert(bench: Bench, name: str, vcf: Path, *options: str) -> Command:
    return [*SCALEGK, "convert", vcf, bench.out(name) / "calls.vcz", "--memory=1GB", "--quiet", *options]


def _timed(bench: Bench, name: str, command: Command) -> Times:
    """Time one program, and print the CPU seconds of it and its children too."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    times = bench.compare({name: command}, with_disk=True)[name]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"  {name}: {seconds / len(times.seconds):.1f} s of CPU a run", flush=True)
    return times


def _describe(bench: Bench, fields: str, samples: int) -> str:
    return f"{bench.size(SIZE) / 1e9:g} GB of VCF with `{fields}` for {samples:,} samples, `--memory 1GB`"


def beside_vcf2zarr(fields: str, bench: Bench, samples: int = 2500) -> Iterator[Row]:
    """Convert one file with both programs, and check that their calls are the same."""
    vcf = _vcf(bench, fields, samples, SIZE)
    has_dosages = "DS" in fields
    ours = _timed(bench, "scalegk", _convert(bench, "scalegk", vcf, *["--dosages"] * has_dosages))
    cores = len(os.sched_getaffinity(0))
    theirs = _timed(bench, "vcf2zarr", [VCF2ZARR, "convert", vcf, bench.out("vcf2zarr") / "calls.vcz", "-Qp", cores])
    stores = [sk.open_genotypes(bench.out(name) / "calls.vcz", dosages=has_dosages) for name in ("scalegk", "vcf2zarr")]
    first, second = (ds["call_dosage" if has_dosages else "call_genotype"].fillna(-1) for ds in stores)
    agree("The calls", float(abs(first - second).max()), 0)
    yield Row(_describe(bench, fields, samples), ours, "vcf2zarr", theirs, least=2, gigabytes=1)


def growth(bench: Bench) -> Iterator[Row]:
    """Convert a tenth of the file, and then the whole."""
    tenth = _timed(bench, "a tenth", _convert(bench, "a tenth", _vcf(bench, "GT", 2500, SIZE // 10)))
    whole = _timed(bench, "scalegk", _convert(bench, "scalegk", _vcf(bench, "GT", 2500, SIZE)))
    yield Row(_describe(bench, "GT", 2500), whole, "a tenth of it", tenth, most=11, gigabytes=1)


def shapes(bench: Bench) -> Iterator[Row]:
    """Measure the memory where the variants are very many, and where each line is very long."""
    for samples in (100, 200_000):
        times = _timed(bench, "scalegk", _convert(bench, "scalegk", _vcf(bench, "GT", samples, SIZE)))
        yield Row(_describe(bench, "GT", samples), times, gigabytes=1)


GROUPS = {
    "genotypes": partial(beside_vcf2zarr, "GT"),
    "dosages": partial(beside_vcf2zarr, "GT:DS"),
    "sequenced": partial(beside_vcf2zarr, "GT:AD:DP:GQ:PL"),
    "growth": growth,
    "shapes": shapes,
}

if __name__ == "__main__":
    print_table(GROUPS, table_parser(__doc__, GROUPS).parse_args(), Bench)
