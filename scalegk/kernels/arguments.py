"""The types and the descriptions of the arguments that the kernels' public functions share.

Such a function lists every parameter of its class in its signature, and hands them all on with ``**locals()``.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from scalegk.formats.tables.frames import TableLike

Chromosomes = str | int | Iterable[str | int]
VariantIds: TypeAlias = TableLike | Iterable[str]
MarkerWeights: TypeAlias = TableLike | Iterable[float] | Mapping[str, float]

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED_TEXT = {
    "markers": """
chromosome
    Use the markers of this contig, or of these, named with or without ``chr``.
variants
    Use the variants with these ids, or those that a file or a DataFrame lists.
annotation
    Use the variants at which a true-or-false variable is true (see `add_annotations`). With ``"name:value"``, use
    those at which the variable has that value.
exclude
    Use the markers that `chromosome`, `variants` and `annotation` do not choose.
maf, call_rate
    The least minor allele frequency of a marker, and the least share of samples with a call at it.
missing
    What a missing call counts as. ``"neighbours"`` predicts it from the sample's own calls, and allows for the
    doubt that is left. ``"mean"`` takes the marker's mean, and ``"sample"`` a seeded draw from its allele
    frequencies. ``"auto"`` is ``"mean"`` for a sample that lacks under 5% of its calls, and else ``"neighbours"``.
""",
    "weights": """
weights
    A weight for each variant, which multiplies its term in every sum over markers: a sequence, a mapping from ids,
    the name of an annotation, or a file or a DataFrame of ids and weights.
""",
    "similarity": """
similarity
    Set the bandwidth so that distinct samples have this mean similarity. Give it in place of the bandwidth.
""",
    "rules": """
``"local"`` and ``"global"`` choose it so that the mean similarity of distinct samples is 0.12 and 0.90 (Morota
et al. 2014), and ``"reml"`` estimates it.
""",
    "coding": """
coding
    ``"additive"`` for the distance between dosages, or ``"dominance"`` for that in heterozygosity.
""",
    "returns": """
Returns
-------
Kernel
    A recipe for `fit`, `kernel_matrix` and the other verbs. Nothing is computed yet.
""",
}

_PLACEHOLDER = re.compile(r"^( *)\{(\w+)\}$", re.MULTILINE)


def with_shared_text(function: Function) -> Function:
    """Replace each line ``{name}`` of a function's docstring with the shared text of that name."""

    def indented_text(placeholder: re.Match[str]) -> str:
        indentation, name = placeholder.groups()
        return textwrap.indent(_SHARED_TEXT[name].strip(), indentation)

    if function.__doc__:  # python -OO drops it
        function.__doc__ = _PLACEHOLDER.sub(indented_text, function.__doc__)
    return function
