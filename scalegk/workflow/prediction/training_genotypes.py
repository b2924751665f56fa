"""Find the genotypes that a model was trained on, or a reference panel in their place, and align them to it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.genotypes import genotype_paths, open_genotypes, place_of
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import MERGE
from scalegk.formats.genotypes import dosage, merge_history
from scalegk.formats.genotypes.registry import is_table
from scalegk.genotypes import matching
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.imputation import MOST_LACKING
from scalegk.genotypes.reference_panel import MOST_REFERENCE, order_by_id_hash
from scalegk.genotypes.source import ArraySource
from scalegk.results.saved import SavedModel
from scalegk.runtime.places import Place, redact
from scalegk.typedefs import PathLike, Paths
from scalegk.workflow.prediction.alignment import AlignedGenotypes, align

_MOST_PANEL = 3 * MOST_REFERENCE
REMEDY = "Give their location with --training (training= in Python), or fit with --keep-genotypes."


class TrainingNotFoundError(InputError):
    """The training genotypes were not given, and are not where the model says.

    Attributes
    ----------
    whereabouts
        What became of them, in words that follow "the training genotypes".
    """

    def __init__(self, whereabouts: str) -> None:
        super().__init__(whereabouts)
        self.whereabouts = whereabouts

    def __str__(self) -> str:
        return f"Prediction needs the model's training genotypes, which {self.whereabouts}. {REMEDY}"


def align_training(model: SavedModel, given: xr.Dataset | PathLike | None, candidates: xr.Dataset) -> AlignedGenotypes:
    """Find and align the genotypes that the model was trained on. `verify_training` checks them once they are read."""
    return _with_relatives(_find_training(model, given, candidates), model)


def training_without_calls(model: SavedModel) -> AlignedGenotypes:
    """Return the training samples for a prediction that reads none of their genotypes."""
    return _with_relatives(AlignedGenotypes.without_calls(model.genotyped), model)


def _with_relatives(aligned: AlignedGenotypes, model: SavedModel) -> AlignedGenotypes:
    relatives = model.samples[len(model.genotyped) :]
    return replace(aligned, source=replace(aligned.source, relatives=relatives))


def verify_training(cohort: Cohort, model: SavedModel, given: xr.Dataset | PathLike | None) -> None:
    """Refuse training calls whose fingerprint is not the one that the model holds."""
    if cohort.fingerprint(model.markers) == model.training["fingerprint"]:
        return
    location = model.training["location"] if given is None else given
    has_path = not isinstance(location, xr.Dataset) and location
    where = f" at {redact(str(location))}" if has_path else ""
    raise InputError(
        f"The training genotypes{where} are not those that the model was fitted to: "
        f"their fingerprint differs, so calls or markers have changed. {REMEDY}"
    )


def align_reference(model: SavedModel, given: xr.Dataset | PathLike | None) -> AlignedGenotypes:
    """Align any genotypes from which to learn the linkage, for a model that holds neither that nor its samples."""
    if given is None:
        raise InputError(
            "Some candidates lack 5% or more of their calls, and this model holds nothing to impute them from. Give "
            "well-typed genotypes of the same population with --training, or --impute mean, which holds them back."
        )
    ds = given if isinstance(given, xr.Dataset) else _open_like_training(given, model)
    ds = dosage.oriented(ds, markers=model.variants.names)
    ids = layout.sample_ids(ds)
    if len(ids) > _MOST_PANEL:
        ds = ds.isel(samples=np.sort(order_by_id_hash(ids)[:_MOST_PANEL]))
    aligned = align(ds, model)
    matched_share = np.mean(aligned.chosen >= 0)
    if matched_share < 1 - MOST_LACKING:
        raise InputError(
            f"The genotypes given with --training match only {matched_share:.0%} of the model's markers "
            f"({aligned.describe_matches()}), and so cannot impute the others."
        )
    return aligned


def _align_stored(stored_calls: xr.Dataset, model: SavedModel) -> AlignedGenotypes:
    """Align the calls that the model itself holds, which have its variants and its alleles."""
    calls, ploidy = layout.call_array(stored_calls)
    source = ArraySource(model.genotyped, model.variants, ploidy, calls)
    chosen = np.flatnonzero(model.varies)
    return AlignedGenotypes(source, model.variants.default_counted, chosen, np.full(len(chosen), matching.SAME))


def _find_training(model: SavedModel, given: xr.Dataset | PathLike | None, candidates: xr.Dataset) -> AlignedGenotypes:
    """Align the training samples from the model, from where they are known to be, or from among the candidates."""
    stored_calls = model.genotypes if given is None else None
    if stored_calls is not None:
        return _align_stored(stored_calls, model)
    training = _open_training(model, given)
    genotypes = candidates if training is None else training
    ds = dosage.oriented(_as_at_fit(genotypes, model), markers=model.variants.names)
    places = pd.Index(layout.sample_ids(ds)).get_indexer(model.genotyped)
    if np.all(places >= 0):
        if not np.array_equal(places, np.arange(ds.sizes["samples"])):
            ds = ds.isel(samples=places)
        return align(ds, model)
    if genotypes is not candidates or given is not None:
        raise InputError(f"The training genotypes lack the samples {quoted(model.genotyped[places < 0])}. {REMEDY}")
    location = model.training["location"]
    raise TrainingNotFoundError(f"are no longer at {location}" if location else "came from no file")


def _as_at_fit(ds: xr.Dataset, model: SavedModel) -> xr.Dataset:
    """Return the genotypes as the model saw them, if they are read from a store to which batches were added since."""
    opened = model.training["opened"]
    place = place_of(ds)
    is_lazy = any(ds[name].chunks for name in layout.CALLS if name in ds)
    if place is None or not is_lazy or opened.get("others"):
        return ds
    earlier = merge_history.as_it_was(place, opened.get(MERGE, ""))
    if earlier is None or not set(model.genotyped) <= set(layout.sample_ids(earlier)):
        return ds
    return earlier


def _open_training(model: SavedModel, given: xr.Dataset | PathLike | None) -> xr.Dataset | None:
    """Return the first that there is of the `given` genotypes, those still in memory, and the files of the fit."""
    if isinstance(given, xr.Dataset):
        return given
    if given is not None:
        return _open_like_training(given, model)
    if model.training_in_memory is not None:
        return model.training_in_memory
    location = model.training["location"]
    opened = model.training["opened"]
    paths = [location, *opened.get("others", ())]
    if not location or not all(Place.at(path).exists() for path in paths):
        return None
    return _open_like_training(paths, model, opened.get("rows"))


def _open_like_training(paths: Paths, model: SavedModel, rows: str | None = None) -> xr.Dataset:
    """Open genotypes, reading dosages as the model's own were read."""
    notes = model.training
    ploidy = model.markers.ploidy
    if is_table(Path(genotype_paths(paths)[0])):
        return open_genotypes(paths, coding=notes["coding"], ploidy=ploidy, missing=notes["missing_calls"], rows=rows)
    return open_genotypes(paths, ploidy=ploidy, dosages=notes["opened"].get("dosages", False))
