# SPDX-License-Identifier: LGPL-2.1-or-later
"""Imported at start-up under `cowshm run`: imports cowshm, which installs itself, after NumPy.

Importing NumPy any earlier would defeat scripts that first set OMP_NUM_THREADS and the like.
Likewise, once torch has defined its DataLoader, that is given the iterator of ours.
Under `--merge`, where arrays are not the region's, it only has torch's load_state_dict() merge.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _install(numpy: ModuleType) -> None:
    __import__("cowshm")


def _merge_after_loading(torch: ModuleType) -> None:
    from cowshm._merge import merge_after_loading

    merge_after_loading(torch.nn.Module)


def _speed_up_loaders(dataloader: ModuleType) -> None:
    stock = dataloader.DataLoader._get_iterator

    def get_iterator(loader: Any) -> Any:
        if not loader.num_workers:
            return stock(loader)
        from cowshm.torch._loader import stock_iterator

        return stock_iterator(loader)

    dataloader.DataLoader._get_iterator = get_iterator


_AFTER: dict[str, Callable[[ModuleType], None]] = {
    "numpy": _install,
    "torch.utils.data.dataloader": _speed_up_loaders,
}
if os.environ.get("COWSHM_MERGE") == "1":
    _AFTER = {"torch": _merge_after_loading}


class _AfterImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _AFTER:
            return None
        specs = (f.find_spec(name, path, target) for f in sys.meta_path if f is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _AFTER[name](module)

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _AfterImport())
