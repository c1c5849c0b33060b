/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A download that lands after its process has been killed. */
#include <unistd.h>

#include "gpu/rig.h"

#define LATE 66

enum way {
	BY_LIBRARY,
	BY_OTHER_CODE,
	OUTSIDE_THE_POOL,
};

static void start(size_t limit)
{
	t_gpu_load();
	NEED_STANDIN("keep a dead process's work");
	region = t_region(limit);
}

/* Kill a process that has queued a download. Gives the step for land(). */
static int *kill_downloader(cow_buf *(*destination)(void *arg), void *arg, enum way way)
{
	int *steps = t_shared(2 * sizeof(int));
	pid_t victim;

	IN_CHILD (victim) {
		cow_buf *buf = destination(arg);
		struct cow_gpu_array from;

		t_gpu_start();
		from = t_bytes(t_device_filled(cow_size(buf), LATE), COW_ON_DEVICE);
		if (way == BY_OTHER_CODE)
			t_map(buf);
		t_pin(buf);
		DRIVER(cuStreamWaitValue32, gpu.handle, (CUdeviceptr)&steps[1], 9,
		       CU_STREAM_WAIT_VALUE_GEQ);
		if (way == BY_OTHER_CODE)
			DRIVER(cuMemcpyDtoHAsync, t_map(buf), (CUdeviceptr)from.data, cow_size(buf),
			       gpu.handle);
		else
			OK(cow_gpu_download(&gpu, buf, &from, 1, NULL));
		standin->outlive(&steps[0]);
		t_post(&steps[1]);
		pause();
	}
	t_await(&steps[1], 1);
	t_kill(victim);
	return steps;
}

static void land(int *step)
{
	t_post(step);
	t_await(step, 2);
}

struct kind {
	size_t size;
	unsigned flags;
};

static cow_buf *allocated(void *arg)
{
	const struct kind *kind = arg;

	return t_buffer(region, kind->size, kind->flags, 1);
}

static cow_buf *inherited(void *buf)
{
	return buf;
}

Test(deaths, late_download_lands_in_a_shared_buffer_which_therefore_stays_shared)
{
	cow_buf *buf;
	int *step;

	start(GIB);
	buf = t_buffer(region, 3 * MIB, COW_PINNED | COW_SHARED, 1);
	step = kill_downloader(inherited, buf, BY_OTHER_CODE);
	FAILS(cow_unshare(buf), EOWNERDEAD, "GPU");
	land(step);
	CHECK(t_holds(buf, LATE));
	cow_release(buf);
	t_region_done(region);
}

/* A neighbour keeps the block, and the slab, from being given back. */
Test(deaths, late_download_reaches_no_later_buffer)
{
	start(GIB);
	for (int i = 0; i < 12; i++) {
		enum way way = i % 3;
		struct kind kind = { i / 3 % 2 ? 200 : 3 * MIB + 5,
				     way == OUTSIDE_THE_POOL ? 0 : COW_PINNED };
		cow_buf *neighbour = i < 6 ? t_buffer(region, 200, kind.flags, 2) : NULL, *later[4];
		int *step;

		OK(cow_region_trim(region));
		step = kill_downloader(allocated, &kind, way);
		if (way == BY_OTHER_CODE)
			OK(cow_region_trim(region));
		while (t_stat(region, COW_STAT_REAPED) <= (uint64_t)i)
			cow_release(t_buffer(region, 100 * KIB, 0, 0));
		for (int k = 0; k < 4; k++)
			later[k] = allocated(&kind);
		land(step);
		for (int k = 0; k < 4; k++) {
			CHECK(t_holds(later[k], 1));
			cow_release(later[k]);
		}
		CHECK(!neighbour || t_holds(neighbour, 2));
		cow_release(neighbour);
		OK(cow_region_check(region));
	}
	t_region_done(region);
}

Test(deaths, held_back_memory_is_renewed_when_there_is_no_other)
{
	struct kind all = { 8 * MIB, COW_PINNED };
	cow_buf *later;
	int *step;

	start(GIB);
	OK(cow_region_set(region, COW_SET_PINNED_BYTES, all.size));
	step = kill_downloader(allocated, &all, BY_LIBRARY);
	later = allocated(&all);
	land(step);
	CHECK(t_holds(later, 1));
	cow_release(later);
	t_region_done(region);
}

static void pin_once(size_t size)
{
	cow_buf *buf = t_buffer(region, size, COW_PINNED, 1);

	t_map(buf);
	cow_pin_release(t_pin(buf));
	cow_release(buf);
}

/* The victim is forked before this process uses CUDA, and starts once that has registered. */
static cow_buf *allocated_after_the_survivor(void *step)
{
	t_post(step);
	t_await(step, 2);
	return t_buffer(region, 4 * MIB, COW_PINNED, 1);
}

Test(deaths, survivor_that_has_registered_the_same_memory_lets_it_go)
{
	int *step = t_shared(sizeof(int));
	cow_buf *later;
	pid_t survivor;
	int *late;

	start(GIB);
	IN_CHILD (survivor) {
		t_await(step, 1);
		t_gpu_start();
		pin_once(4 * MIB);
		t_post(step);
		t_await(step, 3);
		pin_once(4 * MIB);
		EQUAL(standin->registrations, 1);
		t_post(step);
		t_await(step, 5);
	}
	late = kill_downloader(allocated_after_the_survivor, step, BY_LIBRARY);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_PINNED), 4 * MIB);
	later = t_buffer(region, 4 * MIB, COW_PINNED, 3);
	land(late);
	CHECK(t_holds(later, 3));
	cow_release(later);
	t_post(step);
	t_await(step, 4);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_PINNED), 4 * MIB);
	t_post(step);
	t_join(survivor);
	t_region_done(region);
}

GPU_TEST(deaths, worker_without_cuda_costs_no_registration)
{
	pid_t worker;

	pin_once(4 * MIB);
	IN_CHILD (worker) {
		t_map(t_buffer(region, 4 * MIB, COW_PINNED, 1));
	}
	t_join(worker);
	pin_once(4 * MIB);
	EQUAL(t_stat(region, COW_STAT_PINNED), 4 * MIB);
	COUNTED(register_calls, 1);
}
