"""What a store remembers of its merges, in a subgroup that readers of VCF Zarr pass over.

    merges/1/merge.json     the state of the store before the first merge; and so on
    merges/1/*.csv          what became of each batch, sample and variant
    merges/2/before.vcz     the samples whose calls the second merge changed, as they were
    merges/markers.zarr     what the next merge needs to know of the markers

Samples and variants are only ever appended, and alleles keep their indexes. So an earlier state is the first rows and
columns of the present one, with a few samples put back.
"""

from dataclasses import asdict, dataclass
from itertools import dropwhile
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import layout, zarr_io
from scalegk.formats.attributes import LOCATION
from scalegk.runtime.graph import dask_array
from scalegk.runtime.places import Place
from scalegk.runtime.store import read_json, write_json

FOLDER = "merges"
MARKERS = "markers.zarr"
BEFORE = "before.vcz"
_NOTE = "merge.json"


@dataclass(frozen=True)
class Before:
    """A store as it was before a merge.

    Attributes
    ----------
    state
        Its attribute `scalegk.formats.attributes.MERGE`. That is "" if it had none, and None if there was no store.
    variants, samples
        Their numbers.
    has_dosages
        Whether it had ``call_dosage``.
    changed
        The number of its samples whose calls the merge changed.
    """

    state: str | None = None
    variants: int = 0
    samples: int = 0
    has_dosages: bool = False
    changed: int = 0

    def write(self, folder: Place) -> None:
        """Write the note in the folder of its merge."""
        write_json(folder / _NOTE, asdict(self))


def folders(store: Place) -> list[Place]:
    """Return the folder of each merge, from the first to the last."""
    numbers = sorted(int(name) for name in (store / FOLDER).names() if name.isdecimal())
    return [store / FOLDER / str(number) for number in numbers]


def next_folder(old: Place | None, new: Place) -> Place:
    """Make the folder of the merge that turns any `old` store into the `new` one."""
    earlier = folders(old) if old else []
    number = int(earlier[-1].path.rpartition("/")[2]) + 1 if earlier else 1
    write_json(new / FOLDER / ".zgroup", {"zarr_format": 2}, new / FOLDER / str(number))
    return new / FOLDER / str(number)


def as_it_was(store: Place, state: str) -> xr.Dataset | None:
    """Return a store's calls and labels in an earlier `state`, or None if no merge has taken it from there."""
    if not (store / FOLDER / ".zgroup").exists():
        return None
    merges = [(folder, _read_note(folder)) for folder in folders(store)]
    since = list(dropwhile(lambda merge: merge[1].state != state, merges))
    if not since:
        return None
    then = since[0][1]
    ds = _open(store).isel(variants=slice(then.variants), samples=slice(then.samples))
    ids = pd.Index(layout.sample_ids(ds))
    parts = [_calls(ds, then)]
    columns = np.arange(then.samples)
    for folder in reversed([folder for folder, before in since if before.changed]):
        changed = _open(folder / BEFORE)
        places = ids.get_indexer(layout.sample_ids(changed))
        columns[places[places >= 0]] = sum(part.shape[1] for part in parts) + np.flatnonzero(places >= 0)
        parts.append(_calls(changed, then))
    calls = dask_array().concatenate(parts, axis=1)[:, columns] if len(parts) > 1 else parts[0]
    labels = ds.drop_vars([name for name in ds if str(name).startswith("call_")])
    name = "call_dosage" if then.has_dosages else "call_genotype"
    return labels.assign({name: (layout.CALL_DIMENSIONS[: calls.ndim], calls)}).assign_attrs({LOCATION: store.shown})


def _read_note(folder: Place) -> Before:
    try:
        return Before(**read_json(folder / _NOTE))
    except TypeError:
        raise InputError(f"{folder / _NOTE} is damaged or absent. Restore it from a copy of the store.") from None


def _open(store: Place) -> xr.Dataset:
    return zarr_io.open_dataset(store, frozenset({"sample_id", "variant_id", "variant_allele"}))


def _calls(ds: xr.Dataset, then: Before) -> Any:
    """Return the lazy calls of `ds` at the variants that there were `then`, in the form that they had."""
    if not then.has_dosages:
        return ds["call_genotype"].data[: then.variants]
    calls, ploidy = layout.call_array(ds)
    return (layout.dosages_of(calls, ploidy) if calls.ndim == 3 else calls)[: then.variants]
