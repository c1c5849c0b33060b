/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a transfer holds, and what it does to the buffer. */
#include "mapping/mapping.h"

#include "gpu/rig.h"

#define SIZE (3 * MIB + 100)

static const unsigned kinds[] = { 0, COW_PINNED, COW_SHARED, COW_PINNED | COW_SHARED };

STALL_TEST(lifetime, releasing_straight_after_the_call_does_not_change_what_arrives)
{
	cow_buf *buf = t_buffer(region, SIZE, COW_PINNED, 1);
	cow_transfer *transfer;
	void *device;

	device = t_stalled_upload(buf, 0, &transfer);
	cow_release(buf);
	cow_release(t_buffer(region, SIZE, COW_PINNED, 2));
	FAILS(cow_transfer_wait(transfer, 0), ETIMEDOUT, "not ended");
	FAILS(cow_transfer_wait(transfer, 3), ETIMEDOUT, "3 ms");
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 1);
	t_resume();
	OK(cow_transfer_wait(transfer, 30000));
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	t_finish(transfer, "flat DMA");
	t_arrived(device, SIZE, 1);
}

STALL_TEST(lifetime, writing_straight_after_the_call_does_not_change_what_arrives)
{
	for (unsigned i = 0; i < 4 * 8; i++) {
		bool mapped = i & 4, pinned = i & 8, cloned = i & 16;
		cow_buf *buf = t_buffer(region, SIZE, kinds[i % 4], i),
			*clone = cloned ? t_clone(buf) : NULL;
		char *map = mapped ? t_map(buf) : NULL;
		cow_pin *pin = pinned ? t_pin(buf) : NULL;
		cow_transfer *transfer;
		void *device;

		device = t_stalled_upload(buf, 0, &transfer);
		t_fill(map ?: t_mutable(buf), SIZE, 99);
		t_resume();
		t_finish(transfer, "host to device");
		t_arrived(device, SIZE, i);
		CHECK(t_holds(buf, 99));
		cow_pin_release(pin);
		cow_release(clone);
		cow_release(buf);
	}
}

GPU_TEST(lifetime, pageable_pointer_may_be_overwritten_when_the_call_returns)
{
	const int64_t size = 50 * MIB;
	struct cow_gpu_array to = t_bytes(t_device_alloc(size), COW_ON_DEVICE);
	struct cow_gpu_array from = t_bytes(malloc(size), COW_ON_HOST);

	t_fill(from.data, size, 1);
	OK(cow_gpu_copy(&gpu, &to, &from, &size, 1, 1, NULL));
	t_fill(from.data, size, 2);
	t_arrived(to.data, size, 1);
	CHECK(!standin || standin->host_allocs <= 1 + 8);
	free(from.data);
}

GPU_TEST(lifetime, after_the_wait_a_sole_holder_writes_in_place_again)
{
	cow_buf *buf = t_buffer(region, SIZE, COW_PINNED, 1);
	const void *before = cow_data(buf);
	cow_transfer *transfer;
	void *device = t_upload(buf, 0, &transfer);

	OK(cow_transfer_wait(transfer, -1));
	CHECK(t_mutable(buf) == before);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	cow_transfer_release(transfer);
	t_arrived(device, SIZE, 1);
	cow_release(buf);
}

STALL_TEST(lifetime, unchanging_buffer_without_copy_on_write_goes_with_no_host_copy)
{
	for (int shared = 0; shared < 2; shared++) {
		cow_buf *buf = t_buffer(region, SIZE, COW_PINNED | (shared ? COW_SHARED : 0), 1);
		void *device;

		t_map(buf);
		device = t_stalled_upload(buf, COW_GPU_UNCHANGING, NULL);
		CHECK(!cow_is_lazy(buf));
		cow_release(buf);
		cow_release(t_buffer(region, SIZE, COW_PINNED, 2));
		t_resume();
		t_arrived(device, SIZE, 1);
	}
	COUNTED(bytes_from_allocated, 0);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
}

STALL_TEST(lifetime, buffers_of_forgotten_transfers_come_back_with_no_further_call)
{
	struct cow_gpu_stream other;
	struct cow_gpu_array to = t_bytes(t_device_alloc(SIZE), COW_ON_DEVICE);
	cow_buf *stuck = t_buffer(region, SIZE, COW_PINNED, 1),
		*free = t_buffer(region, SIZE, COW_PINNED, 2);
	cow_transfer *transfer;
	void *device;

	t_gpu_stream(&other, 0);
	device = t_stalled_upload(stuck, 0, &transfer);
	cow_transfer_release(transfer);
	OK(cow_gpu_upload(&other, &to, free, 1, 0, NULL));
	DRIVER(cuStreamDestroy, other.handle);
	cow_release(stuck);
	cow_release(free);
	t_await_buffers(1);
	t_resume();
	t_await_buffers(0);
	t_arrived(device, SIZE, 1);
	t_arrived(to.data, SIZE, 2);
}

