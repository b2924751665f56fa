"""The files that each command writes, and the columns of its tables."""

from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.cli.columns import (
    BANDWIDTH_COLUMNS,
    POSTERIOR_COLUMNS,
    WALD_COLUMNS,
    Columns,
    heritability_table,
    long_table,
    named_alike,
    stacked,
)
from scalegk.cli.term_tables import covariance_table, cross_table, heritabilities_by_condition, variance_table
from scalegk.formats.stored import write_model
from scalegk.formats.tables.table import write_table
from scalegk.formats.tables.text import protect
from scalegk.results.indexed import variants_of
from scalegk.typedefs import Texts

# All that a command may write, besides its log.
ACCOUNT_FILES = ("account.csv", "left_out.csv")
PREDICTION_FILES = (
    "predictions.csv",
    "components.csv",
    "environments.csv",
    "curves.csv",
    "effects.csv",
    "crosses.csv",
    "index.csv",
    "probabilities.csv",
    *ACCOUNT_FILES,
)
FIT_FILES = (
    *PREDICTION_FILES,
    "variance.csv",
    "heritability.csv",
    "heritability_at.csv",
    "likelihood.csv",
    "fixed.csv",
    "wald.csv",
    "parent_groups.csv",
    "trend.csv",
    "random.csv",
    "covariance.csv",
    "loadings.csv",
    "kernel_correlations.csv",
    "bandwidths.csv",
    "markers.csv",
    "markers.score",
    "windows.csv",
    "diagnostics.csv",
    "residuals.csv",
    "model.zarr",
    "report.html",
)
SET_TEST_FILES = ("sets.csv", "features.csv", "report.html", *ACCOUNT_FILES)

_SAMPLE_KEYS = {"id": "sample_id", "trait": "traits"}

_PREDICTION_COLUMNS = _SAMPLE_KEYS | named_alike(
    "genetic_value",
    "se",
    "reliability",
    "breeding_value",
    "reliability_error",
    "kriged",
    "kriged_se",
    "mixed",
    "breeding_value_se",
    "breeding_value_reliability",
    "role",
)
# The tables of a sample's further values. Each has the start of its variables' names, and its first columns.
_VALUE_TABLES = {
    "environments.csv": (
        "environment",
        _SAMPLE_KEYS | {"environment": "environments", "genetic_value": "environment_value"},
    ),
    "curves.csv": ("curve", _SAMPLE_KEYS | {"column": "point_column", "at": "point", "genetic_value": "curve_value"}),
    "effects.csv": ("effect", _SAMPLE_KEYS | named_alike("component", "level", "value", prefix="effect_")),
    "index.csv": ("index", {"id": "sample_id", "index": "index_value"}),
}
_RESIDUAL_COLUMNS = {
    "id": "record_id",
    "trait": "traits",
    **named_alike("observed", "fitted", "residual", "standardised"),
}
_MARKER_COLUMNS = {
    "variant": "name",
    "effect_allele": "allele",
    "effect": "variant_effect",
    "dominance_effect": "variant_dominance_effect",
    "mean_dosage": "variant_mean",
    "inclusion": "variant_inclusion",
    "likelihood_ratio": "variant_likelihood_ratio",
}
_SET_COLUMNS = {
    "set": "sets",
    **named_alike("n_variants", "statistic", "p_value"),
    "trait": "traits",
    "test": "tests",
    **named_alike("permutations", "p_bonferroni", "q_value", "n_tested", "n_unknown", "note", "clipped"),
}

# The tables of a fit's estimates. Each has the variable whose values make its rows, and its columns after the trait.
_ESTIMATE_TABLES = {
    "diagnostics.csv": ("posterior_mean", POSTERIOR_COLUMNS | {"mc_error": "posterior_mc_error"}),
    "windows.csv": (
        "window_probability",
        named_alike("chromosome", "start", "end", "first", "last", prefix="window_")
        | named_alike("markers", "variance", "share", "probability", prefix="window_"),
    ),
    "likelihood.csv": (
        "n_parameters",
        {
            "records": "n_records",
            "parameters": "n_parameters",
            "log_likelihood": "log_likelihood",
            "aic": "aic",
            "mc_error": "log_likelihood_mc_error",
        },
    ),
    "fixed.csv": ("fixed", {"term": "terms", "estimate": "fixed", "se": "fixed_se"}),
    "wald.csv": ("wald_df", WALD_COLUMNS | named_alike("note", prefix="wald_")),
    "parent_groups.csv": (
        "group_effect",
        named_alike("component", "level", prefix="group_")
        | {"group": "parent_groups", "parents": "group_parents", "effect": "group_effect", "se": "group_effect_se"}
        | {"base": "group_is_base"},
    ),
    "trend.csv": (
        "trend_mean",
        {"column": "trend_column", "level": "trend_levels"}
        | named_alike("count", "mean", "se", "slope", "slope_se", "of", prefix="trend_"),
    ),
    "random.csv": ("level_effect", {"component": "level_component", "level": "level_label", "effect": "level_effect"}),
    "loadings.csv": (
        "loading",
        named_alike("component", "level", "factor", prefix="loading_") | named_alike("loading", "specific_variance"),
    ),
    "kernel_correlations.csv": (
        "kernel_correlation",
        {
            "kernel": "kernels_0",
            "other_kernel": "kernels_1",
            "correlation": "kernel_correlation",
            "columns": "kernel_correlation_columns",
        },
    ),
    "bandwidths.csv": ("parameter", BANDWIDTH_COLUMNS | {"on_boundary": "parameter_on_boundary", "se": "parameter_se"}),
}


