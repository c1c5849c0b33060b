# SPDX-License-Identifier: LGPL-2.1-or-later
"""Imported at start-up under `cowshm run`: imports cowshm, which installs itself, after NumPy.

Importing NumPy any earlier would defeat scripts that first set OMP_NUM_THREADS and the like.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _AfterNumpy:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "numpy":
            return None
        specs = (f.find_spec(name, path, target) for f in sys.meta_path if f is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_install(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                __import__("cowshm")

        spec.loader.exec_module = execute_then_install  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _AfterNumpy())
