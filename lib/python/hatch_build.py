# SPDX-License-Identifier: LGPL-2.1-or-later
"""Builds the C parts of a wheel, with the project's own configure and make.

COWSHM_BUILDDIR names a configured build folder to use instead of a fresh one.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What libcowshm needs beyond the C library.
CARRIED = r"(lib(?:urcu[\w-]*|jansson)\.so\.\d+) => (/.*) \("
# What only the tool links, which is not in the wheel. With flags given, configure does not look.
TOOL_ONLY = ("SMARTCOLS", "NCURSES")


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def configure(self, scratch: Path) -> Path:
        source = scratch / "source"
        shutil.copytree(self.root, source, ignore=self.not_source)
        subprocess.run(["autoreconf", "-fi"], cwd=source, check=True)
        subprocess.run(
            [
                "./configure",
                "--quiet",
                "--disable-static",
                "--disable-dependency-tracking",
                f"--with-python={sys.executable}",
                *(f"{name}_{kind}= " for name in TOOL_ONLY for kind in ("CFLAGS", "LIBS")),
            ],
            cwd=source,
            check=True,
        )
        return source

    def not_source(self, folder: str, names: list[str]) -> list[str]:
        if folder != self.root:
            return [name for name in names if name.endswith((".o", ".lo", ".la", ".libs"))]
        wanted = ("configure.ac", "Makefile.am", "include", "lib", "m4", "tests", "tools", "docs")
        return [name for name in names if name not in wanted]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("no editable install: run make, and put python/ on PYTHONPATH")
        self.scratch = tempfile.TemporaryDirectory()
        scratch = Path(self.scratch.name)
        build = Path(os.environ.get("COWSHM_BUILDDIR") or self.configure(scratch))
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(["make", "-s", f"-j{jobs}", "-C", build, "python-package"], check=True)

        package = build / "python" / "cowshm"
        files = {name: package / name for name in ("_core.abi3.so", "libcowshm.so.0")}
        needed = subprocess.check_output(["ldd", package / "libcowshm.so.0"], text=True)
        files |= {name: Path(path) for name, path in re.findall(CARRIED, needed)}
        for name, path in files.items():
            subprocess.run(["strip", "--strip-debug", "-o", scratch / name, path], check=True)
            build_data["force_include"][str(scratch / name)] = f"cowshm/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{re.sub(r'[-.]', '_', sysconfig.get_platform())}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
