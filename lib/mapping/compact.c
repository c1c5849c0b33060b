/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Giving back what a private mapping has twice: its own pages, or the shared ones beneath them.
 *
 * While others may be writing, only the shared side can go: whole blocks that private pages hide,
 * and that no snapshot needs, are punched. When the caller promises that nobody writes, private
 * pages that equal the base are dropped instead, so that the base shows through again. A snapshot
 * does that unasked if it can see that nobody writes: see cw_mapping_compact_if_alone().
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "copy/pool.h"
#include "mapping/mapping.h"
#include "os/bitmap.h"
#include "os/devices.h"
#include "os/memory.h"
#include "os/pagemap.h"

/*
 * Whether the pages beneath are the mapping's alone. If it is not the base, no snapshot needs them
 * and none will; if it is, punching it costs the next snapshot a flat copy.
 */
static bool beneath_is_own(cow_buf *buf, bool is_base)
{
	return buf->proxy->sort == CW_PLAIN && !(buf->flags & COW_PINNED) &&
	       !cw_region_of(buf)->core.cannot_punch &&
	       cw_proxy_held_only(buf->proxy, 1 + is_base, 1);
}

static bool serves_as_base(const cow_buf *buf)
{
	const struct cw_mapping *mapping = buf->mapping;

	return mapping->history ? mapping->history->base == buf->proxy : !mapping->punched;
}

/* Step [*@from, *@to) on to the next run of whole blocks with only private pages over them. */
static bool next_hidden(const struct cw_mapping *mapping, const uint64_t *private, size_t skew,
			size_t *from, size_t *to)
{
	while (cw_bits_next_run(private, mapping->pages, from, to)) {
		size_t first = cw_round_up(*from + skew, CW_BLOCK_PAGES);
		size_t end = cw_round_down(*to + skew, CW_BLOCK_PAGES);

		if (first < end) {
			*from = first - skew;
			*to = end - skew;
			return true;
		}
	}
	return false;
}

void cw_mapping_punch_hidden(cow_buf *buf, const uint64_t *private)
{
	struct cw_region *r = &cw_region_of(buf)->core;
	struct cw_mapping *mapping = buf->mapping;
	bool is_base = serves_as_base(buf);
	size_t hidden = 0, from = 0, to = 0, skew;
	uint64_t offset;

	if (!beneath_is_own(buf, is_base && mapping->history))
		return;
	offset = buf->proxy->data + cw_round_down(buf->offset, CW_PAGE) - r->window;
	skew = offset / CW_PAGE % CW_BLOCK_PAGES;
	while (next_hidden(mapping, private, skew, &from, &to))
		hidden += to - from;
	if (!hidden || (is_base && hidden < mapping->pages / 4))
		return;
	if (is_base && mapping->history)
		cw_history_restart(mapping->history, NULL);
	mapping->punched = true;
	for (to = 0; next_hidden(mapping, private, skew, &from, &to);)
		cw_punch_held(r, buf->proxy->hold, offset + from * CW_PAGE, (to - from) * CW_PAGE);
}

/* Set or clear the pages that the latest version has in runs that are not yet in the base. */
static void mark_unwritten(const struct cw_history *history, uint64_t *pages, bool value)
{
	const struct cw_version *version;

	if (!history->count)
		return;
	version = cw_history_latest(history)->layers->version;
	for (const struct cw_run *run = version->runs; run < version->runs + version->run_count;
	     run++)
		if (version->chunks[run->chunk].generation > history->written_back)
			cw_bits_fill(pages, run->page, run->page + run->pages, value);
}

/* Clear the bits of the pages that are, or are not, equal to the base. */
static void clear_by_base(const struct cw_mapping *mapping, uint64_t *pages, bool equal)
{
	const char *base = mapping->history->base->data + mapping->history->base_page * CW_PAGE;

	for (size_t page = 0;
	     (page = cw_bits_find(pages, page, mapping->pages, true)) < mapping->pages; page++)
		if (cw_equal(mapping->start + page * CW_PAGE, base + page * CW_PAGE, CW_PAGE) ==
		    equal)
			cw_bits_fill(pages, page, page + 1, false);
}

