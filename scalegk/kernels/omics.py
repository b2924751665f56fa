"""The kernel from a table of measurements of the samples, such as transcripts or metabolites."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.tables.frames import Frame, TableLike
from scalegk.kernels.base import Kernel
from scalegk.kernels.functions import kernel_function
from scalegk.kernels.inputs import Inputs
from scalegk.kernels.measurements import NO_BANDWIDTH, TableKernel
from scalegk.kernels.recipe import learned
from scalegk.typedefs import Flags, Texts


@dataclass(frozen=True, kw_only=True)
class Omics(TableKernel):
    """A kernel from a table with a row for each sample. A model keeps no one's measurements.

    Attributes
    ----------
    location
        Where the table lay in the fit.
    training_ids
        The ids of the rows that it is standardised on.
    """

    name = "omics"
    location: str = learned("", stored_as="location")
    training_ids: Any = learned(None, stored_as="basis")
    rows: Any = learned(None, stored_as=None)
    measurements: Any = learned(None, stored_as=None)

    def bind(self, inputs: Inputs) -> Self:
        if not self.file:
            raise InputError("The omics kernel needs its table, as in omics:file=transcripts.csv.")
        samples = set(inputs.samples)
        bound = self._with_table(self.file, known_ids=samples, training_ids=samples)
        location = self.file if isinstance(self.file, Frame) else Path(self.file).expanduser().resolve()
        return replace(bound, location=str(location), training_ids=bound.rows)

    def rebind(self, inputs: Inputs) -> Self:
        training_ids = set(self.training_ids.tolist())
        location = inputs.moved(self.location)
        bound = self._with_table(location, training_ids | set(inputs.samples), training_ids)
        if bound.table_digest != self.table_digest:
            raise InputError(
                f"{location} must hold the training samples' rows as they were in the fit, beside the candidates'. "
                "Give such a table with --kernel-file."
            )
        return bound

    def covers(self, ids: Texts) -> Flags:
        return np.isin(ids.astype(str), self.rows)

    def held_bytes(self, samples: int, markers: int) -> int:
        return 3 * self.measurements.nbytes


@kernel_function
def omics(file: TableLike, h: float | str | None = None, *, similarity: float = 0.0) -> Kernel:
    """Return the kernel WW'/k from a table of measurements, whose k columns W are standardised on the training samples.

    Parameters
    ----------
    file
        A file or a DataFrame with a row for each sample. A missing value counts as its column's mean. `predict` reads
        the file again, or takes a table as ``kernel_files``, and needs the candidates beside the training samples.
    h
        With a bandwidth, the kernel is the `gaussian` one on the distances between those rows.
        {rules}
    {similarity}

    {returns}

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=3, variants=200)
    >>> with open("transcripts.csv", "w") as table:
    ...     print("id,gene1,gene2", "S1,1.5,10.5", "S2,2.5,20.5", "S3,3.5,30.5", sep="\\n", file=table)
    >>> matrix = sk.kernel_matrix(ds, kernel=sk.kernels.omics("transcripts.csv"))
    >>> print(f"{matrix.values[0, 2]:.2f}")
    -1.00
    """
    if h is None:
        h = NO_BANDWIDTH
    return Omics(**locals())
