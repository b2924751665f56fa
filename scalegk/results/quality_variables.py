"""The variables of a quality control. Those that sgkit has too have its names."""

_SAMPLE = ("samples",)
_VARIANT = ("variants",)
_PAIR = ("pairs",)
_LINK = ("links",)

QUALITY_VARIABLES: dict[str, tuple[tuple[str, ...], str]] = {
    # Samples
    "sample_call_rate": (_SAMPLE, "The share of all markers at which the sample has a call."),
    "sample_heterozygosity": (_SAMPLE, "The share of its autosomal hard calls that have both alleles."),
    "sample_inbreeding": (_SAMPLE, "1 less its heterozygous calls over those expected, at common autosomal markers."),
    "sample_passed": (_SAMPLE, "Whether the sample is to be kept."),
    "sample_reason": (_SAMPLE, "Why it is not; otherwise empty."),
    "sample_chip": (_SAMPLE, "The number of its chip, from 1 for the one with the most markers."),
    "sample_chip_call_rate": (_SAMPLE, "The share of its chip's autosomal markers at which it has a call."),
    "sample_given_sex": (_SAMPLE, "male or female as the files say, or empty."),
    "sample_genetic_sex": (_SAMPLE, "male or female as the calls on X or Z say, or empty."),
    "sample_pca_projection": (("samples", "principal_components"), "The sample's score on a principal component."),
    "sample_pca_explained_variance_ratio": (("principal_components",), "The component's share of the variance."),
    # Markers
    "variant_call_rate": (_VARIANT, "The share of all samples that have a call."),
    "variant_frequency": (_VARIANT, "The frequency of all alleles but the first."),
    "variant_maf": (_VARIANT, "That or its complement, whichever is less."),
    "variant_heterozygosity": (_VARIANT, "The share of the hard calls that have both alleles."),
    "variant_inbreeding": (_VARIANT, "1 less the heterozygosity over that under Hardy–Weinberg equilibrium."),
    "variant_hwe_p_value": (_VARIANT, "The exact test of that equilibrium; NaN for polyploids and sex chromosomes."),
    "variant_passed": (_VARIANT, "Whether the marker is to be kept."),
    "variant_reason": (_VARIANT, "Why it is not; otherwise empty."),
    "variant_chip_call_rate": (_VARIANT, "The share of calls among the well-called samples whose chips have it."),
    "variant_autosomal": (_VARIANT, "Whether it is inherited from both parents alike."),
    # Samples with nearly the same calls
    "pair_id": (_PAIR, "The earlier of two samples whose calls are nearly the same."),
    "pair_other_id": (_PAIR, "The later."),
    "pair_concordance": (_PAIR, "The share of the compared markers at which their calls agree."),
    "pair_markers": (_PAIR, "How many were compared."),
    "pair_duplicate": (_PAIR, "Whether their differences are scattered, as errors are, and not in segments."),
    "pair_may_be_sisters": (_PAIR, "Whether they may be sisters that the markers cannot part, and so both stay."),
    # Parents
    "link_id": (_LINK, "An offspring that has a listed parent among the samples."),
    "link_role": (_LINK, "sire or dam."),
    "link_parent": (_LINK, "That parent."),
    "link_conflict_rate": (_LINK, "The share of the compared markers at which it cannot have given its allele."),
    "link_passed": (_LINK, "Whether nothing speaks against the parent."),
    "link_suggested": (_LINK, "The likely parent in its place, or empty."),
    "link_reason": (_LINK, "What speaks against it, or why it was not tested; otherwise empty."),
    "link_markers": (_LINK, "How many markers were compared."),
}
