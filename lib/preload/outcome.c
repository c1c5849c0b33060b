/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What has become of each block under --merge, for people: how much of it is merged, or why not.
 *
 * Every change is counted at once, because workers often end with no chance to report. The report
 * covers all blocks so far; what `cowshm ls` and `top` are told covers those that are alive.
 */
#include "preload/preload.h"

static uint64_t live_unmerged[CW_REASONS];

static void add_unmerged(const struct cw_block *block, int sign, bool reporting)
{
	if (!block->use.unmerged)
		return;
	cw_add(&live_unmerged[block->use.why], sign * block->use.unmerged);
	if (reporting)
		cw_count_change(CW_UNMERGED + block->use.why, sign, sign * block->use.unmerged);
}

static void tell_region(void)
{
	uint64_t total = 0;
	unsigned most = 0;

	for (unsigned why = 0; why < CW_REASONS; why++) {
		total += cw_load(&live_unmerged[why]);
		if (cw_load(&live_unmerged[why]) > cw_load(&live_unmerged[most]))
			most = why;
	}
	cow_note_unmerged(cw_the_region(), total, most);
}

void cw_outcome_set(struct cw_block *block, enum cow_unmerged why)
{
	size_t merged = MIN(cow_merged(block->buf), block->size);

	if (!cw_merging)
		return;
	if (merged != block->use.merged)
		cw_count_change(CW_MERGED, !!merged - !!block->use.merged,
				merged - block->use.merged);
	block->use.merged = merged;
	add_unmerged(block, -1, true);
	block->use.why = why;
	/* The pages at the ends of writes are not worth a word. */
	block->use.unmerged = block->size - merged > block->size / 8 ? block->size - merged : 0;
	add_unmerged(block, 1, true);
	tell_region();
}

void cw_outcome_end(struct cw_block *block)
{
	if (!cw_merging)
		return;
	add_unmerged(block, -1, false);
	block->use.unmerged = block->use.merged = 0;
	tell_region();
}

void cw_outcome_close(struct cw_block *block, enum cow_unmerged why)
{
	sigset_t mask;

	cw_store(&block->use.closed, true);
	if (why == cw_load(&block->use.why) || !cw_load(&block->use.unmerged) ||
	    !cw_section_enter_unsignalled(&mask))
		return;
	if (cw_block_try(block)) {
		cw_outcome_set(block, why);
		cw_block_give(block);
	}
	cw_section_leave_unsignalled(&mask);
}
