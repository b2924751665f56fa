"""Dask, the resources of a run, and progress."""