/* A page that is yet to be written back stays private even if equal: the base will change. */
static int drop_equal(const struct cw_mapping *mapping, uint64_t *private)
{
	int err = 0;

	mark_unwritten(mapping->history, private, false);
	clear_by_base(mapping, private, false);
	for (size_t from = 0, to = 0;
	     !err && cw_bits_next_run(private, mapping->pages, &from, &to);)
		err = cw_os_advise(mapping->start + from * CW_PAGE, (to - from) * CW_PAGE,
				   CW_ADVISE_DROP);
	return err;
}

/* Move the mapping onto the flat copy that is its base by now. Readers see no change. */
static int rebase(cow_buf *buf, uint64_t *private)
{
	struct cw_mapping *mapping = buf->mapping;
	struct cw_proxy *base = mapping->history->base;
	char *fresh;
	int err = cw_map_pages(base, 0, mapping->pages, false, &fresh);

	if (err)
		return err;
	clear_by_base(mapping, private, true);
	mark_unwritten(mapping->history, private, true);
	for (size_t from = 0, to = 0; cw_bits_next_run(private, mapping->pages, &from, &to);)
		memcpy(fresh + from * CW_PAGE, mapping->start + from * CW_PAGE,
		       (to - from) * CW_PAGE);
	err = cw_os_move(fresh, mapping->pages * CW_PAGE, mapping->start);
	if (err) {
		cw_os_unmap(fresh, mapping->pages * CW_PAGE);
		return err;
	}
	cw_merged_release(mapping);
	cw_proxy_put(cw_mapping_moved(buf, base, 0));
	return 0;
}

static int shed(cow_buf *buf, bool nobody_writes)
{
	struct cw_mapping *mapping = buf->mapping;
	const struct cw_history *history;
	uint64_t *private;
	bool exact;
	int err = nobody_writes && !mapping->history ? cw_history_begin(buf) : 0;

	if (err)
		return err;
	cw_history_tidy(buf);
	history = mapping->history;
	nobody_writes = nobody_writes && history && history->may_write_back && history->base;
	if (!nobody_writes && !beneath_is_own(buf, history && serves_as_base(buf)))
		return 0;
	private = cw_os_calloc(cw_div_up(mapping->pages, 64), sizeof(*private));
	if (!private)
		return -ENOMEM;
	exact = cw_os_private_pages(mapping->start, mapping->pages, private);
	if (nobody_writes)
		err = history->base == buf->proxy ? drop_equal(mapping, private) :
						    rebase(buf, private);
	else if (exact)
		cw_mapping_punch_hidden(buf, private);
	free(private);
	return err;
}

/*
 * Linux cannot drop a page only if it is unchanged, so a write between the comparison and the drop
 * would be lost. There is none if the caller is the only thread, is not running on these pages, has
 * its signals blocked, and no device or io_uring is at work.
 */
void cw_mapping_compact_if_alone(cow_buf *buf)
{
	sigset_t all, before;

	if ((uintptr_t)__builtin_frame_address(0) - (uintptr_t)buf->mapping->start <
	    buf->mapping->pages * CW_PAGE)
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (cw_pool_caller_is_alone() && !cw_os_has_pins(CW_DOUBT_RINGS))
		shed(buf, true);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int shed_if_private(cow_buf *buf, bool nobody_writes, const char *operation)
{
	int err = cw_handle_check(buf, buf, operation);

	if (err || !buf->mapping ||
	    (cw_load(&buf->mapping->state) != CW_MAPPED_PRIVATE && !cw_mapping_wraps_pages(buf)) ||
	    (err = cw_begin(cw_region_of(buf))))
		return err;
	cw_reap_before(&cw_region_of(buf)->core, buf->size);
	pthread_mutex_lock(&buf->mapping->lock);
	cw_merged_tidy(buf, false);
	if (buf->mapping->state == CW_MAPPED_PRIVATE) {
		err = shed(buf, nobody_writes && !buf->mapping->ceded);
	} else {
		/* Its last shared copy, which only spares the next share some copying. */
		cw_history_destroy(buf->mapping->history);
		buf->mapping->history = NULL;
	}
	pthread_mutex_unlock(&buf->mapping->lock);
	return cw_end(err);
}

int cow_compact(cow_buf *buf)
{
	return shed_if_private(buf, true, "compact");
}

int cow_tidy(cow_buf *buf)
{
	return shed_if_private(buf, false, "tidy");
}
