"""Kernel-based whole-genome prediction: GBLUP and RKHS regression on Dask and sgkit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scalegk.errors import (
    ConvergenceError,
    DamagedTileError,
    InputError,
    NotPositiveDefiniteError,
    ResourceError,
    ScalegkError,
)
from scalegk.version import VERSION

if TYPE_CHECKING:
    from scalegk import kernels as kernels
    from scalegk import plots as plots
    from scalegk.api.accuracy_bound import accuracy_bound as accuracy_bound
    from scalegk.api.add_annotations import add_annotations as add_annotations
    from scalegk.api.add_pedigree import add_pedigree as add_pedigree
    from scalegk.api.add_phenotypes import add_phenotypes as add_phenotypes
    from scalegk.api.add_results import add_results as add_results
    from scalegk.api.compare import compare as compare
    from scalegk.api.cross_validate import cross_validate as cross_validate
    from scalegk.api.expected_accuracy import expected_accuracy as expected_accuracy
    from scalegk.api.export import export as export
    from scalegk.api.fit import fit as fit
    from scalegk.api.fit_markers import fit_markers as fit_markers
    from scalegk.api.kernel_matrix import kernel_matrix as kernel_matrix
    from scalegk.api.merge import merge as merge
    from scalegk.api.open_genotypes import open_genotypes as open_genotypes
    from scalegk.api.open_kernel import open_kernel as open_kernel
    from scalegk.api.open_model import open_model as open_model
    from scalegk.api.plan import plan as plan
    from scalegk.api.predict import predict as predict
    from scalegk.api.qc import qc as qc
    from scalegk.api.select import select as select
    from scalegk.api.set_test import set_test as set_test
    from scalegk.api.simulate import simulate as simulate
    from scalegk.api.write_genotypes import write_genotypes as write_genotypes
    from scalegk.api.write_kernel import write_kernel as write_kernel
    from scalegk.report.page import write_report as write_report
    from scalegk.runtime.resources import Runtime as Runtime

__version__ = VERSION

_VERBS = (
    "accuracy_bound",
    "add_annotations",
    "add_pedigree",
    "add_phenotypes",
    "add_results",
    "compare",
    "cross_validate",
    "expected_accuracy",
    "export",
    "fit",
    "fit_markers",
    "kernel_matrix",
    "merge",
    "open_genotypes",
    "open_kernel",
    "open_model",
    "plan",
    "predict",
    "qc",
    "select",
    "set_test",
    "simulate",
    "write_genotypes",
    "write_kernel",
)

# Each is imported on first use: a worker that only multiplies tiles should not pay for xarray and pandas.
_MODULES = {name: f"api.{name}" for name in _VERBS} | {"Runtime": "runtime.resources", "write_report": "report.page"}

__all__ = [
    "ConvergenceError",
    "DamagedTileError",
    "InputError",
    "NotPositiveDefiniteError",
    "ResourceError",
    "ScalegkError",
    "kernels",
    "plots",
]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plots", "sklearn"):
        return import_module(f"scalegk.{name}")
    if name in _MODULES:
        return getattr(import_module(f"scalegk.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'scalegk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
