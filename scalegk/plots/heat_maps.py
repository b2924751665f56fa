"""Heat maps: of a field, of correlations, and of loadings. Each is one small image, however many cells it has."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.plots.canvas import MOST_PANELS, canvas, plain_label, require, select_trait
from scalegk.typedefs import Floats, Indexes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP = "#b8bec6"
_MOST_CELLS = 300  # along a side of a field
_MOST_LABELS = 50  # along a side of a matrix
_MOST_WRITTEN = 10  # cells along a side, up to which each shows its number
_NEGLIGIBLE = 1e-4  # of the largest spatial effect


def field_map(model: xr.Dataset, trait: str | None = None, fields: str | Sequence[str] | None = None) -> "Figure":
    """Plot each field's fitted spatial effect and its residuals, by row and column.

    A place without a record is grey, and one with several has their mean. A model with no nugget has no residuals.

    Parameters
    ----------
    model
        What `fit` returned for a model with ``ar1`` terms along two columns.
    trait
        The trait to show; by default the first.
    fields
        The fields to show, as ``record_field`` names them, such as ``"site=North"``; by default the first six.

    Returns
    -------
    matplotlib.figure.Figure
        The plot, which ``savefig`` writes to a file.

    Examples
    --------
    >>> import numpy as np
    >>> import scalegk as sk
    >>> row, column = np.divmod(np.arange(60), 10)
    >>> ds = sk.simulate(samples=60, variants=100, seed=1).assign(row=("samples", row), column=("samples", column))
    >>> model = sk.fit(ds, traits="trait", kernels=["additive", "ar1:of=row,rho=0.5*ar1:of=column,rho=0.5"])
    >>> sk.plots.field_map(model).axes[0].images[0].get_array().shape
    (6, 10)
    """
    fitted = select_trait(model, trait, needs="spatial_effect", plot="a field")
    present = fields_of(fitted)
    chosen = present[:MOST_PANELS] if fields is None else np.atleast_1d(fields).tolist()
    if not chosen or not set(chosen) <= set(present):
        raise InputError(f"Choose among the fields {quoted(present, 20)}, and not {quoted(chosen)}.")
    used = fitted["record_used"].values
    layers = {"Spatial effect": fitted["spatial_effect"].values, "Residual": fitted["residual"].values}
    if np.abs(layers["Residual"][used]).max() < _NEGLIGIBLE * np.abs(layers["Spatial effect"][used]).max():
        del layers["Residual"]
    figure, panels = canvas(rows=len(chosen), columns=len(layers), width=4.9, height=3.2)
    row_name, column_name = map(plain_label, fitted["position_columns"].values)
    for field, of_field in zip(chosen, panels.reshape(len(chosen), -1), strict=True):
        plots = used & (fitted["record_field"].values == field)
        for axes, (layer, values) in zip(of_field, layers.items(), strict=True):
            _draw_field(axes, fitted["record_position"].values[plots], values[plots])
            title = f"{layer}, {plain_label(field, 28)}" if field else layer
            axes.set(title=title, xlabel=column_name, ylabel=row_name)
    return figure


def fields_of(fitted: xr.Dataset) -> list[str]:
    """Return the fields in which one trait has records."""
    return sorted(set(fitted["record_field"].values[fitted["record_used"].values].tolist()))


def _draw_field(axes: Any, positions: Indexes, values: Floats) -> None:
    """Draw the mean of the values in each cell. In a field that is too long, a cell has several places."""
    first = positions.min(axis=0)
    offsets = positions - first
    steps = np.maximum(np.gcd.reduce(offsets), offsets.max(axis=0) // _MOST_CELLS + 1)
    cells = offsets // steps
    shape = cells.max(axis=0) + 1
    means = np.full(shape, np.nan)
    by_cell = pd.Series(values).groupby(np.ravel_multi_index(tuple(cells.T), shape)).mean()
    means.flat[by_cell.index.to_numpy()] = by_cell.to_numpy()
    bottom, left = first - steps / 2
    top, right = first + (shape - 0.5) * steps
    limit = np.nanmax(np.abs(means)) or 1.0
    image = _draw_cells(axes, means, limit, origin="lower", extent=(left, right, bottom, top))
    axes.locator_params(integer=True)
    axes.figure.colorbar(image, ax=axes, fraction=0.13, pad=0.03)


def _draw_cells(axes: Any, values: Floats, limit: float, **placing: Any) -> Any:
    """Draw values from red, at minus the limit, to blue, and NaN in grey."""
    axes.set_facecolor(_GAP)
    axes.spines[:].set_visible(False)
    return axes.imshow(values, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="none", **placing)


def environment_correlations(model: xr.Dataset, trait: str | None = None) -> "Figure":
    """Plot the genetic correlations between environments, of all genetic terms together.

    A correlation that the records do not tell is grey.

    Parameters
    ----------
    model
        What `fit` returned for a kernel with ``by=``.
    trait
        The trait to show; by default the first.

    Returns
    -------
    matplotlib.figure.Figure
        The plot, which ``savefig`` writes to a file.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=90, variants=100, seed=1).assign(site=("samples", ["A", "B", "C"] * 30))
    >>> model = sk.fit(ds, traits="trait", kernels="additive:by=site,cov=cs")
    >>> [label.get_text() for label in sk.plots.environment_correlations(model).axes[0].get_yticklabels()]
    ['A', 'B', 'C']
    """
    fitted = select_trait(model, trait, needs="environment_correlation", plot="correlations between environments")
    names = environment_names(fitted)
    return _matrix_plot(pd.DataFrame(fitted["environment_correlation"].values, names, names), "Genetic correlation")


def environment_names(model: xr.Dataset) -> list[str]:
    """Return the names of the environments, without that of their column if they share it."""
    names = [str(name) for name in model["environments"].values]
    columns, _, labels = zip(*(name.partition("=") for name in names), strict=True)
    return list(labels) if len(set(columns)) == 1 else names


def trait_correlations(model: xr.Dataset, component: str | None = None) -> "Figure":
    """Plot one component's correlations between traits that were fitted together.

    Parameters
    ----------
    model
        What `fit` returned with ``multi_trait=True``.
    component
        The component to show, such as ``"residual"``; by default the first.

    Returns
    -------
    matplotlib.figure.Figure
        The plot, which ``savefig`` writes to a file.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=90, variants=100, seed=1)
    >>> ds["other"] = ds["trait"] + ds["trait"].roll(samples=1)
    >>> model = sk.fit(ds, traits=["trait", "other"], multi_trait=True)
    >>> sk.plots.trait_correlations(model, "residual").axes[0].get_title()
    'residual'
    """
    require(model, needs="correlation", plot="correlations between traits")
    component = _chosen(component, model["components"].values.tolist())
    matrix = model["correlation"].sel(components=component).values
    table = pd.DataFrame(np.atleast_2d(matrix), np.atleast_1d(model["traits"]), model["traits_1"].values)
    return _matrix_plot(table, "Correlation", component)


def loadings(model: xr.Dataset, trait: str | None = None, component: str | None = None) -> "Figure":
    """Plot the loadings of a factor-analytic component, each over the standard deviation of its environment or trait.

    So scaled, a loading is the correlation with the factor, and its square is the share that the factor explains.

    Parameters
    ----------
    model
        What `fit` returned for a kernel with a covariance such as ``cov=fa2``.
    trait
        The trait whose environments to show; by default the first. Factors among traits alone show all traits.
    component
        The component to show; by default the first that has factors.

    Returns
    -------
    matplotlib.figure.Figure
        The plot, which ``savefig`` writes to a file.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=90, variants=100, seed=1).assign(site=("samples", ["A", "B", "C"] * 30))
    >>> model = sk.fit(ds, traits="trait", kernels="additive:by=site,cov=fa1")
    >>> sk.plots.loadings(model).axes[0].images[0].get_array().shape
    (3, 1)
    """
    require(model, needs="loading", plot="loadings")
    component = _chosen(component, list(dict.fromkeys(model["loading_component"].values.tolist())))
    table, variances = loadings_of(model, trait, component)
    return _matrix_plot(table.div(np.sqrt(variances), axis=0), "Correlation with the factor", component)


def loadings_of(model: xr.Dataset, trait: str | None, component: str) -> tuple[pd.DataFrame, Floats]:
    """Return a component's loadings, with a row for each effect or else each trait, and the variance of each row."""
    own = model[["loading", "specific_variance", "loading_level"]]
    own = own.isel(loaded=model["loading_component"].values == component)
    if own.sizes["loaded"] > 1:
        own = select_trait(own, trait, needs="loading", plot="loadings")
    names = own["loading_level"].values if own.sizes["loaded"] > 1 else np.atleast_1d(own["traits"])
    factors = [f"Factor {number}" for number in model["loading_factor"].values]
    table = pd.DataFrame(own["loading"].values.reshape(len(names), -1), names, factors).dropna(axis=1)
    return table, np.sum(table.to_numpy() ** 2, axis=1) + own["specific_variance"].values.ravel()


