/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Where a large block's memory comes from, and what becomes of it.
 *
 * Shared memory is either backed when touched or on huge pages, never both at first use. So a block
 * starts sparse. If it turns out dense when it is freed, it stays warm and mapped, is on huge
 * pages from its next use on, and earns its size one credit. A fresh block that finds a credit
 * gets huge pages at once, and gives the credit back when it ends. So a program that turns to
 * barely touching its blocks is never given more than it was once seen to fill.
 *
 * Under --merge every block is anonymous memory instead, which costs what glibc's does and can
 * have any of its pages replaced by a twin's.
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "preload/preload.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* Larger anonymous blocks are not kept warm. glibc does not keep them either. */
#define ANONYMOUS_WARM_MAX ((size_t)32 << 20)
/* Hints are believed for this part of the region's budget at a time. */
#define HINTED_FRACTION 8
/* By default a read fault maps this much of a file. */
#define FAULT_AROUND ((size_t)64 << 10)
/* Unless a member has gone, tidying waits this many times as long as it last took. */
#define TIDY_REST 100

/* Guards the credits. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned credits[64];	/* by the size's highest bit */
static uint64_t hinted, forked; /* bytes and blocks, atomic */

uint64_t cw_block_serial;

static unsigned *credits_of(size_t size)
{
	return &credits[63 - __builtin_clzll(size)];
}

