"""The command that merges batches of genotypes."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

import scalegk as sk
from scalegk.cli import options
from scalegk.cli.run import Run, with_run
from scalegk.formats.genotypes import merge_history
from scalegk.runtime.places import Place
from scalegk.workflow.merging.account import BATCHES

_HEADERS = {
    "batch": "batch",
    "new_samples": "new samples",
    "retyped": "typed before",
    "new_variants": "new markers",
    "same": "same alleles",
    "swapped": "swapped",
    "other_strand": "other strand",
    "unverified": "unverified",
    "variants_left_out": "markers left out",
    "samples_left_out": "samples left out",
    "filled": "calls filled",
    "conflicts": "conflicts",
}


@click.command()
@options.genotypes
@click.option(
    "--out",
    type=click.Path(),
    metavar="FILE.vcz",
    required=True,
    help="The store. If it is among the GENOTYPES, the others are added to it.",
)
@click.option(
    "--trust-alleles", is_flag=True, help="Take unnamed alleles to be the store's, whatever their frequencies say."
)
@click.option("--trust-ids", is_flag=True, help="Join two typings of an id even if they look like two individuals.")
@with_run
def merge(run: Run, genotypes: tuple[str, ...], out: str, missing_calls: tuple[str, ...], **keywords: Any) -> None:
    """Merge batches and chips into one store, or add them to one.

    Each of the GENOTYPES is a batch, in any format. The store's folder merges/ has tables of what became of each
    batch, sample and marker.
    """
    ds = sk.merge(genotypes, out, missing=missing_calls, overwrite=run.overwrite, runtime=run.runtime, **keywords)
    folder = Path(merge_history.folders(Place.at(out))[-1].path)
    batches = pd.read_csv(folder / BATCHES, dtype={"batch": object}, keep_default_na=False)
    run.terminal.table({header: batches[name].tolist() for name, header in _HEADERS.items() if batches[name].any()})
    run.terminal.say(f"{Path(out, *folder.parts[-2:])} says what became of each sample and marker.")
    run.done(f"{ds.sizes['samples']:,} samples and {ds.sizes['variants']:,} markers to {out}")
