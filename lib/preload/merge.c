/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Merging blocks on the program's word, for cow_merge_at() and cow_merge_all(), and letting go of
 * twins that the program has written over. load.c merges with no word from the program.
 */
#include <errno.h>

#include "os/devices.h"
#include "preload/preload.h"

/* Looking for twins to let go of waits this many times as long as it last took, and this long. */
#define TIDY_REST 200
#define TIDY_NS UINT64_C(100000000)

static bool any_merged;

int cw_merge_step(struct cw_block *block, struct cow_write *write)
{
	int err;

	if (cw_section_held_up())
		return -ETIMEDOUT;
	/* First: from here on, madvise() cannot be left to the kernel. */
	block->merged = true;
	cw_store(&any_merged, true);
	write->block_size = block->size;
	err = cw_section_note(cow_merge_write(block->buf, write));
	if (write->saved) {
		cw_count_change(CW_SAVED, !block->use.saved, write->saved);
		block->use.saved = true;
	}
	return err;
}

enum cow_unmerged cw_reason_of(int err)
{
	if (err == -ENODATA)
		return COW_UNMERGED_DIFFERENT;
	return err == -ENOSPC || err == -ENOMEM ? COW_UNMERGED_FULL : COW_UNMERGED_BUSY;
}

static size_t merge_steps(struct cw_block *block, size_t offset, size_t size)
{
	enum cow_unmerged why = block->use.why;
	size_t merged = 0;

	for (int err = 0; size && (!err || err == -ENODATA);) {
		struct cow_write write = { .offset = offset, .size = size };

		err = cw_merge_step(block, &write);
		merged += write.merged;
		why = err ? cw_reason_of(err) : why;
		size = write.done ? size - write.done : 0;
		offset += write.done;
	}
	cw_outcome_set(block, why);
	return merged;
}

/* With the block taken. */
static size_t merge_block(struct cw_block *block, size_t offset, size_t size)
{
	/* Who owns the last byte that was asked for owns the rest of its page. */
	size_t end = size >= block->asked - MIN(offset, block->asked) ? block->size : offset + size;

	/* A coroutine's stack is written by this very call. */
	if (offset >= end || cw_load(&cw_all_locked) || cw_table_around(&end) == block)
		return 0;
	if (cw_load(&block->ceded)) {
		cw_outcome_set(block, COW_UNMERGED_CEDED);
		return 0;
	}
	if (block->anonymous)
		return block->spanned ? merge_steps(block, offset, end - offset) : 0;
	if (offset || end < block->size || cw_section_held_up() ||
	    cw_section_note(cow_merge(block->buf)))
		return 0;
	return cow_merged(block->buf);
}

/* While visiting. */
static struct {
	bool pinned;
	size_t merged;
} job;

static void merge_whole(struct cw_block *block)
{
	if (job.pinned)
		cw_outcome_set(block, COW_UNMERGED_PINNED);
	else
		job.merged += merge_block(block, 0, block->size);
}

static size_t merge_all(void)
{
	size_t merged;

	cw_warm_cool();
	cw_visit_begin(true);
	job.pinned = cw_os_has_pins(CW_DOUBT_NOTHING);
	job.merged = 0;
	cw_visit_each(merge_whole);
	merged = job.merged;
	cw_visit_end();
	if (!cw_section_held_up())
		cw_section_note(cow_region_trim(cw_the_region()));
	return merged;
}

int cw_merge_asked(const void *address, size_t size, size_t *merged)
{
	struct cw_block *block = address ? cw_table_around(address) : NULL;
	sigset_t mask;

	if (address && !block)
		return -ENOENT;
	if (!cw_region_is_open() || !cw_section_enter_unsignalled(&mask))
		return 0;
	if (block) {
		cw_block_take(block);
		if (cw_os_has_pins(CW_DOUBT_NOTHING))
			cw_outcome_set(block, COW_UNMERGED_PINNED);
		else if (block->buf && (const char *)address >= block->data)
			*merged += merge_block(block, (const char *)address - block->data, size);
		cw_block_give(block);
	} else {
		*merged += merge_all();
	}
	cw_section_leave_unsignalled(&mask);
	/* What the next allocator has left over from the loading. */
	if (!block)
		cw_next.malloc_trim(0);
	return 0;
}

bool cw_merge_still(struct cw_block *block)
{
	if (!block->use.merged)
		return true;
	cow_merge_write(block->buf, &(struct cow_write){ .block_size = block->size });
	if (cow_merged(block->buf))
		return true;
	block->use.closed = true;
	cw_outcome_set(block, COW_UNMERGED_REWRITTEN);
	return false;
}

static void tidy(struct cw_block *block)
{
	cw_merge_still(block);
}

void cw_merge_tidy(void)
{
	static uint64_t due_ns;
	uint64_t began;

	if (!cw_load(&any_merged) || (began = cw_now_ns()) < cw_load(&due_ns) ||
	    !cw_visit_begin(false))
		return;
	cw_visit_each(tidy);
	cw_store(&due_ns, began + MAX((cw_now_ns() - began) * TIDY_REST, TIDY_NS));
	cw_visit_end();
}
