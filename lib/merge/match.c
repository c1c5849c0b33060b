/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding the twin for some pages of a block, and putting it in their place.
 *
 * A block's first twin is keyed by its second page, since the first may begin with a header that
 * has pointers. Where the block turns out to be mostly unlike that, it goes on with another, keyed
 * by the first page that differs. So all processes that load the same bytes take the same turns,
 * whoever else has loaded something that begins alike.
 */
#include <string.h>

#include "merge/merge.h"
#include "os/memory.h"

/* A twin that lacks this many pages before a write gets them from the block. */
#define GAP_MAX (((size_t)256 << 10) / CW_PAGE)
/* A block's key leaves out its start, which may have a header with addresses. */
#define HEAD_SIZE CW_PAGE_MIN
/* Twins that are looked up for one write. */
#define TRIES_MAX 4

/* Earlier pages are read from the block, where they may be changing. They are only a guess. */
static const char *bytes_of(const struct cw_match *match, size_t page)
{
	if (page < match->from)
		return match->buf->mapping->start + page * CW_PAGE;
	return match->bytes + (page - match->from) * CW_PAGE;
}

static char *in_twin(const struct cw_twin_ref *twin, size_t page)
{
	return twin->pages->data + cw_twin_page(twin, page) * CW_PAGE;
}

static size_t filled(const struct cw_twin_ref *twin)
{
	/* Pairs with the release in cw_twin_end(). */
	return cw_acquire(&cw_twin_of(twin)->filled);
}

static bool reaches(const struct cw_match *match, size_t end)
{
	return end <= match->from && match->from - end <= GAP_MAX &&
	       end >= cw_twin_of(match->twin)->first;
}

/*
 * The lock is not fair, and one who reads from a slow disk has it nearly all the time. Whoever sees
 * the twin grow meanwhile has no use for the lock yet: that gives 1.
 */
static int lock_unless_grown(struct cw_region *r, const struct cw_twin_ref *twin, size_t end)
{
	/* One who died with the lock has left only pages that do not count yet. */
	int err = cw_mutex_lock(r, &cw_twin_of(twin)->lock, CW_BRIEFLY);

	if (err < 0 && filled(twin) == end)
		err = cw_mutex_lock(r, &cw_twin_of(twin)->lock, CW_PATIENTLY);
	if (err >= 0)
		return 0;
	return filled(twin) == end ? err : 1;
}

int cw_twin_begin(struct cw_match *match, char **out)
{
	struct cw_region *r = &cw_region_of(match->buf)->core;
	const struct cw_twin_ref *twin = match->twin;
	size_t end = filled(twin);
	int err;

	*out = NULL;
	if (!reaches(match, end))
		return 0;
	err = lock_unless_grown(r, twin, end);
	if (err)
		return MIN(err, 0);
	CW_POINT("twin.locked");
	end = filled(twin);
	err = !reaches(match, end) ? 1 :
				     cw_twin_back(r, cw_twin_of(twin), cw_context_of(twin->pages),
						  in_twin(twin, end) - r->window,
						  in_twin(twin, match->to) - r->window);
	if (err) {
		cw_mutex_unlock(&cw_twin_of(twin)->lock);
		return MIN(err, 0);
	}
	memcpy(in_twin(twin, end), match->buf->mapping->start + end * CW_PAGE,
	       (match->from - end) * CW_PAGE);
	*out = in_twin(twin, match->from);
	return 0;
}

void cw_twin_end(struct cw_match *match)
{
	struct cw_twin *twin = cw_twin_of(match->twin);

	CW_POINT("twin.written");
	cw_release(&twin->filled, match->to);
	CW_POINT("twin.filled");
	cw_mutex_unlock(&twin->lock);
}

/* Give the twin the pages that it lacks, in turns with others who are doing the same. */
static int extend(struct cw_match *match)
{
	for (size_t end; (end = filled(match->twin)) < match->to;) {
		struct cw_match part = *match;
		char *room;
		int err;

		part.from = MAX(end, match->from);
		part.to = MIN(part.from + CW_BLOCK_PAGES, match->to);
		err = cw_twin_begin(&part, &room);
		if (err || (!room && filled(match->twin) == end))
			return err;
		if (!room)
			continue;
		memcpy(room, bytes_of(match, part.from), (part.to - part.from) * CW_PAGE);
		cw_twin_end(&part);
		match->added += part.to - part.from;
	}
	return 0;
}

static bool differs(const struct cw_match *match, size_t page)
{
	return memcmp(bytes_of(match, page), in_twin(match->twin, page), CW_PAGE) != 0;
}

