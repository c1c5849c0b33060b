/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/timeout.h"

#include <cowshm/base.h>

#include "os/wait.h"

/* Even a call that only tries waits this long for a lock, whose owner may just have lost its turn.
 */
#define GRACE_MS 20

static _Thread_local struct cw_timeout call;
static _Thread_local int thread_ms = -1;

int cow_set_timeout(int timeout_ms)
{
	int before = thread_ms;

	thread_ms = MAX(timeout_ms, -1);
	return before;
}

struct cw_timeout cw_timeout_begin(int timeout_ms)
{
	struct cw_timeout outer = call;

	call = (struct cw_timeout){ true, timeout_ms, 0 };
	return outer;
}

void cw_timeout_end(struct cw_timeout outer)
{
	call = outer;
}

static uint64_t after_start(int least_ms)
{
	if (!call.set || call.ms < 0)
		return UINT64_MAX;
	if (!call.start)
		call.start = cw_os_now_ns();
	return call.start + MAX(call.ms, least_ms) * CW_MS;
}

uint64_t cw_timeout_deadline(void)
{
	return after_start(0);
}

uint64_t cw_timeout_for_member(void)
{
	if (call.set || thread_ms < 0)
		return after_start(GRACE_MS);
	return cw_os_deadline(MAX(thread_ms, GRACE_MS));
}

bool cw_timeout_passed(void)
{
	uint64_t end = after_start(GRACE_MS);

	return end != UINT64_MAX && cw_os_now_ns() >= end;
}

bool cw_timeout_interruptible(void)
{
	return call.set && call.ms;
}
