/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Places in the program that load blocks only to free them, as a reader of samples does. Merging
 * those is a waste, so such a place is passed over until the waste is a hundredth of its time.
 * A place is the caller of the read or the copy, together with the block's order of magnitude.
 */
#include "preload/preload.h"

#define SITES 1024
#define WASTE_FRACTION 100
/* About what it costs to copy a merged page at a write, and to have it cold again after free(). */
#define PAGE_NS 3000
/* A program may well load something, drop it, and load it again to keep. */
#define FREE_STRIKES 3
#define PAUSE_MAX_NS UINT64_C(20000000000)

/* Threads may race on these, and get a pause a little wrong. */
static struct site {
	unsigned strikes;
	uint64_t resume_ns;
} sites[SITES];

bool cw_site_allows(struct cw_block *block, const void *caller)
{
	uint64_t key = (uintptr_t)caller * 64 + __builtin_clzll(block->size);

	block->use.site = (key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SITES;
	block->since_ns = cw_now_ns();
	return block->since_ns >= cw_load(&sites[block->use.site].resume_ns);
}

bool cw_site_judge(const struct cw_block *block)
{
	struct site *site = &sites[block->use.site];
	uint64_t waste_ns = block->use.spent_ns + block->use.merged / CW_PAGE * PAGE_NS;
	uint64_t now, worth_ns = block->since_ns + waste_ns * WASTE_FRACTION, resume;

	if (!block->use.spent_ns)
		return false;
	now = cw_now_ns();
	if (block->use.saved || now >= worth_ns) {
		cw_store(&site->strikes, 0);
		return false;
	}
	if (cw_add(&site->strikes, 1) < FREE_STRIKES)
		return false;
	resume = MAX(cw_load(&site->resume_ns), now) + worth_ns - now;
	cw_store(&site->resume_ns, MIN(resume, now + PAUSE_MAX_NS));
	return true;
}
