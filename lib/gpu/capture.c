/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Keeping calls on a whole context apart from the graph captures that the program announces. Each
 * side counts itself in before it looks at the other, so one of the two always gives way.
 */
#include <cowshm/gpu.h>
#include <pthread.h>

#include "buffer/buffer.h"
#include "gpu/ranges.h"

static unsigned captures, calls;

static void forget_in_child(void)
{
	captures = calls = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

int cw_whole_context_begin(void)
{
	__atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST);
	if (!__atomic_load_n(&captures, __ATOMIC_SEQ_CST))
		return 0;
	cw_whole_context_end();
	return cw_fail(EBUSY, "the GPU cannot be waited for during a graph capture");
}

void cw_whole_context_end(void)
{
	__atomic_sub_fetch(&calls, 1, __ATOMIC_SEQ_CST);
}

void cow_gpu_capture_begin(void)
{
	unsigned turns = 0;

	__atomic_add_fetch(&captures, 1, __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&calls, __ATOMIC_SEQ_CST))
		cw_os_backoff(&turns);
}

void cow_gpu_capture_end(void)
{
	unsigned before = cw_load(&captures);

	while (before && !cw_cas(&captures, &before, before - 1))
		;
	if (before != 1)
		return;
	/* Before the holds can end, so that the next buffers there find no border. */
	cw_fork_block();
	cw_ranges_tidy();
	cw_fork_unblock();
	cw_transfers_mark();
}
