"""The variables of scalegk's results and models, each with its dimensions and its description."""

from typing import Any

import numpy as np

from scalegk.results.fixed_variables import FIXED_VARIABLES
from scalegk.results.quality_variables import QUALITY_VARIABLES
from scalegk.results.validation_variables import VALIDATION_VARIABLES
from scalegk.typedefs import Array

# The dimensions that many variables share.
_COMPONENT = ("traits", "components")
_SAMPLE = ("traits", "samples")
_TERM = ("traits", "terms")
_VARIANT = ("traits", "variants")
_QUANTITY = ("traits", "quantities")
_SET = ("traits", "tests", "sets")
_WINDOW = ("traits", "windows")
_BETWEEN = ("components", "traits", "traits_1")
_SLOT = ("traits", "slots")
_BETWEEN_SLOTS = (*_SLOT, "slots_1")


def _with_errors(name: str, dimensions: tuple[str, ...], text: str) -> dict[str, tuple[tuple[str, ...], str]]:
    """Return the entries of a kind of value, of its standard error and of its reliability."""
    return {
        f"{name}_value": (dimensions, text),
        f"{name}_se": (dimensions, f"Square root of the prediction error variance of {name}_value."),
        f"{name}_reliability": (dimensions, f"Expected squared correlation of {name}_value and its truth."),
        f"{name}_reliability_error": (dimensions, "Standard error of an estimated reliability; zero for an exact one."),
    }


