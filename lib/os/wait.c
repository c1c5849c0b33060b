/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/wait.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NS_PER_S UINT64_C(1000000000)

uint64_t cw_os_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

uint64_t cw_os_deadline(int timeout_ms)
{
	if (timeout_ms <= 0)
		return timeout_ms ? UINT64_MAX : 0;
	return cw_os_now_ns() + timeout_ms * CW_MS;
}

int cw_os_futex_wait(uint32_t *word, uint32_t value, unsigned most_ms, uint64_t deadline)
{
	uint64_t now = cw_os_now_ns(), ns;
	struct timespec timeout;

	if (now >= deadline)
		return -ETIMEDOUT;
	ns = MIN(deadline - now, most_ms * CW_MS);
	timeout = (struct timespec){ .tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S };
	if (syscall(SYS_futex, word, FUTEX_WAIT, value, &timeout, NULL, 0) && errno == EINTR)
		return -EINTR;
	return 0;
}

void cw_os_futex_wake(uint32_t *word, int sleepers)
{
	syscall(SYS_futex, word, FUTEX_WAKE, sleepers, NULL, NULL, 0);
}

void cw_os_futex_wait_groups(uint32_t *word, uint32_t value, uint32_t groups, uint64_t deadline)
{
	struct timespec until = { .tv_sec = deadline / NS_PER_S, .tv_nsec = deadline % NS_PER_S };

	syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, &until, NULL, groups);
}

void cw_os_futex_wake_groups(uint32_t *word, uint32_t groups)
{
	syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT32_MAX, NULL, NULL, groups);
}

void cw_os_pause(uint64_t ns)
{
	syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = ns }, NULL);
}

void cw_os_backoff(unsigned *turns)
{
	/* Sleeping in the end lets a holder of lower priority run. */
	if (++*turns < 64)
		cw_relax();
	else if (*turns < 256)
		sched_yield();
	else
		cw_os_pause(CW_MS / 10);
}
