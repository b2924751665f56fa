"""The verb that tests fits by REML against each other."""

import os
from collections.abc import Iterable, Mapping

import xarray as xr

from scalegk.api.verb import verb
from scalegk.results.indexed import indexed
from scalegk.typedefs import PathLike
from scalegk.workflow.compare import compare_models

Model = xr.Dataset | PathLike


@verb()
def compare(models: Mapping[str, Model] | Iterable[Model]) -> xr.Dataset:
    """Compare fits by REML to the same records: by AIC, and by likelihood-ratio tests that allow for the boundary.

    Each model is tested against the largest of the others that is nested in it. The fits must have the same records,
    weights and fixed effects. Traits that were fitted apart are tested one by one, unless another model has fitted
    them together.

    Parameters
    ----------
    models
        Two or more of what `fit` returned, or their paths, in a list or in a mapping from their names.

    Returns
    -------
    xarray.Dataset
        Along ``traits`` and ``models``: ``log_likelihood``, ``n_parameters`` and ``aic``; and the model that each is
        tested ``against``, with the ``statistic``, its ``df``, the ``p_value`` and the ``rule`` that gave that. The
        p-value of a stochastic likelihood is that of the statistic less two Monte Carlo errors.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=200, variants=500, seed=1)
    >>> additive = sk.fit(ds, traits="trait")
    >>> with_dominance = sk.fit(ds, traits="trait", kernels=["additive", "dominance"])
    >>> tests = sk.compare({"A": additive, "AD": with_dominance})
    >>> tests["rule"].sel(models="AD").item()
    '50:50 mixture'
    """
    listed = [models] if isinstance(models, xr.Dataset | str | os.PathLike) else models
    if isinstance(listed, Mapping):
        by_name = {str(name): model for name, model in listed.items()}
    else:
        by_name = {
            os.fspath(model) if isinstance(model, str | os.PathLike) else f"model {number}": model
            for number, model in enumerate(listed, 1)
        }
    return indexed(compare_models(by_name))
