"""Export a linear model as marker effects, without anything that names its training set."""

import logging
import os
from itertools import combinations
from numbers import Integral
from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.attributes import PLOIDY
from scalegk.formats.staging import staged
from scalegk.formats.stored import keep_every_chunk, write_model
from scalegk.kernels.linear import Linear
from scalegk.results.export_terms import stored_terms
from scalegk.results.marker_effects import linear_kernels, why_not_linear
from scalegk.results.saved import SavedModel
from scalegk.results.variables import described
from scalegk.runtime.format_versions import format_attributes
from scalegk.runtime.places import is_url
from scalegk.typedefs import Array, Flags, PathLike

log = logging.getLogger(__name__)

FEW_CARRIERS = 5  # an allele with fewer says much about each of them
_EFFECTS = ("variant_effect", "variant_dominance_effect", "variant_dominance_shift")


def export_model(model: xr.Dataset | PathLike, out: PathLike | None, mac: int, overwrite: bool) -> xr.Dataset:
    """Do what `scalegk.export` describes."""
    if not isinstance(mac, Integral) or mac < 0:
        raise InputError(f"The least count of a minor allele is a whole number, zero or more, not {mac!r}.")
    if out is not None and (is_url(out) or Path(out).suffix != ".zarr"):
        raise InputError(f"Cannot export to {os.fspath(out)}: give a path that ends in .zarr.")
    saved = SavedModel(model)
    exported = _export_dataset(saved, mac)
    if out is not None:
        path = Path(out).expanduser()
        sources = [Path(saved.ds.encoding["source"])] if "source" in saved.ds.encoding else []
        with staged(path.parent, [path.name], overwrite, sources) as folder:
            write_model(exported, folder / path.name)
    return keep_every_chunk(exported)


def _export_dataset(model: SavedModel, mac: int) -> xr.Dataset:
    """Return the export. Everything is copied by name into a new Dataset, so that nothing else can come along."""
    kernels = _linear_kernels(model)
    chosen = np.zeros((len(kernels), len(model.markers.mean)), bool)
    for flags, kernel in zip(chosen, kernels.values(), strict=True):
        flags[kernel.view.places(model.markers)] = True
    _require_same_calls(kernels, chosen)
    exported = _common_enough(model, chosen.any(axis=0), mac)
    if not chosen[:, exported].any(axis=1).all():
        raise InputError(f"A kernel of the model has no marker with {mac} copies of its minor allele. Lower --mac.")
    terms = stored_terms(kernels.values())
    # How the training genotypes were coded decides how a table or a VCF of candidates is read.
    reading = {
        "coding": model.training["coding"],
        "alleles_sorted": bool(model.training.get("alleles_sorted")),
        "opened": {"dosages": bool(model.training["opened"].get("dosages"))},
    }
    attributes = format_attributes("export") | {PLOIDY: model.markers.ploidy, "terms": terms, "training": reading}
    coordinates = {"traits": model.traits, "components": [term["name"] for term in terms]}
    return xr.Dataset(described(**_export_arrays(model, chosen, exported)), coordinates, attributes)


def _export_arrays(model: SavedModel, chosen: Flags, exported: Flags) -> dict[str, Array]:
    """Return the arrays of an export. Both `chosen`, (terms, markers), and `exported` flag the markers that vary."""
    ds = model.ds
    variants = np.flatnonzero(model.varies)[exported]
    arrays = {
        "variant_id": model.variants.names[variants],
        "variant_locus": model.variants.loci[variants],
        "variant_allele": model.variants.alleles[variants],
        "variant_mean": model.markers.mean[exported],
        "variant_chosen": chosen[:, exported],
    }
    for name in _EFFECTS:
        if name in ds:
            arrays[name] = np.atleast_2d(ds[name].values)[:, variants]
    if "mixed" in ds:
        arrays["mixed"] = np.atleast_1d(ds["mixed"].values)
    if sex_linked := model.terms.sex_linked:
        arrays["variant_sex_linked"] = sex_linked.contig[exported]
        arrays["hemizygous_sex"] = sex_linked.sex
    return arrays


def _linear_kernels(model: SavedModel) -> dict[str, Linear]:
    """Return the kernel of each genetic term. Any term that marker effects cannot stand for is an error."""
    for name in model.terms.among_samples:
        if reason := why_not_linear(model.terms, name):
            raise InputError(
                f"The model cannot be exported as marker effects: its term {name!r} {reason}. Fit one with additive "
                "and dominance kernels alone, or score the candidates yourself with predict."
            )
    return linear_kernels(model.terms)


def _require_same_calls(kernels: dict[str, Linear], chosen: Flags) -> None:
    """Refuse terms of one coding that see different calls at a marker, since a model keeps only their effects' sum."""
    markers = dict(zip(kernels, chosen, strict=True))
    for (name, kernel), (other_name, other) in combinations(kernels.items(), 2):
        if kernel.coding is not other.coding or kernel.view == other.view:
            continue
        either_draws = kernel.view.seed is not None or other.view.seed is not None
        fill_differently = either_draws or kernel.view.as_called != other.view.as_called
        if fill_differently and np.any(markers[name] & markers[other_name]):
            raise InputError(
                f"The model cannot be exported as marker effects: its terms {name!r} and {other_name!r} share markers, "
                "and each fills their missing calls in its own way. "
                "Give them the same missing, other than sample."
            )


def _common_enough(model: SavedModel, used: Flags, mac: int) -> Flags:
    """Flag the `used` markers with `mac` copies of the minor allele. Log those that go, and rare ones that stay."""
    markers = model.markers
    samples = int(model.ds["sample_has_calls"].sum())
    copies = np.rint(np.minimum(markers.mean, markers.ploidy - markers.mean) * samples)
    exported = used & (copies >= mac)
    dropped = used & ~exported
    if dropped.any():
        log.warning(
            "%d of the %d markers have fewer than %d copies of the minor allele, and are left out. Predictions will "
            "differ from the model's, most for their carriers.",
            dropped.sum(),
            used.sum(),
            mac,
        )
    enough = FEW_CARRIERS * markers.ploidy
    rare = np.sum(exported & (copies < enough))
    if rare:
        log.warning(
            "%d markers have fewer than %d copies of the minor allele, so their effects are about a few samples each. "
            "The export names no one, but whoever has such a sample's genotypes can tell that it was in training, and "
            "much about its record. They are kept, so that predictions stay the same; --mac %d leaves them out.",
            rare,
            enough,
            enough,
        )
    return exported
