/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Merging on request. A buffer of the region is merged as a whole: it becomes a private mapping of
 * its twin, as if it had been cloned from that. An allocator's blocks are the allocator's to merge,
 * since only it knows which are in use and what the program has done to their pages.
 */
#include "merge/merge.h"
#include "os/memory.h"

static int (*merger)(const void *address, size_t size, size_t *merged);

void cow_set_merger(int (*merge)(const void *address, size_t size, size_t *merged))
{
	cw_release(&merger, merge);
}

/* Freed memory would stay warm, and the point was to have less. */
static void give_back(cow_region *region, struct cw_proxy *old)
{
	struct cw_region *r = &region->core;

	if (old->sort == CW_PLAIN && !r->cannot_punch && cw_proxy_held_only(old, 1, 1)) {
		uint64_t from = cw_round_up(old->data - r->window, CW_HUGE);
		uint64_t to = cw_round_down(old->data + old->size - r->window, CW_HUGE);

		if (from < to)
			cw_punch_held(r, old->hold, from, to - from);
	}
	cw_proxy_put(old);
}

static int merge_whole(cow_buf *buf)
{
	struct cw_mapping *mapping = buf->mapping;
	struct cw_match match = { buf, mapping->pages, 0, mapping->pages, mapping->start };
	struct cw_proxy *old;
	int err;

	if ((mapping->state != CW_MAPPED_SHARED && mapping->state != CW_MAPPED_PRIVATE) ||
	    !cw_os_filled(mapping->start, mapping->pages))
		return 0;
	/* What lies beneath stays held, as the handle's own. */
	cw_merged_release(mapping);
	err = cw_match(&match);
	if (err || (err = cw_match_apply(&match, 0))) {
		cw_merged_release(mapping);
		return err == -ENODATA ? 0 : err;
	}
	CW_POINT("merge.replaced");
	cw_history_destroy(mapping->history);
	mapping->history = NULL;
	mapping->merged.end = mapping->pages;
	mapping->merged.pages = mapping->pages - match.differing;
	cw_store(&mapping->state, CW_MAPPED_PRIVATE);
	old = cw_mapping_moved(buf, match.twin->pages, cw_twin_page(match.twin, 0));
	cw_handle_mark_lazy(buf);
	give_back(cw_region_of(buf), old);
	return 0;
}

static int ask_merger(const void *address, size_t size, size_t *merged)
{
	int (*merge)(const void *, size_t, size_t *) = cw_acquire(&merger);

	return merge ? merge(address, size, merged) : -ENOENT;
}

static int refuse(void)
{
	return cw_fail(ENOTSUP,
		       "merge: the buffer is shared for writing, pinned, ceded or wrapped");
}

int cow_merge(cow_buf *buf)
{
	size_t merged = 0;
	void *data;
	int err = cw_handle_check(buf, buf, "merge");

	if (err)
		return err;
	if (buf->proxy && buf->proxy->sort == CW_FOREIGN)
		return ask_merger(cow_data(buf), buf->size, &merged) ? refuse() : 0;
	if (buf->flags & (COW_SHARED | COW_PINNED))
		return refuse();
	if ((err = cow_map(buf, &data)) || (err = cw_begin(cw_region_of(buf))))
		return err;
	pthread_mutex_lock(&buf->mapping->lock);
	err = buf->mapping->ceded ? refuse() : merge_whole(buf);
	pthread_mutex_unlock(&buf->mapping->lock);
	return cw_end(err);
}

size_t cow_merged(const cow_buf *buf)
{
	if (!buf || !buf->mapping)
		return 0;
	return MIN(cw_load(&buf->mapping->merged.pages) * CW_PAGE, buf->size);
}

int cow_merge_at(const void *address, size_t size, size_t *merged)
{
	size_t bytes = 0;

	if (!address || ask_merger(address, size, &bytes)) {
		cow_buf *buf = cow_mapped_at(address);

		if (!buf)
			return cw_fail(ENOENT,
				       "merge %zu bytes at %p: they are in no diverted block "
				       "or mapped buffer",
				       size, address);
		if (address == cow_data(buf) && size >= buf->size && !cow_merge(buf))
			bytes = cow_merged(buf);
	}
	if (merged)
		*merged = bytes;
	return 0;
}

int cow_merge_all(size_t *merged)
{
	size_t bytes = 0;

	ask_merger(NULL, 0, &bytes);
	if (merged)
		*merged = bytes;
	return 0;
}
