"""The choice of tile size and solver: the only layer that looks at size."""
