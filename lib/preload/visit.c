/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Working on a block while other threads may be using it. A block is taken by whoever merges,
 * resizes or frees it. Going through all blocks also needs their handles to stay, which is
 * visiting. A visitor never waits for a block, so the two can be had in either order.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/preload.h"

/* Yielding would never let a thread of lower real-time priority finish. */
#define PAUSE_NS 50000

static pthread_mutex_t visiting = PTHREAD_MUTEX_INITIALIZER;
static void (*visitor)(struct cw_block *block);

bool cw_block_try(struct cw_block *block)
{
	return !cw_swap(&block->taken, true);
}

/* nanosleep() would be a cancellation point. */
static void pause_briefly(void)
{
	syscall(SYS_nanosleep, &(struct timespec){ 0, PAUSE_NS }, NULL);
}

void cw_block_take(struct cw_block *block)
{
	while (!cw_block_try(block))
		pause_briefly();
}

void cw_block_give(struct cw_block *block)
{
	cw_release(&block->taken, false);
}

void cw_block_await(const struct cw_block *block)
{
	while (__atomic_load_n(&block->taken, __ATOMIC_SEQ_CST) && !cw_section_inside())
		pause_briefly();
}

bool cw_visit_begin(bool waiting)
{
	return !(waiting ? pthread_mutex_lock(&visiting) : pthread_mutex_trylock(&visiting));
}

void cw_visit_end(void)
{
	pthread_mutex_unlock(&visiting);
}

static void visit(struct cw_block *block)
{
	/* One with a handle cannot end. Pairs with the releases in block.c. */
	if (!cw_acquire(&block->buf) || !cw_block_try(block))
		return;
	if (cw_acquire(&block->data))
		visitor(block);
	cw_block_give(block);
}

void cw_visit_each(void (*each)(struct cw_block *block))
{
	visitor = each;
	cw_table_each(visit);
}
