# SPDX-License-Identifier: LGPL-2.1-or-later
"""docs/examples/frames: a C++ camera, a C recorder and an asyncio viewer."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

VIEWER = Path(__file__).resolve().parent.parent.parent / "docs/examples/frames/viewer.py"
PROGRAMS = Path(os.environ.get("builddir", "build")).resolve() / "docs/examples/frames"
SHAPE, FRAMES, DEPTH = (480, 640, 3), 20, 8


def frame(number):
    return ((np.arange(np.prod(SHAPE)) + number) % 128).astype(np.uint8).reshape(SHAPE)


def drawn(number):
    pixels = frame(number)
    pixels[100:200, 100:200] = 255
    return b"P6 640 480 255\n" + pixels.tobytes()


@pytest.mark.skipif(not (PROGRAMS / "camera").exists(), reason="`make check` builds the example")
def test_the_recording_is_whole_and_clean_though_the_camera_is_killed(tmp_path):
    camera, recorder = PROGRAMS / "camera", PROGRAMS / "recorder"
    picture = tmp_path / "latest.ppm"
    environment = os.environ | {"COWSHM_DIR": str(tmp_path)}

    def start(*command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = running.enter_context(subprocess.Popen(command, env=environment, **pipes))
        running.callback(process.kill)
        return process

    def expect_recorded(numbers):
        for number in numbers:
            expected = frame(number).tobytes()
            same = recording.stdout.read(len(expected)) == expected
            assert same, f"frame {number} differs"

    with contextlib.ExitStack() as running:
        recording, viewing = start(recorder), start(sys.executable, VIEWER, picture)
        assert recording.stderr.readline() == b"recorder: ready\n"
        assert viewing.stderr.readline() == b"viewer: ready\n"

        # Nobody reads the recording, so the viewer draws on frames that are yet to be recorded.
        first, last, deadline = start(camera, str(FRAMES)), drawn(DEPTH), time.monotonic() + 60
        while not picture.exists() or picture.read_bytes() != last:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        first.kill()
        first.wait()
        assert viewing.stderr.readline() == b"viewer: the camera died\n"
        expect_recorded(range(DEPTH + 1))
        assert recording.stderr.readline() == b"recorder: the camera died\n"

        second = start(camera, str(FRAMES))
        expect_recorded(range(DEPTH + 1, FRAMES))
        for process in second, recording, viewing:
            assert process.communicate(timeout=60) == (b"", b"") and process.returncode == 0
    assert picture.read_bytes() == drawn(FRAMES - 1)
