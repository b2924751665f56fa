"""Dask graphs, resources, the tile store and the work directory."""
