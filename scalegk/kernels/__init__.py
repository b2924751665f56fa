"""Kernel recipes, their algebra, and their fitted state."""

from scalegk.kernels.base import Kernel
from scalegk.kernels.distance import gaussian
from scalegk.kernels.linear import additive, dominance
from scalegk.kernels.spec import parse

__all__ = ["Kernel", "additive", "dominance", "gaussian", "parse"]
