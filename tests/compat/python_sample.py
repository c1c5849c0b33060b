# SPDX-License-Identifier: LGPL-2.1-or-later
"""Python values of every kind, as a release stores them: python_sample.py ARCHIVE writes a region.

Their pickles name private modules and functions of the package, which must go on resolving. A
released sample is never replaced: a later release's gets another name.
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import cowshm
import cowshm.torch

# Handles pickle as names. Those in the sample are of this region, which the reader sets up.
HOME = "python-sample"


def values(region):
    """What compares equal, by the name that it is published under."""
    matrix = (np.arange(6000) % 7).reshape(60, 100)
    weight = torch.nn.Parameter(torch.from_numpy(matrix).float())
    weight.no_decay = True
    layer = torch.nn.Linear(2, 2)
    torch.nn.init.constant_(layer.weight, 2)
    torch.nn.init.constant_(layer.bias, 3)
    return {
        "dense": matrix,
        "strided": matrix.T[::2],
        "tensor": torch.ones(3, 700, dtype=torch.bfloat16),
        "scalar": "tëxt",
        "containers": collections.OrderedDict(a=[1, (2.5, None)], b={b"x"}, c=np.arange(3)),
        "dtypes": [np.ones(300, dtype) for dtype in ("?", ">i4", "M8[ms]", "U3", "i2,f8", "O")],
        "aliases": [matrix, matrix[5:], matrix[:, ::-1], np.zeros((0, 2))],
        "parameters": [weight, weight.detach()[5:].T, torch.ones(2, requires_grad=True)],
        "module": layer,
        "list": cowshm.SharedList([{"id": 1}, "é", np.arange(4)]),
        "list in a list": cowshm.SharedList([cowshm.SharedList("ab")]),
        "shared writes": [cowshm.share(np.arange(5), region=region, shared_writes=True)],
        "results": [
            cowshm.compare(np.ones(2), np.zeros(2)),
            cowshm.Node(3, 1, True),
            cowshm.Counts(1, 0, cowshm.NodeState.READY, False),
            cowshm.InputState.DEAD,
            cowshm.torch.IncompatibleKeys(["a"], []),
            cowshm.RegionFullError(28, "full"),
            cowshm.ProducerDiedError("died"),
        ],
    }


def handles():
    home = cowshm.Region(HOME)
    queue = cowshm.Queue("queue", region=home)
    return [home, queue, cowshm.PendingCounts([4], "counts", region=home)]


def write(archive):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder, archive.name.removesuffix(".tar.gz"))
        with cowshm.Region(path, limit=16 << 20) as region:
            for name, value in (values(region) | {"handles": handles()}).items():
                cowshm.publish(name, value, region=region)
            with cowshm.Queue("queue", 4, region=region) as queue:
                queue.put({"item": np.arange(500) % 7})
            del value, queue
            region.trim()
        options = ["--sparse", "--hole-detection=raw", "--owner=0", "--group=0", "--numeric-owner"]
        subprocess.run(["tar", *options, "-C", folder, "-czf", archive, path.name], check=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
