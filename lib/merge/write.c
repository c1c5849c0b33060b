/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cow_merge_write(): merging an allocator's block while it is being written, one step at a time.
 *
 * Bytes that the twin does not have yet are produced straight into it. Others are compared where a
 * copy has them, or else in a scratch buffer that stays in the cache. Either way the block's own
 * pages are never touched, so a process that loads what others have takes no memory for it.
 */
#include <string.h>

#include "merge/merge.h"
#include "os/memory.h"

/* What is compared at once. It still fits the processor's cache. */
#define SCRATCH_STEP ((size_t)512 << 10)
#define SCRATCH_SIZE (2 * SCRATCH_STEP + CW_PAGE)
/* Mapped pages cut the block in three. */
#define CUT_MAPPINGS 2

static char *idle_scratch;

/* One run of pages from end to end of the merged ones takes the place of all earlier mappings. */
static void count_mappings(struct cw_merged *merged, size_t from, size_t to, bool joins)
{
	if (from <= merged->begin)
		merged->covered = merged->mappings - MIN(merged->mappings, CUT_MAPPINGS);
	else if (!joins)
		merged->covered = 0;
	if (to < merged->end)
		return;
	cw_mappings_add(-(int)merged->covered);
	merged->mappings -= merged->covered;
	merged->covered = 0;
}

/* Replace the pages that the caller owns, of which @from is the first. */
static int replace(struct cw_match *match, size_t from, struct cow_write *write)
{
	struct cw_merged *merged = &match->buf->mapping->merged;
	bool moved = match->differing && !write->fill;
	bool joins = from == merged->next && match->twin == merged->last;
	unsigned cuts = moved || (!joins && match->to > merged->end) ? CUT_MAPPINGS : 0;
	size_t equal;
	int err;

	if (from == match->to)
		return 0;
	if (cuts && !cw_mappings_take(cuts, merged->mappings))
		return cw_fail(ENOMEM, "merge: this process has too many mappings");
	merged->mappings += cuts;
	err = cw_match_apply(match, from);
	if (err)
		return err;
	CW_POINT("merge.replaced");
	count_mappings(merged, from, match->to, joins && !moved);
	equal = match->to - from - match->differing;
	merged->pages = (from < merged->next ? 0 : merged->pages) + equal;
	merged->begin = merged->end ? MIN(merged->begin, from) : from;
	merged->end = MAX(merged->end, match->to);
	merged->next = match->to;
	merged->last = match->twin;
	write->merged = equal * CW_PAGE;
	if (match->twin->news)
		write->saved = (equal - MIN(equal, match->added)) * CW_PAGE;
	return 0;
}

static size_t first_owned(const struct cow_write *write)
{
	return write->alone ? write->offset / CW_PAGE : cw_div_up(write->offset, CW_PAGE);
}

static int merge_in_place(struct cw_match *match, struct cow_write *write)
{
	size_t end = cw_round_down(write->offset, CW_HUGE) + CW_HUGE;
	int err;

	write->done = MIN(write->size, end - write->offset);
	match->from = first_owned(write);
	match->to = (write->offset + write->done) / CW_PAGE;
	if (match->from >= match->to)
		return 0;
	match->bytes = match->buf->mapping->start + match->from * CW_PAGE;
	if (!cw_os_filled(match->bytes, match->to - match->from))
		return cw_fail(ENODATA, "merge: the pages have not been written");
	/* Starting over, perhaps with other bytes than last time. */
	if (!match->from)
		cw_merged_tidy(match->buf, true);
	err = cw_match(match);
	return err ? err : replace(match, match->from, write);
}

/* Have the bytes produced at @room, which stands for the block from page @match->from on. */
static void produce(struct cw_match *match, struct cow_write *write, size_t size, char *room)
{
	size_t skew = write->offset % CW_PAGE;

	write->done = write->fill(room + skew, size, write->arg);
	memcpy(room, match->buf->mapping->start + write->offset - skew, skew);
	match->bytes = room;
	match->to = (write->offset + write->done) / CW_PAGE;
}

/* Put the produced bytes in the block: whole pages by mapping, unless @err, the rest by copying. */
static int deliver(struct cw_match *match, struct cow_write *write, int err)
{
	size_t from = first_owned(write), end = write->offset + write->done, head = end, tail = end;
	char *block = match->buf->mapping->start;
	size_t origin = match->from * CW_PAGE;

	if (!err && from < match->to && !(err = replace(match, from, write))) {
		head = MAX(from * CW_PAGE, write->offset);
		tail = match->to * CW_PAGE;
	}
	memcpy(block + write->offset, match->bytes + (write->offset - origin),
	       head - write->offset);
	memcpy(block + tail, match->bytes + (tail - origin), end - tail);
	return err;
}

