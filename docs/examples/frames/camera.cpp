/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Publishes frames, up to the number given. Started again, it goes on where it was. */
#include <cowshm.hpp>

#include <cstdio>
#include <thread>

constexpr int64_t height = 480, width = 640, colours = 3;
constexpr std::chrono::milliseconds period(10);

int main(int argc, char **argv)
{
	try {
		uint64_t end = argc > 1 ? std::stoull(argv[1]) : 1000;
		cowshm::region region("studio");
		cowshm::topic frames(region, "frames", 8, COW_PUBLISHER);

		for (uint64_t number = frames.stat().published; number < end; number++) {
			auto frame = cowshm::tensor::for_overwrite(region, COW_UINT8,
								   { height, width, colours });

			frame.write<uint8_t>([&](cowshm::span<uint8_t> pixels) {
				for (size_t i = 0; i < pixels.size(); i++)
					pixels[i] = (i + number) % 128;
			});
			frames.send(std::move(frame), number);
			std::this_thread::sleep_for(period);
		}
	} catch (const std::exception &error) {
		std::fprintf(stderr, "camera: %s\n", error.what());
		return 1;
	}
}
