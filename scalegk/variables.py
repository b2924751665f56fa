"""Versions, array types, and the registry of the variables in scalegk's Datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalegk.errors import InputError

VERSION = "0.1.0"

# A stored object names its kind and format version in these attributes.
FORMAT = "scalegk_format"
FORMAT_VERSION = "scalegk_format_version"
FORMAT_VERSIONS = {"model": 1, "kernel": 1}

# Attributes of a genotype Dataset: where it came from, and how a dosage table was coded.
LOCATION = "scalegk_location"
CODING = "scalegk_coding"
CODING_GUESSED = "scalegk_coding_guessed"
MISSING_CALLS = "scalegk_missing_calls"
PLOIDY = "scalegk_ploidy"

# Phenotypes lie along "samples" or, if a sample has several records, along "records" beside this variable.
RECORD_ID = "record_id"
# Attributes of a phenotype: why it is not numeric; a likely missing-value code and the message about it; and
# the variable that holds its values as typed, where numbers would merge or change a factor's levels.
NOT_NUMERIC = "scalegk_not_numeric"
SUSPECT = "scalegk_suspect_value"
SUSPECT_MESSAGE = "scalegk_suspect_message"
AS_TYPED = "scalegk_as_typed"

RESIDUAL = "residual"
PERMANENT = "permanent_environment"
INTERCEPT = "intercept"

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Flags = NDArray[np.bool_]
Texts = NDArray[np.object_]
Array = NDArray[Any]

_COMPONENT = ("traits", "components")
_SAMPLE = ("traits", "samples")
_TERM = ("traits", "terms")
_HELD_OUT = ("traits", "repeats", "records")
_POOLED = ("traits", "repeats")
_FOLD = ("traits", "repeats", "folds")

_METRICS = {
    "n": "Held-out records that were scored.",
    "left_out": "Held-out records whose fixed effects the training records cannot estimate.",
    "r": "Correlation of observed and predicted, both less the training fold's fixed effects.",
    "r_total": "Correlation of observed and predicted, fixed effects included.",
    "mse": "Mean squared error of prediction.",
    "slope": "Regression of observed on predicted, both less the training fold's fixed effects.",
}
METRICS = tuple(_METRICS)

REGISTRY: dict[str, tuple[tuple[str, ...], str]] = {
    "sample_id": (("samples",), "Sample identifier."),
    "genetic_value": (_SAMPLE, "BLUP of the sum of the kernel terms."),
    "se": (_SAMPLE, "Square root of the prediction error variance of genetic_value."),
    "reliability": (_SAMPLE, "Expected squared correlation of the centred genetic value and its BLUP."),
    "reliability_error": (_SAMPLE, "Standard error of an estimated reliability; zero for an exact one."),
    "breeding_value": (_SAMPLE, "BLUP of the additive terms, with dominance's part in substitution effects."),
    "variance": (_COMPONENT, "REML estimate of the multiplier of the component's kernel."),
    "variance_se": (_COMPONENT, "Standard error of variance, from the average information."),
    "variance_mc_error": (_COMPONENT, "Monte Carlo standard error of variance; zero with an exact solver."),
    "share": (_COMPONENT, "The component's part of the variance among records, fixed effects aside."),
    "share_se": (_COMPONENT, "Standard error of share, by the delta method."),
    "on_boundary": (_COMPONENT, "Whether the estimate sits on its lower bound."),
    "fixed": (_TERM, "Generalised least squares estimate of a fixed effect."),
    "fixed_se": (_TERM, "Standard error of fixed."),
    "log_likelihood": (("traits",), "Restricted log-likelihood, with its constant."),
    "log_likelihood_mc_error": (("traits",), "Monte Carlo standard error of log_likelihood."),
    "n_records": (("traits",), "Records used."),
    "iterations": (("traits",), "Likelihood evaluations that REML took."),
    "solver": (("traits",), "The solver that REML used."),
    "sample_has_calls": (("samples",), "Whether the sample has a call at any marker that varies."),
    "sample_weight": (_SAMPLE, "L'Py: a kernel term's BLUP is variance × kernel row × these weights."),
    "record_sample": (("records",), "Position of the record's sample in the model."),
    "record_used": (("traits", "records"), "Whether the record entered the trait's fit."),
    "record_design": (("records", "terms"), "The record's row of the fixed design."),
    "variant_id": (("variants",), "Identifier of the variant, or empty if it has none."),
    "variant_locus": (("variants",), "Contig and position of the variant, or empty if unknown."),
    "variant_allele": (("variants", "alleles"), "Dosages count all alleles but the first. Unknown is empty."),
    "variant_mean": (("variants",), "Mean dosage in the training samples."),
    "variant_dominance_shift": (("traits", "variants"), "(q − p)·d: dominance's part in the substitution effect."),
    "record_id": (("records",), "Identifier of the record's sample."),
    "observed": (("traits", "records"), "The phenotype."),
    "fold": (_HELD_OUT, "Label of the fold in which the record was held out; empty if it never was."),
    "predicted": (_HELD_OUT, "Prediction from the other folds, fixed effects included."),
    "predicted_fixed": (_HELD_OUT, "The part of predicted due to fixed effects other than the mean."),
    "fold_variance": ((*_FOLD, "components"), "REML estimate from the fold's training records."),
    "fold_variance_mc_error": ((*_FOLD, "components"), "Monte Carlo standard error of fold_variance."),
    **{name: (_POOLED, f"{text} Pooled over folds.") for name, text in _METRICS.items()},
    **{f"fold_{name}": (_FOLD, text) for name, text in _METRICS.items()},
}


def described(**arrays: Any) -> dict[str, tuple[tuple[str, ...], Array, dict[str, str]]]:
    """Give each array its dimensions and description, in the form that ``xarray.Dataset`` takes."""
    return {
        name: (REGISTRY[name][0], np.asarray(values), {"description": REGISTRY[name][1]})
        for name, values in arrays.items()
    }


def format_attributes(kind: str) -> dict[str, Any]:
    """The attributes that mark a Dataset as today's format of `kind`."""
    return {FORMAT: kind, FORMAT_VERSION: FORMAT_VERSIONS[kind], "scalegk_version": VERSION}


def check_format(attributes: Mapping[Any, Any], kind: str, subject: str) -> None:
    if attributes.get(FORMAT) != kind:
        raise InputError(f"{subject} is not a scalegk {kind}.")
    if attributes.get(FORMAT_VERSION) not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise InputError(
            f"{subject} has {kind} format version {attributes.get(FORMAT_VERSION)}, and this scalegk reads up to "
            f"version {FORMAT_VERSIONS[kind]}. Upgrade scalegk."
        )
