/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What counts against a region's budget: the blocks that have memory, in use or warm, and what the
 * tables have grown by. Memory is taken when it is allocated, so a refusal here stands in for the
 * SIGBUS that a later touch would get.
 */
#include <inttypes.h>

#include "region/internal.h"

static uint64_t table_bytes(const struct cw_region *r)
{
	uint64_t bytes = 0;

	for (int id = 0; id < CW_BLOCKS; id++)
		if (cw_table_shapes[id].budgeted)
			bytes += (uint64_t)(cw_load(&r->header->tables[id].backed) -
					    cw_table_shapes[id].initial) *
				 cw_table_shapes[id].stride;
	return bytes;
}

uint64_t cw_committed(const struct cw_region *r)
{
	uint64_t bytes = table_bytes(r);

	for (int pool = 0; pool < CW_POOLS; pool++)
		bytes += r->header->pools[pool].backed_blocks * CW_HUGE;
	return bytes;
}

int cw_budget_allow(const struct cw_region *r, uint64_t used, uint64_t committed)
{
	uint64_t limit = r->identity.limit, taken = cw_committed(r), ceiling = limit;

	/* A budget that ends inside a block is kept in pages, and may commit that block. */
	if (limit % CW_HUGE) {
		uint64_t in_use = table_bytes(r);

		for (int pool = 0; pool < CW_POOLS; pool++)
			in_use += r->header->pools[pool].used_pages * CW_PAGE;
		ceiling += CW_HUGE;
		if (in_use + used > limit)
			goto refuse;
	}
	if (!committed || taken + committed <= ceiling)
		return 0;
refuse:
	return cw_fail(ENOSPC,
		       "over its budget limit of %" PRIu64 " bytes (%g MiB), of which %" PRIu64
		       " are taken",
		       limit, (double)limit / (1 << 20), MIN(taken, limit));
}

int cw_budget_allow_pinned(const struct cw_region *r, uint32_t blocks)
{
	uint64_t cap = cw_load(&r->header->settings[COW_SET_PINNED_BYTES]);

	if ((r->header->pools[CW_POOL_PINNED].backed_blocks + blocks) * CW_HUGE <= cap)
		return 0;
	return cw_fail(ENOSPC, "over its limit of %" PRIu64 " bytes of pinned memory", cap);
}
