#!/usr/bin/env bash
# gemma.sh GENOTYPES.bed PHENOTYPES.csv OUT: G, and then the null model of a scan of one marker, which is REML.
set -euo pipefail
awk -F, 'NR == 1 {for (k = 1; k <= NF; k++) if ($k == "trait") column = k; next} {print $column}' "$2" >"$3/trait"
awk '{print $2; exit}' "${1%.bed}.bim" >"$3/marker"
common=(-bfile "${1%.bed}" -p "$3/trait" -maf 0 -outdir "$3" -silence)
gemma "${common[@]}" -gk 1 -o kernel
gemma "${common[@]}" -k "$3/kernel.cXX.txt" -lmm 1 -snps "$3/marker" -o fit
rm "$3/kernel.cXX.txt"
{ echo variance; sed -n 's/^## v[ge] estimate in the null model = //p' "$3/fit.log.txt"; } >"$3/variance.csv"
