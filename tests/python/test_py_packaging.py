# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installing with pip, and what only an installed package can do."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from processes import run_python

import cowshm

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(cowshm.__file__).parents[2]

LIBRARIES = """
import cowshm
cowshm.publish("x", cowshm.zeros(100_000))
assert not cowshm.lookup("x").any()
paths = {line.split()[-1] for line in open("/proc/self/maps")}
print(*sorted(path for path in paths if "libcowshm.so" in path or "liburcu-bp" in path))
"""

QUICK = {"CFLAGS": "-O0", "NVCCFLAGS": "-arch=sm_90"}
from_source = pytest.mark.skipif(
    not os.environ.get("COWSHM_TEST_FROM_SOURCE"),
    reason="it compiles the whole library again: set COWSHM_TEST_FROM_SOURCE=1",
)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*args, **environment):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    call(sys.executable, "-m", "pip", "-q", *args, env=clean | environment)


def install(requirement, folder, **environment):
    """A fresh environment with the package, and this one's NumPy. Gives its interpreter."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    pip("--python", python, "install", "--no-deps", requirement, **environment)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(sysconfig.get_path("purelib"))
    return python


def check_self_contained(python):
    paths = run_python(LIBRARIES, python=python, env={"PYTHONPATH": ""}).split()
    assert len(paths) == 2 and all(path.startswith(str(python.parents[1])) for path in paths)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "-w", folder, SOURCE, COWSHM_BUILDDIR=str(BUILD))
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("venv"))


def test_the_wheel_is_typed_abi3_and_needs_no_installed_library(wheel, python):
    assert wheel.name.startswith(f"cowshm-{cowshm.__version__}-cp311-abi3-linux_")
    built = {str(path.relative_to(BUILD / "python")) for path in (BUILD / "python").rglob("*.*")}
    wanted = {name for name in built if "__pycache__" not in name and ".dirstamp" not in name}
    assert "cowshm/py.typed" in wanted and wanted <= set(zipfile.ZipFile(wheel).namelist())
    check_self_contained(python)


def test_a_library_that_is_loaded_already_is_the_one_used(python):
    library = (BUILD / ".libs" / "libcowshm.so").resolve()
    env = {"PYTHONPATH": "", "LD_PRELOAD": str(library)}
    paths = run_python(LIBRARIES, python=python, env=env).split()
    assert [path for path in paths if "libcowshm" in path] == [str(library)]


UNCHANGED_SCRIPT = """
import sys
assert "numpy" not in sys.modules
import multiprocessing, numpy

def work(array):
    array[0] = 5
    return array

if __name__ == "__main__":
    array = numpy.ones(32 << 20, "u1")
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        result = pool.apply(work, [array])
    assert array[0] == 1 and result[0] == 5
    print(type(result.base).__name__, sys.modules["cowshm"].stats()["copied"] < 1 << 20)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_cowshm_run_sends_an_unchanged_scripts_arrays_with_no_copy(python, tmp_path, method):
    (tmp_path / "train.py").write_text(UNCHANGED_SCRIPT)
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "COWSHM_REGION")}
    output = call(BUILD / "cowshm", "run", "--", python, tmp_path / "train.py", method, env=env)
    assert output == "Buffer True\n"


def test_without_cowshm_run_the_package_stays_out_of_a_program(python):
    code = "import numpy, sys; print([name for name in sys.modules if 'cowshm' in name])"
    assert run_python(code, python=python, env={"PYTHONPATH": ""}) == "[]\n"


@from_source
def test_an_sdist_installs(tmp_path):
    pip("install", "--target", tmp_path / "tools", "hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path]
    call(*build, cwd=SOURCE, env=os.environ | {"PYTHONPATH": str(tmp_path / "tools")})
    (sdist,) = tmp_path.glob("cowshm-*.tar.gz")
    check_self_contained(install(sdist, tmp_path / "venv", **QUICK))


@from_source
def test_a_git_url_installs(tmp_path):
    copy = tmp_path / "repository"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns(".git", "build*", ".*cache"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "-A"], ["commit", "-m", "Everything"]):
        call(*git, *command)
    check_self_contained(install(f"git+{copy.as_uri()}", tmp_path / "venv", **QUICK))
