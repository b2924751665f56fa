"""A model's Dataset, read back for prediction."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.analysis.response import GivenVariances
from scalegk.errors import InputError, quoted
from scalegk.formats import layout, netcdf, stored
from scalegk.formats.attributes import PLOIDY
from scalegk.formats.layout import CALLS
from scalegk.formats.zarr_io import is_group
from scalegk.genotypes.linkage import Linkage
from scalegk.genotypes.markers import Markers
from scalegk.inference.model.components import Component, component_names, components_of, with_kernels
from scalegk.inference.model.covariance import CovarianceStructure
from scalegk.inference.model.design import Design
from scalegk.inference.model.linear_model import FixedEffectMode
from scalegk.inference.model.records import Records
from scalegk.kernels.state import restore
from scalegk.kernels.terms import KernelTerms, Parameter
from scalegk.linalg.tiled import KernelMatrix
from scalegk.names import PERMANENT
from scalegk.results.indexed import variants_of
from scalegk.results.migrations import centres_every_term, migrated
from scalegk.results.slots import read_matrices
from scalegk.runtime.format_versions import FORMAT, check_format
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Floats, Indexes, PathLike, Texts

TRAINING_IN_MEMORY = "scalegk_training"
"""The key, in a model's ``encoding``, of the Dataset that it was fitted to."""


class TrainingInMemory:
    """The Dataset that a model was fitted to, for as long as the model stays in this process."""

    def __init__(self, ds: xr.Dataset | None = None) -> None:
        self.ds = ds

    def __deepcopy__(self, memo: object) -> "TrainingInMemory":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TrainingInMemory, ()  # a pickled model must hold no genotypes either


def open_saved(path: PathLike) -> xr.Dataset:
    """Open a model's store, or the ``model.zarr`` in a folder of results, as today's format has it."""
    path = Path(path).expanduser()
    if is_group(path / "model.zarr"):
        path = path / "model.zarr"
    return stored.keep_every_chunk(migrated(stored.open_model(path)))


@contextmanager
def reading_model() -> Iterator[None]:
    """Turn a part that is missing, or that Zarr cannot decode, into a clear error."""
    try:
        yield
    except (KeyError, RuntimeError) as error:
        raise InputError(f"The model is damaged, or lacks a part: {quoted(error.args)}. Fit it again.") from None


@dataclass(frozen=True, eq=False)
class SavedFit:
    """What a model holds of traits that were fitted together.

    Attributes
    ----------
    traits, parts
        The traits, and the model's Dataset at each of them.
    given
        The Σ of each component, any ρ, and the bandwidths that REML estimated.
    fixed
        Each trait's fixed effects, without those that are aliased.
    shift
        Dominance's part in the substitution effects, (markers, traits), if the model has any.
    """

    traits: Sequence[str]
    parts: Sequence[xr.Dataset]
    given: GivenVariances
    fixed: list[Floats]
    shift: Floats | None

    @property
    def names(self) -> list[str]:
        """The names of the components."""
        return list(self.given.variances)

    @property
    def parameters(self) -> Mapping[Parameter, float]:
        """The bandwidths that REML estimated."""
        return self.given.parameters

    def read(self, variable: str) -> list[Array]:
        """Return each trait's values of a variable of the model."""
        with reading_model():
            return [part[variable].values for part in self.parts]


