"""What all kernels on genotypes share: the choice of markers, their weights, and the treatment of missing calls."""

import logging
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.frames import Frame
from scalegk.genotypes.hemizygous import SexLinked
from scalegk.genotypes.markers import Census, Markers
from scalegk.genotypes.views import GenotypeView
from scalegk.kernels import marker_choice
from scalegk.kernels.base import Kernel
from scalegk.kernels.inputs import Inputs, TrainingCalls
from scalegk.kernels.recipe import between, choice, flag, labels, learned, setting, text, text_or_ids, text_or_values
from scalegk.typedefs import Flags, Floats, Indexes

log = logging.getLogger(__name__)

IMPUTING = ("auto", "neighbours")
"""The treatments of missing calls that impute poorly typed samples from their own calls."""


@dataclass(frozen=True, kw_only=True)
class Genomic(Kernel):
    """A kernel on the genotypes at some of the markers. `scalegk.kernels.additive` describes its settings.

    Attributes
    ----------
    default_fill
        What a missing call counts as in a sample that is not imputed, unless `missing` says otherwise.
    wanted
        Whether the settings choose each variant, once the kernel is bound.
    view
        The markers that the fitted kernel uses, and how it sees their missing calls.
    sex_linked
        For a kernel of dominance, the markers at which some samples are hemizygous.
    """

    default_fill: ClassVar[str] = "mean"

    chromosome: tuple[str, ...] = setting((), labels)
    variants: str | Frame | tuple[Any, ...] = setting("", text_or_ids)
    annotation: str = setting("", text)
    exclude: bool = setting(False, flag)
    maf: float = setting(0.0, between(0, 0.5))
    call_rate: float = setting(0.0, between(0, 1))
    missing: str = setting("auto", choice(*IMPUTING, "mean", "sample"))
    wanted: Flags | None = learned(None, stored_as=None)
    view: GenotypeView = learned(GenotypeView(), stored_as="view")
    sex_linked: SexLinked | None = learned(None, stored_as="sex_linked", optional=True)

    @property
    def imputes(self) -> bool:
        """Whether poorly typed samples are imputed from their own calls."""
        return self.missing in IMPUTING

    @property
    def fill(self) -> str:
        """What any other missing call counts as: "mean" or "sample"."""
        return self.default_fill if self.imputes else self.missing

    @property
    def immediate(self) -> bool:
        return self.fill == "mean"

    @property
    def of_dominance(self) -> bool:
        """Whether it is about dominance, of which a hemizygous call says nothing."""
        return False

    def without_hemizygous(self, sex_linked: SexLinked | None, markers: Markers) -> Self:
        """Make a bound kernel of dominance pass over hemizygous calls."""
        return replace(self, view=replace(self.view, diploid=True), sex_linked=sex_linked)

    def bind(self, inputs: Inputs) -> Self:
        wanted = np.ones(len(inputs.variants), bool)
        if self.chromosome:
            wanted &= marker_choice.on_chromosomes(inputs, self.chromosome)
        if self.variants != "":
            wanted &= marker_choice.in_list(inputs, self.variants)
        if self.annotation:
            wanted &= marker_choice.with_annotation(inputs, self.annotation)
        if self.exclude:
            if not (self.chromosome or self.variants or self.annotation):
                raise InputError(f"{self.spec} says exclude, but names no chromosome, variants or annotation.")
            wanted = ~wanted
        return replace(self, wanted=wanted, view=GenotypeView(seed=inputs.seed))

    def among(self, places: Indexes) -> Self:
        assert self.wanted is not None
        return replace(self, wanted=self.wanted[places], variants="").narrowed(places)

    def narrowed(self, selection: Flags | Indexes) -> Self:
        """Cut anything that was given for all variants to a `selection` of them."""
        return self

    def sieve(self, census: Census) -> tuple[Flags, Flags, Flags]:
        """Return three ever smaller sets of markers, of which the kernel uses the last.

        They are those that vary and are chosen, those of them that pass `maf`, and those that also pass `call_rate`.
        """
        assert self.wanted is not None
        chosen = self.wanted & census.markers.varies
        frequency = census.markers.frequency
        minor_frequency = np.minimum(frequency, 1 - frequency)
        common = chosen & (minor_frequency >= self.maf - 1e-12)
        used = common & (census.tally.called >= self.call_rate * census.samples - 1e-9)
        return chosen, common, used

    def fit(self, learning: TrainingCalls) -> Self:
        varies = learning.census.markers.varies
        used = self._used_markers(learning.census)
        draws_calls = self.fill == "sample"
        view = replace(
            self.view,
            kept=None if np.array_equal(used, varies) else used[varies],
            seed=self.view.seed if draws_calls else None,
        )
        # With no call to draw, the counts that are at hand spare a pass over the genotypes.
        if draws_calls and np.any(learning.census.tally.called[used] < learning.census.samples):
            census = learning.census_of(view)
        else:
            census = learning.census_of(replace(view, seed=None))
        return replace(self, view=view).narrowed(used).learn(census)

    def _used_markers(self, census: Census) -> Flags:
        """Return the markers that pass the `sieve`, and log why any others do not."""
        varies = census.markers.varies
        chosen, common, used = self.sieve(census)
        counts = (
            f"{chosen.sum():,} of the {varies.sum():,} markers that vary are chosen, of which "
            f"{np.sum(chosen & ~common):,} are too rare and {np.sum(common & ~used):,} more have too few calls"
        )
        if not used.any():
            raise InputError(f"The kernel {self.spec} has no marker left: {counts}.")
        if not np.array_equal(used, varies):
            log.info("The kernel %s uses %d markers: %s.", self.spec, used.sum(), counts)
        return used

    def learn(self, census: Census) -> Self:
        """Set the learnt fields from the census of the chosen markers, all of which vary."""
        return self

    def require_hard_calls(self, census: Census, heterozygotes: bool = True) -> None:
        """Refuse genotypes that are not diploid hard calls or, if `heterozygotes` are needed, that have none."""
        suitable = "additive"
        if census.markers.ploidy != 2:
            cause = f"are polyploid (ploidy {census.markers.ploidy})"
            suitable = "digenic" if self.of_dominance else suitable
        elif census.tally.fractional:
            cause = "hold fractional dosages"
        elif heterozygotes and not census.tally.heterozygous:
            cause = "have no heterozygous call, as in inbred lines"
        else:
            return
        needs = "diploid hard calls with heterozygotes" if heterozygotes else "diploid hard calls"
        raise InputError(
            f"The {self.spec} kernel needs {needs}, and these genotypes {cause}. Leave it out (in a marker model, "
            f"dominance=false), or choose one that suits them, such as {suitable}."
        )


