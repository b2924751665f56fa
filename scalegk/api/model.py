"""A fitted model as a plain Dataset: what is written into it, and what `predict` reads back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api.genotypes import PathLike, location_of
from scalegk.api.training import Training
from scalegk.errors import InputError, some
from scalegk.formats import layout, stored
from scalegk.formats.zarr_io import is_group
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.variants import Variants
from scalegk.inference.design import Design
from scalegk.inference.mixed import Solved, has_repeats
from scalegk.kernels.base import restore
from scalegk.kernels.fitted import FittedKernels
from scalegk.variables import (
    CODING,
    INTERCEPT,
    MISSING_CALLS,
    PERMANENT,
    PLOIDY,
    RESIDUAL,
    Array,
    Flags,
    Floats,
    Indexes,
    Texts,
    check_format,
    described,
    format_attributes,
)

_REMEMBERED = "scalegk_training"
_CALLS = ("call_dosage", "call_genotype")


class _Remembered:
    """The Dataset that a model was fitted to, for as long as the model stays in this process."""

    def __init__(self, ds: xr.Dataset | None = None) -> None:
        self.ds = ds

    def __deepcopy__(self, memo: object) -> "_Remembered":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Remembered, ()  # a pickled model must hold no genotypes either


def spread_over(names: list[str], components: list[str], values: Array, absent: object = np.nan) -> Array:
    """Put the `values` of a fit's `components` in their places among `names`."""
    placed = np.full(len(names), absent)
    placed[[names.index(name) for name in components]] = values
    return placed


def estimates_of(training: Training, solved: Solved) -> dict[str, Any]:
    """One trait's part of the model."""
    fit, terms = solved.estimates, training.records.design.terms

    def by_component(values: Array, absent: object = np.nan) -> Array:
        return spread_over(training.components, solved.components, values, absent)

    def by_term(values: Floats) -> Array:
        return spread_over(terms.tolist(), terms[solved.basis.kept].tolist(), values)

    return {
        "variance": by_component(fit.variances),
        "variance_se": by_component(fit.se),
        "variance_mc_error": by_component(fit.mc_error),
        "share": by_component(fit.share),
        "share_se": by_component(fit.share_se),
        "on_boundary": by_component(fit.on_boundary, False),
        "fixed": by_term(solved.fixed),
        "fixed_se": by_term(solved.fixed_se),
        "log_likelihood": fit.log_likelihood,
        "log_likelihood_mc_error": fit.log_likelihood_mc_error,
        "n_records": len(solved.basis.vectors),
        "iterations": fit.evaluations,
        "solver": training.setting.plan.solver,
        "sample_weight": solved.sample_weights,
    }


def stacked(by_trait: list[dict[str, Any]]) -> dict[str, Array]:
    return {name: np.array([part[name] for part in by_trait]) for name in by_trait[0]}


def make_model(
    ds: xr.Dataset,
    training: Training,
    by_trait: Mapping[str, dict[str, Any]],
    keep_genotypes: bool,
) -> xr.Dataset:
    records, variants, fitted = training.records, training.source.variants, training.fitted
    variables: dict[str, Any] = described(
        **stacked([by_trait[trait] for trait in records.traits]),
        sample_id=training.source.samples,
        sample_has_calls=training.has_calls,
        record_sample=records.sample,
        record_used=[records.used(trait) for trait in records.traits],
        record_design=records.design.matrix,
        variant_id=variants.names,
        variant_locus=variants.loci,
        variant_allele=variants.alleles,
        variant_mean=fitted.markers.mean,
    )
    if keep_genotypes:
        calls = layout.call_array(ds)[0]
        chunks = (*layout.CHUNKS.values(), -1)[: calls.ndim]
        variables[_CALLS[calls.ndim - 2]] = layout.CALL_DIMENSIONS[: calls.ndim], calls.rechunk(chunks)
    model = xr.Dataset(
        variables,
        {"traits": list(records.traits), "components": training.components, "terms": records.design.terms.tolist()},
        {
            **format_attributes("model"),
            "kernels": [{"name": name, "spec": k.spec, "state": k.state()} for name, k in fitted.kernels.items()],
            PLOIDY: fitted.markers.ploidy,
            "training": {
                "location": location_of(ds),
                "fingerprint": training.fingerprint,
                "coding": ds.attrs.get(CODING),
                "missing_calls": ds.attrs.get(MISSING_CALLS, []),
            },
            **training.provenance(),
        },
    )
    model.encoding[_REMEMBERED] = _Remembered(ds)
    return model


