/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Where a large block's memory comes from, and what becomes of it.
 *
 * Shared memory is either backed when touched or on huge pages, never both at first use. So a block
 * starts sparse. If it turns out dense when it is freed, it stays warm and mapped, goes onto huge
 * pages when it is used again, and earns its size one credit. A fresh block that finds a credit
 * gets huge pages at once, and gives the credit back when it ends. So a program that turns to
 * barely touching its blocks is never given more than it was once seen to fill.
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "preload/preload.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* As long as the region keeps its own free memory warm. */
#define WARM_NS UINT64_C(10000000000)
/* The list is searched from end to end. */
#define WARM_BLOCKS_MAX 128
/* Hints are believed for this part of the region's budget at a time. */
#define HINTED_FRACTION 8
/* Unless a member has gone, tidying waits this many times as long as it last took. */
#define TIDY_REST 100

/* Guards what follows. Nothing is called while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cw_block *warm;	/* the last one freed comes first */
static unsigned credits[64];	/* by the size's highest bit */
static uint64_t hinted, forked; /* bytes and blocks, atomic */

/* Held while using the handles of other threads' blocks, and taken before ending a block. */
static pthread_mutex_t visiting = PTHREAD_MUTEX_INITIALIZER;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static unsigned *credits_of(size_t size)
{
	return &credits[63 - __builtin_clzll(size)];
}

static void destroy(struct cw_block *block)
{
	struct cw_block was;

	pthread_mutex_lock(&visiting);
	was = *block;
	block->buf = NULL;
	block->forked = false;
	pthread_mutex_unlock(&visiting);
	/* First, because the next allocator may be given these addresses at once. */
	cw_table_remove(block);
	cow_release(was.buf);
	if (was.anonymous)
		munmap(was.start, was.capacity);
	if (was.traits)
		munmap(was.traits, was.capacity / CW_PAGE);
	cw_sub(&forked, was.forked);
	if (was.credit && was.dense) {
		pthread_mutex_lock(&lock);
		++*credits_of(was.capacity);
		pthread_mutex_unlock(&lock);
	}
}

/* End the oldest warm blocks, down to @cap bytes, and those that nobody has wanted for long. */
static bool cool(size_t cap)
{
	uint64_t now = now_ns();
	struct cw_block **link = &warm, *cold;
	bool any;

	pthread_mutex_lock(&lock);
	for (unsigned kept = 0; *link && (*link)->capacity <= cap && kept < WARM_BLOCKS_MAX &&
				(*link)->idle_since_ns + WARM_NS > now;
	     link = &(*link)->next, kept++)
		cap -= (*link)->capacity;
	cold = *link;
	*link = NULL;
	pthread_mutex_unlock(&lock);
	any = cold;
	for (struct cw_block *next; cold; cold = next) {
		next = cold->next;
		destroy(cold);
	}
	return any;
}

bool cw_blocks_cool(void)
{
	return cool(0);
}

bool cw_blocks_trim(void)
{
	bool any = cw_blocks_cool();

	if (any)
		cow_region_trim(cw_the_region());
	return any;
}

static void tidy(struct cw_block *block)
{
	if (block->forked)
		cow_tidy(block->buf);
}

/* Pages written since a fork hide shared ones, which are of no use once the other side has gone. */
static void tidy_forked(void)
{
	static uint64_t seen_reaped, due_ns;
	uint64_t reaped, began;

	if (!cw_load(&forked) || cow_region_stat(cw_the_region(), COW_STAT_REAPED, &reaped) ||
	    pthread_mutex_trylock(&visiting))
		return;
	began = now_ns();
	if (reaped != seen_reaped || began >= due_ns) {
		cw_table_each(tidy);
		seen_reaped = reaped;
		due_ns = began + (now_ns() - began) * TIDY_REST;
	}
	pthread_mutex_unlock(&visiting);
}

