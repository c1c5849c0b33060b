# SPDX-License-Identifier: LGPL-2.1-or-later
"""The tests use the package that make has put in $builddir/python."""

import gc
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

PACKAGE = Path(os.environ.get("builddir", "build")).resolve() / "python"
BUILT = (PACKAGE / "cowshm" / "__init__.py").exists()

if BUILT:
    sys.path.insert(0, str(PACKAGE))
    # The import names its region in the environment, which is not for other folders' tests.
    with mock.patch.dict(os.environ):
        import cowshm


class Unbuilt(pytest.Module):
    def collect(self):
        pytest.skip(f"{PACKAGE} is not built: that needs Python's headers and no sanitizer")


def pytest_pycollect_makemodule(module_path, parent):
    return None if BUILT else Unbuilt.from_parent(parent, path=module_path)


def pytest_collection_finish():
    # Many tests collect garbage, and need not go through torch and pandas each time.
    gc.freeze()


@pytest.fixture(autouse=True)
def job(monkeypatch):
    monkeypatch.setenv("COWSHM_REGION", cowshm.default_region().name)
    monkeypatch.setenv("PYTHONPATH", f"{PACKAGE}:{Path(__file__).parent}")
    yield
    cowshm.default_region().check()


@pytest.fixture
def region():
    """A region that nothing else uses. It must end up sound."""
    with cowshm.Region() as fresh:
        yield fresh
        gc.collect(1)
        fresh.check()