STALL_TEST(lifetime, hold_keeps_a_buffer_for_a_copy_that_other_code_queued)
{
	const struct cow_gpu_stream all = { 0, COW_GPU_ALL_STREAMS };

	for (int every = 0; every < 2; every++) {
		cow_buf *buf = t_buffer(region, SIZE, COW_PINNED, 1);
		void *device = t_device_alloc(SIZE), *map = t_map(buf);
		cow_pin *pin = t_pin(buf);
		cow_transfer *transfer;

		t_stall(&gpu);
		DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)device, map, SIZE, gpu.handle);
		OK(cow_gpu_hold(every ? &all : &gpu, buf, &transfer));
		cow_pin_release(pin);
		cow_release(buf);
		cow_release(t_buffer(region, SIZE, COW_PINNED, 2));
		FAILS(cow_transfer_wait(transfer, 2), ETIMEDOUT, "not ended");
		t_resume();
		t_finish(transfer, "");
		EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
		t_arrived(device, SIZE, 1);
	}
}

GPU_TEST(lifetime, download_is_not_seen_by_other_holders)
{
	struct cow_gpu_array from = t_bytes(t_device_filled(SIZE, 2), COW_ON_DEVICE);

	for (unsigned i = 0; i < 8; i++) {
		cow_buf *buf = t_buffer(region, SIZE, i & 1 ? COW_PINNED : 0, 1), *clone;
		cow_pin *pin = i & 4 ? t_pin(buf) : NULL;
		cow_transfer *transfer;

		if (i & 2)
			t_map(buf);
		clone = t_clone(buf);
		OK(cow_gpu_download(&gpu, buf, &from, 1, &transfer));
		t_finish(transfer, i & 1 ? "flat DMA" : "staging");
		CHECK(t_holds(buf, 2) && t_holds(clone, 1));
		cow_pin_release(pin);
		cow_release(clone);
		cow_release(buf);
	}
	t_device_free(from.data);
}

STALL_TEST(lifetime, download_into_a_released_buffer_does_not_reach_the_next_one)
{
	struct cow_gpu_array from = t_bytes(t_device_filled(SIZE, 2), COW_ON_DEVICE);
	cow_buf *buf = t_buffer(region, SIZE, COW_PINNED, 1);

	t_stall(&gpu);
	OK(cow_gpu_download(&gpu, buf, &from, 1, NULL));
	cow_release(buf);
	buf = t_buffer(region, SIZE, COW_PINNED, 3);
	t_resume();
	t_device_free(from.data);
	CHECK(t_holds(buf, 3));
	cow_release(buf);
}

static uint64_t private_bytes(void)
{
	return t_memory("/proc/self/smaps_rollup", "Anonymous");
}

static void check_same(void *device, const char *bytes, size_t size)
{
	char *found = malloc(size);

	t_device_read(found, device, size);
	CHECK(!memcmp(found, bytes, size));
	free(found);
}

GPU_TEST(lifetime, lazy_mapped_clone_goes_through_the_window_and_gets_no_private_page)
{
	const size_t size = 32 * MIB;
	cow_buf *buf = t_buffer(region, size, 0, 1), *clone = t_clone(buf);
	struct cow_gpu_array to = t_bytes(t_device_filled(size, 2), COW_ON_DEVICE);
	cow_transfer *transfer;
	uint64_t before;
	cow_pin *pin;

	t_map(clone);
	before = private_bytes();
	pin = t_pin(clone);
	OK(cow_gpu_upload(&gpu, &to, clone, 1, 0, &transfer));
	t_finish(transfer, "flat DMA");
	CHECK(private_bytes() < before + size / 4);
	COUNTED(bytes_from_registered, size);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	CHECK(!cow_is_pinned(cow_data(clone), size));
	t_arrived(to.data, size, 1);
	cow_pin_release(pin);
	cow_release(clone);
	cow_release(buf);
}