@dataclass(frozen=True, kw_only=True)
class Weighted(Genomic):
    """A kernel on genotypes that takes a weight for each marker.

    Attributes
    ----------
    marker_weights
        The weights of all variants once it is bound, and of the markers that it uses once it is fitted. None stands
        for weights of 1.
    """

    weights: str | Frame | tuple[Any, ...] = setting("", text_or_values)
    marker_weights: Floats | None = learned(None, stored_as="marker_weights")

    def bind(self, inputs: Inputs) -> Self:
        bound = super().bind(inputs)
        if self.weights == "":
            return bound
        assert bound.wanted is not None
        weights = marker_choice.weights_of_variants(inputs, self.weights)
        self._refuse_weights(inputs, bound.wanted & np.isnan(weights), "no weight")
        out_of_range = (weights < 0) | np.isinf(weights)
        self._refuse_weights(inputs, bound.wanted & out_of_range, "a negative or infinite weight")
        return replace(bound, marker_weights=weights, wanted=bound.wanted & (weights > 0))

    def _refuse_weights(self, inputs: Inputs, faulty: Flags, fault: str) -> None:
        """Raise an error that names the `faulty` variants, if there are any."""
        if faulty.any():
            raise InputError(
                f"In the kernel {self.spec}, the variants {quoted(inputs.variants.labels[faulty])} have {fault}. Give "
                "each a weight of 0 or more, or leave them out with the parameter variants."
            )

    def among(self, places: Indexes) -> Self:
        return replace(super().among(places), weights="")

    def narrowed(self, selection: Flags | Indexes) -> Self:
        if self.marker_weights is None:
            return self
        return replace(self, marker_weights=self.marker_weights[selection])

    @property
    def by_popcount(self) -> bool:
        return self.weights == ""

    @property
    def by_integers(self) -> bool:
        return True

    @property
    def each_weight(self) -> Floats | float:
        """The weights as a factor for any array along the kernel's markers."""
        return 1.0 if self.marker_weights is None else self.marker_weights

    def reweighted(self, factors: Floats) -> Self:
        """Multiply each marker's weight by its factor."""
        return replace(self, marker_weights=factors * self.each_weight)
