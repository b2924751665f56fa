"""The parameters that all functions of `scalegk.kernels` have beside their own: the keys of a term."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from scalegk.kernels.arguments import with_shared_text
from scalegk.kernels.base import Kernel
from scalegk.kernels.term import with_term_keys

_TYPES = {"of": str | Sequence[str] | None, "by": str | None, "on": str | None, "degree": int | None, "cov": str | None}
_DESCRIPTIONS = """\
of
    The column that says whose effect a record gets; by default its own id. Two, as in ``"id+dam"``, give two
    correlated effects.
by
    A column for each of whose levels there is an effect, as there is in each environment.
on, degree
    A numeric column on which the effect is a random regression, and the degree of its Legendre polynomials (1).
cov
    The covariance among those effects: ``"us"``, ``"diag"``, ``"cs"``, or ``"fa1"``, ``"fa2"`` and so on. By default
    it is ``"diag"`` with `by`, and otherwise ``"us"``.
"""


def kernel_function(function: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Give the function that makes a kernel the keys of a term, in its signature and in its docstring."""
    signature = inspect.signature(function)
    types = {key: kind for key, kind in _TYPES.items() if key not in signature.parameters}
    if "degree" not in types:  # A polynomial kernel has a degree of its own, so its regressions are straight lines.
        descriptions = _DESCRIPTIONS.replace("on, degree", "on").replace(", and the degree of its", ", of degree 1 in")
    else:
        descriptions = _DESCRIPTIONS

    @wraps(function)
    def with_keys(*arguments: Any, **keywords: Any) -> Kernel:
        keys = {key: keywords.pop(key, None) for key in types}
        return with_term_keys(function(*arguments, **keywords), keys)

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(key, keyword_only, default=None, annotation=kind) for key, kind in types.items()]
    with_keys.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *added])  # type: ignore[attr-defined]
    if function.__doc__:  # python -OO drops it
        before, returns, after = inspect.cleandoc(function.__doc__).partition("\n{returns}")
        heading = "" if signature.parameters else "\nParameters\n----------\n"
        with_keys.__doc__ = before + heading + descriptions + returns + after
    return with_shared_text(with_keys)
