"""From the options that name the input files to a Dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import scalegk as sk
from scalegk.cli import options
from scalegk.dataset.genotypes import genotype_paths, location_of
from scalegk.dataset.pedigree import pedigree_alone
from scalegk.errors import InputError
from scalegk.formats.attributes import INDIVIDUAL_ID
from scalegk.formats.genotypes.genotype_format import FileFormat
from scalegk.formats.genotypes.registry import FORMATS
from scalegk.formats.kernels.matrices import ids_of_matrix
from scalegk.formats.tables.phenotypes import PLINK_ENDINGS
from scalegk.kernels.base import Kernel
from scalegk.kernels.imported import Imported
from scalegk.kernels.terms import KernelTerms
from scalegk.typedefs import listed

_FILE_PARAMETERS = ("file", "variants", "weights")  # those of a kernel's parameters that may name a file
_COLUMN_PARAMETERS = (
    *("traits", "secondary", "covariates", "factors", "random", "weights", "residual_by", "trend"),
    *("group", "fold_column", "family"),
)


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The options that name a command's input files and say how to read them. One that it lacks has its default.

    Attributes
    ----------
    genotypes
        Paths, patterns or URLs. There may be none.
    coding, ploidy, missing_calls, rows, dosages
        How to read them, as for `scalegk.open_genotypes`.
    keep, remove, extract, exclude
        Lists of samples and variants, as for `scalegk.select`.
    phenotypes, id_column, missing
        Tables of phenotypes and how to read them, as for `scalegk.add_phenotypes`.
    pedigree, annotations
        The tables of parents and of variants.
    variances_from
        An earlier model. The verb opens it.
    """

    genotypes: tuple[str, ...]
    coding: str | None
    ploidy: int | None
    missing_calls: tuple[str, ...]
    rows: str | None
    dosages: bool | None
    keep: str | None
    remove: str | None
    extract: str | None
    exclude: str | None
    phenotypes: tuple[Path, ...] = ()
    id_column: str | None = None
    missing: tuple[str, ...] = ()
    pedigree: Path | None = None
    annotations: Path | None = None
    variances_from: Path | None = None

    def paths(self, kernels: Iterable[Kernel] = ()) -> list[Any]:
        """Return the files that no result may replace: these, and any that the `kernels` read."""
        paths: list[Any] = [self.pedigree, self.annotations, self.variances_from]
        paths += [self.keep, self.remove, self.extract, self.exclude]
        if self.genotypes:
            paths += genotype_paths(self.genotypes)
        paths += self.phenotypes
        for kernel in kernels:
            for factor in kernel.factors:
                paths += [getattr(factor, name, None) for name in _FILE_PARAMETERS]
        return [path for path in paths if path]

    def open(
        self,
        terms: KernelTerms | None = None,
        kernel_files: Sequence[str] = (),
        *,
        for_traits: bool = False,
        columns: Sequence[str] | None = None,
    ) -> xr.Dataset:
        """Open the genotypes, join the tables to them, and select the samples and variants.

        Parameters
        ----------
        terms
            The kernels of the job. There are none, or it is None, if the user has named none.
        kernel_files
            Files that take the place of those of the imported kernels.
        for_traits
            Whether traits are to be analysed. If so, PLINK's file of samples stands in for a table of phenotypes or a
            pedigree that is needed and was not given.
        columns
            The columns of the tables of phenotypes that the job uses. By default, all are read.
        """
        terms = terms or KernelTerms({})
        tables = list(self.phenotypes)
        needs_only_records = bool(terms.kernels) and not terms.needs_data
        if self.genotypes:
            ds = sk.open_genotypes(
                self.genotypes,
                coding=self.coding,
                ploidy=self.ploidy,
                missing=self.missing_calls,
                rows=self.rows,
                dosages=self.dosages,
            )
        elif needs_only_records and tables and not self.pedigree:
            ds = sk.add_phenotypes(None, tables.pop(0), id_column=self.id_column, missing=self.missing, columns=columns)
        else:
            ds = self._samples_without_genotypes(terms, kernel_files)

        already_read = not self.genotypes and INDIVIDUAL_ID in ds
        if not already_read and (self.pedigree is not None or (for_traits and terms.reaches_relatives)):
            ds = sk.add_pedigree(ds, self.pedigree)
        for path in tables:
            # The first table has the records of a model whose kernels are not of their own ids.
            is_first = for_traits and path is self.phenotypes[0]
            parents = terms.parents if is_first and terms.of_parents else ()
            keep_all = is_first and needs_only_records
            ds = sk.add_phenotypes(
                ds,
                path,
                id_column=self.id_column,
                missing=self.missing,
                parents=parents,
                keep_all=keep_all,
                columns=columns,
            )
        if for_traits and not self.phenotypes:
            for path in _phenotypes_beside(Path(location_of(ds))):
                ds = sk.add_phenotypes(ds, path, missing=self.missing, columns=columns)

        ds = sk.select(ds, keep=self.keep, remove=self.remove, extract=self.extract, exclude=self.exclude)
        if self.annotations is not None:
            ds = sk.add_annotations(ds, self.annotations)
        return ds

    def _samples_without_genotypes(self, terms: KernelTerms, kernel_files: Sequence[str]) -> xr.Dataset:
        """Return a Dataset of the ids in the first of `kernel_files` or imported kernel, or else in the pedigree."""
        imported = [factor.location or str(factor.file) for factor in terms.factors if isinstance(factor, Imported)]
        if imported and not terms.uses_calls:
            first_file = kernel_files[0] if kernel_files else imported[0]
            ids = list(ids_of_matrix(first_file))
        elif self.pedigree and not terms.uses_calls:
            return pedigree_alone(self.pedigree)
        elif terms.kernels and not terms.needs_data:
            raise InputError(
                "A model of iid and ar1 terms knows only the ids that have records. Give those with --pheno; a fit's "
                "own predictions.csv has the values of all its ids."
            )
        else:
            raise InputError(
                "GENOTYPES can be left out only if all kernels are imported, from a --pedigree, iid or ar1."
            )
        distinct_ids = list(dict.fromkeys(ids))
        return xr.Dataset({"sample_id": ("samples", np.array(distinct_ids, object))})


with_inputs = options.gather("inputs", Inputs)


def columns_in_use(parameters: Mapping[str, Any], *models: KernelTerms) -> list[str]:
    """Return the columns that the `parameters` of a verb or of a saved model name, and the terms of some `models`."""
    columns = [name for key in _COLUMN_PARAMETERS for name in listed(parameters.get(key))]
    for terms in models:
        for parts in terms.parts.values():
            columns += [*parts.groupings, *parts.numeric, *parts.parents]
    return columns


def _phenotypes_beside(genotypes: Path) -> list[Path]:
    """Return the companion of a file of genotypes that holds phenotypes, if any, such as the .fam of a .bed."""
    for entry in FORMATS:
        if isinstance(entry, FileFormat) and genotypes.suffix in entry.endings:
            beside = [genotypes.with_suffix(ending) for ending in entry.companions if ending in PLINK_ENDINGS]
            return list(filter(Path.exists, beside))[:1]
    return []
