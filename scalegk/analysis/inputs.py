"""What kernels take from a Dataset besides its calls: annotations, the pedigree, and environments."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset import pedigree
from scalegk.dataset.genotypes import source_of
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import RECORD_ID
from scalegk.formats.tables.frames import Frame, TableLike
from scalegk.genotypes.source import BlankSource, Source
from scalegk.kernels.terms import KernelTerms
from scalegk.pedigree.relationships import Pedigree
from scalegk.pedigree.table import PedigreeTable
from scalegk.typedefs import Array, Texts

log = logging.getLogger(__name__)


def source_for(ds: xr.Dataset, terms: KernelTerms) -> Source:
    """Return the calls that the terms need, if any, and the ungenotyped relatives that they cover."""
    terms.check()
    source = source_of(ds) if terms.uses_calls else BlankSource.of(layout.sample_ids(ds))
    if not terms.needs_data and RECORD_ID in ds:  # Any id may then have effects.
        return BlankSource.of(pd.unique(np.append(source.ids, layout.texts(ds[RECORD_ID]))))
    if not terms.reaches_relatives:
        return source
    return replace(source, relatives=pedigree.other_members(ds, source.samples))


class DatasetInputs:
    """A Dataset as the `scalegk.kernels.inputs.Inputs` that kernels are bound to.

    `levels` gives the environments in a column of the records, if there are records. `files` maps the locations that a
    model names to their new places.
    """

    def __init__(
        self,
        ds: xr.Dataset,
        source: Source,
        seed: int,
        levels: Callable[[str], list[str]] | None = None,
        files: Mapping[str, str | Frame] | None = None,
    ) -> None:
        self.ds = ds
        self.samples = source.ids
        self.variants = source.variants
        self.seed = int(seed)
        self._levels = levels
        self._files = files or {}
        self._pedigree: Pedigree | None = None

    def contigs(self) -> Texts:
        """Return each variant's chromosome."""
        if "variant_contig" not in self.ds:
            raise InputError("The genotypes do not say on which chromosomes their variants lie.")
        return layout.contig_labels(self.ds)

    def annotation(self, name: str) -> Array | None:
        """Return the variants' values in a column, whatever its case, or None if there is no such column."""
        columns = {str(key).casefold(): values for key, values in self.ds.items() if values.dims == ("variants",)}
        column = columns.get(f"variant_{name}".casefold(), columns.get(name.casefold()))
        return None if column is None else column.values

    def levels(self, column: str) -> list[str]:
        """Return the environments in a column of the records."""
        if self._levels is None:
            raise InputError("A kernel between environments is part of a model, and no matrix between samples.")
        return self._levels(column)

    def pedigree_rows(self) -> PedigreeTable:
        """Return the rows of the pedigree as they were given."""
        return pedigree.given_rows(self.ds)

    def pedigree(self) -> Pedigree:
        """Return the pedigree with all samples in it. It is made once."""
        if self._pedigree is None:
            self._pedigree = Pedigree.of(pedigree.completed(self.pedigree_rows(), self.samples))
        return self._pedigree

    def moved(self, location: str) -> str | Frame:
        """Return where a file that a model names is now."""
        return self._files.get(location, location)


def moved_files(terms: KernelTerms, given: TableLike | Mapping[str, TableLike] | None) -> dict[str, str | Frame]:
    """Map the locations of a model's files to their new places.

    What is `given` is the new place of the model's only file, or a mapping whose keys are its files' names.
    """
    if given is None:
        return {}
    new_places = given if isinstance(given, Mapping) else {"": given}
    locations = {factor.location for factor in terms.factors if hasattr(factor, "location")}
    moved = {}
    for name, table in new_places.items():
        path = Frame(table) if isinstance(table, pd.DataFrame) else os.fspath(table)
        matches = [location for location in locations if name in ("", location, Path(location).name)]
        if len(matches) != 1:
            files = f"the files {quoted(sorted(locations))}. Name one, as OLD=NEW"
            has = files if locations else "no kernel from a file"
            raise InputError(f"Cannot tell which file {path} replaces: the model has {has}.")
        moved[matches[0]] = path
    return moved