def _chosen(component: str | None, components: list[str]) -> str:
    if component is not None and component not in components:
        raise InputError(f"The plot has no component {component!r}. Choose among {quoted(components, 20)}.")
    return component or components[0]


def _matrix_plot(table: pd.DataFrame, scale: str, title: str = "") -> "Figure":
    """Plot a table of values between −1 and 1, with the names of its rows and columns."""
    from scalegk.plots.figure import NotebookFigure

    step = math.ceil(max(table.shape) / _MOST_LABELS)
    row_names = [plain_label(name, 24) for name in table.index[::step]]
    column_names = [plain_label(name, 24) for name in table.columns[::step]]
    is_written = max(table.shape) <= _MOST_WRITTEN
    cell = 0.45 if is_written else np.clip(4.5 / len(table), 0.15 / step, 0.3)
    height = max(cell * table.shape[0], 1.8)
    width = max(cell * table.shape[1], 1.8)
    # The margins are in inches: for the names, and on the right for the scale.
    left, bottom = (0.35 + 0.085 * max(map(len, names)) for names in (row_names, column_names))
    size = np.array([left + width + 1.2, bottom + height + 0.4])
    figure = NotebookFigure(tuple(size))
    axes = figure.add_axes(tuple(np.array([left, bottom, width, height]) / np.tile(size, 2)))
    bar = figure.add_axes(tuple(np.array([left + width + 0.15, bottom, 0.14, height]) / np.tile(size, 2)))
    image = _draw_cells(axes, table.to_numpy(), 1.0)
    figure.colorbar(image, cax=bar, label=scale, ticks=[-1, -0.5, 0, 0.5, 1])
    axes.set_yticks(range(0, table.shape[0], step), row_names, fontsize=8)
    axes.set_xticks(range(0, table.shape[1], step), column_names, fontsize=8, rotation=90)
    axes.tick_params(length=0)
    axes.set_title(plain_label(title, int(10 * width) + 6), fontsize=10)
    for (row, column), value in np.ndenumerate(table.to_numpy()):
        if is_written and not np.isnan(value):
            colour = "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
    return figure