/*
 * A write of up to two @steps is done at once, and a longer one cut at a multiple of @step. No part
 * is very short, since it may have to decide on a twin.
 */
static size_t part_of(const struct cow_write *write, size_t step)
{
	size_t size = step - write->offset % step;

	if (write->size <= 2 * step)
		return write->size;
	return size < step / 2 ? size + step : size;
}

static int match_and_deliver(struct cw_match *match, struct cow_write *write)
{
	return deliver(match, write, first_owned(write) < match->to ? cw_match(match) : 0);
}

static int write_from_source(struct cw_match *match, struct cow_write *write)
{
	write->done = part_of(write, SCRATCH_STEP);
	match->bytes = write->from;
	match->to = (write->offset + write->done) / CW_PAGE;
	return match_and_deliver(match, write);
}

static int write_by_scratch(struct cw_match *match, struct cow_write *write)
{
	char *scratch = cw_swap(&idle_scratch, NULL);
	int err = scratch ? 0 : cw_os_map(-1, 0, SCRATCH_SIZE, CW_MAP_ANONYMOUS, &scratch);

	if (err)
		return err;
	produce(match, write, part_of(write, SCRATCH_STEP), scratch);
	err = match_and_deliver(match, write);
	scratch = cw_swap(&idle_scratch, scratch);
	if (scratch)
		cw_os_unmap(scratch, SCRATCH_SIZE);
	return err;
}

static int write_and_merge(struct cw_match *match, struct cow_write *write)
{
	struct cw_merged *merged = &match->buf->mapping->merged;
	size_t size = part_of(write, COW_WRITE_STEP / 2);
	char *room = NULL;
	int err = 0;

	match->from = write->offset / CW_PAGE;
	match->to = cw_div_up(write->offset + size, CW_PAGE);
	match->twin = merged->twins;
	if (merged->count == 1)
		err = cw_twin_begin(match, &room);
	if (err)
		return err;
	if (!room && write->from && write->offset % CW_PAGE == 0)
		return write_from_source(match, write);
	if (!room)
		return write_by_scratch(match, write);
	produce(match, write, size, room);
	match->added = match->to - match->from;
	/* Still locked: a last, partial page is not the twin's yet, and may be overwritten. */
	err = deliver(match, write, 0);
	cw_twin_end(match);
	return err;
}

static int check(const cow_buf *buf, const struct cow_write *write)
{
	const struct cw_merged *merged;

	if (!buf->mapping || !cw_mapping_wraps_pages(buf))
		return cw_fail(EINVAL, "merge: the buffer is not whole pages, wrapped and ceded");
	merged = &buf->mapping->merged;
	if (write->block_size % CW_PAGE || write->block_size > buf->size ||
	    write->block_size > CW_LIMIT_MAX || write->offset > write->block_size ||
	    write->size > write->block_size - write->offset)
		return cw_fail(ERANGE, "merge %zu bytes from %zu: they are not inside the block",
			       write->size, write->offset);
	if (merged->count && merged->block_size != write->block_size)
		return cw_fail(ENODATA, "merge: the block's size has changed");
	return 0;
}

int cow_merge_write(cow_buf *buf, struct cow_write *write)
{
	struct cw_match match = { .buf = buf };
	int err = cw_handle_check(buf, write, "merge");

	if (err)
		return err;
	write->done = write->merged = write->saved = 0;
	if (cw_thread_interrupted(cw_region_of(buf)))
		return cw_fail(EDEADLK, "merge: this thread is inside the library");
	if (!buf->mapping || (err = cw_begin(cw_region_of(buf))))
		return err ? err : check(buf, write);
	pthread_mutex_lock(&buf->mapping->lock);
	cw_merged_refresh(buf->mapping);
	err = check(buf, write);
	if (!err && !write->size) {
		cw_merged_tidy(buf, false);
	} else if (!err) {
		buf->mapping->merged.block_size = write->block_size;
		match.pages = write->block_size / CW_PAGE;
		err = write->fill ? write_and_merge(&match, write) : merge_in_place(&match, write);
	}
	pthread_mutex_unlock(&buf->mapping->lock);
	return cw_end(err);
}
