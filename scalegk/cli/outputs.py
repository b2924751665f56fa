"""Results as CSV files, and as the summaries that close a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.cli.terminal import Terminal
from scalegk.formats.stored import write_model
from scalegk.formats.table import write_table
from scalegk.variables import METRICS

FIT = ("variance.csv", "fixed.csv", "predictions.csv", "model.zarr")
PREDICT = ("predictions.csv",)
VALIDATE = ("cv.csv", "cv_predictions.csv", "cv_variance.csv")

_VALUES = ("genetic_value", "se", "reliability", "breeding_value", "reliability_error")
_VARIANCE = {"trait": "traits", "component": "components", "variance": "variance", "se": "variance_se"}
_VARIANCE |= {"share": "share", "share_se": "share_se", "on_boundary": "on_boundary", "mc_error": "variance_mc_error"}
_MOST_TRAITS = 8  # in a summary


def _long(ds: xr.Dataset, columns: Mapping[str, str], where: xr.DataArray) -> dict[str, list[Any]]:
    """A column for each variable, and a row for each place where `where` holds, in the order of its axes."""
    return {
        header: ds[name].variable.set_dims(dict(where.sizes)).values[where.values].tolist()
        for header, name in columns.items()
    }


def write_predictions(ds: xr.Dataset, folder: Path, name: str = "predictions.csv") -> None:
    columns = {"id": "sample_id", "trait": "traits"} | {name: name for name in _VALUES if name in ds}
    write_table(folder / name, _long(ds, columns, xr.ones_like(ds["genetic_value"], bool)))


def write_fit(model: xr.Dataset, folder: Path) -> None:
    write_table(folder / "variance.csv", _long(model, _VARIANCE, model["variance"].notnull()))
    fixed = {"trait": "traits", "term": "terms", "estimate": "fixed", "se": "fixed_se"}
    write_table(folder / "fixed.csv", _long(model, fixed, model["fixed"].notnull()))
    write_predictions(model, folder)
    write_model(model, folder / "model.zarr")


def write_validation(cv: xr.Dataset, folder: Path) -> None:
    keys = {"trait": "traits", "repeat": "repeats", "fold": "folds"}
    by_fold = _long(cv, keys | {name: f"fold_{name}" for name in METRICS}, cv["fold_n"] + cv["fold_left_out"] > 0)
    pooled = _long(cv.assign(label="pooled"), keys | {"fold": "label"} | {name: name for name in METRICS}, cv["n"] >= 0)
    write_table(folder / "cv.csv", {name: by_fold[name] + pooled[name] for name in by_fold})
    records = {"id": "record_id"} | keys | {name: name for name in ("fold", "observed", "predicted", "predicted_fixed")}
    write_table(folder / "cv_predictions.csv", _long(cv, records, cv["fold"] != ""))
    variances = keys | {"component": "components", "variance": "fold_variance", "mc_error": "fold_variance_mc_error"}
    write_table(folder / "cv_variance.csv", _long(cv, variances, cv["fold_variance"].notnull()))


def _show(terminal: Terminal, ds: xr.Dataset, columns: Mapping[str, str], present: str) -> None:
    shown = ds.isel(traits=slice(_MOST_TRAITS))
    table = _long(shown, columns, shown[present].notnull())
    terminal.table(list(table), zip(*table.values(), strict=True))
    if ds.sizes["traits"] > _MOST_TRAITS:
        terminal.say(f"and {ds.sizes['traits'] - _MOST_TRAITS} more traits")


def show_fit(model: xr.Dataset, terminal: Terminal) -> None:
    columns = {"trait": "traits", "records": "n_records"} | _VARIANCE
    for header in ("on_boundary", "mc_error"):
        if not np.any(model[columns[header]] > 0):
            del columns[header]
    _show(terminal, model, columns, "variance")


def show_predictions(ds: xr.Dataset, terminal: Terminal) -> None:
    summary = ds.assign(scored=ds["genetic_value"].count("samples"), sd=ds["genetic_value"].std("samples"))
    columns = {"trait": "traits", "samples": "scored", "sd of genetic values": "sd"}
    if "reliability" in ds:
        summary["mean"], columns["mean reliability"] = ds["reliability"].mean("samples"), "mean"
    _show(terminal, summary, columns, "scored")


def show_validation(cv: xr.Dataset, terminal: Terminal) -> None:
    columns = {"trait": "traits", "repeat": "repeats", "records": "n"} | {name: name for name in METRICS[2:]}
    _show(terminal, cv, columns, "n")
