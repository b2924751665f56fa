"""The figures, colours and marks that all plots share. None uses pyplot, so none needs a display or stays open."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.typedefs import Floats, Indexes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE = "#2b6cb0"
ORANGE = "#dd6b20"
GREY = "#718096"
MOST_POINTS = 2000
MOST_PANELS = 6


def canvas(rows: int = 1, columns: int = 1, width: float = 5.6, height: float = 3.2) -> tuple["Figure", Any]:
    """Return a figure and its panels, row by row, each of that width and height in inches."""
    from scalegk.plots.figure import NotebookFigure

    figure = NotebookFigure((width * columns, height * rows))
    # The margins are fixed, in inches, since fitting them doubles the time to draw.
    margins = {
        "left": 0.8 / width / columns,
        "right": 1 - 0.2 / width / columns,
        "wspace": 1.0 / (width - 1.0),
        "bottom": 0.55 / height / rows,
        "top": 1 - 0.35 / height / rows,
        "hspace": 0.9 / (height - 0.9),
    }
    panels = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins).ravel()
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    return figure, panels


def two_column_canvas(count: int, height: float) -> tuple["Figure", Any]:
    """Return a figure with so many panels, two in a row."""
    figure, panels = canvas(rows=math.ceil(count / 2), columns=min(count, 2), width=4.6, height=height)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def plain_label(label: object, most_letters: int = 48) -> str:
    """Return a user's label as short, printable text, which matplotlib will not take for mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    if len(text) > most_letters:
        text = text[: most_letters - 1] + "…"
    return text.replace("$", r"\$")


def require(result: xr.Dataset, needs: str, plot: str) -> None:
    """Refuse a result that lacks the variable that a plot `needs`."""
    if needs not in result:
        raise InputError(f"This result has no {needs}, which the plot of {plot} needs.")


def select_trait(result: xr.Dataset, trait: str | None, needs: str, plot: str) -> xr.Dataset:
    """Return one trait's part of a result, by default the first's. It must have the variable that a plot `needs`."""
    require(result, needs, plot)
    if "traits" not in result.dims:
        return result
    if trait is None:
        return result.isel(traits=0)
    if trait not in result["traits"].values.tolist():
        raise InputError(f"There is no trait {trait!r}. The traits are {quoted(result['traits'].values, 20)}.")
    return result.sel(traits=trait)


def highest(values: xr.DataArray, most: int) -> Indexes:
    """Return the positions of up to so many of the highest values, from the top down. NaN is never one."""
    count = min(most, int(values.count()))
    return np.argsort(-values.values, kind="stable")[:count]


def thinned(values: Floats, highest: int = 0) -> Indexes:
    """Return the positions of up to `MOST_POINTS` values that are not NaN: so many `highest`, and others at random."""
    positions = np.flatnonzero(~np.isnan(values))
    if highest:
        positions = positions[np.argsort(-values[positions], kind="stable")]
    others = np.random.default_rng(0).permutation(positions[highest:])[: MOST_POINTS - highest]
    return np.sort(np.concatenate([positions[:highest], others]))


def draw_dots(axes: Any, x: Any, y: Any, colour: str = BLUE, alpha: float = 0.55, label: str | None = None) -> None:
    """Draw a scatter of small, translucent points."""
    axes.plot(x, y, "o", color=colour, markersize=3.5, markeredgewidth=0, alpha=alpha, label=label)


def interval_plot(names: Any, estimates: Floats, low: Floats, high: Floats, label: str) -> tuple["Figure", Any]:
    """Return a figure and its axes with a row for each name, which has a point and its interval."""
    figure, (axes,) = canvas(height=1.2 + 0.34 * len(estimates))
    row_labels = [plain_label(name, 36) for name in names]
    rows = np.arange(len(estimates))
    axes.hlines(rows, low, high, BLUE)
    axes.plot(estimates, rows, "o", color=BLUE)
    axes.set_yticks(rows, row_labels)
    axes.set(xlabel=label, ylim=(len(estimates) - 0.5, -0.5))
    longest_label = max(map(len, row_labels))
    axes.get_gridspec().update(left=min(0.06 + 0.015 * longest_label, 0.6))
    axes.set_subplotspec(axes.get_subplotspec())  # Only this moves the axes to the new margin.
    return figure, axes
