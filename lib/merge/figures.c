/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What an allocator tells the other members. It is in its member's entry, and ends with that. */
#include "merge/merge.h"

const char *cow_unmerged_text(enum cow_unmerged why)
{
	static const char *const texts[] = {
		[COW_UNMERGED_COMPUTED] =
			"not loaded by large reads or copies; needs cow_merge_all()",
		[COW_UNMERGED_REWRITTEN] = "changed after loading, or loaded out of order",
		[COW_UNMERGED_SHORT_LIVED] = "blocks loaded like it were freed at once",
		[COW_UNMERGED_DIFFERENT] = "unlike the blocks that begin the same",
		[COW_UNMERGED_CEDED] = "protected, locked or advised by the program",
		[COW_UNMERGED_PINNED] = "a device may have page-locked it",
		[COW_UNMERGED_FULL] = "the region is full, or the process has too many mappings",
		[COW_UNMERGED_BUSY] = "a member was stopped, or a thread was forking",
	};

	return (unsigned)why < CW_COUNT(texts) ? texts[why] : NULL;
}

static uint32_t in_pages(uint64_t bytes)
{
	return MIN(cw_div_up(bytes, CW_PAGE), UINT32_MAX / CW_UNMERGED_REASONS);
}

int cow_note_unmerged(cow_region *region, uint64_t bytes, enum cow_unmerged why)
{
	struct cw_member *me;
	int err = cow_unmerged_text(why) ? cw_begin(region) :
					   cw_fail(EINVAL, "note unmerged bytes: no such reason");

	if (err)
		return err;
	me = &region->core.members[region->core.self.entry];
	cw_store(&me->unmerged, in_pages(bytes) * CW_UNMERGED_REASONS + why);
	return cw_end(0);
}

int cow_note_warm(cow_region *region, uint64_t bytes, uint64_t *others)
{
	struct cw_region *r;
	int err =
		others ? cw_begin(region) : cw_fail(EINVAL, "note warm bytes: no room for others'");

	if (err)
		return err;
	r = &region->core;
	cw_tick(r);
	/* A full barrier: of two who add at once, at least one sees the other's. */
	(void)cw_swap(&r->members[r->self.entry].warm_pages, in_pages(bytes));
	*others = 0;
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;)
		if (entry != r->self.entry && cw_load(&r->members[entry].id))
			*others += cw_load(&r->members[entry].warm_pages) * CW_PAGE;
	return cw_end(0);
}
