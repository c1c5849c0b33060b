/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Keeping allocation and fork apart, without making allocation wait.
 *
 * glibc locks its heap after all prepare handlers, so a thread may allocate while it holds a lock
 * that one of them is waiting for. This library's handler runs before some of those. So it only
 * waits for the threads that are in a section already, and turns later ones away: their allocations
 * go to the next allocator, and their frees onto a list. That also serves the handlers themselves,
 * which run while libcowshm's locks are held.
 */
#include <errno.h>
#include <unistd.h>

#include "preload/preload.h"

/* In @present, above the count of threads that are in a section. */
#define FORKING (1U << 31)
/* Yielding would never let a thread of lower real-time priority finish. */
#define PAUSE_US 50

static unsigned present;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static struct cw_block *postponed;

static CW_THREAD_LOCAL struct {
	bool inside;
	bool forking;
	int saved_errno, cancel_state;
} me;

bool cw_section_inside(void)
{
	return me.inside;
}

/* libcowshm makes calls that are cancellation points, which malloc() is not. */
static void begin(void)
{
	me.saved_errno = errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	if (!cw_load(&postponed))
		return;
	for (struct cw_block *block = cw_swap(&postponed, NULL), *next; block; block = next) {
		next = block->next;
		cw_block_free(block);
	}
}

static void end(void)
{
	pthread_setcancelstate(me.cancel_state, NULL);
	errno = me.saved_errno;
}

bool cw_section_enter(void)
{
	if (me.inside)
		return false;
	me.inside = true;
	if (cw_add(&present, 1) & FORKING) {
		cw_sub(&present, 1);
		me.inside = false;
		return false;
	}
	begin();
	return true;
}

void cw_section_leave(void)
{
	end();
	cw_sub(&present, 1);
	me.inside = false;
}

void cw_section_free(struct cw_block *block)
{
	if (cw_section_enter()) {
		cw_block_free(block);
		cw_section_leave();
		return;
	}
	block->next = cw_load(&postponed);
	while (!cw_cas(&postponed, &block->next, block))
		;
}

static void before_fork(void)
{
	/* A crash handler may fork from inside a section, and cannot wait for itself. */
	if (me.inside)
		return;
	me.inside = me.forking = true;
	pthread_mutex_lock(&forking);
	begin();
	cw_add(&present, FORKING);
	/* Pairs with the subtraction in cw_section_leave(). */
	while (cw_acquire(&present) != FORKING)
		usleep(PAUSE_US);
	cw_blocks_before_fork();
	end();
}

static void after_fork(void)
{
	pthread_mutex_unlock(&forking);
	me.inside = me.forking = false;
	if (cw_load(&postponed) && cw_section_enter())
		cw_section_leave();
}

static void after_fork_in_parent(void)
{
	if (!me.forking)
		return;
	cw_sub(&present, FORKING);
	after_fork();
}

static void after_fork_in_child(void)
{
	int saved = errno;

	if (!me.forking)
		return;
	present = 0;
	cw_setup_in_child();
	cw_descriptor_in_child();
	cw_pages_in_child();
	errno = saved;
	after_fork();
}

/* After libcowshm's, which has been initialized before: so these run outside those. */
int cw_watch_forks(void)
{
	return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
