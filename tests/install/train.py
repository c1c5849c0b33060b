# SPDX-License-Identifier: LGPL-2.1-or-later
"""A script that does not import cowshm, and says whether `cowshm run` sent its array uncopied."""

import multiprocessing
import sys

assert "numpy" not in sys.modules
import numpy  # noqa: E402


def work(array):
    array[0] = 5
    return array


if __name__ == "__main__":
    array = numpy.ones(32 << 20, "u1")
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        result = pool.apply(work, [array])
    assert array[0] == 1 and result[0] == 5
    print(type(result.base).__name__, sys.modules["cowshm"].stats()["copied"] < 1 << 20)
