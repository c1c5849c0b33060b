/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A stand-in for libcuda.so.1, for tests on a machine with no GPU. It has two devices.
 *
 * What the driver documents as an error is an error here. What it leaves undefined ends the
 * process with a message. Work on a stream runs as late as it can: when somebody waits for it, or
 * asks about it a second time. Device addresses cannot be used by the host.
 */
#ifndef TESTS_GPU_STANDIN_H
#define TESTS_GPU_STANDIN_H

#include <stdint.h>

/* The library exports one of these as "cow_standin". */
struct standin {
	/* What exists now. */
	int64_t registrations, registered_bytes, host_bytes, pool_bytes, events, modules, pools;
	/* What has happened so far. */
	int64_t register_calls, host_allocs, launches, pitched_copies, most_pool_bytes;
	int64_t bytes_from_registered, bytes_from_allocated; /* by DMA, in either direction */
	int64_t pageable_async_copies;
	/*
	 * Allocations and registrations while a stream stood still: a real driver may wait there.
	 */
	int64_t taken_behind_stall;
	/* For tests to set. */
	int init_result;
	int max_pitch;
	int64_t registration_limit; /* R580 drivers are reported to refuse this size and more */
	int fail_in; /* this call from now fails, of those that take a resource or queue work */
	int fail_register; /* the same, of registrations only */
	int fault;	   /* the error that has ended every context */
	/*
	 * Let the queued downloads outlive this process, as a context does while it is torn down,
	 * or while a forked child has the driver's descriptors. They land once *@step is 1, in the
	 * pages that were registered, wherever those are by then. *@step is 2 afterwards.
	 */
	void (*outlive)(int *step);
};

#endif
