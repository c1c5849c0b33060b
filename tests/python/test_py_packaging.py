# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installing with pip, and what only an installed package can do.

The wheel is made from the build folder, unless COWSHM_TEST_WHEEL names one.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import cowshm

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(cowshm.__file__).parents[2]

LIBRARIES = """
import cowshm
cowshm.publish("x", cowshm.zeros(100_000))
assert not cowshm.lookup("x").any()
paths = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
print(*(path for path in paths if "libcowshm.so" in path), sep="\\n")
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
    """A fresh environment with the package, and this one's NumPy."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    pip("--python", folder / "bin/python", "install", "--no-deps", requirement, **environment)
    (package(folder).parent / "outer.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def package(venv):
    return venv / f"lib/python3.{sys.version_info.minor}/site-packages/cowshm"


def inside(venv, *command, env=(), **options):
    """Run a command with nothing in its environment but a PATH of the venv alone."""
    return call(*command, env={"PATH": str(venv / "bin")} | dict(env), **options)


def train(venv, method="fork"):
    return inside(venv, "cowshm", "run", "python", SOURCE / "tests/install/train.py", method)


def files(venv):
    paths = (str(path.relative_to(venv)) for path in venv.rglob("*"))
    return {path for path in paths if not re.search("__pycache__|dist-info", path)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if given := os.environ.get("COWSHM_TEST_WHEEL"):
        return Path(given)
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "-w", folder, SOURCE, COWSHM_BUILDDIR=str(BUILD))
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("venv"))


def test_the_wheel_is_abi3_and_has_every_module(wheel):
    assert re.match(rf"cowshm-{cowshm.__version__}-cp3\d+-abi3-", wheel.name)
    folder = SOURCE / "lib/python"
    sources = [*folder.glob("cowshm/**/*.py*"), *folder.glob("_*.py"), folder / "cowshm/py.typed"]
    wanted = {str(path.relative_to(folder)) for path in sources if path.suffix != ".pyc"}
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


def test_every_binary_needs_only_the_wheel_and_what_manylinux_promises(venv):
    binaries = [package(venv) / "cowshm", *package(venv).glob("*.so*")]
    found = re.findall(r"(\S+) => (.*?)(?: \(0x.*)?$", call("ldd", *binaries), re.M)
    outside = {name for name, path in found if not path.startswith(str(venv))}
    assert "libc.so.6" in outside
    assert outside <= {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "libz.so.1"}


@pytest.mark.skipif(
    platform.libc_ver()[1] > "2.37", reason="a build on glibc 2.38 or later needs that glibc"
)
def test_auditwheel_finds_it_fit_for_the_oldest_glibc_that_the_preload_allows(wheel):
    said = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert 'consistent with the following platform tag: "manylinux_2_34_' in said


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="only Debian's licences are found")
def test_each_carried_library_has_its_licence_and_says_where_its_source_is(venv):
    notices = {
        path.name.partition("-")[0]: (path.parent / f"licenses/{path.name}.txt").read_text()
        for path in package(venv).glob("*-cowshm.so*")
    }
    assert all("apt-get source " in text and "Copyright" in text for text in notices.values())
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices["liburcu"]
    assert "Permission is hereby granted" in notices["libjansson"]


def test_the_package_loads_its_own_library_unless_one_is_loaded_already(venv, tmp_path):
    own = package(venv) / "libcowshm.so.0"
    other = shutil.copytree(package(venv), tmp_path / "other") / own.name
    assert inside(venv, "python", "-c", LIBRARIES) == f"{own}\n"
    assert inside(venv, "python", "-c", LIBRARIES, env={"LD_PRELOAD": str(other)}) == f"{other}\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_cowshm_run_sends_an_unchanged_scripts_arrays_with_no_copy(venv, method):
    assert train(venv, method) == "Buffer True\n"


def test_the_wheel_has_the_preload_that_merges(venv, region):
    run = "cowshm", "run", "--merge", "--region", region.name
    maps = inside(venv, *run, shutil.which("cat"), "/proc/self/maps")
    assert str(package(venv) / "libcowshm-merge.so") in maps


def test_cowshm_run_works_from_a_folder_with_a_space(wheel, tmp_path):
    assert train(install(wheel, tmp_path / "my project")) == "Buffer True\n"


@pytest.mark.parametrize("command", ["cowshm", "python -m cowshm", "python -Imcowshm"])
def test_the_command_is_the_tool_and_hands_on_what_it_was_given(venv, command):
    def seen(*tool):
        arguments = "run", "--region", "same", shutil.which("cat"), "/proc/self/status"
        said = inside(venv, *tool, *arguments, "/proc/self/environ")
        return re.findall("Sig(?:Ign|Blk).*", said), sorted(said.rpartition("\n")[2].split("\0"))

    assert seen(*command.split()) == seen(package(venv) / "cowshm")
    failed = subprocess.run(
        [*command.split(), "run", "/bin/sh", "-c", "exit 7"], env={"PATH": str(venv / "bin")}
    )
    assert failed.returncode == 7


def test_python_m_cowshm_opens_no_region(venv, tmp_path):
    env = {"COWSHM_REGION": str(tmp_path / "region")}
    assert cowshm.__version__ in inside(venv, "python", "-m", "cowshm", "--version", env=env)
    assert not any(tmp_path.iterdir())


def test_without_cowshm_run_the_package_stays_out_of_a_program(venv):
    code = "import numpy, sys; print([name for name in sys.modules if 'cowshm' in name])"
    assert inside(venv, "python", "-c", code) == "[]\n"


@from_source
def test_an_sdist_gives_the_same(venv, tmp_path):
    pip("install", "--target", tmp_path / "tools", "hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path]
    call(*build, cwd=SOURCE, env=os.environ | {"PYTHONPATH": str(tmp_path / "tools")})
    (sdist,) = tmp_path.glob("cowshm-*.tar.gz")
    other = install(sdist, tmp_path / "venv", **QUICK)
    assert files(other) == files(venv) and train(other) == "Buffer True\n"


@from_source
def test_a_git_url_gives_the_same(venv, tmp_path):
    copy = tmp_path / "repository"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns(".git", "build*", ".*cache"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "-A"], ["commit", "-m", "Everything"]):
        call(*git, *command)
    other = install(f"git+{copy.as_uri()}", tmp_path / "venv", **QUICK)
    assert files(other) == files(venv) and train(other) == "Buffer True\n"
