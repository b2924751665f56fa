"""Write the same calls as each laboratory's software would. Nothing here comes from scalegk."""

from dataclasses import dataclass

import numpy as np

IUPAC = {"AG": "R", "CT": "Y", "CG": "S", "AT": "W", "GT": "K", "AC": "M"}


@dataclass
class Batch:
    """`x`, (samples, markers), counts the second of each marker's `bases`."""

    x: np.ndarray
    ids: list
    names: list
    bases: list

    @classmethod
    def random(cls, samples, markers, seed=0):
        random = np.random.default_rng(seed)
        x = random.binomial(2, random.uniform(0, 1, markers), (samples, markers)).astype(float)
        x[1:][random.random((samples - 1, markers)) < 0.1] = np.nan
        bases = random.choice(["AG", "GA", "CT", "TC", "AC", "TG"], markers).tolist()
        names = [f"Marker-{k}" if k % 2 else f"m{k}" for k in range(markers)]
        return cls(x, [f"NR_{k}" for k in range(samples)], names, bases)

    def calls(self, between="", missing="--", alleles=None):
        def spelt(value, pair):
            return missing if np.isnan(value) else pair[int(value == 2)] + between + pair[int(value > 0)]

        return [[spelt(value, alleles or pair) for value, pair in zip(row, self.bases, strict=True)] for row in self.x]

    def numbers(self, missing):
        return [[missing if np.isnan(value) else f"{value:g}" for value in row] for row in self.x]

    def by_sample(self, cells):
        return [[name, *row] for name, row in zip(self.ids, cells, strict=True)]

    def by_marker(self, cells, about=lambda k: ()):
        return [[self.names[k], *about(k), *row] for k, row in enumerate(zip(*cells, strict=True))]

    def one_by_one(self, cells):
        for sample, row in zip(self.ids, cells, strict=True):
            yield from ((sample, name, cell) for name, cell in zip(self.names, row, strict=True))


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def report(batch, rows, separator="\t"):
    header = [["[Header]"], ["GSGT Version", "2.0.4"], ["Content", "", "Chip.bpm"], ["Num SNPs", len(batch.names)]]
    return text([*header, ["Num Samples", len(batch.ids)], ["[Data]"], *rows], separator)


def final_report(batch):
    header = ["SNP Name", "Sample ID", "Allele1 - Top", "Allele2 - Top", "GC Score"]
    return report(
        batch, [header, *([name, sample, *call, 0.8] for sample, name, call in batch.one_by_one(batch.calls()))]
    )


def shuffled_report_of_a_and_b(batch):
    calls = batch.one_by_one(batch.calls(alleles="AB"))
    rows = [[call[1], "NaN", sample, "", call[0], name] for sample, name, call in calls]
    np.random.default_rng(0).shuffle(rows)
    header = ["Allele2 - AB", "X", "Sample Name", "Sample ID", "Allele1 - AB", "SNP Name"]
    return report(batch, [header, *rows], ",")


def matrix(batch):
    cells = [[f"{call}|0.{k:04}" for k, call in enumerate(row)] for row in batch.calls()]
    return report(batch, [["", *batch.ids], *batch.by_marker(cells)])


def full_data_table(batch):
    header = ["Name", "Chr", "Position", *(f"{name}.{part}" for name in batch.ids for part in ("GType", "Score"))]
    cells = [part for row in batch.calls(missing="NC", alleles="AB") for part in (row, ["0.9"] * len(row))]
    return text([header, *batch.by_marker(cells, lambda k: (1, k + 1))], "\t")


def axiom_numbers(batch):
    comments = [[f"#%affymetrix-parameter-{k}=a, b"] for k in range(120)]
    header = ["probeset_id", *(f"{name}.CEL" for name in batch.ids)]
    return text([*comments, header, *batch.by_marker(batch.numbers("-1"))], "\t")


def axiom_export(batch):
    header = ["probeset_id", *(f"{name}.CEL_call_code" for name in batch.ids), "CR", "Allele_A", "Allele_B"]
    rows = batch.by_marker(batch.calls(missing="NoCall", alleles="AB"))
    return text(
        [["##batch=1"], header, *([*row, 99.1, *pair] for row, pair in zip(rows, batch.bases, strict=True))], "\t"
    )


def kasp_grid(batch):
    rows = batch.by_sample(batch.calls(":", "Uncallable"))
    controls = [["NTC", *["NTC"] * len(batch.names)]] * 2
    return text([["KBiosciences grid report"], ["Plates", "p1"], [], ["DNA \\ Assay", *batch.names], *rows, *controls])


