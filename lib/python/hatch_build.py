# SPDX-License-Identifier: LGPL-2.1-or-later
"""Builds the C parts of a wheel, with the project's own configure and make.

They go side by side into the package, with the libraries that they need and those libraries'
notices. COWSHM_BUILDDIR names a configured build folder to use instead of a fresh one.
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

# What manylinux leaves to the machine. A process must not have two C libraries or unwinders.
OF_THE_MACHINE = re.compile(r"(ld-.*|ld64|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so")


def output(*command: str | Path, **variables: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def needed(binaries: dict[str, Path], folder: Path) -> dict[str, Path]:
    """What the binaries load, directly or not, and a machine may lack. Ours are in `folder`."""
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    listing = output("ldd", *binaries.values(), LD_LIBRARY_PATH=search, LD_PRELOAD="", LC_ALL="C")
    if missing := re.findall(r"(\S+) => not found", listing):
        raise RuntimeError(f"cannot find {missing[0]}: put its folder in LD_LIBRARY_PATH")
    return {
        name: Path(path)
        for name, path in re.findall(r"\t([^\s/]+) => (.*) \(0x", listing)
        if name not in binaries and not OF_THE_MACHINE.match(name)
    }


def notice(library: Path) -> str | None:
    """Where a library's source is, and its licences in full, if it is from a Debian package."""
    if not shutil.which("dpkg-query"):
        return None
    # The database may have it under /lib or /usr/lib.
    pattern = f"*/{library.resolve().parent.name}/{library.resolve().name}"
    owner = subprocess.run(["dpkg-query", "-S", pattern], text=True, capture_output=True)
    if owner.returncode:
        return None
    fields = "${Package} ${source:Package} ${source:Version}"
    package, source, version = output(
        "dpkg-query", "-Wf", fields, owner.stdout.partition(": ")[0]
    ).split()
    terms = Path("/usr/share/doc", package, "copyright")
    if not terms.exists():
        return None
    text = terms.read_text("utf-8")
    cited = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text)))
    head = (
        f"This wheel carries {library.name} from the package {package}, under another name.\n"
        f"Its source: apt-get source {source}={version}\n"
    )
    full = (f"{path}:\n\n{Path(path).read_text('utf-8')}" for path in cited if Path(path).exists())
    return "\n".join([head, text, *full])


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
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            raise RuntimeError("cowshm needs a CPython with the GIL: this one is free-threaded")
        self.scratch = tempfile.TemporaryDirectory()
        scratch = Path(self.scratch.name)
        build = Path(os.environ.get("COWSHM_BUILDDIR") or self.configure(scratch)).resolve()
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(["make", "-s", f"-j{jobs}", "-C", build, "python-package"], check=True)

        libs = build / ".libs"
        ours = [libs / "cowshm", libs / "libcowshm.so.0", *libs.glob("libcowshm-*.so")]
        binaries = {path.name: path for path in [*ours, build / "python/cowshm/_core.abi3.so"]}
        carried = needed(binaries, libs)
        # Under the preload these are in every program, which must still get its own by the usual
        # names. libcowshm keeps its name, so that a process never loads a second one.
        renamed = {name: name.replace(".so", "-cowshm.so", 1) for name in carried}
        for name, path in (binaries | carried).items():
            copy = scratch / renamed.get(name, name)
            output("strip", "--strip-debug", "-o", copy, path)
            if name in renamed:
                output("patchelf", "--set-soname", copy.name, copy)
            for other in renamed.keys() & output("patchelf", "--print-needed", copy).split():
                output("patchelf", "--replace-needed", other, renamed[other], copy)
            # Removing it first wipes the build folder's name. DT_RPATH goes before LD_LIBRARY_PATH.
            output("patchelf", "--remove-rpath", copy)
            output("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", copy)
            build_data["force_include"][str(copy)] = f"cowshm/{copy.name}"

        for name, path in carried.items():
            if text := notice(path):
                file = scratch / f"{renamed[name]}.txt"
                file.write_text(text, "utf-8")
                build_data["force_include"][str(file)] = f"cowshm/licenses/{file.name}"
            else:
                self.app.display_warning(f"no licence found for {path}: keep this wheel private")

        build_data["pure_python"] = False
        # Python's headers serve their own version and later ones, whatever Py_LIMITED_API says.
        platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
        build_data["tag"] = f"cp3{sys.version_info.minor}-abi3-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