def write_values_of(variable: str, ds: xr.Dataset, columns: Columns, path: Path) -> None:
    """Write a row for each value of a variable that is not NaN. Write no file if `ds` lacks the variable."""
    if variable in ds:
        write_table(path, long_table(ds, columns, ds[variable].notnull()))


def trait_columns(columns: Columns) -> Columns:
    """Return the columns between the trait and, for a sampler, whether that trait's chains have mixed."""
    return {"trait": "traits", **columns, "mixed": "mixed"}


def write_account(result: xr.Dataset, folder: Path) -> None:
    """Write how much of each input was used, and what was left out and why."""
    account = {header: result[f"account_{header}"].values.tolist() for header in ("kind", "in", "used")}
    write_table(folder / "account.csv", account)
    left_out = {}
    for header in ("kind", "id", "reason"):
        left_out[header] = result[f"left_out_{header}"].values if "left_out_id" in result else ()
    write_table(folder / "left_out.csv", left_out)


def write_predictions(result: xr.Dataset, path: Path) -> None:
    """Write a row for each trait and sample, with its genetic value and what goes with that."""
    write_table(path, long_table(result, _PREDICTION_COLUMNS, xr.ones_like(result["genetic_value"], bool)))


def write_sample_tables(result: xr.Dataset, folder: Path) -> None:
    """Write all that a fit or a prediction has for each sample."""
    if "genetic_value" in result:
        write_predictions(result, folder / "predictions.csv")
    if "component_value" in result:
        has_values = result["component_value"].notnull().any(["traits", "samples"])
        if has_values.sum() > 1:
            columns = _SAMPLE_KEYS | {"component": "components", "value": "component_value"}
            write_values_of("component_value", result, columns, folder / "components.csv")
    for file_name, (kind, columns) in _VALUE_TABLES.items():
        errors = named_alike("se", "reliability", "reliability_error", prefix=f"{kind}_")
        write_values_of(f"{kind}_value", result, columns | errors, folder / file_name)
    if "cross_value" in result:
        write_table(folder / "crosses.csv", cross_table(result))
    columns = _SAMPLE_KEYS | {"class": "classes", "probability": "probability"}
    write_values_of("probability", result, columns, folder / "probabilities.csv")


def write_fit(model: xr.Dataset, folder: Path) -> None:
    """Write a model, and each table for which it has the variables."""
    write_sample_tables(model, folder)
    for file_name, (variable, columns) in _ESTIMATE_TABLES.items():
        write_values_of(variable, model, trait_columns(columns), folder / file_name)
    if "variance" in model:
        write_table(
            folder / "variance.csv", variance_table(model, named_alike("weight", "weight_se", "raw_weight", "mixed"))
        )
    tables = {"covariance.csv": covariance_table(model), "heritability_at.csv": heritabilities_by_condition(model)}
    for file_name, table in tables.items():
        if table:
            write_table(folder / file_name, table)
    if "heritability" in model:
        write_table(folder / "heritability.csv", heritability_table(model))
    write_table(folder / "residuals.csv", long_table(model, _RESIDUAL_COLUMNS, model["record_used"]))
    if "variant_effect" in model or "variant_dominance_effect" in model:
        _write_markers(model, folder)
    write_model(model, folder / "model.zarr")


def _write_markers(model: xr.Dataset, folder: Path) -> None:
    """Write a long table of the markers' effects and, if they are substitution effects, a file of scores."""
    variants = variants_of(model)
    names = variants.labels
    alternates = [",".join(filter(None, row[1:])) for row in variants.alleles.tolist()]
    alleles = np.array(alternates, object)
    labelled = model.assign(name=("variants", names), allele=("variants", alleles))
    variable = "variant_effect" if "variant_effect" in model else "variant_dominance_effect"
    write_values_of(variable, labelled, trait_columns(_MARKER_COLUMNS), folder / "markers.csv")
    if "variant_effect" in model:
        _write_scores(model, names, alleles, folder / "markers.score")


def _write_scores(model: xr.Dataset, names: Texts, alleles: Texts, path: Path) -> None:
    """Write the substitution effects as ``plink2 --score`` takes them, if any marker has an effect and an allele."""
    effects = model["variant_effect"].values.T
    used = effects.any(axis=1) & (alleles != "")
    if not used.any():
        return
    traits = [protect("_".join(trait.split())) for trait in model["traits"].values]
    lines = ["\t".join(["variant", "effect_allele", *traits])]
    for name, allele, by_trait in zip(names[used], alleles[used], effects[used].tolist(), strict=True):
        numbers = [f"{effect:.12g}" for effect in by_trait]
        lines.append("\t".join([protect(name), protect(allele), *numbers]))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_set_tests(scan: xr.Dataset, folder: Path) -> None:
    """Write a row for each trait, test and set, and any reduced features of the samples and then the candidates."""
    write_table(folder / "sets.csv", long_table(scan, _SET_COLUMNS, xr.ones_like(scan["p_value"], bool)))
    if "feature" not in scan:
        return
    columns = _SAMPLE_KEYS | {"test": "tests", "set": "sets", "feature": "feature", "candidate": "candidate"}
    features = long_table(scan.assign(candidate=False), columns, scan["feature"].notnull())
    if "candidate_feature" in scan:
        columns |= {"id": "candidate_id", "feature": "candidate_feature"}
        of_candidates = long_table(scan.assign(candidate=True), columns, scan["candidate_feature"].notnull())
        features = stacked(features, of_candidates)
    write_table(folder / "features.csv", features)
