"""The covariates and factors as the user names them: ``a:b`` is made of two columns, and ``a@trait`` is one trait's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import xarray as xr

from scalegk.dataset.columns import find_column, find_covariates, find_grouping, has_column
from scalegk.errors import InputError, quoted


@dataclass(frozen=True)
class FixedColumns:
    """The fixed effects of a model, by the names of their variables.

    Attributes
    ----------
    covariates, factors
        Those that any trait has.
    only_for
        The traits of each that not all traits have.
    """

    covariates: list[str]
    factors: list[str]
    only_for: dict[str, list[str]]

    @classmethod
    def of(
        cls, ds: xr.Dataset, traits: Sequence[str], covariates: Sequence[str], factors: Sequence[str]
    ) -> "FixedColumns":
        """Find the columns of a model with these `traits`."""
        numeric, of_covariates = _find(ds, traits, covariates, find_covariates)
        categorical, of_factors = _find(ds, traits, factors, lambda ds, name: [find_grouping(ds, name)])
        for name in numeric:
            if name not in ds and (mixed := [part for part in name.split(":") if part in categorical]):
                raise InputError(
                    f"The covariate {name!r} is a product of numbers, and {mixed[0]!r} is a factor. For a slope in "
                    "each level, give each a column of its own, which is zero in the other levels."
                )
        return cls(numeric, categorical, of_covariates | of_factors)


def _find(
    ds: xr.Dataset, traits: Sequence[str], given: Sequence[str], find: Callable[[xr.Dataset, str], list[str]]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the columns, and the traits of those that not all have. One may be given again for other traits."""
    columns = []
    owners: dict[str, list[str]] = {}
    for text in given:
        name, its_traits = _split(ds, text, traits)
        for column in find(ds, name):
            if column not in owners or set(owners[column]) & set(its_traits):
                columns.append(column)  # The caller refuses one that is there twice.
            owners[column] = [trait for trait in traits if trait in (*owners.get(column, ()), *its_traits)]
    return columns, {column: some for column, some in owners.items() if len(some) < len(traits)}


def _split(ds: xr.Dataset, text: str, traits: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Return the column of ``column@trait+trait``, and its traits. A variable's own name may hold either sign."""
    if "@" not in str(text) or has_column(ds, text):
        return text, traits
    cuts = [place for place, character in enumerate(text) if character == "@"]
    cut = next((place for place in reversed(cuts) if has_column(ds, text[:place])), cuts[0])
    after = text[cut + 1 :]
    names = [after] if has_column(ds, after) else after.replace(",", "+").split("+")
    chosen = [find_column(ds, name) if has_column(ds, name) else name for name in names]
    if strangers := [name for name in chosen if name not in traits]:
        raise InputError(
            f"{text!r} is for {quoted(strangers)}, and the traits of the model are {quoted(traits, 20)}. After @, name "
            "one of those, or several joined by +."
        )
    return text[:cut], chosen