/* Put the first @size bytes on huge pages, as far as the host has any. */
static void collapse(struct cw_block *block, size_t size)
{
	uintptr_t start = (uintptr_t)block->start;
	uintptr_t at =
		MAX(cw_round_up(start, CW_HUGE), cw_round_down(start + block->huge, CW_HUGE));

	for (; at + CW_HUGE <= start + size; at += CW_HUGE) {
		/* Collapsing needs one page to start from, and fills in the rest. */
		if (cw_next.madvise((void *)at, CW_PAGE, MADV_POPULATE_READ) ||
		    (cw_next.madvise((void *)at, CW_HUGE, MADV_COLLAPSE) && errno != EAGAIN))
			break;
	}
	block->huge = MAX(block->huge, size);
}

void cw_block_hint(struct cw_block *block, const char *end)
{
	size_t size = end - block->start;
	uint64_t budget;

	if (size <= block->huge || block->hinted || cow_is_lazy(block->buf) ||
	    cw_load(&block->ceded) || cow_region_stat(cw_the_region(), COW_STAT_LIMIT, &budget))
		return;
	if (cw_add(&hinted, size) > budget / HINTED_FRACTION) {
		cw_sub(&hinted, size);
		return;
	}
	block->hinted = size;
	collapse(block, size);
}

/* The smallest that is large enough, unless that would leave over a third of it idle. */
static struct cw_block *take_warm(size_t capacity)
{
	struct cw_block **best = NULL, *block = NULL;

	pthread_mutex_lock(&lock);
	for (struct cw_block **link = &warm; *link; link = &(*link)->next) {
		size_t has = (*link)->capacity;

		if (has >= capacity && has - capacity <= capacity / 2 &&
		    (!best || has < (*best)->capacity))
			best = link;
	}
	if (best) {
		block = *best;
		*best = block->next;
	}
	pthread_mutex_unlock(&lock);
	return block;
}

static bool take_credit(size_t capacity)
{
	unsigned *count = credits_of(capacity);
	bool any;

	pthread_mutex_lock(&lock);
	any = *count;
	*count -= any;
	pthread_mutex_unlock(&lock);
	return any;
}

static struct cw_block *from_region(cow_region *region, size_t capacity, unsigned wishes)
{
	bool growing = wishes & CW_WISH_GROWING, dense = !growing && take_credit(capacity);
	unsigned flags = (dense ? 0 : COW_SPARSE) | (wishes & CW_WISH_ZERO ? COW_ZERO : 0);
	struct cw_block *block = NULL;
	cow_buf *buf = NULL;
	void *start;
	int err = cow_alloc(region, capacity, flags, &buf);

	if (err == -ENOSPC && cw_blocks_cool())
		err = cow_alloc(region, capacity, flags, &buf);
	if (!err && !cow_map(buf, &start))
		block = cw_table_add(start, capacity, false);
	if (!block) {
		cow_release(buf);
		return NULL;
	}
	block->dense = dense;
	block->huge = dense ? capacity : 0;
	block->credit = !growing;
	cw_release(&block->buf, buf);
	return block;
}

static void leave_mapped(void *unused)
{
	(void)unused;
}

/* Let libcowshm find an anonymous block by address. It is good memory even if that fails. */
static void enlist(struct cw_block *block)
{
	cow_buf *buf;
	void *start;

	if (cow_wrap(cw_the_region(), block->start, block->capacity, leave_mapped, NULL, &buf))
		return;
	if (cow_map(buf, &start) || cow_cede(buf))
		cow_release(buf);
	else
		cw_release(&block->buf, buf);
}

static struct cw_block *from_anonymous(size_t capacity)
{
	char *start =
		mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct cw_block *block = start == MAP_FAILED ? NULL : cw_table_add(start, capacity, true);

	if (block)
		enlist(block);
	else if (start != MAP_FAILED)
		munmap(start, capacity);
	return block;
}

struct cw_block *cw_block_new(size_t size, size_t alignment, unsigned wishes)
{
	size_t usable = cw_round_up(size, CW_PAGE);
	size_t used = usable + MAX(alignment, CW_PAGE) - CW_PAGE;
	/* Room that is never touched costs nothing, and makes the next reallocations free. */
	size_t capacity = wishes & CW_WISH_GROWING ? 2 * used : used;
	cow_region *region = cw_the_region();
	struct cw_block *block;

