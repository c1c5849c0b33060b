# SPDX-License-Identifier: LGPL-2.1-or-later
"""The `cowshm` command of a wheel: Python replaces itself with the tool, which is in the package.

This is outside the package, because importing that loads NumPy and opens a region.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would double the time that this takes
import os
import sys


def main() -> None:
    tool = os.path.join(os.path.dirname(__file__), "cowshm", "cowshm")
    # `cowshm run` hands its program what it finds, so undo Python's start-up: that ignores two
    # signals, and may set LC_CTYPE.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
        environment = {name: value for name, _, value in entries if name}
        os.execve(tool, ["cowshm", *sys.argv[1:]], environment)
    except OSError as error:
        sys.exit(f"cowshm: {error.filename}: {error.strerror}")
