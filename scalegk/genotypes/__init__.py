"""Calls as bit planes or floats, their cross-products, and the matching of alleles."""
