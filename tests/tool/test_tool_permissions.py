# SPDX-License-Identifier: LGPL-2.1-or-later
"""Which files get may replace, with cp as the judge."""

import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

# Root is subject to permissions once it has no capabilities.
AS_USER = [] if os.geteuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
OLD = b"precious " * 100
NOBODY = 65534
ACL = "system.posix_acl_access"


@pytest.fixture
def get(tool):
    np.save("a.npy", np.arange(9))
    save_file({name: np.arange(9) for name in "xyz"}, "model.safetensors")
    tool("put", tool.region, "a.npy")
    tool("put", tool.region, "model.safetensors")
    os.mkdir("scratch")
    os.mkdir("out")

    def run(name, *options, wrapper=AS_USER):
        args = [*wrapper, tool.path, "get", tool.region, name, "-o", *options]
        env = os.environ | {"TMPDIR": "scratch"}
        done = subprocess.run(args, capture_output=True, text=True, env=env, check=False)
        assert not os.listdir("scratch")
        return done

    yield run
    os.chmod("out", 0o755)


def state_of(folder):
    return {
        path.name: (path.lstat().st_mode, path.lstat().st_uid, path.exists() and path.read_bytes())
        for path in Path(folder).iterdir()
    }


@pytest.mark.parametrize("folder_mode", [0o755, 0o555], ids=oct)
@pytest.mark.parametrize("mode", [None, 0o444, 0o000, 0o640, 0o755], ids=str)
@pytest.mark.parametrize("target", ["file", "link"])
def test_get_does_to_a_file_what_cp_does(get, target, mode, folder_mode):
    os.mkdir("judge")
    for folder in "out", "judge":
        os.symlink("file", f"{folder}/link")
        if mode is not None:
            Path(folder, "file").write_bytes(OLD)
            os.chmod(f"{folder}/file", mode)
        os.chmod(folder, folder_mode)
    # By POSIX, and like numpy.save, cp writes through a link to nothing.
    cp = [*AS_USER, "env", "POSIXLY_CORRECT=1", "cp", "a.npy", f"judge/{target}"]
    done = get("a", f"out/{target}")
    assert done.returncode == subprocess.run(cp, capture_output=True, check=False).returncode
    assert ("write-protected" in done.stderr) == (mode in (0o444, 0o000))
    if mode == 0:
        os.chmod("out/file", 0o400)
        os.chmod("judge/file", 0o400)
    assert state_of("out") == state_of("judge")


@pytest.mark.parametrize("protected", ["m.json", "m-00003-of-00003.safetensors"])
def test_one_protected_file_of_a_sharded_save_keeps_them_all(get, protected):
    assert get("model", "out/m.json", "--shard-size", "1").returncode == 0
    for path in Path("out").iterdir():
        path.write_bytes(OLD)
    os.chmod(f"out/{protected}", 0o444)
    before = state_of("out")
    done = get("model", "out/m.json", "--shard-size", "1")
    assert f"{protected}: it is write-protected" in done.stderr
    assert (done.returncode, state_of("out")) == (1, before)


def test_a_save_that_fails_in_a_read_only_folder_keeps_the_file(get):
    Path("out/file").write_bytes(OLD)
    os.chmod("out", 0o555)
    done = get("a", "out/file", wrapper=[*AS_USER, "prlimit", "--fsize=150"])
    assert "File too large" in done.stderr
    assert Path("out/file").read_bytes() == OLD


@pytest.mark.skipif(os.geteuid(), reason="only root can make another user's file")
@pytest.mark.parametrize(("wrapper", "folder_mode"), [([], 0o755), (AS_USER, 0o1777)])
def test_another_users_file_stays_theirs(get, wrapper, folder_mode):
    Path("out/file").write_bytes(OLD)
    for path, mode in ("out/file", 0o666), ("out", folder_mode):
        os.chown(path, NOBODY, NOBODY)
        os.chmod(path, mode)
    assert get("a", "out/file", wrapper=wrapper).returncode == 0
    assert state_of("out") == {"file": (0o100666, NOBODY, Path("a.npy").read_bytes())}


def test_an_access_control_list_is_kept(get):
    entries = [(1, 6, -1), (2, 6, NOBODY), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("out/file").write_bytes(OLD)
    try:
        os.setxattr("out/file", ACL, acl)
    except OSError as error:
        pytest.skip(f"this file system takes no ACL: {error}")
    assert get("a", "out/file").returncode == 0
    assert os.getxattr("out/file", ACL) == acl
