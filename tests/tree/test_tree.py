# SPDX-License-Identifier: LGPL-2.1-or-later
"""The source keeps to the layers of the design, and the pages that describe it stay true."""

import os
import re
import subprocess
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parent.parent.parent
LIB = TOP / "lib"
LAYERS = re.findall(r"^\| `lib/(\w+)` \|", (TOP / "docs/design.md").read_text(), re.MULTILINE)
# The private headers that each client of the public API may include. None calls the library.
CLIENTS = {
    "lib/preload": {"os/devices.h", "os/util.h"},
    "lib/python": set(),
    "tools": {"preload/tally.h"},
}


def private_includes(folder):
    """Each file under a folder, with each header that it takes from another folder of lib."""
    for path in sorted(folder.rglob("*.[ch]")) + sorted(folder.rglob("*.cu")):
        for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.MULTILINE):
            for header in ((path.parent / name).resolve(), LIB / name):
                if header.is_file():
                    if header.is_relative_to(LIB) and not header.is_relative_to(folder):
                        yield path.name, header.relative_to(LIB)
                    break


def symbols(layer, *options):
    objects = Path(os.environ["builddir"], "lib", layer, ".libs").glob("*.o")  # noqa: SIM112
    # An object may have its library's name in front, or be left from a source that has moved.
    current = [path for path in objects if (LIB / layer / f"{path.stem.split('-')[-1]}.c").exists()]
    listed = subprocess.run(["nm", "-j", *options, *current], capture_output=True, check=True)
    return set(listed.stdout.decode().split())


def test_every_folder_of_the_library_has_its_place():
    folders = {f"lib/{path.parent.name}" for path in LIB.glob("*/Makefile.inc")}
    assert folders == {f"lib/{layer}" for layer in LAYERS} | CLIENTS.keys() - {"tools"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_above_it(layer):
    above = LAYERS[: LAYERS.index(layer)]
    wrong = [
        (file, str(header))
        for file, header in private_includes(LIB / layer)
        if header.parts[0] not in above or header.name == "internal.h"
    ]
    assert wrong == []


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_is_not_called_by_those_above_it(layer):
    defined = symbols(layer, "--defined-only", "--extern-only")
    assert defined
    for user in LAYERS[: LAYERS.index(layer)]:
        assert symbols(user, "--undefined-only") & defined == set(), user


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_uses_the_public_api(client):
    assert {str(header) for _, header in private_includes(TOP / client)} == CLIENTS[client]


def test_every_shared_record_is_described():
    text = "".join(path.read_text() for path in LIB.glob("*/format.h"))
    records = set(re.findall(r"struct (\w+) \{", text))
    described = set(re.findall(r"`struct\s(\w+)`", (TOP / "docs/format.md").read_text()))
    assert "cw_header" in records
    assert records - described == set()


def test_the_walks_through_the_library_name_functions_that_exist():
    steps = re.findall(r"(\w+/\w+\.c)\s+(\w+)\(\)", (LIB / "README").read_text())
    assert steps
    for file, function in steps:
        assert re.search(rf"^\w.*\b{function}\(", (LIB / file).read_text(), re.MULTILINE), function
