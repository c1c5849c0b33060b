/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping operations and forks apart, and this library's use of RCU. */
#include <pthread.h>
#include <stdlib.h>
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

/* Preferring the writer, or busy threads could keep a fork out for ever. */
#define GATE_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static pthread_rwlock_t gate = GATE_INITIALIZER;
/* Set inside the gate. liburcu's fork calls do not nest, so they are made only once they matter. */
static bool rcu_used;

static _Thread_local struct {
	unsigned depth;
	int cancel_state; /* outside the gate */
	bool collect;
	bool reader; /* registered with liburcu */
	struct cw_wrapper *due;
} me;

/* A thread cancelled in a system call would keep its locks, under the id of a living member. */
void cw_gate_enter(void)
{
	if (me.depth++)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	pthread_rwlock_rdlock(&gate);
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

void cw_gate_exit(void)
{
	if (me.collect && me.depth == 1) {
		me.collect = false;
		cw_regions_collect();
	}
	if (--me.depth)
		return;
	pthread_rwlock_unlock(&gate);
	pthread_setcancelstate(me.cancel_state, NULL);
	run_due();
}

void cw_gate_defer(struct cw_wrapper *wrapper)
{
	wrapper->next = me.due;
	me.due = wrapper;
}

void cw_gate_defer_collect(void)
{
	me.collect = true;
}

void cw_gate_shut(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	pthread_rwlock_wrlock(&gate);
	me.depth++;
}

void cw_gate_reopen(bool child)
{
	me.depth--;
	pthread_rwlock_unlock(&gate);
	/* The child's copy may count threads that are waiting in the parent. */
	if (child)
		gate = (pthread_rwlock_t)GATE_INITIALIZER;
	pthread_setcancelstate(me.cancel_state, NULL);
}

void cw_rcu_enter(void)
{
	/* liburcu's fork handlers do not cover a thread's first registration. */
	if (cw_unlikely(!me.reader)) {
		cw_gate_enter();
		me.reader = true;
		cw_store(&rcu_used, true);
		urcu_bp_register_thread();
		cw_gate_exit();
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
	if (rcu_used && child)
		urcu_bp_after_fork_child();
	else if (rcu_used)
		urcu_bp_after_fork_parent();
}