	if (!region)
		return NULL;
	tidy_forked();
	if (wishes & CW_WISH_ANONYMOUS) {
		block = from_anonymous(used);
	} else if (used - usable > used / 4) {
		/* So much padding must never get memory, by a credit or by being reused. */
		block = cw_descriptor_check() ? from_region(region, used, CW_WISH_GROWING) : NULL;
		if (block)
			block->sparse = true;
	} else if ((block = take_warm(capacity))) {
		collapse(block, used);
		memset(block->start, 0, wishes & CW_WISH_ZERO ? used : 0);
		cw_count(CW_REUSED, size);
	} else {
		cool(cw_warm_cap);
		block = cw_descriptor_check() ? from_region(region, capacity, wishes) : NULL;
	}
	if (!block)
		return NULL;
	cw_count(block->anonymous ? CW_ANONYMOUS : CW_DIVERTED, size);
	block->size = usable;
	cw_store(&block->data, (char *)cw_round_up((uintptr_t)block->start, alignment));
	return block;
}

bool cw_block_resize(struct cw_block *block, size_t size)
{
	size_t usable = cw_round_up(size, CW_PAGE);
	cow_buf *buf;
	bool done;

	if (usable == block->size)
		return true;
	if (!block->anonymous) {
		/* Pages that are cut off stay, so only a few may be. */
		done = usable <= block->capacity - (block->data - block->start) &&
		       usable >= block->size - block->size / 4;
		block->size = done ? MAX(usable, block->size) : block->size;
		return done;
	}
	pthread_mutex_lock(&visiting);
	buf = block->buf;
	block->buf = NULL;
	pthread_mutex_unlock(&visiting);
	cow_release(buf);
	done = cw_table_remap(block, usable);
	enlist(block);
	return done;
}

bool cw_block_filled(const struct cw_block *block)
{
	size_t pages = block->size / CW_PAGE, missing = 0;
	unsigned char present[1024];

	if (block->dense || block->sparse || block->anonymous)
		return block->dense;
	for (size_t done = 0, step; done < pages && missing <= pages / 4; done += step) {
		step = MIN(pages - done, sizeof(present));
		if (mincore(block->data + done * CW_PAGE, step * CW_PAGE, present))
			return false;
		for (size_t i = 0; i < step; i++)
			missing += !(present[i] & 1);
	}
	return missing <= pages / 4;
}

static void count_if_shared(struct cw_block *block)
{
	/* Pairs with the release in from_region(). */
	if (!block->anonymous && cow_is_lazy(cw_acquire(&block->buf)) &&
	    !cw_swap(&block->counted, true))
		cw_count(CW_SHARED, block->size);
}

void cw_blocks_count_shared(void)
{
	pthread_mutex_lock(&visiting);
	cw_table_each(count_if_shared);
	pthread_mutex_unlock(&visiting);
}

void cw_block_free(struct cw_block *block)
{
	/* If so, any credit that it has was taken for it, and stays with it while it is warm. */
	bool was_dense = block->dense;

	count_if_shared(block);
	cw_sub(&hinted, block->hinted);
	block->hinted = 0;
	block->dense = cw_block_filled(block);
	/* A mapping that has been shared or ceded is private for good, and slow to write. */
	if (!block->dense || block->counted || block->ceded || block->capacity > cw_warm_cap) {
		destroy(block);
	} else {
		cw_store(&block->data, NULL);
		block->idle_since_ns = now_ns();
		pthread_mutex_lock(&lock);
		*credits_of(block->capacity) += block->credit && !was_dense;
		block->credit &= was_dense;
		block->next = warm;
		warm = block;
		pthread_mutex_unlock(&lock);
	}
	cool(cw_warm_cap);
	tidy_forked();
}

static void mark_forked(struct cw_block *block)
{
	if (block->anonymous || block->forked)
		return;
	block->forked = true;
	cw_add(&forked, 1);
	if (!cw_swap(&block->counted, true))
		cw_count(CW_SHARED, block->size);
}

void cw_blocks_before_fork(void)
{
	cw_blocks_cool();
	cw_table_each(mark_forked);
}