STALL_TEST(lifetime, clean_pages_go_by_dma_and_dirty_ones_through_staging)
{
	const size_t size = 8 * MIB;
	cow_buf *buf = t_buffer(region, size, 0, 1), *clone = t_clone(buf);
	cow_pin *pin = t_pin(buf);
	char *map = t_map(clone), *wanted = malloc(size);
	cow_transfer *transfer;
	void *device;

	for (size_t at = 5; at < size; at += MIB)
		map[at] ^= 1;
	memcpy(wanted, map, size);
	device = t_stalled_upload(clone, 0, &transfer);
	memset(map, 0, size);
	cow_release(t_clone(clone));
	t_resume();
	t_finish(transfer, "in pieces");
	COUNTED(bytes_from_allocated, 8 * 4 * KIB);
	check_same(device, wanted, size);
	t_device_free(device);
	free(wanted);
	cow_pin_release(pin);
	cow_release(clone);
	cow_release(buf);
}

/* Too many runs to map: reading it by pointer would copy them to private pages. */
GPU_TEST(lifetime, snapshot_of_many_runs_is_transposed_and_compared_without_being_mapped)
{
	const struct cow_layout across = { COW_INT64, 2, 8, { 1023, 1024 }, { 2, 2048 } };
	const size_t size = 16 * MIB, dense = 1023 * 1024 * 8;
	const int64_t strides[] = { 1024, 1 };
	cow_buf *buf = t_buffer(region, size, 0, 1), *base = t_clone(buf), *snapshot;
	struct cow_gpu_array to = { t_device_alloc(dense), NULL, COW_INT64, COW_ON_DEVICE };
	char *map = t_map(buf), *wanted = malloc(dense);
	struct cow_comparison result;
	cow_transfer *transfer;

	for (size_t at = 8; at < size; at += 16 * KIB)
		map[at] ^= 1;
	snapshot = t_clone(buf);
	OK(cow_tensor_describe(snapshot, &across));
	OK(cow_gpu_upload(&gpu, &to, snapshot, 1, 0, &transfer));
	t_finish(transfer, "in pieces");
	OK(cow_gpu_compare_tensor(&gpu, &to, snapshot, 0, 0, &result));
	EQUAL(result.failures, 0);
	CHECK(!snapshot->proxy->layers->shown);
	OK(cow_copy_strided(wanted, strides, map + 8, across.strides, across.shape, 2, 8));
	check_same(to.data, wanted, dense);
	t_device_free(to.data);
	free(wanted);
	cow_release(snapshot);
	cow_release(base);
	cow_release(buf);
}

GPU_TEST(lifetime, borrowed_and_small_mapped_buffers_are_staged)
{
	char bytes[1000];
	cow_buf *bufs[2] = { t_buffer(region, sizeof(bytes), 0, 1) };

	t_map(bufs[0]);
	t_fill(bytes, sizeof(bytes), 1);
	OK(cow_wrap(region, bytes, sizeof(bytes), NULL, NULL, &bufs[1]));
	for (int i = 0; i < 2; i++) {
		cow_transfer *transfer;
		void *device = t_upload(bufs[i], 0, &transfer);

		t_fill(t_mutable(bufs[i]), sizeof(bytes), 2);
		cow_release(bufs[i]);
		t_finish(transfer, "staging");
		t_arrived(device, sizeof(bytes), 1);
	}
}

STALL_TEST(lifetime, forked_child_inherits_no_transfer_and_never_calls_the_driver)
{
	cow_buf *buf = t_buffer(region, SIZE, COW_PINNED, 1),
		*kept = t_buffer(region, SIZE, COW_PINNED, 2);
	struct cow_gpu_array to = t_bytes(t_device_alloc(SIZE), COW_ON_DEVICE);
	cow_pin *pin = t_pin(kept), *other;
	int *step = t_shared(sizeof(int));
	cow_transfer *transfer;
	pid_t child;

	t_stall(&gpu);
	OK(cow_gpu_upload(&gpu, &to, buf, 1, 0, &transfer));
	cow_release(buf);
	IN_CHILD (child) {
		CHECK(t_holds(kept, 2) && !cow_is_pinned(cow_data(kept), 1));
		FAILS(cow_gpu_count(), ENODEV, "forked");
		FAILS(cow_gpu_upload(&gpu, &to, kept, 1, 0, NULL), ENODEV, "forked");
		FAILS(cow_pin_gpu(kept, 0, &other), ENODEV, "forked");
		FAILS(cow_transfer_wait(transfer, -1), ENODEV, "forked");
		cow_transfer_release(transfer);
		cow_pin_release(pin);
		cow_gpu_trim();
		OK(cow_region_trim(region));
		t_post(step);
		t_await(step, 2);
	}
	t_await(step, 1);
	t_resume();
	t_finish(transfer, "flat DMA");
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 1);
	t_post(step);
	t_join(child);
	CHECK(cow_is_pinned(cow_data(kept), SIZE));
	t_arrived(to.data, SIZE, 1);
	cow_pin_release(pin);
	cow_release(kept);
}
