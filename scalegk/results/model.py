"""A fitted model as a plain Dataset: its results, with all that prediction needs beside them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from scalegk.analysis.analysis import Analysis
from scalegk.dataset.genotypes import how_opened, location_of
from scalegk.formats import layout
from scalegk.formats.attributes import ALLELES_SORTED, CODING, MISSING_CALLS, PLOIDY, ROWS
from scalegk.genotypes.markers import Coding
from scalegk.genotypes.views import Codes
from scalegk.inference.model.records import Records
from scalegk.inference.reml.ratios import MEASURES
from scalegk.kernels.state import state_of
from scalegk.results.fit import Fit, fit_dataset
from scalegk.results.saved import TRAINING_IN_MEMORY, TrainingInMemory
from scalegk.results.variables import described
from scalegk.runtime.format_versions import format_attributes
from scalegk.typedefs import Array


def model_dataset(analysis: Analysis, records: Records, components: list[str], fits: Iterable[Fit]) -> xr.Dataset:
    """Return the model that the `fits` make. `components` are the variances that any trait has."""
    labels = {
        "traits": list(records.traits),
        "components": components,
        "terms": records.design.terms.tolist(),
        "measures": list(MEASURES),
    }
    if analysis.terms.genetic:
        labels["kernels_0"] = list(analysis.terms.genetic)
    if len(analysis.terms.genetic) > 1:
        labels["kernels_1"] = labels["kernels_0"]
    model = fit_dataset(fits, labels).assign(_record_variables(analysis, records) | _training_variables(analysis))
    model = _with_kernels(model, analysis).assign_attrs(
        format_attributes("model"),
        **{PLOIDY: analysis.genotypes.markers.ploidy},
        groupings=list(records.labels),
        residual_by=records.residual_by,
        training=_training_notes(analysis),
    )
    model.encoding[TRAINING_IN_MEMORY] = TrainingInMemory(analysis.training.ds)
    return model


def with_genotypes(model: xr.Dataset, analysis: Analysis) -> xr.Dataset:
    """Return the model with the training calls in it, so that it predicts without their file."""
    source = analysis.training.source
    if not len(source.variants):
        return model
    calls, _ = layout.call_array(analysis.training.ds)
    samples = "genotyped" if len(source.relatives) else "samples"
    dimensions = ("variants", samples, "ploidy")[: calls.ndim]
    chunks = (*layout.CHUNKS.values(), -1)[: calls.ndim]
    return model.assign({layout.CALLS[calls.ndim - 2]: (dimensions, calls.rechunk(chunks))})


def _record_variables(analysis: Analysis, records: Records) -> dict[str, Any]:
    """Return each record's sample, weight and design, which reliabilities of candidates need."""
    traits = list(records.traits)
    ids = np.append(analysis.training.source.ids, np.array([*records.entries, *records.design.checks], object))
    columns = {
        "record_covariate": records.design.covariates,
        "record_level": records.design.levels,
        "record_label": np.transpose(list(records.labels.values())),
    }
    if records.origin is not None:
        columns["record_row"] = records.origin
    return described(
        record_id=ids[records.sample],
        record_sample=records.sample,
        record_used=records.used(traits),
        record_weight=records.precision(traits),
        **{name: values for name, values in columns.items() if values.size},
    )


def _training_variables(analysis: Analysis) -> dict[str, Any]:
    """Return the samples and the variants, to which candidates are matched."""
    source = analysis.training.source
    genotypes = analysis.genotypes
    variables = described(
        sample_id=source.ids,
        sample_known=genotypes.known,
        sample_has_calls=genotypes.has_calls,
        variant_id=source.variants.names,
        variant_locus=source.variants.loci,
        variant_allele=source.variants.alleles,
        variant_mean=genotypes.markers.mean,
    )
    if genotypes.terms.sex_linked is not None:
        variables |= described(sample_sex=genotypes.sexes)
    if genotypes.cohort.imputed:
        _, keys = genotypes.cohort.unexplained(genotypes.markers, Codes(Coding.DOSAGE))
        variables |= described(sample_key=keys)
    return variables


def _training_notes(analysis: Analysis) -> dict[str, Any]:
    """Say where the training genotypes are, how they were read, and how to recognise them."""
    ds = analysis.training.ds
    return {
        "location": location_of(ds),
        "fingerprint": analysis.genotypes.fingerprint,
        "samples": len(analysis.training.source.samples),
        "opened": how_opened(ds) | {"rows": ds.attrs.get(ROWS)},
        "coding": ds.attrs.get(CODING),
        "alleles_sorted": bool(ds.attrs.get(ALLELES_SORTED)),
        "missing_calls": ds.attrs.get(MISSING_CALLS, []),
    }


def _with_kernels(model: xr.Dataset, analysis: Analysis) -> xr.Dataset:
    """Return the model with the state of the fitted kernels and of any linkage. Their arrays become variables."""
    arrays: dict[int, tuple[str, Array]] = {}
    kernels = [
        {"name": name, "spec": kernel.spec, "state": _without_arrays(state_of(kernel), arrays)}
        for name, kernel in analysis.terms.kernels.items()
    ]
    linkage = _without_arrays(state_of(analysis.genotypes.linkage), arrays)
    variables = {name: ([f"{name}_{axis}" for axis in range(values.ndim)], values) for name, values in arrays.values()}
    return model.assign(variables).assign_attrs(kernels=kernels, linkage=linkage)


def _without_arrays(state: Any, arrays: dict[int, tuple[str, Array]]) -> Any:
    """Return a state with a name in place of each array. Those are added to `arrays`, each once."""
    if isinstance(state, np.ndarray):
        name, _ = arrays.setdefault(id(state), (f"kernel_array_{len(arrays)}", state))
        return {"array": name}
    if isinstance(state, dict):
        return {name: _without_arrays(part, arrays) for name, part in state.items()}
    if isinstance(state, list):
        return [_without_arrays(part, arrays) for part in state]
    return state
