"""The kernel between the environments that records come from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.frames import TableLike
from scalegk.genotypes.float_calls import FloatCalls
from scalegk.genotypes.markers import Markers
from scalegk.kernels.base import Kernel
from scalegk.kernels.functions import kernel_function
from scalegk.kernels.inputs import Inputs
from scalegk.kernels.measurements import NO_BANDWIDTH, TableKernel
from scalegk.kernels.pairs import FittedKernels
from scalegk.kernels.recipe import setting, text
from scalegk.typedefs import Floats

MOST_ENVIRONMENTS = 2000


@dataclass(frozen=True, kw_only=True)
class Environment(TableKernel):
    """A kernel between the levels of a `column` of the records, and not between samples. Its `rows` are the levels."""

    name = "environment"
    column: str = setting("", text)

    def bind(self, inputs: Inputs) -> Self:
        if not self.column:
            raise InputError("The environment kernel needs the column that names them, as in environment:column=site.")
        if self.is_gaussian and not self.file:
            raise InputError(f"{self.spec} needs a file of measurements, between which to take distances.")
        levels = inputs.levels(self.column)
        if self.file:
            bound = self._with_table(self.file, known_ids=set(levels), training_ids=None)
        else:
            bound = replace(self, rows=np.array(levels, str))
        if len(bound.rows) > MOST_ENVIRONMENTS:
            raise InputError(
                f"{self.spec} has {len(bound.rows):,} environments, and the limit is {MOST_ENVIRONMENTS:,}. "
                "Independent effects of more levels are --random."
            )
        absent = sorted(set(levels) - set(bound.rows.tolist()))
        if absent:
            raise InputError(
                f"{self.file} has no values for {quoted(absent)}, which are in the column {self.column!r}."
            )
        return bound

    def held_bytes(self, samples: int, markers: int) -> int:
        return 16 * len(self.rows) ** 2

    def among_levels(self, kernel: Kernel | None = None) -> Floats:
        """Return the matrix of this kernel, or of one of its ingredients, between its `rows`."""
        if not self.file:
            return np.eye(len(self.rows))
        # The levels pass for a tile of samples that have no markers.
        no_markers = Markers(np.empty(0), 2)
        no_calls = FloatCalls([np.empty((0, len(self.rows)))])
        fitted = FittedKernels([kernel or self], no_markers)
        panel = fitted.panel(no_calls, self.rows, new=False)
        return fitted.block(panel, None)[0]


@kernel_function
def environment(column: str, file: TableLike = "", h: float | str | None = None, *, similarity: float = 0.0) -> Kernel:
    """Return a kernel between the environments that a column of the records names.

    Alone it is a main effect, and times a kernel among samples it is the reaction norm of Jarquín et al. (2014).

    Parameters
    ----------
    column
        The column of the records that names their environments, of which there may be 2,000.
    file
        A file or a DataFrame with a row for each environment, from which the kernel is made as `omics` is, but
        standardised over all rows. Without one, the environments are independent.
    h
        With a bandwidth, the kernel is the `gaussian` one on the distances between the table's rows.
        {rules}
    {similarity}

    {returns}

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=24, variants=200)
    >>> ds["site"] = "samples", ["north", "south", "west"] * 8
    >>> genes = sk.kernels.additive()
    >>> sites = sk.kernels.environment("site")
    >>> model = sk.fit(ds, traits="trait", kernels={"G": genes, "E": sites, "GxE": genes * sites})
    >>> model["components"].values.tolist()
    ['G', 'E', 'GxE', 'residual']
    """
    if h is None:
        h = NO_BANDWIDTH
    return Environment(**locals())
