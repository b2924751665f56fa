"""Compute the statistics of samples and markers with sgkit. Usage: python sgkit_statistics.py GENOTYPES.vcz OUT.csv"""

import sys

import sgkit

ds = sgkit.load_dataset(sys.argv[1])
ds = sgkit.hardy_weinberg_test(sgkit.variant_stats(sgkit.sample_stats(ds)))
of_variants = ["variant_call_rate", "variant_n_het", "variant_hwe_p_value"]
statistics = ds[["sample_call_rate", "sample_n_het", *of_variants]].compute()
statistics[of_variants].to_dataframe().to_csv(sys.argv[2])