void cw_block_destroy(struct cw_block *block)
{
	struct cw_block was;

	cw_visit_begin(true);
	was = *block;
	block->buf = NULL;
	block->forked = false;
	cw_visit_end();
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

bool cw_blocks_trim(void)
{
	bool any = cw_warm_cool();

	if (any && !cw_section_held_up())
		cw_section_note(cow_region_trim(cw_the_region()));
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
	    !cw_visit_begin(false))
		return;
	began = cw_now_ns();
	if (reaped != seen_reaped || began >= due_ns) {
		cw_table_each(tidy);
		seen_reaped = reaped;
		due_ns = began + (cw_now_ns() - began) * TIDY_REST;
	}
	cw_visit_end();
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

static struct cw_block *from_region(size_t capacity, unsigned wishes)
{
	cow_region *region = cw_the_region();
	bool by_credit = !(wishes & (CW_WISH_GROWING | CW_WISH_DENSE));
	bool dense = by_credit ? take_credit(capacity) : wishes & CW_WISH_DENSE;
	unsigned flags = (dense ? 0 : COW_SPARSE) | (wishes & CW_WISH_ZERO ? COW_ZERO : 0);
	struct cw_block *block = NULL;
	cow_buf *buf = NULL;
	void *start;
	int err = cw_section_held_up() ? -ETIMEDOUT :
					 cw_section_note(cow_alloc(region, capacity, flags, &buf));

	if (err == -ENOSPC && cw_warm_cool())
		err = cw_section_note(cow_alloc(region, capacity, flags, &buf));
	if (!err && !cow_map(buf, &start))
		block = cw_table_add(start, capacity, false);
	if (!block) {
		cow_release(buf);
		return NULL;
	}
	/* Its ends have small pages, which writes would fault in one by one. */
	for (size_t at = 0; dense && at < capacity; at += FAULT_AROUND)
		(void)((const volatile char *)start)[at];
	block->dense = dense;
	block->huge = dense ? capacity : 0;
	block->credit = by_credit;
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

static struct cw_block *from_anonymous(size_t capacity, size_t alignment)
{
	char *start = cw_map_aligned(capacity, alignment);
	struct cw_block *block = start ? cw_table_add(start, capacity, true) : NULL;

	if (block)
		enlist(block);
	else if (start)
		munmap(start, capacity);
	return block;
}

static bool remap(struct cw_block *block, size_t capacity, size_t alignment)
{
	cow_buf *buf;
	bool done;

	cw_visit_begin(true);
	buf = block->buf;
	block->buf = NULL;
	cw_visit_end();
	cow_release(buf);
	done = cw_table_remap(block, capacity, alignment);
	enlist(block);
	return done;
}

/* A warm block, made ready for @used bytes. */
static struct cw_block *reuse(size_t capacity, size_t used, size_t alignment, unsigned wishes)
{
	struct cw_block *block = cw_warm_take(capacity, alignment);
	size_t had = block ? block->capacity : 0;

	if (had < capacity)
		cw_warm_make_room(used);
	if (!block)
		return NULL;
	if (!block->anonymous && !block->huge && !(wishes & CW_WISH_GROWING)) {
		/* Moving its small pages to huge ones would copy bytes that nobody wants. */
		cw_block_destroy(block);
		return cw_descriptor_check() ? from_region(capacity, wishes | CW_WISH_DENSE) : NULL;
	}
	if (!block->anonymous) {
		collapse(block, used);
	} else if (!cw_block_fits(block, capacity) && !remap(block, capacity, alignment)) {
		cw_block_destroy(block);
		return NULL;
	}
	memset(block->start, 0, wishes & (CW_WISH_ZERO | CW_WISH_ANONYMOUS) ? MIN(had, used) : 0);
	block->use = (struct cw_use){ .reused = true };
	return block;
}

static struct cw_block *find_memory(size_t usable, size_t alignment, unsigned wishes)
{
	size_t used = cw_merging ? usable : usable + MAX(alignment, CW_PAGE) - CW_PAGE;
	/* Room that is never touched costs nothing, and makes the next reallocations free. */
	size_t capacity =
		wishes & CW_WISH_GROWING && !(wishes & CW_WISH_ANONYMOUS) ? 2 * used : used;
	struct cw_block *block;

	if (cw_merging) {
		/* So that a large twin's huge pages can be mapped as such. */
		alignment = MAX(alignment, used >= 2 * CW_HUGE ? CW_HUGE : 1);
		block = reuse(capacity, used, alignment, wishes);
		return block ? block : from_anonymous(capacity, alignment);
	}
	if (wishes & CW_WISH_ANONYMOUS) {
		cw_warm_make_room(used);
		return from_anonymous(used, 1);
	}
	if (used - usable > used / 4) {
		/* So much padding must never get memory, by a credit or by being reused. */
		block = cw_descriptor_check() ? from_region(used, CW_WISH_GROWING) : NULL;
		if (block)
			block->sparse = true;
		return block;
	}
	block = reuse(capacity, used, 1, wishes);
	return block || !cw_descriptor_check() ? block : from_region(capacity, wishes);
}

struct cw_block *cw_block_new(size_t size, size_t alignment, unsigned wishes)
{
	struct cw_block *block;

	if (!cw_the_region())
		return NULL;
	tidy_forked();
	cw_merge_tidy();
	block = find_memory(cw_round_up(size, CW_PAGE), alignment, wishes);
	if (!block)
		return NULL;
	cw_count(block->anonymous && !cw_merging ? CW_ANONYMOUS : CW_DIVERTED, size);
	if (block->use.reused)
		cw_count(CW_REUSED, size);
	block->size = cw_round_up(size, CW_PAGE);
	block->asked = size;
	block->use.serial = cw_add(&cw_block_serial, 1);
	cw_warm_count_live(0, block->size);
	cw_outcome_set(block, COW_UNMERGED_COMPUTED);
	cw_release(&block->data, (char *)cw_round_up((uintptr_t)block->start, alignment));
	return block;
}

static bool resize(struct cw_block *block, size_t usable)
{
	bool roomy = block->spanned && usable > block->size && usable <= ANONYMOUS_WARM_MAX;

	/* Pages that are cut off stay, so only a few may be. */
	if (usable == block->size ||
	    (block->spanned && usable <= block->capacity - (block->data - block->start) &&
	     usable >= block->size - block->size / 4)) {
		block->size = MAX(usable, block->size);
		return true;
	}
	/* The kernel would extend a twin's mapping, over whatever follows it in the region. */
	if (!block->anonymous || block->merged || block->traits)
		return false;
	/* Room to grow costs nothing, and makes the next reallocations free. */
	if (!remap(block, roomy ? usable + cw_round_up(usable / 2, CW_PAGE) : usable, 1))
		return false;
	block->size = usable;
	return true;
}

bool cw_block_resize(struct cw_block *block, size_t size)
{
	size_t had = block->size;
	bool done;

	cw_block_take(block);
	done = resize(block, cw_round_up(size, CW_PAGE));
	if (done)
		block->asked = size;
	if (block->size != had) {
		cw_warm_count_live(had, block->size);
		cw_outcome_set(block, block->use.why);
	}
	cw_block_give(block);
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
	cw_visit_begin(true);
	cw_table_each(count_if_shared);
	cw_visit_end();
}

/* A mapping that has been shared, ceded or merged is private for good, and slow to write. */
static bool worth_keeping(struct cw_block *block)
{
	static size_t largest_freed;

	if (block->counted || block->ceded || block->merged || block->capacity > cw_warm_cap)
		return false;
	if (!block->anonymous)
		return block->dense;
	if (!block->spanned || block->capacity > ANONYMOUS_WARM_MAX || cow_is_lazy(block->buf))
		return false;
	/* As in glibc, a size has to come up twice. */
	if (block->capacity <= cw_load(&largest_freed))
		return true;
	cw_store(&largest_freed, block->capacity);
	return false;
}

void cw_block_free(struct cw_block *block)
{
	/* If so, any credit that it has was taken for it, and stays with it while it is warm. */
	bool was_dense = block->dense, wasted;

	cw_block_take(block);
	count_if_shared(block);
	cw_sub(&hinted, block->hinted);
	block->hinted = 0;
	block->dense = cw_block_filled(block);
	wasted = cw_site_judge(block);
	cw_outcome_end(block);
	cw_warm_count_live(block->size, 0);
	cw_store(&block->data, NULL);
	cw_block_give(block);
	if (worth_keeping(block)) {
		pthread_mutex_lock(&lock);
		*credits_of(block->capacity) += block->credit && !was_dense;
		block->credit &= was_dense;
		pthread_mutex_unlock(&lock);
	} else {
		cw_block_destroy(block);
		block = NULL;
	}
	cw_warm_keep(block);
	/* Its twin's memory would stay warm, for twins that are not going to be made. */
	if (wasted && !cw_section_held_up())
		cw_section_note(cow_region_trim(cw_the_region()));
	tidy_forked();
	cw_merge_tidy();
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
	cw_warm_cool();
	cw_table_each(mark_forked);
}
