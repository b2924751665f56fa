"""Kernel-based whole-genome prediction: GBLUP and RKHS regression on Dask and sgkit."""

from scalegk import kernels
from scalegk.api.fit import fit
from scalegk.api.genotypes import open_genotypes, write_genotypes
from scalegk.api.kernel import kernel_matrix, write_kernel
from scalegk.api.model import open_model
from scalegk.api.phenotypes import add_phenotypes
from scalegk.api.predict import predict
from scalegk.api.simulate import simulate
from scalegk.api.validate import cross_validate
from scalegk.errors import ConvergenceError, InputError, NotPositiveDefiniteError, ResourceError, ScalegkError
from scalegk.runtime.resources import Runtime
from scalegk.variables import VERSION

__version__ = VERSION

__all__ = [
    "ConvergenceError",
    "InputError",
    "NotPositiveDefiniteError",
    "ResourceError",
    "Runtime",
    "ScalegkError",
    "add_phenotypes",
    "cross_validate",
    "fit",
    "kernel_matrix",
    "kernels",
    "open_genotypes",
    "open_model",
    "predict",
    "simulate",
    "write_genotypes",
    "write_kernel",
]
