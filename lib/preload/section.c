/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Keeping allocation and fork apart, without making allocation wait.
 *
 * glibc locks its heap after all prepare handlers, so a thread may allocate while it holds a lock
 * that one of them is waiting for. This library's handler runs before some of those. So it only
 * waits for the threads that are in a section already, and turns later ones away: their allocations
 * go to the next allocator, and their frees onto a list. That also serves the handlers themselves,
 * which run while libcowshm's locks are held.
 *
 * Nor may another process hold the program up. Inside a section every wait for one has a timeout,
 * and after one has run out the program does without the region for a while.
 */
#include <errno.h>
#include <unistd.h>

#include "preload/preload.h"

/* In @present, above the count of threads that are in a section. */
#define FORKING (1U << 31)
/* Yielding would never let a thread of lower real-time priority finish. */
#define PAUSE_US 50
/* Longer than a member that has only lost its turn keeps a lock, even under a CPU quota. */
#define TIMEOUT_MS 1000
/* After a timeout: how long the region is left alone, and how long waits are the shortest there
 * are. */
#define AVOID_NS UINT64_C(2000000000)
#define WARY_NS UINT64_C(60000000000)

static unsigned present;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static struct cw_block *postponed;
static uint64_t timed_out_ns;

static CW_THREAD_LOCAL struct {
	bool inside;
	bool forking;
	int saved_errno, cancel_state, timeout_ms;
} me;

bool cw_section_inside(void)
{
	return me.inside;
}

static bool timed_out_within(uint64_t span_ns)
{
	uint64_t when = cw_load(&timed_out_ns);

	return when && cw_now_ns() - when < span_ns;
}

int cw_section_note(int err)
{
	if (err == -ETIMEDOUT)
		cw_store(&timed_out_ns, cw_now_ns());
	return err;
}

bool cw_section_held_up(void)
{
	return timed_out_within(AVOID_NS);
}

static int bound_waits(void)
{
	return cow_set_timeout(timed_out_within(WARY_NS) ? 0 : TIMEOUT_MS);
}

/* libcowshm makes calls that are cancellation points, which malloc() is not. */
static void begin(void)
{
	me.saved_errno = errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &me.cancel_state);
	me.timeout_ms = bound_waits();
}

static void free_postponed(void)
{
	if (!cw_load(&postponed))
		return;
	for (struct cw_block *block = cw_swap(&postponed, NULL), *next; block; block = next) {
		next = block->next;
		cw_block_free(block);
	}
}

static void end(void)
{
	cow_set_timeout(me.timeout_ms);
	pthread_setcancelstate(me.cancel_state, NULL);
	errno = me.saved_errno;
}

static bool enter(void)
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

bool cw_section_enter(void)
{
	if (!enter())
		return false;
	free_postponed();
	return true;
}

void cw_section_leave(void)
{
	end();
	cw_sub(&present, 1);
	me.inside = false;
}

/* Signals that an instruction raises cannot be put off. Freeing would call free(), so it waits. */
bool cw_section_enter_unsignalled(sigset_t *mask)
{
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	sigdelset(&all, SIGSYS);
	pthread_sigmask(SIG_BLOCK, &all, mask);
	if (enter())
		return true;
	pthread_sigmask(SIG_SETMASK, mask, NULL);
	return false;
}

void cw_section_leave_unsignalled(const sigset_t *mask)
{
	cw_section_leave();
	pthread_sigmask(SIG_SETMASK, mask, NULL);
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
	free_postponed();
	cw_add(&present, FORKING);
	/* Pairs with the subtraction in cw_section_leave(). */
	while (cw_acquire(&present) != FORKING)
		usleep(PAUSE_US);
	cw_blocks_before_fork();
	end();
	/* For libcowshm's handler, which comes next. */
	bound_waits();
}

static void after_fork(void)
{
	cow_set_timeout(me.timeout_ms);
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
