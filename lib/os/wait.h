/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Clocks, futexes and the process-local spin lock. */
#ifndef CW_OS_WAIT_H
#define CW_OS_WAIT_H

#include <sys/single_threaded.h>
#include <time.h>

#include "os/util.h"

/*
 * Milliseconds since 1970, to within a scheduler tick, without a system call. Unlike the monotonic
 * clock it is the same in every time namespace, so it can be shared; but it can jump.
 */
static inline uint64_t cw_os_wall_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint32_t)now.tv_nsec / 1000000;
}

#define CW_MS UINT64_C(1000000)

/* Monotonic. */
uint64_t cw_os_now_ns(void);

/* When a wait of @timeout_ms that starts now ends; never, if that is negative. */
uint64_t cw_os_deadline(int timeout_ms);

/*
 * Sleep while *@word is @value, across processes, for at most @most_ms and not past @deadline.
 * Gives -ETIMEDOUT if the deadline had passed on entry, -EINTR on a signal, else 0.
 */
int cw_os_futex_wait(uint32_t *word, uint32_t value, unsigned most_ms, uint64_t deadline);
void cw_os_futex_wake(uint32_t *word, int sleepers);
/* The same, for sleepers that only want waking for some of 32 groups, a bit for each. */
void cw_os_futex_wait_groups(uint32_t *word, uint32_t value, uint32_t groups, uint64_t deadline);
void cw_os_futex_wake_groups(uint32_t *word, uint32_t groups);

/* Sleep for under a second. Unlike usleep(), it is no cancellation point. */
void cw_os_pause(uint64_t ns);

/* One more turn of a wait for another thread: spins at first, then yields, then sleeps. */
void cw_os_backoff(unsigned *turns);

/* For sections of a few dozen instructions inside one process. Zero is unlocked. */
static inline void cw_spin_lock(uint32_t *lock)
{
	unsigned turns = 0;

	/* The exchange is most of the cost of a small allocation. No holder starts a thread. */
	if (__libc_single_threaded) {
		cw_store(lock, 1);
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		return;
	}
	/* Pairs with the release in cw_spin_unlock(). */
	while (cw_unlikely(__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE)))
		while (cw_load(lock))
			cw_os_backoff(&turns);
}

static inline void cw_spin_unlock(uint32_t *lock)
{
	cw_release(lock, 0);
}

#endif
