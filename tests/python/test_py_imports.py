# SPDX-License-Identifier: LGPL-2.1-or-later
"""The package's modules import each other one way only, inside functions too."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import cowshm

PACKAGE = Path(cowshm.__file__).parent


def sources():
    """The text of each module, by its name and that of its package."""
    found = {}
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]:
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        name = package if path.stem == "__init__" else f"{package}.{path.stem}"
        found[name, package] = path.read_text()
    return found


def imported(text, package, modules):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else base for name in names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            yield importlib.util.resolve_name(ast.literal_eval(node.args[0]), package)


def order(texts):
    modules = {name for name, _ in texts}
    graph = {
        name: modules.intersection(imported(text, package, modules))
        for (name, package), text in texts.items()
    }
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_there_is_no_import_cycle():
    assert order(sources())[-1] == "cowshm"


@pytest.mark.parametrize(
    "line",
    [
        "from ._multiprocessing import install",
        "from . import _values",
        "from . import install",
        "import cowshm.torch",
        "importlib.import_module('._list', 'cowshm')",
    ],
)
def test_a_cycle_through_a_function_would_be_found(line):
    texts = sources()
    texts["cowshm._pack", "cowshm"] += f"\ndef late():\n    {line}\n"
    with pytest.raises(graphlib.CycleError, match="cowshm._pack"):
        order(texts)
