/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Keeping calls and forks apart. It is a read-write lock: every call that may leave a handle half
 * made blocks fork for as long as it runs, and a fork blocks all other threads' calls. The thread
 * cannot be cancelled meanwhile, and whatever would run the program's code is put off until the
 * end.
 *
 * liburcu is wrapped here too, since its own fork handlers have to be called under this lock.
 */
#include <limits.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <urcu/urcu-bp.h>

#include "buffer/buffer.h"

#if defined(__SANITIZE_THREAD__)
/* liburcu is not instrumented, so say what a grace period orders. */
#include <sanitizer/tsan_interface.h>
static char grace;
#else
#define __tsan_acquire(address) ((void)0)
#define __tsan_release(address) ((void)0)
#endif

#define SHUT (1U << 31)
#define POLL_MS 2
#define INTERRUPTED_MS 20

/* SHUT, and the number of threads inside. */
static uint32_t state;
static pthread_mutex_t shutter = PTHREAD_MUTEX_INITIALIZER;
/* Set with fork blocked. liburcu's fork calls do not nest, so they wait until they matter. */
static bool rcu_used;
/* Other threads are blocked, and the fork has done all that it does to mappings in the parent. */
static bool prepared;

static _Thread_local struct {
	unsigned depth;
	int cancel_state; /* with fork allowed */
	bool collect;
	bool reader; /* registered with liburcu */
	struct cw_wrapper *due;
} me;

static void step_out(void)
{
	if (cw_unlikely(cw_sub(&state, 1) == SHUT))
		cw_os_futex_wake(&state, INT_MAX);
}

/* A thread cancelled in a system call would keep its locks, under the id of a living member. */
void cw_fork_block(void)
{
	if (me.depth++)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	while (cw_unlikely(cw_add(&state, 1) & SHUT)) {
		step_out();
		for (uint32_t seen; (seen = cw_load(&state)) & SHUT;)
			cw_os_futex_wait(&state, seen, INT_MAX, UINT64_MAX);
	}
}

bool cw_fork_try_block(void)
{
	if (me.depth++)
		return true;
	if (cw_add(&state, 1) & SHUT) {
		step_out();
		me.depth--;
		return false;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	return true;
}

/* A shard's lock does not say whose it is. But another thread lets go of it soon. */
bool cw_thread_interrupted(cow_region *region)
{
	for (unsigned shard = 0, turns = 0; shard < CW_SHARDS && !me.depth; shard++)
		for (uint64_t deadline = 0; cw_load(&region->shards[shard].lock);
		     cw_os_backoff(&turns))
			if (!deadline)
				deadline = cw_os_deadline(INTERRUPTED_MS);
			else if (cw_os_now_ns() > deadline)
				return true;
	return me.depth;
}

static void run_due(void)
{
	while (me.due) {
		struct cw_wrapper *wrapper = me.due;

		me.due = wrapper->next;
		if (wrapper->release)
			wrapper->release(wrapper->arg);
		free(wrapper);
	}
}

void cw_fork_unblock(void)
{
	if (me.collect && me.depth == 1) {
		me.collect = false;
		cw_regions_collect();
	}
	if (--me.depth)
		return;
	step_out();
	pthread_setcancelstate(me.cancel_state, NULL);
	run_due();
}

void cw_defer_release(struct cw_wrapper *wrapper)
{
	wrapper->next = me.due;
	me.due = wrapper;
}

void cw_defer_collect(void)
{
	me.collect = true;
}

static void open_up(void)
{
	__atomic_and_fetch(&state, ~SHUT, __ATOMIC_SEQ_CST);
	cw_os_futex_wake(&state, INT_MAX);
}

/*
 * Nobody enters while this waits for those inside, or busy threads could keep a fork out for ever.
 * But while one of them waits for another member, the rest may: they have timeouts to keep.
 */
void cw_threads_block(void)
{
	uint32_t seen;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	pthread_mutex_lock(&shutter);
	while ((seen = __atomic_or_fetch(&state, SHUT, __ATOMIC_SEQ_CST)) != SHUT) {
		if (!cw_load(&cw_stalled_threads)) {
			cw_os_futex_wait(&state, seen, POLL_MS, UINT64_MAX);
			continue;
		}
		open_up();
		cw_os_pause(POLL_MS * CW_MS);
	}
	me.depth++;
}

void cw_fork_set_prepared(void)
{
	(void)cw_swap(&prepared, true);
}

bool cw_fork_is_prepared(void)
{
	return __atomic_load_n(&prepared, __ATOMIC_SEQ_CST);
}

void cw_threads_unblock(bool child)
{
	(void)cw_swap(&prepared, false);
	me.depth--;
	/* The child's copies may count threads that are waiting in the parent. */
	if (child)
		state = cw_stalled_threads = 0;
	else
		open_up();
	pthread_mutex_unlock(&shutter);
	pthread_setcancelstate(me.cancel_state, NULL);
}

void cw_rcu_enter(void)
{
	/* liburcu's fork handlers do not cover a thread's first registration. */
	if (cw_unlikely(!me.reader)) {
		cw_fork_block();
		me.reader = true;
		cw_store(&rcu_used, true);
		urcu_bp_register_thread();
		cw_fork_unblock();
	}
	urcu_bp_read_lock();
}

void cw_rcu_exit(void)
{
	__tsan_release(&grace);
	urcu_bp_read_unlock();
}

void cw_rcu_synchronize(void)
{
	cw_store(&rcu_used, true);
	urcu_bp_synchronize_rcu();
	__tsan_acquire(&grace);
}

void cw_rcu_before_fork(void)
{
	if (rcu_used)
		urcu_bp_before_fork();
}

void cw_rcu_after_fork(bool child)
{
	/* liburcu registers once, and aborts without it. Linux passes that on; gVisor does not. */
	if (child)
		syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	if (rcu_used && child)
		urcu_bp_after_fork_child();
	else if (rcu_used)
		urcu_bp_after_fork_parent();
}