class SavedModel:
    """A fitted model, read from its Dataset or its path into the objects that prediction needs.

    Attributes
    ----------
    ds
        The model's Dataset.
    traits
        The names of its traits.
    training
        Where the training genotypes are, how they were read, and their fingerprint.
    variants, varies
        All variants of the training genotypes, and whether each varies there.
    markers
        The variants that vary, since the others add nothing.
    samples, known
        The ids of the training samples, and whether every kernel knows each.
    terms
        The fitted kernels.
    method
        The SPEC of the method that fitted it.
    means
        How the fixed effects were treated.
    records
        The training records. They hold no phenotypes, but zero for each value that was used.
    fits
        A fit for each trait, or one for all if they were fitted together.
    """

    kind = "model"

    def __init__(self, model: xr.Dataset | PathLike) -> None:
        ds = open_saved(model) if isinstance(model, str | os.PathLike) else model
        ds = netcdf.decoded(ds) if isinstance(ds, xr.Dataset) else ds
        attributes = getattr(ds, "attrs", {})
        if self.kind == "model" and attributes.get(FORMAT) == "export":
            raise InputError("An exported model has only marker effects, for predict. Give the model.zarr of the fit.")
        check_format(attributes, self.kind, "The object given as the model")
        origin = Path(ds.encoding.get("source", os.devnull))
        if is_group(origin):
            stored.require_whole_model(origin)
        self.ds = ds
        with reading_model():
            self._read(ds)

    def _read_markers(self, ds: xr.Dataset) -> None:
        """Read all that matching and reading the candidates' genotypes takes."""
        self.traits: list[str] = layout.texts(np.atleast_1d(ds["traits"])).tolist()
        self.training: dict[str, Any] = ds.attrs["training"]
        self.variants = variants_of(ds)
        markers = Markers(ds["variant_mean"].values, ds.attrs[PLOIDY])
        self.varies = markers.varies
        self.markers = markers[markers.varies]

    def _read(self, ds: xr.Dataset) -> None:
        """Read the parts of the model. An exported model has other ones."""
        self._read_markers(ds)
        self.samples: Texts = layout.texts(ds["sample_id"])
        self.known: Flags = ds["sample_known"].values
        self.terms = KernelTerms({term["name"]: self._restore(term["state"]) for term in ds.attrs["kernels"]})
        self.method: str = ds.attrs["method"]
        self.means = FixedEffectMode(ds.attrs["precorrected"], ds.attrs["known_mean"])
        if "traits" in ds.dims:
            self._by_trait = {trait: ds.isel(traits=k) for k, trait in enumerate(self.traits)}
        else:  # The user has selected one trait of the model.
            self._by_trait = {self.traits[0]: ds}
        self._require_own_order(ds)
        self.records = self._read_records()
        self.fits = [self._read_fit(traits) for traits in self._trait_groups()]

    def _require_own_order(self, ds: xr.Dataset) -> None:
        """Refuse a model that has been sorted, or cut down to some samples, since its parts go by position."""
        sample = ds["record_sample"].values
        is_of_sample = sample < len(self.samples)
        is_sorted = bool(np.all(np.diff(sample) >= 0))
        if "record_id" in ds:  # The earliest models lack it.
            ids = ds["sample_id"].values[sample[is_of_sample]]
            is_sorted &= np.array_equal(ids, ds["record_id"].values[is_of_sample])
        if not is_sorted or len(self.samples) < self.training["samples"]:
            raise InputError("The model's samples or records have been selected or sorted. Give the model as a whole.")

    def _trait_groups(self) -> list[list[str]]:
        """Return the traits of each fit. Refuse a selection among traits that were fitted together."""
        joint = layout.texts(self.ds["traits_1"]).tolist() if "traits_1" in self.ds.dims else []
        if not joint:
            return [[trait] for trait in self.traits]
        if joint != self.traits:
            raise InputError(f"The traits {quoted(joint)} were fitted together, and predict only together.")
        return [self.traits]

    def _restore(self, state: Any) -> Any:
        """Return the object that a state in the model's attributes stands for."""
        return restore(self._with_arrays(state))

    def _with_arrays(self, state: Any) -> Any:
        """Return a state with the values of each array in place of the name of its variable."""
        if isinstance(state, list):
            return [self._with_arrays(part) for part in state]
        if not isinstance(state, Mapping):
            return state
        if "array" in state:
            values = self.ds[state["array"]].values
            is_text = values.dtype.kind in "OUT"
            return values.astype(str) if is_text else values
        return {name: self._with_arrays(part) for name, part in state.items()}

    def _read_records(self) -> Records:
        ds = self.ds
        sample = ds["record_sample"].values

        def columns(name: str) -> Array:
            """Return a variable, (records, columns). One without columns is not stored."""
            return ds[name].values if name in ds else np.empty((len(sample), 0), int)

        design = Design(
            covariates=columns("record_covariate").astype(float),
            levels=columns("record_level"),
            terms=layout.texts(ds["terms"]),
            names=[*ds.attrs["covariates"], *ds.attrs["factors"]],
            only_for=ds.attrs.get("only_for", {}),
            traits=self.traits,
        )
        return Records(
            sample=sample,
            design=design,
            traits={trait: np.where(part["record_used"], 0, np.nan) for trait, part in self._by_trait.items()},
            weights={trait: part["record_weight"].values for trait, part in self._by_trait.items()},
            labels=dict(zip(ds.attrs["groupings"], layout.texts(columns("record_label")).T, strict=True)),
            random=ds.attrs["random"],
            residual_by=ds.attrs.get("residual_by", ""),
            entries=self._entries(sample),
        )

    def _entries(self, sample: Indexes) -> list[str]:
        """Return the records' own ids in a model of parents, in the order of their places."""
        if not self.terms.of_parents:
            return []
        entries = np.full(sample.max() + 1, "", object)
        entries[sample] = layout.texts(self.ds["record_id"])
        return entries[len(self.samples) :].tolist()

    def _read_fit(self, traits: list[str]) -> SavedFit:
        parts = [self._by_trait[trait] for trait in traits]
        variance_by_name = self._read_variances(parts)
        has_permanent = not np.isnan(variance_by_name.get(PERMANENT, np.nan)).all()
        names = component_names(self.terms, self.records, has_permanent)
        parameters = {}
        if self.terms.estimated:
            # They come last, in this order. Their labels are SPECs, which change with the defaults.
            estimates = parts[0]["parameter"].values[-len(self.terms.estimated) :]
            parameters = dict(zip(self.terms.estimated, estimates, strict=True))
        fixed = [part["fixed"].values[part["fixed"].notnull()] for part in parts]
        shift = None
        if "variant_dominance_shift" in self.ds:
            shift = np.transpose([part["variant_dominance_shift"].values[self.varies] for part in parts])
        variance_by_name |= read_matrices(parts)
        correlations = {}
        first = 0
        for name, term in self.terms.parts.items():  # They come first among the parameters.
            if term.positions:
                correlations[name] = parts[0]["parameter"].values[first : first + len(term.positions)].tolist()
                first += len(term.positions)
        given = GivenVariances({name: variance_by_name[name] for name in names}, parameters, correlations)
        return SavedFit(traits, parts, given, fixed, shift)

    def _read_variances(self, parts: Sequence[xr.Dataset]) -> dict[str, Floats]:
        """Return each component's variance, (traits, traits), which is NaN if the method estimates none."""
        components = layout.texts(self.ds["components"]).tolist()
        if len(parts) > 1:
            variances = self.ds["covariance"].values
        elif "variance" in self.ds:
            variances = parts[0]["variance"].values[:, None, None]
        else:
            variances = np.full((len(components), 1, 1), np.nan)
        return dict(zip(components, variances, strict=True))

    def components(self, fit: SavedFit, terms: KernelTerms) -> list[Component]:
        """Return a fit's components, without their kernels."""
        components = components_of(terms, self.records, self.samples, PERMANENT in fit.names, len(fit.traits))
        if centres_every_term(self.ds):
            return [replace(component, centred=True) for component in components]
        return components

    def covariance(
        self, fit: SavedFit, terms: KernelTerms, matrices: Mapping[str, KernelMatrix]
    ) -> CovarianceStructure:
        """Return the covariance of a fit's records, with these matrices for its kernels."""
        records = self.records
        precision = np.where(records.used(fit.traits), records.precision(fit.traits), 0)
        components = with_kernels(self.components(fit, terms), matrices)
        *of_others, of_residual = (matrix.diagonal() for matrix in fit.given.variances.values())
        beside_residual = sum(variances.reshape(-1, len(fit.traits)).mean(axis=0) for variances in of_others)
        units = np.sqrt(of_residual + np.resize(beside_residual, len(of_residual)))
        samples = None if matrices else Tiling((len(self.samples),))
        return CovarianceStructure(components, records.sample, precision, units, samples, fit.names)

    @property
    def index(self) -> list[float]:
        """The weights of the traits in its selection index, if it has one."""
        weights = self.ds.attrs.get("index") or {}
        return [weights.get(trait, 0.0) for trait in self.traits] if weights else []

    @property
    def needs_training(self) -> bool:
        """Whether the method's `predict` needs the training genotypes, as it does unless it drew marker effects."""
        return self.terms.uses_calls and "variant_draw" not in self.ds

    @property
    def used_markers(self) -> list[Indexes]:
        """The markers of each kernel on genotypes."""
        return [factor.view.places(self.markers) for factor in self.terms.genomic]

    @property
    def sexes(self) -> Array:
        """Each training sample's sex: 1 for a male, 2 for a female and 0 if unknown."""
        if "sample_sex" in self.ds:
            return self.ds["sample_sex"].values
        return np.zeros(len(self.samples), np.int8)

    def linkage(self) -> Linkage | None:
        """Read how the markers go together, if the fit learnt that."""
        linkage: Linkage | None = self._restore(self.ds.attrs.get("linkage"))
        return linkage

    @property
    def can_impute(self) -> bool:
        """Whether it holds the linkage, and the keys by which its own imputed samples are known among candidates."""
        return self.ds.attrs.get("linkage") is not None and "sample_key" in self.ds

    @property
    def genotyped(self) -> Texts:
        """The samples of the training genotypes, which come before any relatives."""
        return self.samples[: self.training["samples"]]

    @property
    def genotypes(self) -> xr.Dataset | None:
        """The training calls, if the model holds them."""
        name = next((name for name in CALLS if name in self.ds), None)
        if name is None:
            return None
        calls = self.ds[name].chunk()
        dimensions = layout.CALL_DIMENSIONS[: calls.ndim]
        return xr.Dataset({name: (dimensions, calls.data)}, attrs={PLOIDY: self.markers.ploidy})

    @property
    def training_in_memory(self) -> xr.Dataset | None:
        """The Dataset that the model was fitted to, if that was in this process."""
        return self.ds.encoding.get(TRAINING_IN_MEMORY, TrainingInMemory()).ds
