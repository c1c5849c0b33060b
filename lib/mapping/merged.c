/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The end of a mapping's twins. lib/merge maps their pages into it, so they must be held for as
 * long as any of those shows: until the mapping ends, or has private copies of them all.
 */
#include <stdlib.h>

#include "mapping/mapping.h"
#include "os/bitmap.h"
#include "os/memory.h"
#include "os/pagemap.h"

/* Pages that are looked at in one go, with a bitmap on the stack. */
#define SCAN_PAGES 8192

void cw_twin_put(const struct cw_twin_ref *twin)
{
	cw_proxy_put(twin->record);
	cw_proxy_put(twin->pages);
}

void cw_merged_release(struct cw_mapping *mapping)
{
	struct cw_merged *merged = &mapping->merged;

	while (merged->count)
		cw_twin_put(&merged->twins[--merged->count]);
	merged->pages = merged->next = 0;
	merged->last = NULL;
}

void cw_merged_refresh(struct cw_mapping *mapping)
{
	if (mapping->merged.count && mapping->merged.twins[0].record->sort == CW_FOREIGN)
		cw_merged_release(mapping);
}

static int copy_pages(const struct cw_mapping *mapping, size_t from, size_t to)
{
	return cw_os_advise(mapping->start + from * CW_PAGE, (to - from) * CW_PAGE,
			    CW_ADVISE_PRIVATE);
}

void cw_merged_tidy(cow_buf *buf, bool on_a_guess)
{
	struct cw_mapping *mapping = buf->mapping;
	struct cw_merged *merged = &mapping->merged;
	size_t showing = 0, least;

	cw_merged_refresh(mapping);
	if (!merged->count)
		return;
	/* A twin that others have too stays anyway, so it is worth keeping for fewer pages. */
	least = merged->pages / (cw_count(cw_context_of(merged->twins[0].pages)) > 2 ? 8 : 2);
	for (size_t page = merged->begin; page < merged->end && showing <= least;
	     page += SCAN_PAGES) {
		size_t pages = MIN(merged->end - page, SCAN_PAGES);
		uint64_t private[SCAN_PAGES / 64] = { 0 };

		if (!cw_os_private_pages(mapping->start + page * CW_PAGE, pages, private) &&
		    !on_a_guess)
			return;
		showing += pages - cw_bits_count(private, pages);
	}
	if (showing <= least &&
	    (mapping->state != CW_IN_PLACE || !copy_pages(mapping, merged->begin, merged->end)))
		cw_merged_release(mapping);
}

void cw_merged_copy_for_child(const struct cw_mapping *mapping)
{
	const struct cw_merged *merged = &mapping->merged;

	if (!merged->count || mapping->state != CW_IN_PLACE ||
	    !copy_pages(mapping, merged->begin, merged->end))
		return;
	for (size_t page = merged->begin; page < merged->end; page++)
		copy_pages(mapping, page, page + 1);
	/* The child sees the twins through write-protected pages, so they stay held until exit. */
	for (unsigned i = 0; i < merged->count; i++)
		cw_proxy_get(merged->twins[i].pages);
}
