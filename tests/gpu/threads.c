/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Threads transfer, pin and trim at once, more of them than there are staging slots. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/direct.h"
#include "support/support.h"

#define THREADS 10
#define ROUNDS 24

static cow_region *region;

static void *work(void *arg)
{
	uint64_t seed = (uintptr_t)arg;
	struct cow_gpu_array device = { t_device_alloc(5 * MIB), NULL, COW_UINT8, COW_ON_DEVICE };
	struct cow_gpu_stream stream;

	t_gpu_stream(&stream, 0);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t choice = t_random(&seed) >> 8;
		size_t size = round ? 1 + choice % (600 * KIB) : 5 * MIB;
		cow_buf *sent = t_buffer(region, size, choice & 1 ? COW_PINNED : 0, choice), *back;
		cow_transfer *transfer;
		cow_pin *pin = NULL;

		if (choice & 8 && choice & 1)
			t_map(sent);
		if (choice % 3 == 0)
			OK(cow_pin_gpu(sent, 0, &pin));
		OK(cow_gpu_upload(&stream, &device, sent, 1, 0, NULL));
		cow_pin_release(pin);
		cow_release(sent);
		OK(cow_alloc(region, size, round && choice & 2 ? COW_PINNED : 0, &back));
		if (choice & 16)
			t_map(back);
		OK(cow_gpu_download(&stream, back, &device, 1, &transfer));
		OK(cow_gpu_hold(&(struct cow_gpu_stream){ 0, COW_GPU_ALL_STREAMS }, back, NULL));
		if (choice % 7 == 0) {
			OK(cow_region_trim(region));
			cow_gpu_trim();
		}
		OK(cow_transfer_wait(transfer, choice & 4 ? -1 : 60000));
		CHECK(t_holds(back, choice));
		cow_transfer_release(transfer);
		cow_release(back);
	}
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];

	t_gpu_start();
	region = t_region(GIB);
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, work, (void *)(i + 1)));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	for (int i = 0; i < 30000 && t_stat(region, COW_STAT_BUFFERS); i++)
		usleep(1000);
	OK(cow_region_trim(region));
	t_region_done(region);
	cow_gpu_trim();
	CHECK(!standin || !(standin->registrations | standin->events | standin->host_bytes |
			    standin->pageable_async_copies));
	return 0;
}
