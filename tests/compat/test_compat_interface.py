# SPDX-License-Identifier: LGPL-2.1-or-later
"""What programs that were built against a release depend on: the symbols and the headers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parent.parent / "include"
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h"))


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def library():
    return Path(os.environ["builddir"]) / ".libs/libcowshm.so"  # noqa: SIM112


@pytest.fixture
def exported(library):
    return output(HERE / "symbols", library).splitlines()


def test_exported_symbols_and_their_versions_are_the_listed_ones(exported):
    """`make -s compat-symbols` prints the list. Once released, a line never changes or goes."""
    assert exported == (HERE / "symbols.txt").read_text().splitlines()


def test_headers_declare_exactly_the_exported_functions(exported):
    text = "".join((INCLUDE / header).read_text() for header in HEADERS)
    declared = re.findall(r"^COW_API\b[^(;]*?(\w+)\(", text, re.MULTILINE)
    assert sorted(declared) == sorted(symbol.partition("@")[0] for symbol in exported)


def test_soname_is_that_of_the_first_release(library):
    assert "[libcowshm.so.0]" in output("readelf", "--dynamic", library)


@pytest.mark.parametrize(
    "compiler",
    ["gcc -xc -std=c11", "clang -xc -std=c11", "g++ -xc++ -std=c++17", "clang++ -xc++ -std=c++17"],
)
def test_header_compiles_strictly_and_gives_every_function_c_linkage(compiler, exported, tmp_path):
    names = sorted(symbol.partition("@")[0] for symbol in exported)
    uses = "".join(f"(void (*)(void)){name},\n" for name in names)
    source = f"#include <cowshm.h>\n#include <cowshm.h>\nvoid (*all[])(void) = {{\n{uses}}};\n"
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
    made = tmp_path / "user.o"
    output(*compiler.split(), *strict, f"-I{INCLUDE}", "-c", "-o", made, "-", input=source)
    assert sorted(output("nm", "--undefined-only", "--format=just-symbols", made).split()) == names
