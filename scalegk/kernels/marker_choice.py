"""The variants that a kernel's settings choose, and the weights that they give them."""

import logging
from typing import Any

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.tables import lists
from scalegk.formats.tables.frames import Frame, table_source
from scalegk.formats.tables.text import number
from scalegk.genotypes.variants import bare_contig
from scalegk.kernels.inputs import Inputs
from scalegk.kernels.recipe import labels
from scalegk.typedefs import Flags, Floats

log = logging.getLogger(__name__)

_TRUE = ("1", "true", "yes")
_FALSE = ("0", "false", "no")


def on_chromosomes(inputs: Inputs, chromosomes: tuple[str, ...]) -> Flags:
    """Return whether each variant lies on one of the chromosomes, which are named with or without ``chr``."""
    contigs = inputs.contigs()
    present = dict.fromkeys(contigs)
    wanted = set(map(bare_contig, chromosomes))
    absent = wanted - set(map(bare_contig, present))
    if absent:
        raise InputError(f"The genotypes have no chromosome {quoted(sorted(absent))}. They have {quoted(present, 30)}.")
    return np.isin(contigs, [name for name in present if bare_contig(name) in wanted])


def in_list(inputs: Inputs, variants: str | Frame | tuple[Any, ...]) -> Flags:
    """Return whether each variant is among `variants`, which are ids, or a file or a DataFrame of them."""
    variant_ids = inputs.variants.labels
    if isinstance(variants, str | Frame):
        listed = set(lists.read_list(table_source(variants), set(variant_ids)))
    else:
        listed = set(map(str, variants))
    unknown = sorted(listed - set(variant_ids))
    if len(unknown) == len(listed):
        raise InputError(
            f"None of the {len(listed):,} listed variants is in the genotypes (list: {quoted(unknown, 1)}; genotypes: "
            f"{quoted(variant_ids[:1])})."
        )
    if unknown:
        log.warning("%d listed variants are not in the genotypes: %s.", len(unknown), quoted(unknown))
    return np.array([variant in listed for variant in variant_ids])


def with_annotation(inputs: Inputs, annotation: str) -> Flags:
    """Return whether each variant has an annotation: ``name:value``, ``name:a+b``, or ``name`` for a true flag."""
    name, _, value = annotation.partition(":")
    column = inputs.annotation(name)
    if column is None:
        raise InputError(f"The variants have no annotation {name!r}. Add it from a table, with --annotations.")
    variant_labels = layout.texts(column)
    if column.dtype.kind == "f":
        value = "+".join(_as_written_in_column(label) for label in labels(value))
    present = sorted(set(variant_labels) - {""})
    if value:
        wanted = list(labels(value))
        is_valid = set(wanted) <= set(present)
    else:
        wanted = [label for label in present if label.casefold() in _TRUE]
        is_valid = all(label.casefold() in _TRUE + _FALSE for label in present)
    if not is_valid:
        raise InputError(f"The annotation {name!r} has the values {quoted(present, 10)}. Choose one, as {name}:VALUE.")
    return np.isin(variant_labels, wanted)


def _as_written_in_column(label: str) -> str:
    """Return a label as the text of a numeric column has it, since 01 and 1 are one number."""
    parsed = number(label)
    return layout.texts([parsed[0] if parsed else label])[0]


def weights_of_variants(inputs: Inputs, weights: str | Frame | tuple[Any, ...]) -> Floats:
    """Return each variant's weight, or NaN if it has none.

    `weights` is the name of an annotation, a table of two columns, pairs of an id and a weight, or a
    weight for each variant.
    """
    variant_ids = inputs.variants.labels
    values: Any = weights
    if isinstance(weights, str | Frame):
        values = inputs.annotation(weights) if isinstance(weights, str) else None
        if values is None:
            values = lists.read_weights(table_source(weights), set(variant_ids))
    if len(values) and isinstance(values[0], tuple):
        weight_by_id = {str(variant): weight for variant, weight in values}
        values = [weight_by_id.get(variant, np.nan) for variant in variant_ids]
    try:
        return np.array(values, float).reshape(len(variant_ids))
    except (ValueError, TypeError):
        raise InputError(
            f"The marker weights must be a number for each of the {len(variant_ids):,} variants."
        ) from None
