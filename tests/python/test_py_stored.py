# SPDX-License-Identifier: LGPL-2.1-or-later
"""Values that the first release stored in a file region still load."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import isolated

import cowshm

COMPAT = Path(__file__).resolve().parent.parent / "compat"


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert got.dtype == wanted.dtype and np.array_equal(got, wanted)
    elif isinstance(wanted, torch.Tensor):
        assert got.dtype == wanted.dtype and torch.equal(got, wanted)
        assert (got.requires_grad, vars(got)) == (wanted.requires_grad, vars(wanted))
    elif isinstance(wanted, torch.nn.Module):
        assert_same(got.state_dict(), wanted.state_dict())
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple | cowshm.SharedList):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, Exception):
        assert got.args == wanted.args
    else:
        assert got == wanted


def check_sample(region):
    sys.path.insert(0, str(COMPAT))
    import python_sample

    wanted = python_sample.values(None)
    assert region.names() == sorted([*wanted, "handles", "queue"])
    got = {name: cowshm.lookup(name, region=region) for name in wanted}
    assert_same(got, wanted)
    got["aliases"][0][5, 0] = got["parameters"][1][0, 0] = got["shared writes"][0][0] = -1
    assert got["aliases"][1][0, 0] == got["aliases"][2][5, -1] == got["parameters"][0][5, 0] == -1
    assert cowshm.lookup("shared writes", region=region)[0][0] == -1
    item = cowshm.Queue("queue", region=region).get_nowait()
    assert_same(item, {"item": np.arange(500) % 7})

    ours = python_sample.handles()
    home, queue, counts = cowshm.lookup("handles", region=region)
    queue.put("hello")
    assert home.name == ours[0].name and ours[1].get() == "hello" and counts.get().pending == 4
    region.check()


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "1.26.1",
    reason="the sample has pickles by NumPy 2, which this NumPy cannot read",
)
@isolated
def test_values_of_every_kind_from_the_first_release_load():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["COWSHM_DIR"] = folder
        subprocess.run(["tar", "-C", folder, "-xzf", COMPAT / "python-v1.tar.gz"], check=True)
        with cowshm.Region(Path(folder, "python-v1"), create=False) as region:
            check_sample(region)