REGISTRY: dict[str, tuple[tuple[str, ...], str]] = {
    # Predictions
    "genetic_value": (_SAMPLE, "BLUP or posterior mean of the sum of the kernel terms."),
    "se": (_SAMPLE, "Square root of the prediction error variance of genetic_value."),
    "reliability": (_SAMPLE, "Expected squared correlation of the genetic value and its BLUP."),
    "reliability_error": (_SAMPLE, "Standard error of an estimated reliability; zero for an exact one."),
    "breeding_value": (_SAMPLE, "BLUP of the additive terms, with dominance's part in substitution effects."),
    "breeding_value_se": (_SAMPLE, "Square root of the prediction error variance of breeding_value."),
    "breeding_value_reliability": (_SAMPLE, "Expected squared correlation of the breeding value and its BLUP."),
    "kriged": (_SAMPLE, "The sample's fixed part plus its genetic value."),
    "kriged_se": (_SAMPLE, "Square root of the error variance of kriged; a phenotype's adds the residual variance."),
    "probability": (("traits", "classes", "samples"), "Of each class, at the training records' mean of other effects."),
    "component_value": ((*_COMPONENT, "samples"), "BLUP of a component that gives each sample one value."),
    **_with_errors("environment", ("traits", "environments", "samples"), "The genetic value in that environment."),
    **_with_errors("curve", ("traits", "points", "samples"), "The genetic value at a point of a random regression."),
    "point_column": (("points",), "The column that the regression is on."),
    "point": (("points",), "Its value at the point."),
    **_with_errors("effect", ("traits", "effects", "samples"), "BLUP of an effect as a parent, or of a coefficient."),
    "effect_component": (("effects",), "The component that the effect belongs to."),
    "effect_level": (("effects",), "Its column of of=, or its polynomial, where the component has several."),
    **_with_errors("index", ("samples",), "The weighted sum of the traits' breeding values, or else genetic values."),
    "role": (_SAMPLE, "In a model of parents: the column whose general combining ability genetic_value is."),
    **_with_errors("cross", ("traits", "crosses"), "The parents' general combining abilities, plus any specific one."),
    "cross_id": (("crosses",), "The cross's own id."),
    "cross_parent": (("crosses", "parent_columns"), "The id of each of its parents."),
    "level_effect": (("traits", "levels"), "BLUP of a level of a random term, or of an environment."),
    "level_component": (("levels",), "The component that the level belongs to."),
    "level_label": (("levels",), "The level, as column=label."),
    # Variance components
    "variance": (_COMPONENT, "Estimate of the multiplier of its kernel; of several effects, their mean in a record."),
    "variance_se": (_COMPONENT, "Standard error of variance, from the average information or the posterior."),
    "variance_mc_error": (_COMPONENT, "Monte Carlo standard error of variance; zero with an exact solver."),
    "share": (_COMPONENT, "The component's part of the variance among records, fixed effects aside."),
    "share_se": (_COMPONENT, "Standard error of share, by the delta method or from the posterior."),
    "on_boundary": (_COMPONENT, "Whether the estimate sits on its lower bound."),
    "weight": (_COMPONENT, "The kernel's part of the variance that all kernels explain."),
    "weight_se": (_COMPONENT, "Standard error of weight."),
    "raw_weight": (_COMPONENT, "The kernel's variance over the sum of all kernels', whatever they explain."),
    # Terms with several effects on a trait
    "slot_component": (("slots",), "The component that the effect belongs to."),
    "slot_level": (("slots",), "The effect: its column of of=, its environment, and its polynomial."),
    "slot_variance": (_SLOT, "REML estimate of the effect's variance."),
    "slot_variance_se": (_SLOT, "Standard error of slot_variance."),
    "slot_variance_mc_error": (_SLOT, "Monte Carlo standard error of slot_variance."),
    "slot_share": (_SLOT, "The effect's part of the variance among the records of its environment, or among all."),
    "slot_share_se": (_SLOT, "Standard error of slot_share."),
    "slot_on_boundary": (_SLOT, "Whether the variance is zero, or part of a singular matrix."),
    "other_level": (("slots_1",), "The second effect of a covariance."),
    "other_trait": (("slots_1",), "Its trait, where traits were fitted together."),
    "slot_covariance": (_BETWEEN_SLOTS, "The covariance of two effects of one component."),
    "slot_covariance_se": (_BETWEEN_SLOTS, "Standard error of slot_covariance."),
    "slot_correlation": (_BETWEEN_SLOTS, "The correlation of two effects of one component."),
    "slot_correlation_se": (_BETWEEN_SLOTS, "Standard error of slot_correlation."),
    "loading_component": (("loaded",), "A component with a factor-analytic covariance."),
    "loading_level": (("loaded",), "Its effect, or empty if the covariance is among the traits alone."),
    "loading_factor": (("principal_factors",), "The number of the factor. The first explains most."),
    "loading": (("traits", "loaded", "principal_factors"), "The effect's loading on the factor."),
    "specific_variance": (("traits", "loaded"), "The part of the effect's variance that the factors leave."),
    "environment_correlation": (("traits", "environments", "environments_1"), "Of all genetic terms together."),
    # Fields
    "record_field": (("records",), "The record's field, as column=label; empty if there is only one."),
    "record_position": (("records", "position_columns"), "The record's place along each of the two autoregressions."),
    "spatial_effect": (("traits", "records"), "BLUP of what the autoregressions add to the record."),
    # Heritability
    "environment_heritability": (("traits", "environments", "measures"), "heritability within an environment."),
    "environment_heritability_se": (("traits", "environments", "measures"), "Its standard error."),
    "curve_heritability": (("traits", "points", "measures"), "heritability at a point of a random regression."),
    "curve_heritability_se": (("traits", "points", "measures"), "Its standard error."),
    "heritability": (("traits", "measures"), "Narrow-sense, broad-sense, and the raw ratio of the variances."),
    "heritability_se": (("traits", "measures"), "Standard error of heritability."),
    "heritability_scale": (("traits",), "The scale of heritability and of the variances: observed, or liability."),
    "liability_heritability": (("traits", "measures"), "A binary trait's heritability on the liability scale."),
    "liability_heritability_se": (("traits", "measures"), "Standard error of liability_heritability."),
    "prevalence": (("traits",), "The share of cases in the population, as given."),
    "case_share": (("traits",), "The share of cases, which have the larger value, among the records."),
    # Between traits
    "covariance": (_BETWEEN, "The component's covariance between two traits."),
    "covariance_se": (_BETWEEN, "Standard error of covariance."),
    "correlation": (_BETWEEN, "The component's correlation between two traits."),
    "correlation_se": (_BETWEEN, "Standard error of correlation."),
    # Kernels and their parameters
    "kernel_correlation": (("traits", "kernels_0", "kernels_1"), "Correlation of two kernels' off-diagonal entries."),
    "kernel_correlation_columns": (("traits",), "How many of the kernels' columns kernel_correlation comes from."),
    "kernel_edges": (("traits", "kernels_0", "edges"), "Edges of the bins of kernel_counts."),
    "kernel_counts": (("traits", "kernels_0", "entries", "bins"), "Of some entries off the diagonal, and on it."),
    "kernel_axes": (("traits", "kernels_0", "shown", "axes"), "Some samples' first two principal components."),
    "parameter": (("traits", "parameters"), "A bandwidth, smoothness, ρ or penalty that a rule or the fit has set."),
    "parameter_se": (("traits", "parameters"), "Standard error of an estimated ρ."),
    "parameter_kernel": (("parameters",), "The SPEC that the parameter belongs to."),
    "parameter_name": (("parameters",), "The parameter's name."),
    "parameter_on_boundary": (("traits", "parameters"), "Whether the estimate is at an end of its range."),
    "profile_parameter": (("traits", "trials", "parameters"), "The values that REML tried."),
    "profile_log_likelihood": (("traits", "trials"), "The restricted log-likelihood at those values."),
    # Fixed effects, and the course of REML
    "fixed": (_TERM, "Generalised least squares estimate of a fixed effect."),
    "fixed_se": (_TERM, "Standard error of fixed."),
    **FIXED_VARIABLES,
    "log_likelihood": (("traits",), "Restricted log-likelihood, with its constant."),
    "log_likelihood_mc_error": (("traits",), "Monte Carlo standard error of log_likelihood."),
    "n_parameters": (("traits",), "Variances, covariances and kernel parameters that were estimated."),
    "aic": (("traits",), "2·n_parameters − 2·log_likelihood. It compares models with the same fixed effects only."),
    "n_records": (("traits",), "Records used."),
    "iterations": (("traits",), "Likelihood evaluations that REML took."),
    "solver": (("traits",), "The solver that REML used."),
    # A model's samples
    "sample_id": (("samples",), "Sample identifier."),
    "sample_has_calls": (("samples",), "Whether the sample has a call at any marker that varies."),
    "sample_sex": (("samples",), "1 for a male, 2 for a female and 0 if unknown, where hemizygous calls need it."),
    "sample_key": (("samples",), "A checksum by which an imputed sample's calls are known again; 0 for the others."),
    "sample_known": (("samples",), "Whether every kernel knows the sample, so that it is predicted."),
    # Records
    "record_id": (("records",), "Identifier of the record's sample."),
    "observed": (("traits", "records"), "The phenotype."),
    "record_solution": (("traits", "records"), "Py: any BLUP is its covariance with the records times these."),
    "fitted": (("traits", "records"), "The record's fixed and random effects; for classes, its expected class."),
    "residual": (("traits", "records"), "observed less fitted."),
    "standardised": (("traits", "records"), "residual over its standard deviation."),
    "record_weight": (("traits", "records"), "The record's precision."),
    "record_sample": (("records",), "Position of the record's sample in the model; a check's is beyond the last."),
    "record_row": (("records",), "Position of the record along the records of the Dataset that it came from."),
    "record_used": (("traits", "records"), "Whether the record entered the trait's fit."),
    "record_covariate": (("records", "covariates"), "The record's covariates."),
    "record_level": (("records", "factors"), "Position among the terms of the record's level of each factor."),
    "record_label": (("records", "groupings"), "The record's environment, or level of a random term."),
    # Markers and their effects
    "variant_id": (("variants",), "Identifier of the variant; empty or a full stop if it has none."),
    "variant_locus": (("variants",), "Contig and position of the variant, or empty if unknown."),
    "variant_allele": (("variants", "alleles"), "Dosages count all alleles but the first. Unknown is empty, . or 0."),
    "variant_mean": (("variants",), "Mean dosage in the training samples."),
    "variant_effect": (_VARIANT, "Substitution effect of a counted allele, on the dosage less variant_mean."),
    "variant_dominance_effect": (_VARIANT, "Effect of being heterozygous."),
    "variant_dominance_shift": (_VARIANT, "(q − p)·d: dominance's part in the substitution effect."),
    "variant_term_effect": (("traits", "linear", "variants"), "Each linear term's own effects, if some share markers."),
    "variant_chosen": (("components", "variants"), "In an exported model: whether the term uses the marker."),
    "variant_sex_linked": (("variants",), "In an exported model: the marker's sex-linked contig, or −1 if diploid."),
    "hemizygous_sex": (("sex_linked",), "Who is hemizygous on that contig: 1 for males, 2 for females, 0 for anyone."),
    "variant_inclusion": (_VARIANT, "The share of draws in which the marker is in the model."),
    "variant_likelihood_ratio": (_VARIANT, "N·log(RSS without the marker/RSS with it), under the null model."),
    # Windows of markers
    "window_chromosome": (("windows",), "The window's contig."),
    "window_start": (("windows",), "The position of its first marker."),
    "window_end": (("windows",), "The position of its last marker."),
    "window_first": (("windows",), "Its first marker."),
    "window_last": (("windows",), "Its last marker."),
    "window_markers": (("windows",), "The number of its markers."),
    "window_variance": (_WINDOW, "Variance among the records of the values of the window's markers."),
    "window_covariance": (("windows", "traits", "traits_1"), "The same between two traits."),
    "window_share": (_WINDOW, "window_variance over that of all markers. Under linkage the shares do not sum to 1."),
    "window_probability": (_WINDOW, "The share of draws in which the window passes its threshold, or has a marker."),
    # Posterior draws and their diagnostics
    "draws": ((*_QUANTITY, "chain", "draw"), "The kept draws of each reported quantity."),
    "posterior_mean": (_QUANTITY, "Mean of the draws."),
    "posterior_sd": (_QUANTITY, "Standard deviation of the draws."),
    "posterior_low": (_QUANTITY, "The 2.5% quantile of the draws."),
    "posterior_high": (_QUANTITY, "The 97.5% quantile of the draws."),
    "posterior_mc_error": (_QUANTITY, "Monte Carlo standard error of posterior_mean."),
    "r_hat": (_QUANTITY, "Rank-normalised split R-hat."),
    "ess": (_QUANTITY, "Bulk effective sample size."),
    "mixed": (("traits",), "Whether every R-hat is at most 1.05, and every effective sample size at least 100."),
    # What a sampler's model keeps for prediction
    "record_draw": (("traits", "weighted", "records", "stored"), "A component's weights: the mean, then some draws."),
    "variant_draw": (("traits", "coded", "variants", "stored"), "A term's marker effects: the mean, then some draws."),
    "threshold_draw": (("traits", "classes", "stored"), "The upper threshold of each class, likewise."),
    "liability_draw": (("traits", "stored"), "The training records' mean liability, likewise."),
    "nugget": (("traits",), "The residual variance over the weighted term's, where its weights are means given that."),
    **VALIDATION_VARIABLES,
    **QUALITY_VARIABLES,
    # The account of what was used and left out
    "account_kind": (("kinds",), "Samples, markers, or a trait's records."),
    "account_in": (("kinds",), "How many came in."),
    "account_used": (("kinds",), "How many were used."),
    "left_out_kind": (("unused",), "The account_kind of something that was not used."),
    "left_out_id": (("unused",), "Its identifier; for a record, its sample's."),
    "left_out_reason": (("unused",), "Why it was not used."),
    # Set tests
    "set_locus": (("sets",), "Contig and position of the set's first variant, or empty if unknown."),
    "n_variants": (("sets",), "The set's variants that are in the genotypes."),
    "n_unknown": (("sets",), "The set's variants that are not."),
    "n_tested": (_SET, "Those that vary among the records, and pass the filters."),
    "statistic": (_SET, "The test's statistic. Large values are evidence of association."),
    "p_value": (_SET, "The chance of so large a statistic without association."),
    "permutations": (_SET, "How many the p-value comes from; zero if it is analytic."),
    "p_bonferroni": (_SET, "p_value times the number of sets that the test has a p-value for, up to 1."),
    "q_value": (_SET, "The false discovery rate of Benjamini and Hochberg, among the same sets."),
    "note": (_SET, "Why the set has no p-value; otherwise empty."),
    "clipped": (_SET, "The share of the kernel's eigenvalues, by size, that were negative and so were left out."),
    "feature": ((*_SET, "samples"), "The set's genotypes reduced to one number, which rises with the trait."),
    "candidate_feature": ((*_SET, "candidates"), "The same function of the candidates' genotypes."),
    "candidate_id": (("candidates",), "Candidate identifier."),
    # The bound on accuracy
    "relationship_slope": (("samples",), "Regression of marker relationships on those at the loci."),
    "r2_bound": (("samples",), "The highest squared correlation with the phenotype that the markers allow."),
    "mean_r2_bound": ((), "That bound at the mean slope."),
}
"""The dimensions and the description of each variable, by its name."""


def described(**arrays: Any) -> dict[str, tuple[tuple[str, ...], Array, dict[str, str]]]:
    """Give each array its dimensions and description, in the form that ``xarray.Dataset`` takes."""
    variables = {}
    for name, values in arrays.items():
        dimensions, description = REGISTRY[name]
        variables[name] = (dimensions, np.asarray(values), {"description": description})
    return variables
