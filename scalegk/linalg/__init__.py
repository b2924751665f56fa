"""Tiled matrices, operators and solvers. Nothing here knows genetics."""
