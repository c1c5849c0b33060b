/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gpu/rig.h"

#include <stdio.h>
#include <unistd.h>

#include "gpu/driver.h"

#define STALL_SECONDS 20

cow_region *region;
volatile sig_atomic_t t_stall_overran;

static uint32_t *resumed;

/*
 * A real driver may wait for all streams when it first loads a kernel, so do that before a stall.
 */
static void load_kernels(void)
{
	const int64_t shape[] = { 32, 32 }, across[] = { 1, 32 };
	char *device = t_device_alloc(2 * KIB);
	struct cow_gpu_array to = t_bytes(device, COW_ON_DEVICE);
	struct cow_gpu_array from = { device + KIB, across, COW_UINT8, COW_ON_DEVICE };

	OK(cow_gpu_copy(&gpu, &to, &from, shape, 2, 1, NULL));
	t_device_free(device);
}

void t_rig_start(void)
{
	setenv("CUDA_MODULE_LOADING", "EAGER", 1);
	t_gpu_start();
	region = t_region(4 * GIB);
	resumed = t_locked_alloc(sizeof(*resumed));
	*resumed = 0;
	if (!standin)
		load_kernels();
}

void t_await_buffers(uint64_t count)
{
	for (int i = 0; i < 30000 && t_stat(region, COW_STAT_BUFFERS) != count; i++)
		usleep(1000);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), count);
}

void t_rig_done(void)
{
	CUcontext context;

	CHECK(!t_stall_overran);
	COUNTED(taken_behind_stall, 0);
	OK(BARE(cuCtxGetCurrent)(&context));
	CHECK(!context);
	TRY_ON(0, cuStreamSynchronize, gpu.handle);
	t_await_buffers(0);
	t_region_done(region);
	cow_gpu_trim();
	TRY_ON(0, cuMemFreeHost, resumed);
	COUNTED(registrations, 0);
	COUNTED(host_bytes, 0);
	COUNTED(pool_bytes, 0);
	COUNTED(events, 0);
	COUNTED(pageable_async_copies, 0);
}

void t_warm(void)
{
	struct cw_staging *slots[CW_SMALL_SLOTS + 2];
	struct cw_visit visit;
	cow_buf *buf;

	OK(cow_alloc(region, 24 * MIB, COW_PINNED, &buf));
	cow_pin_release(t_pin(buf));
	t_map(buf);
	cow_pin_release(t_pin(buf));
	cow_release(buf);
	OK(cw_visit_stream(&visit, &gpu));
	for (size_t i = 0; i < CW_COUNT(slots); i++)
		OK(cw_staging_take(&visit, i < CW_SMALL_SLOTS ? 1 : CW_SLOT_SIZE, true, &slots[i]));
	for (size_t i = 0; i < CW_COUNT(slots); i++)
		cw_staging_give(&visit, slots[i]);
	cw_visit_end(&visit);
}

static void give_up_stall(int signal)
{
	static const char reason[] = "watchdog: a call waited for the stalled stream\n";

	(void)signal;
	t_stall_overran = 1;
	(void)!write(STDERR_FILENO, reason, sizeof(reason) - 1);
	__atomic_add_fetch(resumed, 1, __ATOMIC_SEQ_CST);
}

void t_stall(const struct cow_gpu_stream *stream)
{
	signal(SIGALRM, give_up_stall);
	alarm(STALL_SECONDS);
	OK(TRY_ON(stream->device, cuStreamWaitValue32, stream->handle, (CUdeviceptr)resumed,
		  *resumed + 1, CU_STREAM_WAIT_VALUE_GEQ));
}

void t_resume(void)
{
	alarm(0);
	__atomic_add_fetch(resumed, 1, __ATOMIC_SEQ_CST);
}

static void *upload(cow_buf *buf, unsigned flags, bool stall, cow_transfer **out)
{
	struct cow_gpu_array to = t_bytes(t_device_alloc(cow_size(buf)), COW_ON_DEVICE);

	if (stall)
		t_stall(&gpu);
	OK(cow_gpu_upload(&gpu, &to, buf, 1, flags, out));
	return to.data;
}

void *t_upload(cow_buf *buf, unsigned flags, cow_transfer **out)
{
	return upload(buf, flags, false, out);
}

void *t_stalled_upload(cow_buf *buf, unsigned flags, cow_transfer **out)
{
	return upload(buf, flags, true, out);
}

void t_arrived(void *device, size_t size, uint64_t seed)
{
	char *bytes = malloc(size);

	t_device_read(bytes, device, size);
	CHECK(t_filled(bytes, size, seed));
	free(bytes);
	t_device_free(device);
}

void *t_device_filled(size_t size, uint64_t seed)
{
	void *device = t_device_alloc(size), *bytes = malloc(size);

	t_fill(bytes, size, seed);
	t_device_write(device, bytes, size);
	free(bytes);
	return device;
}

cow_pin *t_pin(const cow_buf *buf)
{
	cow_pin *pin;

	OK(cow_pin_gpu(buf, 0, &pin));
	return pin;
}

void t_foreign_upload(void *device, const cow_buf *buf)
{
	CHECK(cow_is_pinned(cow_data(buf), cow_size(buf)));
	DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)device, cow_data(buf), cow_size(buf), gpu.handle);
}

void t_finish(cow_transfer *transfer, const char *words)
{
	OK(cow_transfer_wait(transfer, -1));
	if (!strstr(cow_transfer_plan(transfer), words))
		fprintf(stderr, "the plan is \"%s\"\n", cow_transfer_plan(transfer));
	CHECK(strstr(cow_transfer_plan(transfer), words));
	cow_transfer_release(transfer);
}