def open_model(path: PathLike) -> xr.Dataset:
    """Open a saved model, checking its format version and that no part is lost.

    `path` is the Zarr store, or a folder of results that holds ``model.zarr``.
    """
    path = Path(path).expanduser()
    return stored.open_model(path / "model.zarr" if is_group(path / "model.zarr") else path)


@dataclass(frozen=True, eq=False)
class TraitFit:
    """What prediction needs of one trait's fit."""

    variances: Floats
    weights: Floats
    shift: Floats
    sample: Indexes
    design: Design


class Model:
    """A model's Dataset, read back. `fitted` covers the markers that vary, since the others add nothing."""

    def __init__(self, model: xr.Dataset | PathLike) -> None:
        ds = open_model(model) if isinstance(model, str | os.PathLike) else model
        check_format(getattr(ds, "attrs", {}), "model", "The object given as the model")
        if is_group(origin := Path(ds.encoding.get("source", os.devnull))):
            stored.require_whole_model(origin)
        self.ds = ds
        try:
            self._read(ds)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"The model is damaged, or lacks a part: {some(error.args)}. Fit it again.") from None

    def _read(self, ds: xr.Dataset) -> None:
        self.training: dict[str, Any] = ds.attrs["training"]
        self.samples: Texts = layout.texts(ds["sample_id"])
        self.has_calls: Flags = ds["sample_has_calls"].values
        self.variants = Variants(*(layout.texts(ds[f"variant_{name}"]) for name in ("id", "locus", "allele")))
        markers = Markers(ds["variant_mean"].values, ds.attrs[PLOIDY])
        self.varies = markers.varies
        kernels = {entry["name"]: restore(entry["state"]) for entry in ds.attrs["kernels"]}
        self.fitted = FittedKernels(kernels, Markers(markers.mean[self.varies], markers.ploidy))
        names = layout.texts(np.atleast_1d(ds["traits"]))
        parts = [ds.isel(traits=k) for k in range(len(names))] if "traits" in ds.dims else [ds]
        self.traits = {name: self._trait(part) for name, part in zip(names, parts, strict=True)}

    def _trait(self, part: xr.Dataset) -> TraitFit:
        used, kept = part["record_used"].values, np.isfinite(part["fixed"].values)
        terms, components = layout.texts(part["terms"])[kept], layout.texts(part["components"]).tolist()
        by_name = dict(zip(components, part["variance"].values, strict=True))
        sample = part["record_sample"].values[used]
        variances = [by_name[name] for name in (*self.fitted.kernels, *[PERMANENT] * has_repeats(sample), RESIDUAL)]
        if terms[0] != INTERCEPT:
            raise KeyError(INTERCEPT)
        shift = (
            part["variant_dominance_shift"].values if "variant_dominance_shift" in part else np.zeros(len(self.varies))
        )
        return TraitFit(
            np.array(variances),
            part["sample_weight"].values,
            shift[self.varies],
            sample,
            Design(part["record_design"].values[np.ix_(used, kept)], terms, np.full(len(terms), -1)),
        )

    @property
    def holds_genotypes(self) -> bool:
        return any(name in self.ds for name in _CALLS)

    @property
    def remembered(self) -> xr.Dataset | None:
        return self.ds.encoding.get(_REMEMBERED, _Remembered()).ds
