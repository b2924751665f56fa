"""``scalegk kernel`` beside a NumPy float32 syrk script, as whole processes, with and without missing calls."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import SCALEGK, compare, describe_machine, has_wide_popcount, simulated

import scalegk

BASELINE = Path(__file__).with_name("numpy_kernel.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--variants", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.samples:,} × {options.variants:,} on {describe_machine()}; median of {options.runs} runs")
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), options)


def run(folder: Path, options: argparse.Namespace) -> None:
    commands, outputs = {}, {}
    for calls, missing in (("complete", 0), ("1% missing", 0.01)):
        for ending in ("bed", "vcz"):
            size = ["--samples", options.samples, "--variants", options.variants, "--missing", missing]
            source = simulated(folder / f"{ending}{missing}", *size, "--format", ending) / f"genotypes.{ending}"
            if ending == "bed":
                name = f"NumPy, bed, {calls}"
                outputs[name] = source.with_name("K.npy")
                commands[name] = [sys.executable, BASELINE, source, outputs[name]]
            name = f"scalegk, {ending}, {calls}"
            outputs[name] = source.with_name("K.zarr")
            commands[name] = [*SCALEGK, "kernel", source, "--out", outputs[name], "--quiet"]

    def reset(name: str) -> None:
        if outputs[name].is_dir():
            shutil.rmtree(outputs[name])
        outputs[name].unlink(missing_ok=True)

    seconds = compare(commands, options.runs, reset)
    for name in (name for name in commands if name.startswith("scalegk")):
        theirs = np.load(outputs[f"NumPy, bed, {name.split(', ')[2]}"])
        gap = np.abs(scalegk.open_kernel(outputs[name])["kernel"].values - theirs).max()
        if not gap < 1e-4:
            raise SystemExit(f"{name}: the kernels differ by {gap:.1e}")
    print("The kernels agree to float32 rounding.")
    for ending in ("bed", "vcz"):
        speed = seconds["NumPy, bed, complete"] / seconds[f"scalegk, {ending}, complete"]
        slowdown = seconds[f"scalegk, {ending}, 1% missing"] / seconds[f"scalegk, {ending}, complete"]
        print(f"From .{ending}: {speed:.1f}× as fast as NumPy, and {slowdown:.2f}× the time with 1% of calls missing")
    print(f"Targets from .bed: at least {3 if has_wide_popcount() else 1.2}×, and at most 2×")


if __name__ == "__main__":
    main()
