"""The script to beat: G from a .bed by chunked float32 syrk, in plain NumPy.

Usage: python numpy_kernel.py GENOTYPES.bed OUT.npy
"""

import sys
from pathlib import Path

import numpy as np

CHUNK = 8192


def relationships(bed: Path) -> np.ndarray:
    samples, markers = (len(bed.with_suffix(ending).read_text().splitlines()) for ending in (".fam", ".bim"))
    data = np.memmap(bed, np.uint8, "r", 3, (markers, -(-samples // 4)))
    table = np.array([2, np.nan, 1, 0], np.float32)[(np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3]
    total, scale = np.zeros((samples, samples), np.float32), 0.0
    for start in range(0, markers, CHUNK):
        x = table.take(data[start : start + CHUNK], axis=0).reshape(-1, 4 * data.shape[1])[:, :samples]
        missing = np.isnan(x)
        x[missing] = 0
        mean = x.sum(axis=1) / np.maximum(samples - np.count_nonzero(missing, axis=1), 1).astype(np.float32)
        x -= mean[:, None]
        x[missing] = 0
        total += x.T @ x  # NumPy sees the transpose, and calls syrk
        scale += float(mean @ (1 - mean / 2))
    total /= scale
    return total


if __name__ == "__main__":
    np.save(sys.argv[2], relationships(Path(sys.argv[1])))
