# SPDX-License-Identifier: LGPL-2.1-or-later
"""With torch on a real GPU. As a script, this needs only NumPy, torch and the package."""

import threading
import time
import unittest

import torch

import cowshm
import cowshm.torch


@unittest.skipUnless(torch.cuda.is_available(), "torch finds no GPU")
class OnAGpu(unittest.TestCase):
    def test_to_device_permutes_converts_and_scales(self):
        images = torch.randint(0, 256, (16, 224, 224, 3), dtype=torch.uint8)
        wanted = (images.permute(0, 3, 1, 2).float() * (1 / 255)).half()
        for source in (images, cowshm.share(images), cowshm.share(images, pinned=True)):
            batch = {"x": source.permute(0, 3, 1, 2)}
            got = cowshm.torch.to_device(batch, dtype=torch.float16, scale=1 / 255)["x"]
            self.assertTrue(got.is_cuda and got.is_contiguous())
            self.assertTrue(torch.equal(got.cpu(), wanted))
            self.assertTrue(cowshm.compare(got, wanted))

    def test_a_pinned_batch_dropped_during_its_transfer_is_not_reused(self):
        data = torch.arange(32.0).repeat_interleave(1 << 20).view(32, -1)
        loader = cowshm.torch.DataLoader(data, 1, num_workers=2, pin_memory=True)
        side, arrived, copied = torch.cuda.Stream(), [], cowshm.stats()["copied"]
        for batch in loader:
            self.assertTrue(batch.is_pinned() and cowshm.is_pinned(batch))
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
                arrived.append(batch.to("cuda", non_blocking=True))
            del batch
        side.synchronize()
        self.assertTrue(torch.equal(torch.cat(arrived).cpu(), data))
        self.assertEqual(cowshm.stats()["copied"], copied)

    def test_a_blocking_copy_has_ended_on_return(self):
        for source in (torch.ones(1 << 20), cowshm.share(torch.ones(1 << 20), pinned=True)):
            torch.cuda._sleep(500_000_000)
            cowshm.torch.to_device(source)
            self.assertTrue(torch.cuda.current_stream().query())

    def test_a_drop_during_a_graph_capture_leaves_the_capture_whole(self):
        counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        batch = cowshm.empty(1 << 20, torch.float32, pinned=True)
        self.assertTrue(batch.is_pinned())
        dropper = threading.Thread(target=[cowshm.empty(1 << 20, pinned=True)].clear)
        with torch.cuda.graph(graph):
            del batch
            dropper.start()
            dropper.join()
            counter += 1
        graph.replay()
        self.assertEqual(counter.item(), 1)


def benchmark():
    def seconds(move):
        torch.cuda.synchronize()
        start = time.perf_counter()
        move()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    plain = torch.rand(256, 224, 224, 3).permute(0, 3, 1, 2)
    pinned = cowshm.pin(cowshm.share(plain, pinned=True))
    ways = {
        "torch, pageable": lambda: plain.to("cuda").contiguous(),
        "to_device, pageable": lambda: cowshm.torch.to_device(plain),
        "to_device, pinned": lambda: cowshm.torch.to_device(pinned),
    }
    rounds = [[seconds(move) for move in ways.values()] for _ in range(9)]
    for name, median in zip(ways, torch.tensor(rounds).median(0).values, strict=True):
        print(f"147 MiB permuted upload, {name}: {plain.nbytes / median / 1e9:.1f} GB/s")


if __name__ == "__main__":
    if torch.cuda.is_available():
        benchmark()
    unittest.main()