def kasp_report(batch):
    assays = [[name, k, *pair] for k, (name, pair) in enumerate(zip(batch.names, batch.bases, strict=True))]
    above = [["KBiosciences genotyping report"], [], ["SNPs"], ["SNPID", "SNPNum", "AlleleY", "AlleleX"], *assays, []]
    wells = [["A01", call, 0.3, name, sample] for sample, name, call in batch.one_by_one(batch.calls(":", "?"))]
    wells.append(["H12", "NTC", 0.1, batch.names[0], ""])
    rows = [*above, ["Data"], ["MasterWell", "Call", "X", "SNPID", "SubjectID"], *wells]
    return text([*row, *[""] * (7 - len(row))] for row in rows)


def two_letters(batch):
    return text([["id", *batch.names], *batch.by_sample(batch.calls())])


def quoted_by_marker(batch):
    rows = [["marker", "chrom", "pos", *batch.ids], *batch.by_marker(batch.calls("/", "NA"), lambda k: (1, k))]
    return text([f'"{cell}"' for cell in row] for row in rows)


def iupac(batch):
    cells = [[IUPAC.get("".join(sorted(call)), call[0]) for call in row] for row in batch.calls(missing="N")]
    return text([["Taxa", *batch.names], *batch.by_sample(cells)], " ")


def column_for_each_allele(batch):
    header = ["animal", *(f"{name}_{k}" for name in batch.names for k in (1, 2))]
    return text([header, *batch.by_sample(batch.calls(";", "0;0"))], ";")


def cross(batch):
    cells = [["-" if np.isnan(value) else "AHB"[int(value)] for value in row] for row in batch.x]
    places = range(len(batch.names))
    maps = [["", "", *(1 + k // 3 for k in places)], ["", "", *(2.5 * k for k in places)]]
    return text([["weight", "id", *batch.names], *maps, *([3.5, *row] for row in batch.by_sample(cells))])


def indexes(batch):
    rows = batch.by_marker(batch.calls("|", "./.", "01"), lambda k: batch.bases[k])
    return text([["marker", "ref", "alt", *batch.ids], *rows], "\t")


def long_dosages(batch):
    return text([["id", "marker", "dosage"], *batch.one_by_one(batch.numbers("NA"))])


def dosages_by_sample(batch):
    return text([["id", *batch.names], *batch.by_sample(batch.numbers("NA"))])


def blupf90(batch):
    return text(([f"{name:>12}", "".join(row)] for name, *row in batch.by_sample(batch.numbers("5"))), "  ")


def ped(batch):
    return text(([name, name, 0, 0, 1, -9, *row] for name, *row in batch.by_sample(batch.calls(" ", "0 0"))), "\t")


def tped(batch):
    return text(([1, name, 0, 5, *row] for name, *row in batch.by_marker(batch.calls(" ", "0 0"))), " ")


ENDINGS = {blupf90: ".dat", ped: ".ped", tped: ".tped"}
WRITERS = [
    *(final_report, shuffled_report_of_a_and_b, matrix, full_data_table, axiom_numbers, axiom_export, kasp_grid),
    *(kasp_report, two_letters, quoted_by_marker, iupac, column_for_each_allele, cross, indexes, long_dosages),
    *(dosages_by_sample, blupf90, ped, tped),
]


def write(folder, writer, batch, newline="\n", stem="x"):
    """Write the calls, and the companion that they need."""
    path = folder / f"{stem}{ENDINGS.get(writer, '.txt')}"
    path.write_text(writer(batch), newline=newline)
    if writer is tped:
        path.with_suffix(".tfam").write_text(text(([name, name, 0, 0, 1, -9] for name in batch.ids), " "))
    elif writer in ENDINGS:
        rows = [[name, 1, k + 1] if writer is blupf90 else [1, name, 0, k + 1] for k, name in enumerate(batch.names)]
        path.with_suffix(".map").write_text(text([["SNP_ID", "CHR", "POS"]] * (writer is blupf90) + rows, " "))
    return path


def counts(ds, batch):
    """Return the counts of each marker's second base, or of B, by the names of the alleles, in the batch's order."""
    markers = [ds["variant_id"].values.tolist().index(name) for name in batch.names]
    samples = [ds["sample_id"].values.tolist().index(name) for name in batch.ids]
    assert (ds.sizes["samples"], ds.sizes["variants"]) == batch.x.shape
    if "call_dosage" in ds:
        return ds["call_dosage"].values[markers][:, samples].T
    calls = ds["call_genotype"].values[markers][:, samples]
    alleles = ds["variant_allele"].values[markers]
    is_second = (alleles == "B") | (alleles == np.array([pair[1] for pair in batch.bases], object)[:, None])
    is_second[(alleles == "B").any(axis=1), 0] = False
    copies = np.take_along_axis(is_second[:, None], calls.clip(0), axis=2).sum(axis=2)
    return np.where((calls < 0).any(axis=2), np.nan, copies).T
