/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Beside a graph capture. The stand-in ends the process if a registration goes under a copy. */
#include <pthread.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "gpu/rig.h"

static const struct cow_gpu_stream all = { 0, COW_GPU_ALL_STREAMS };
static CUstream captured;

enum capture {
	ANNOUNCED,
	ON_A_BLOCKING_STREAM,
	UNKNOWN,
	CAPTURES
};

static void begin(enum capture how)
{
	DRIVER(cuStreamCreate, &captured,
	       how == ON_A_BLOCKING_STREAM ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
	if (how == ANNOUNCED)
		cow_gpu_capture_begin();
	DRIVER(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void end(enum capture how)
{
	CUgraph graph;

	EQUAL(TRY_ON(0, cuStreamEndCapture, captured, &graph),
	      how == UNKNOWN ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
	if (how == ANNOUNCED)
		cow_gpu_capture_end();
}

static void *drop(void *buf)
{
	OK(cow_gpu_hold(&all, buf, NULL));
	cow_release(buf);
	return NULL;
}

static void drop_on_another_thread(enum capture how)
{
	cow_buf *buf = t_buffer(region, MIB, COW_PINNED, 1);
	void *device = t_device_alloc(MIB);
	pthread_t thread;
	cow_pin *pin;

	t_map(buf);
	pin = t_pin(buf);
	t_foreign_upload(device, buf);
	begin(how);
	OK(pthread_create(&thread, NULL, drop, buf));
	OK(pthread_join(thread, NULL));
	cow_pin_release(pin);
	usleep(5000);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 1);
	cow_release(t_buffer(region, MIB, COW_PINNED, 2));
	end(how);
	t_await_buffers(0);
	t_arrived(device, MIB, 1);
}

GPU_TEST(capture, hold_for_all_streams_leaves_it_whole_and_ends_after_it)
{
	for (int how = 0; how < CAPTURES; how++)
		drop_on_another_thread(how);
}

GPU_TEST(capture, the_same_on_a_driver_that_can_only_wait_for_a_context)
{
	CHECK(cow_gpu_count() > 0);
	cw_cuda.record_context = NULL;
	for (int how = 0; how < CAPTURES; how++)
		drop_on_another_thread(how);
}

GPU_TEST(capture, no_registration_ends_while_the_device_cannot_be_waited_for)
{
	for (int how = 0; how < CAPTURES; how++) {
		cow_buf *plain = t_buffer(region, MIB, 0, 1), *across;
		cow_buf *pooled = t_buffer(region, MIB, COW_PINNED, 2);
		void *devices[] = { t_device_alloc(MIB), t_upload(pooled, 0, NULL) };
		cow_pin *pin = t_pin(plain), *inside = t_pin(pooled), *refused;

		t_foreign_upload(devices[0], plain);
		begin(how);
		cow_pin_release(pin);
		across = t_buffer(region, 2 * MIB, COW_PINNED, 3);
		FAILS(cow_pin_gpu(across, 0, &refused), EBUSY, "graph capture");
		cow_pin_release(inside);
		OK(cow_region_trim(region));
		CHECK(cow_is_pinned(cow_data(plain), MIB) && cow_is_pinned(cow_data(pooled), MIB));
		end(how);
		EQUAL(cow_is_pinned(cow_data(plain), MIB), how != ANNOUNCED);
		t_arrived(devices[0], MIB, 1);
		t_arrived(devices[1], MIB, 2);
		cow_release(across);
		cow_release(pooled);
		cow_release(plain);
		t_await_buffers(0);
		OK(cow_region_trim(region));
		COUNTED(registrations, 0);
	}
}

GPU_TEST(capture, announcements_nest_and_a_stray_end_is_ignored)
{
	cow_buf *buf = t_buffer(region, MIB, COW_PINNED, 1);
	cow_transfer *transfer;

	cow_gpu_capture_end();
	cow_gpu_capture_begin();
	cow_gpu_capture_begin();
	OK(cow_gpu_hold(&all, buf, &transfer));
	cow_gpu_capture_end();
	FAILS(cow_transfer_wait(transfer, 5), ETIMEDOUT, "not ended");
	cow_gpu_capture_end();
	t_finish(transfer, "");
	cow_release(buf);
}
