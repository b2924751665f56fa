"""The LAPACK routines that tile tasks need, called without the GIL.

SciPy's Python wrappers hold the GIL, so two threads would take turns, and NumPy has no triangular solve.
These call the same routines through the function pointers that SciPy exports for Cython. Arrays are in C
order, which LAPACK sees as their transpose. No argument is changed.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from scalegk.variables import Floats


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(address(capsule, signature(capsule)))


def _call(name: str, *arguments: bytes | int | float | np.ndarray) -> None:
    def pointer(argument: bytes | int | float | np.ndarray) -> object:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        if isinstance(argument, bytes):
            return argument
        return ctypes.byref(ctypes.c_int(argument) if isinstance(argument, int) else ctypes.c_double(argument))

    _routine(name)(*map(pointer, arguments))


def _copy(array: Floats) -> Floats:
    return np.array(array, np.float64, order="C")


def cholesky(matrix: Floats) -> tuple[Floats, int | None]:
    """The lower factor, and the first row at which the matrix is not positive definite, if any."""
    factor, info = np.ascontiguousarray(np.tril(matrix), np.float64), np.zeros(1, np.intc)
    _call("dpotrf", b"U", len(factor), factor, len(factor), info)
    # Some builds of LAPACK pass NaN through without complaint.
    failed = np.flatnonzero(~np.isfinite(factor.diagonal()[: info[0] or None])).tolist()
    return factor, min(failed, default=int(info[0]) - 1 if info[0] else None)


def solve_lower(factor: Floats, rhs: Floats, transposed: bool = False, from_right: bool = False) -> Floats:
    """L⁻¹·rhs, or with `from_right` rhs·L⁻¹; with `transposed`, L' stands for L."""
    factor, solution = np.ascontiguousarray(factor, np.float64), _copy(rhs)
    rows, columns = solution.shape
    side, operation = b"L" if from_right else b"R", b"T" if transposed else b"N"
    _call("dtrsm", side, b"U", operation, b"N", columns, rows, 1.0, factor, len(factor), solution, max(columns, 1))
    return solution


def inverse_from_factor(factor: Floats) -> Floats:
    """(LL')⁻¹, with both triangles."""
    inverse = _copy(factor)
    _call("dpotri", b"U", len(inverse), inverse, len(inverse), np.zeros(1, np.intc))
    inverse += np.tril(inverse, -1).T
    return inverse
