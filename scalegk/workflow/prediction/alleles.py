"""Judge from their frequencies whether candidates whose file names no alleles count the same ones as a model."""

import logging
from typing import NamedTuple

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes import matching
from scalegk.genotypes.markers import Markers, MarkerSums, markers_of
from scalegk.results.saved import SavedModel
from scalegk.typedefs import Flags, Floats
from scalegk.workflow.prediction.alignment import AlignedGenotypes

log = logging.getLogger(__name__)

_LEAST_BATCH = 10  # candidates, whose frequencies can show which allele they count
_LEAST_RARE_MARKERS = 20
_LEAST_CHANCE = 1e-3


class Sides(NamedTuple):
    """What a message calls the genotypes that are judged, and those that they are held to. Both are plurals."""

    judged: str = "the candidates"
    reference: str = "the training genotypes"


def check_unnamed_alleles(aligned: AlignedGenotypes, tally: MarkerSums, samples: int, model: SavedModel) -> None:
    """Where a file does not name its alleles, refuse frequencies that show it to count the other one.

    `tally` has the sums of the calls of so many `samples`, which are the candidates.
    """
    is_called = tally.called > 0
    unnamed = np.isin(aligned.outcome, matching.UNVERIFIED) & is_called
    if not unnamed.any():
        return
    is_mostly_unnamed = np.mean(aligned.outcome[is_called] == matching.UNNAMED) > 0.5
    if is_mostly_unnamed and (aligned.alleles_sorted or model.training.get("alleles_sorted")):
        raise InputError(
            "Of the candidates and the training genotypes, one file has calls in letters, and the other has dosages "
            "that do not say which allele they count. Give the dosages the columns ref and alt, or code both alike. "
            "If the dosages count the allele that is later in the alphabet, and every marker varies among the "
            "letters, give --trust-alleles."
        )
    log.warning(
        "At %d markers, names cannot show that the candidates count the same allele as the training genotypes. "
        "Files that each count their own minor allele do not, and would give wrong predictions.",
        unnamed.sum(),
    )
    check_frequencies(unnamed, model.markers, tally, samples, Sides())


def check_frequencies(unnamed: Flags, reference: Markers, tally: MarkerSums, samples: int, sides: Sides) -> None:
    """Refuse so many `samples` if their `tally` at the `unnamed` markers is not of the allele of the `reference`."""
    ploidy = reference.ploidy
    in_training = reference.frequency
    in_candidates = markers_of(tally, ploidy).frequency
    called = unnamed & (tally.called > 0)
    _check_rare_alleles(in_training[called], in_candidates[called], samples, sides)
    well_called = unnamed & (tally.called >= _LEAST_BATCH)
    if well_called.any():
        copies = np.rint(ploidy * tally.called[well_called])
        _check_own_minor_alleles(in_training[well_called], in_candidates[well_called], copies, sides)


def _check_rare_alleles(in_training: Floats, in_candidates: Floats, samples: int, sides: Sides) -> None:
    """Refuse candidates in which too many of the training set's rare alleles are common. Both are frequencies."""
    has_rare_allele = np.abs(in_training - 0.5) > 0.3
    rare_in_candidates = np.where(in_training < 0.5, in_candidates, 1 - in_candidates)[has_rare_allele]
    markers = len(rare_in_candidates)
    if markers < _LEAST_RARE_MARKERS:
        return
    turned_share = np.sum(rare_in_candidates > 0.7) / markers
    # One sample may carry many rare alleles, but a batch does not share them.
    allowed_share = 0.05 + 0.3 / samples
    if turned_share > allowed_share + 2 * np.sqrt(allowed_share / markers):
        raise InputError(
            f"At {turned_share:.0%} of the markers with a rare allele in {sides.reference}, that allele is the "
            f"common one in {sides.judged}. Names cannot settle it, and the two files seem to count different "
            f"ones. Recode {sides.judged} or, if they really differ so, give --trust-alleles."
        )


def _check_own_minor_alleles(in_training: Floats, in_candidates: Floats, copies: Floats, sides: Sides) -> None:
    """Refuse candidates that count their own minor allele, or their own major one, at every marker.

    That turns markers whose frequency is near a half. `copies` is the number of alleles called at each marker.
    """
    for allele, side in (("minor", 1), ("major", -1)):
        # Mirrored about a half, the major allele's frequencies are the minor one's.
        training_frequency = 0.5 + side * (in_training - 0.5)
        candidate_frequency = 0.5 + side * (in_candidates - 0.5)
        if _is_folded(training_frequency, candidate_frequency, copies):
            raise InputError(
                f"At all {len(copies):,} markers, {sides.judged} count their own {allele} allele, which near a "
                f"frequency of a half is often not the one that {sides.reference} count. Names cannot settle it. "
                "Code both in one file, give files that name their alleles or, if the alleles really are the same, "
                "give --trust-alleles."
            )


def _is_folded(in_training: Floats, in_candidates: Floats, copies: Floats) -> bool:
    """Return whether the candidates' frequencies are the training ones, folded down at a half.

    If both files counted one allele, sampling alone would take some across a half. Crosses, such as an F1 or a
    backcross, also stay on one side, but are not folded.
    """
    from scipy.special import bdtr

    could_cross = in_training > 0.4
    if np.any(in_candidates > 0.5 + 1e-9) or not could_cross.any() or np.allclose(in_candidates, in_training):
        return False
    folded_training = np.minimum(in_training, 1 - in_training)
    gaps_beyond_sampling = np.abs(in_candidates - folded_training) - 0.6 / np.sqrt(copies)
    follows_folded = np.median(gaps_beyond_sampling[could_cross]) < 0.03
    looks_like_cross = np.mean(in_candidates[could_cross] == 0.5) >= 0.5
    draws = copies[could_cross]
    chances_below_half = bdtr(draws // 2, draws.astype(int), in_training[could_cross])
    log_chance_of_all = np.sum(np.log(np.maximum(chances_below_half, 1e-300)))
    return bool(follows_folded and not looks_like_cross and log_chance_of_all < np.log(_LEAST_CHANCE))
