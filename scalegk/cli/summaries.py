"""The tables that close a run on the terminal."""

import numpy as np
import xarray as xr

from scalegk.cli.columns import (
    BANDWIDTH_COLUMNS,
    POSTERIOR_COLUMNS,
    VARIANCE_COLUMNS,
    Columns,
    heritability_table,
    long_table,
    named_alike,
)
from scalegk.cli.term_summaries import show_index, show_terms
from scalegk.cli.term_tables import variance_table
from scalegk.cli.terminal import Terminal
from scalegk.errors import quoted
from scalegk.inference.model.components import MOST_UNSTRUCTURED_TRAITS
from scalegk.plots.canvas import highest
from scalegk.report.sections import window_scores
from scalegk.report.sentences import describe_scales
from scalegk.results.validation_variables import SUMMARISED

_MOST_TRAITS = 8
_MOST_ROWS = 40
_MOST_WINDOWS = 3  # for each trait
_MOST_SETS = 10
_MOST_SAMPLES = 5


def _show_values_of(variable: str, ds: xr.Dataset, columns: Columns, terminal: Terminal) -> None:
    """Show a row for each value of a variable that is not NaN, for the first traits. Show nothing if there is none."""
    shown = ds.isel(traits=slice(_MOST_TRAITS))
    if variable not in shown or shown[variable].isnull().all():
        return
    terminal.table(long_table(shown, {"trait": "traits", **columns}, shown[variable].notnull()))
    if ds.sizes["traits"] > _MOST_TRAITS:
        terminal.say(f"and {ds.sizes['traits'] - _MOST_TRAITS} more traits")


def show_fit(model: xr.Dataset, terminal: Terminal) -> None:
    """Show the main estimates of a model: summaries of its draws if it has any, or else its point estimates."""
    if "draws" in model:
        _show_posterior(model, terminal)
        if "heritability_scale" in model:
            _show_heritabilities(model, terminal)
        if "window_probability" in model:
            _show_windows(model, terminal)
        return
    _show_variances(model, terminal)
    # With one kernel and the residual, the kernel's share is the heritability.
    if "heritability_scale" in model or (model.sizes["components"] > 2 and "heritability" in model):
        _show_heritabilities(model, terminal)
    _show_values_of("parameter", model, BANDWIDTH_COLUMNS | {"se": "parameter_se"}, terminal)
    if "correlation" in model and model.sizes["traits"] <= MOST_UNSTRUCTURED_TRAITS:
        _show_correlations(model, terminal)
    show_terms(model, terminal)
    _show_values_of(
        "trend_slope", model, {"trend in": "trend_column", "slope": "trend_slope", "se": "trend_slope_se"}, terminal
    )


def _show_variances(model: xr.Dataset, terminal: Terminal) -> None:
    """Show the variance components, without the columns that would only say that all is well."""
    columns = {"records": "n_records", **VARIANCE_COLUMNS}
    for header in ("on_boundary", "mc_error"):
        if not np.any(model.get(columns[header], 0) > 0):
            del columns[header]
    if "slot_variance" not in model:
        _show_values_of("variance", model, columns, terminal)
        return
    table = variance_table(model.isel(traits=slice(_MOST_TRAITS)), {})
    terminal.table({header: table[header][:_MOST_ROWS] for header in table if header in ("trait", "level", *columns)})
    if len(table["trait"]) > _MOST_ROWS or model.sizes["traits"] > _MOST_TRAITS:
        terminal.say("variance.csv has the rest.")


def _show_posterior(model: xr.Dataset, terminal: Terminal) -> None:
    """Show the posterior of each quantity but the raw ones, and say whether the chains have mixed."""
    is_shown = [not name.startswith(("raw_weight", "heritability[raw")) for name in model["quantities"].values]
    _show_values_of("r_hat", model.isel(quantities=is_shown), POSTERIOR_COLUMNS, terminal)
    unmixed = model["traits"].values[~model["mixed"].values]
    if len(unmixed):
        terminal.say(f"The chains have NOT mixed for {quoted(unmixed)}.")
    else:
        terminal.say("The chains have mixed.")


