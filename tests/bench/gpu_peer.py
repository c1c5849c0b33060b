# SPDX-License-Identifier: LGPL-2.1-or-later
"""gpu_peer.py DEVICE IMAGES: PyTorch's milliseconds for pageable NHWC to dense NCHW on DEVICE."""

import statistics
import sys
import time

import torch

device, images = torch.device(sys.argv[1]), int(sys.argv[2])
view = torch.ones(images, 224, 224, 3).permute(0, 3, 1, 2)


def median_ms(work):
    samples = []
    for _ in range(13):
        start = time.perf_counter()
        work()
        getattr(torch, device.type).synchronize()
        samples.append((time.perf_counter() - start) * 1e3)
    return statistics.median(samples[2:])


turned_there = median_ms(lambda: view.to(device).contiguous())
turned_here = median_ms(lambda: view.contiguous().to(device))
print(min(turned_there, turned_here))
