"""The metrics of a validation: by fold, pooled, and as means with intervals."""

from collections.abc import Mapping

import numpy as np

from scalegk.inference import metrics
from scalegk.variables import METRICS, SUMMARISED, Array, Flags, Floats, Indexes, Texts

_LIMITS = {"mse": (0, np.inf), "r": (-1, 1), "auc": (0, 1)}


def score(
    observed: Floats, found: Mapping[str, Floats], labels: Texts, folds: list[str], sample: Indexes,
    heritability: Floats, classes: Flags, top: float, bootstrapped: bool, seed: int,
) -> dict[str, Array]:  # fmt: skip
    """`found` holds predictions, (models, traits, repeats, records). A record that one model lacks counts for none."""
    predicted = np.where(np.isnan(found["predicted"]).any(axis=0), np.nan, found["predicted"])
    models, traits, repeats, _ = predicted.shape
    table = np.empty((len(METRICS), models, traits, repeats, 1 + len(folds)))
    summaries = np.empty((4, models, traits, len(SUMMARISED)))
    for t, root in enumerate(np.sqrt(np.where(heritability > 0, heritability, np.nan))):
        pooled = []
        for m, repeat in np.ndindex(models, repeats):
            y, x, fixed = observed[t], predicted[m, t, repeat], found["predicted_fixed"][m, t, repeat]
            pooled.append(metrics.moments(y, x, fixed, top, classes[t]))
            for f, rows in enumerate([labels[t, repeat] != "", *(labels[t, repeat] == fold for fold in folds)]):
                sums = metrics.moments(y[rows], x[rows], fixed[rows], top, classes[t]).sum(axis=0)
                table[:-1, m, t, repeat, f] = sums[0], rows.sum() - sums[0], *metrics.scores(sums)
        table[-1, :, t] = table[2, :, t] / root
        held = table[:2, 0, t, :, 1:].sum(axis=0)
        held = held[held > 0].mean() if held.any() else 0
        overlap = None if bootstrapped else held / max(np.sum(~np.isnan(observed[t])) - held, 1)
        by_fold = table[2:-1, :, t, :, 1:].reshape(len(metrics.SCORES), models, -1)
        summary = metrics.summarise(
            np.reshape(pooled, (models, repeats, len(sample), -1)), sample, by_fold, overlap, seed
        )
        for k, part in enumerate((summary.mean, summary.margin, summary.difference, summary.difference_margin)):
            summaries[k, :, t] = np.vstack([part, part[0] / root]).T
    result: dict[str, Array] = {}
    for name, part in zip(METRICS, table, strict=True):
        part = part.astype(int) if name in ("n", "left_out") else part
        result |= {name: part[..., 0], f"fold_{name}": part[..., 1:]}
    for name, (mean, margin) in (("score", summaries[:2]), ("difference", summaries[2:])):
        result |= {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
    limits = np.array([_LIMITS.get(name.removesuffix("_total"), (-np.inf, np.inf)) for name in SUMMARISED])
    return result | {name: result[name].clip(*limits.T) for name in ("score_low", "score_high")}
