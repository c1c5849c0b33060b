# SPDX-License-Identifier: LGPL-2.1-or-later
"""Draws a box on the latest frame, and keeps that in the file given, as a PPM picture."""

import asyncio
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt

import cowshm


def show(frame: npt.NDArray[np.uint8], path: Path) -> None:
    height, width, _ = frame.shape
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(b"P6 %d %d 255\n" % (width, height) + frame.tobytes())
    draft.replace(path)


async def main(path: Path) -> None:
    with (
        cowshm.Topic("frames", 8, region="studio") as topic,
        topic.subscribe(depth=1, drop=True) as frames,
    ):
        print("viewer: ready", file=sys.stderr)
        while True:
            try:
                async for frame in frames:
                    frame[100:200, 100:200] = 255  # copies these rows; the recorder sees none of it
                    await asyncio.to_thread(show, frame, path)
                return
            except cowshm.ProducerDiedError:
                print("viewer: the camera died", file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