/* If not, *@key_page may become the first that differs. */
static bool mostly_equal(struct cw_match *match, size_t *key_page)
{
	size_t pages = match->to - match->from;

	match->differing = 0;
	if (match->from < cw_twin_of(match->twin)->first || match->to > filled(match->twin))
		return false;
	/* One long comparison is faster than one for each page, and is nearly always enough. */
	if (match->added == pages ||
	    !memcmp(match->bytes, in_twin(match->twin, match->from), pages * CW_PAGE))
		return true;
	for (size_t page = match->from; page < match->to; page++) {
		if (differs(match, page) && !match->differing++)
			*key_page = page;
		if (match->differing > pages / 2)
			return false;
	}
	return true;
}

static uint64_t key_of(const char *bytes, size_t page)
{
	uint64_t key = page, word;

	for (size_t at = page ? 0 : HEAD_SIZE % CW_PAGE; at < CW_PAGE; at += sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		key = (key ^ word) * UINT64_C(0x9e3779b97f4a7c15);
		key ^= key >> 32;
	}
	return key;
}

static int open_twin(const struct cw_match *match, size_t key_page, struct cw_twin_ref *out)
{
	cow_region *region = cw_region_of(match->buf);
	struct cw_twin model = {
		.key = key_of(bytes_of(match, key_page), key_page),
		.pages = match->pages,
		.first = match->from > GAP_MAX ? match->from : 0,
	};
	uint32_t hold, pages;
	int err = cw_twin_open(&region->core, &model, &hold, &pages);

	if (err)
		return err;
	if ((err = cw_proxy_adopt(region, hold, &out->record))) {
		cw_drop(&region->core, hold);
	} else if ((err = cw_proxy_find(region, pages, &out->pages))) {
		cw_proxy_put(out->record);
	} else {
		out->news = cw_load(&out->pages->refs) == 1;
		cw_proxy_list(out->record);
		cw_proxy_list(out->pages);
	}
	return err;
}

int cw_match(struct cw_match *match)
{
	struct cw_merged *merged = &match->buf->mapping->merged;
	size_t key_page =
		match->from > GAP_MAX ? match->from : MIN(HEAD_SIZE / CW_PAGE, match->to - 1);
	int err = 0;

	/* Oldest first, to get back to a twin that others have. Only the newest is added to. */
	for (unsigned i = 0; i < merged->count; i++) {
		match->twin = &merged->twins[i];
		if (i == merged->count - 1 && (err = extend(match)))
			return err;
		if (mostly_equal(match, &key_page))
			return 0;
	}
	match->twin = &merged->twins[merged->count];
	for (int tries = 0; tries < TRIES_MAX && merged->count < CW_TWINS_MAX && !err; tries++) {
		match->added = 0;
		if ((err = open_twin(match, key_page, match->twin)))
			break;
		if (!(err = extend(match)) && mostly_equal(match, &key_page)) {
			merged->count++;
			return 0;
		}
		cw_twin_put(match->twin);
	}
	return err ? err : cw_fail(ENODATA, "merge: the bytes are unlike those that begin alike");
}

static void write_differing(struct cw_match *match, size_t from, char *at)
{
	if (!match->differing)
		return;
	match->differing = 0;
	for (size_t page = from; page < match->to; page++) {
		if (!differs(match, page))
			continue;
		memcpy(at + (page - from) * CW_PAGE, bytes_of(match, page), CW_PAGE);
		match->differing++;
	}
}

int cw_match_apply(struct cw_match *match, size_t from)
{
	struct cw_region *r = &cw_region_of(match->buf)->core;
	char *at = match->buf->mapping->start + from * CW_PAGE, *aside;
	size_t size = (match->to - from) * CW_PAGE;
	int fd = cw_region_fd(r), err;

	if (fd < 0)
		return fd;
	/* The kernel joins this to a neighbour that maps the pages before it. */
	if (!match->differing || bytes_of(match, from) != at) {
		err = cw_os_map_at(at, fd, in_twin(match->twin, from) - r->window, size,
				   CW_MAP_PRIVATE);
		if (!err)
			write_differing(match, from, at);
		return err;
	}
	/* The bytes are in place, and may have readers: those get all of them at once. */
	err = cw_map_pages(match->twin->pages, cw_twin_page(match->twin, from), size / CW_PAGE,
			   false, &aside);
	if (err)
		return err;
	write_differing(match, from, aside);
	err = cw_os_move(aside, size, at);
	if (err)
		cw_os_unmap(aside, size);
	return err;
}
