"""Libraries that not every environment has."""

import os
import sys
from importlib import import_module

import pytest


def import_sgkit():
    """Import sgkit. Only the environment with the newest Dask and Zarr may lack it, and there the caller is skipped."""
    is_latest = os.environ.get("SCALEGK_TEST_LATEST") or sys.version_info >= (3, 14)
    return (pytest.importorskip if is_latest else import_module)("sgkit")
