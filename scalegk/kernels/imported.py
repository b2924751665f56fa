"""A kernel that another program made."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.kernels.matrices import open_matrix
from scalegk.formats.tables.frames import Frame, TableLike
from scalegk.formats.tables.text import require_same_letters
from scalegk.genotypes.markers import Markers
from scalegk.kernels.base import Kernel
from scalegk.kernels.functions import kernel_function
from scalegk.kernels.inputs import Inputs
from scalegk.kernels.pairs import Pairs, Panel
from scalegk.kernels.recipe import flag, learned, setting, text_or_frame
from scalegk.linalg.spectrum import least_eigenpair
from scalegk.linalg.tiled import KernelMatrix
from scalegk.runtime.digest import digest
from scalegk.runtime.places import Place, redact
from scalegk.typedefs import Flags, Floats, Indexes, Texts

log = logging.getLogger(__name__)

_WITNESSES = 16
# Where each entry is a mean over the markers that both samples have, a sample that lacks the share f of its calls has
# a diagonal entry that is too small for a covariance by about that share. This allows for a fifth.
_PAIRWISE_SLACK = 0.2


@dataclass(frozen=True, kw_only=True)
class Imported(Kernel):
    """A kernel whose entries are read from a file. A sample's feature is its row there, or −1 if it has none.

    Attributes
    ----------
    location
        Where the file lay in the fit.
    file_stamp
        A text that changes if the file does, and so changes the kernel's key.
    witness_ids, witness_entries
        A few training samples and the entries among them, which a model keeps to know the kernel again.
    matrix_file
        The opened file.
    row_of_id
        Each id's row in the file.
    """

    name = "imported"
    file: str | Frame = setting("", text_or_frame)
    additive: bool = setting(False, flag)
    pairwise: bool = setting(False, flag, optional=True)
    location: str = learned("", stored_as="location")
    file_stamp: str = learned("", stored_as="stamp")
    witness_ids: Any = learned(None, stored_as="witnesses")
    witness_entries: Any = learned(None, stored_as="witnessed")
    matrix_file: Any = learned(None, stored_as=None)
    row_of_id: Any = learned(None, stored_as=None)

    def bind(self, inputs: Inputs) -> Self:
        if not self.file:
            raise InputError("An imported kernel needs its file, as in imported:file=K.grm.bin.")
        opened = self._opened(self.file, inputs.samples)
        covered_ids = inputs.samples[opened.covers(inputs.samples)]
        witness_ids = np.array(sorted(covered_ids, key=digest)[:_WITNESSES], str)
        return replace(
            opened,
            file=redact(str(self.file)),
            location=str(self.file) if isinstance(self.file, Frame) else Place.at(self.file).shown,
            witness_ids=witness_ids,
            witness_entries=opened._entries_among(witness_ids),
        )

    def rebind(self, inputs: Inputs) -> Self:
        location = inputs.moved(self.location)
        opened = self._opened(location, self.witness_ids)
        tolerance = 10 * max(opened.matrix_file.rounding, 1e-6) * np.abs(self.witness_entries).max()
        if not np.allclose(opened._entries_among(self.witness_ids), self.witness_entries, rtol=0, atol=tolerance):
            raise InputError(
                f"{redact(str(location))} does not have the entries that the model was fitted to. It "
                "must hold the training samples, with the same values, and the candidates."
            )
        return opened

    @property
    def additive_share(self) -> float:
        return 1.0 if self.additive else 0.0

    @property
    def spec(self) -> str:
        return redact(super().spec)

    def covers(self, ids: Texts) -> Flags:
        return self._rows_of(ids) >= 0

    def held_bytes(self, samples: int, markers: int) -> int:
        return 2 * self.matrix_file.held_bytes + 1600 * samples

    def features(self, panel: Panel, markers: Markers) -> Indexes:
        return self._rows_of(panel.ids)

    def evaluate(self, pairs: Pairs) -> Floats:
        rows, columns = pairs.broadcast(*pairs.features(self))
        entries = self.matrix_file.entries(rows.clip(min=0), columns.clip(min=0))
        values = np.where((rows < 0) | (columns < 0), 0, entries)
        if not np.isfinite(values).all():
            position = np.argwhere(~np.isfinite(values))[0]  # of one index for a diagonal, and else of two
            raise InputError(
                f"{redact(str(self.file))} has no number between {pairs.rows.ids[position[0]]!r} and "
                f"{pairs.columns.ids[position[-1]]!r}, but {values[tuple(position)]}. Fill it in, or leave a sample "
                "out."
            )
        return values

    def check(self, name: str, matrix: KernelMatrix, ids: Texts, known: Flags) -> None:
        """Log the diagonal of the term `name`, and refuse one that is more indefinite than its origin explains."""
        diagonal = matrix.diagonal[known]
        log.info(
            "The diagonal of %r has the mean %.4g, and runs from %.4g to %.4g.",
            name,
            diagonal.mean(),
            diagonal.min(),
            diagonal.max(),
        )
        floor = -self.matrix_file.rounding * np.abs(diagonal).mean() * np.sqrt(len(ids))
        eigenvalue, eigenvector = least_eigenpair(matrix.matmul, len(ids), floor)
        if eigenvalue >= floor:
            return
        share = -eigenvalue / max(np.abs(diagonal).mean(), 1e-300)
        if share <= _PAIRWISE_SLACK and (self.pairwise or self.matrix_file.pairwise):
            log.warning(
                "The kernel %r is slightly indefinite, as missing calls leave a GRM of GCTA or PLINK: it has an "
                "eigenvalue of %.3g or less, which is %.2g%% of its mean diagonal. REML and BLUP take it as it is, so "
                "reliabilities can be too high. Samplers and simulated reliabilities count such eigenvalues as zero. "
                "To avoid all this, give scalegk the genotypes.",
                name,
                eigenvalue,
                100 * share,
            )
            return
        suspects = ", ".join(map(repr, ids[np.argsort(-np.abs(eigenvector))[:3]]))
        remedy = "give pairwise=true to fit it as it is" if share <= _PAIRWISE_SLACK else "impute first"
        raise InputError(
            f"The kernel {name!r} is indefinite, and so no covariance: it has an eigenvalue of {eigenvalue:.3g} or "
            f"less, mostly at the samples {suspects}. Check their entries. Relationships that each use only the "
            f"markers called in both samples can be so: {remedy}, or give scalegk the genotypes."
        )

    def _opened(self, location: str | Frame, ids: Texts) -> Self:
        """Open the file and, of its ways to call the samples, take the one that matches most of the `ids`."""
        matrix_file = open_matrix(location)
        wanted = set(map(str, ids))
        file_ids = max(matrix_file.names, key=lambda names: len(wanted.intersection(names)))
        require_same_letters(file_ids, wanted, redact(str(location)))
        if wanted.isdisjoint(file_ids):
            raise InputError(
                f"None of the {len(file_ids):,} ids of {redact(str(location))} is a sample's (kernel: {file_ids[0]!r}; "
                f"samples: {str(ids[0])!r})."
            )
        row_of_id = {sample: row for row, sample in enumerate(file_ids)}
        without_ids = replace(matrix_file, names=[])
        return replace(self, matrix_file=without_ids, file_stamp=matrix_file.stamp, row_of_id=row_of_id)

    def _rows_of(self, ids: Texts) -> Indexes:
        return np.array([self.row_of_id.get(sample, -1) for sample in ids], np.intp)

    def _entries_among(self, ids: Texts) -> Floats:
        """Return the block among some samples, with zeros for missing entries and in the columns of unknown ids."""
        rows = self._rows_of(ids)
        valid_rows = rows.clip(min=0)
        entries = self.matrix_file.entries(valid_rows[:, None], valid_rows)
        return np.nan_to_num(entries) * (rows >= 0)


@kernel_function
def imported(file: TableLike, additive: bool = False, *, pairwise: bool = False) -> Kernel:
    """Return a kernel that is read from a file, as it is.

    Parameters
    ----------
    file
        A GRM of GCTA or PLINK (``.grm.bin``, ``.grm.gz``, ``.rel`` and the like), a tile store, or a square table or
        DataFrame with its ids. `predict` reads the file again, or takes one as ``kernel_files``, and needs the
        candidates beside the training samples.
    additive
        Whether its values are breeding values, which count towards narrow-sense heritability.
    pairwise
        Whether each entry of a table is over the markers that both samples have, so that it may be slightly
        indefinite. That is always allowed in the formats of GCTA and PLINK.

    {returns}

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=24, variants=200)
    >>> sk.write_kernel(ds, "relationships.grm.bin", overwrite=True)
    >>> kernel = sk.kernels.imported("relationships.grm.bin", additive=True)
    >>> sk.kernel_matrix(ds, kernel=kernel).shape
    (24, 24)
    """
    return Imported(**locals())