def _show_heritabilities(model: xr.Dataset, terminal: Terminal) -> None:
    """Show the narrow and the broad heritabilities, and say what scale those of traits with classes are on."""
    shown = model.isel(traits=slice(_MOST_TRAITS)).drop_sel(measures="raw").drop_vars("mixed", errors="ignore")
    new_headers = {"measure": "heritability"}
    terminal.table({new_headers.get(header, header): values for header, values in heritability_table(shown).items()})
    for sentence in describe_scales(shown):
        terminal.say(sentence)


def _show_correlations(model: xr.Dataset, terminal: Terminal) -> None:
    """Show each component's correlation between each pair of traits, once."""
    above_diagonal = ~np.tri(model.sizes["traits"], dtype=bool)
    pairs = model.assign(correlation=model["correlation"].where(above_diagonal))
    columns = {"with": "traits_1", "component": "components", **named_alike("correlation", "correlation_se")}
    _show_values_of("correlation", pairs, columns, terminal)


def _show_windows(model: xr.Dataset, terminal: Terminal) -> None:
    """Show each trait's most probable windows of markers."""
    scores = window_scores(model)
    ranks = (-scores).argsort(axis=1).argsort(axis=1)
    best = scores.where((ranks < _MOST_WINDOWS) & (scores > 0))
    columns = named_alike("chromosome", "start", "end", "first", "share", "probability", prefix="window_")
    _show_values_of("best", model.assign(best=best), columns, terminal)


def show_predictions(scores: xr.Dataset, terminal: Terminal) -> None:
    """Show how the markers matched the model's, and each trait's number, spread and reliability of predictions."""
    matches = [f"{name} {count:,}" for name, count in scores.attrs["match"].items()]
    if matches:
        terminal.say("Markers: " + "; ".join(matches))
    if "cross_value" in scores:
        terminal.say(f"{scores.sizes['crosses']:,} crosses are in crosses.csv.")
    show_index(scores, terminal)
    if "genetic_value" not in scores:
        return
    values = scores["genetic_value"]
    summary = scores.assign(scored=values.count("samples"), sd=values.std("samples"))
    if "reliability" in scores:
        summary["mean_reliability"] = scores["reliability"].mean("samples")
    columns = {"samples": "scored", "sd of genetic values": "sd", "mean reliability": "mean_reliability"}
    _show_values_of("scored", summary, columns, terminal)
    if "role" not in scores:  # Parents in different roles do not compete.
        show_highest_values(scores, terminal)


def show_highest_values(scores: xr.Dataset, terminal: Terminal) -> None:
    """Show the samples with the highest genetic values of the first trait, from the top down."""
    trait = scores.isel(traits=0)
    best = trait.isel(samples=highest(trait["genetic_value"], _MOST_SAMPLES))
    columns = {"id": "sample_id", **named_alike("genetic_value", "se", "reliability")}
    terminal.say(f"\nThe highest genetic values of {trait['traits'].item()}:")
    terminal.table(long_table(best, columns, best["genetic_value"].notnull()))


def show_validation(cv: xr.Dataset, terminal: Terminal) -> None:
    """Show the means over the repeats, with the intervals of r and of its difference from the first model's."""
    summary = cv["score"].to_dataset("metrics").assign(records=cv["n"].max("repeats"))
    correlation = cv.sel(metrics="r", drop=True)
    summary["margin"] = correlation["score_high"] - correlation["score"]
    columns = {"model": "models", "records": "records", "r": "r", "±": "margin"}
    if "difference" in cv:
        summary["gain"] = correlation["difference"]
        summary["gain_margin"] = correlation["difference_high"] - correlation["difference"]
        columns |= {"r less the first's": "gain", "± ": "gain_margin"}  # The space makes it another header.
    columns |= named_alike(*SUMMARISED[1:])
    _show_values_of("records", summary.transpose("traits", ...), columns, terminal)


def show_set_tests(scan: xr.Dataset, terminal: Terminal) -> None:
    """Show the smallest p-values, among those of all traits and tests."""
    columns = {"trait": "traits", "test": "tests", "set": "sets"}
    columns |= named_alike("n_variants", "p_value", "permutations", "p_bonferroni")
    table = long_table(scan, columns, scan["p_value"].notnull())
    best_rows = np.argsort(table["p_value"], kind="stable")[:_MOST_SETS]
    terminal.table({header: [values[row] for row in best_rows] for header, values in table.items()})
