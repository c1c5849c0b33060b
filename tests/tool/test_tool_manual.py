# SPDX-License-Identifier: LGPL-2.1-or-later
"""The man pages and the completion keep up with the tool and the headers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

SOURCE = Path(__file__).resolve().parents[2]


def test_the_tools_page_has_every_command_and_option(tool):
    page = (SOURCE / "docs/man/cowshm.1").read_text().replace("\\-", "-")
    sections = {text.split()[0]: text for text in page.split("\n.SS ")[1:]}
    assert list(sections) == re.findall(r"^  (\w+) ", tool("--help"), re.MULTILINE)
    for command, text in sections.items():
        offered = re.findall(r"^ +(?:-., )?(--[\w-]+)", tool(command, "--help"), re.MULTILINE)
        assert re.findall(r"^\.TP\n.*?(--[\w-]+)", text, re.MULTILINE) == offered


def test_every_function_has_a_page_that_groff_takes_without_a_warning(tool):
    if not shutil.which("groff"):
        pytest.skip("groff is not installed")
    folder = next(f for top in (tool.path.parent, SOURCE) if (f := top / "docs/man/man3").exists())
    headers = "".join(path.read_text() for path in SOURCE.glob("include/cowshm/*.h"))
    functions = re.findall(r"^COW_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    assert {path.stem for path in folder.glob("cow_*.3")} == set(functions)
    pages = [*folder.glob("*.3"), SOURCE / "docs/man/cowshm.1"]
    args = ["groff", "-man", "-Tascii", "-P-cbou", "-ww", *pages]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    assert not done.stderr
    text = " ".join(done.stdout.split())
    assert "int cow_import(cow_region *region, const cow_ticket *ticket, cow_buf **out);" in text
    assert "RETURN VALUE 0, -ESTALE if already redeemed" in text


def test_bash_completes_commands_options_regions_and_names(tool):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _cowshm "$1" "${@: -1}" "${@: -2:1}"; printf '%s\\n' "${COMPREPLY[@]}" """
        args = ["bash", "-c", script, SOURCE / "tools/cowshm.bash", tool.path, *words]
        return subprocess.check_output(args, text=True).strip().splitlines()

    save_file({"bias": np.zeros(1), "weight": np.zeros(1)}, "model.safetensors")
    tool.start("put", tool.name, "model.safetensors", "--hold").stdout.readline()
    tool("put", tool.name, "model.safetensors", "--name", "x $(touch made)")
    assert complete("s") == ["stat", "show"]
    assert complete("stat", "--") == ["--json", "--prometheus", "--help"]
    assert complete("ls", "--sort", "s") == ["size", "state"]
    assert complete("top", "-d", "2", tool.name[:-4]) == [tool.name]
    assert complete("map", tool.name, "") == ["model", r"x\ \$\(touch\ made\)"]
    assert complete("show", tool.name, "model/w") == ["model/weight"]
    assert complete("put", tool.name, "mo") == []
    assert not os.path.exists("made")
