/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "region/reader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/memory.h"
#include "region/internal.h"

int cw_reader_init(struct cw_reader *reader, struct cw_region *r)
{
	if (!r->inspecting)
		return cw_fail(EINVAL, "inspect region '%s': it was not opened with COW_INSPECT",
			       r->name);
	reader->r = r;
	reader->fd = cw_region_follow(r);
	return MIN(reader->fd, 0);
}

static bool read_fully(int fd, uint64_t offset, size_t size, char *to)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(pread(fd, to + done, size - done, offset + done));

		if (got <= 0)
			return false;
		done += got;
	}
	return true;
}

bool cw_fetch(struct cw_reader *reader, const struct cw_context *context, uint64_t at, size_t size,
	      void *to)
{
	uint64_t offset = context->offset + at, start = cw_round_down(offset, CW_PAGE_MIN);
	struct cw_cached_page *page;

	if (at > context->size || size > context->size - at ||
	    !cw_context_in_bounds(reader->r, context))
		return false;
	if (!reader->cache || offset + size > start + CW_PAGE_MIN)
		return read_fully(reader->fd, offset, size, to);
	/* An empty entry matches nothing, because no pool starts at 0. */
	page = &reader->cache[start / CW_PAGE_MIN % CW_CACHED_PAGES];
	if (page->offset != start)
		page->offset = read_fully(reader->fd, start, CW_PAGE_MIN, page->bytes) ? start : 0;
	memcpy(to, page->bytes + (offset - start), size);
	return page->offset;
}

bool cw_fetch_name(struct cw_reader *reader, const struct cw_context *context,
		   struct cw_name *record)
{
	size_t length = context->size - sizeof(*record) - 1;

	return length <= COW_NAME_MAX && cw_fetch(reader, context, 0, context->size, record) &&
	       !record->text[length] && record->hash == cw_hash(record->text, length);
}

int cw_picture_take(struct cw_reader *reader, struct cw_picture *picture)
{
	struct cw_region *r = reader->r;

	picture->token = cw_observe(r);
	picture->locker = cw_load(&r->header->lock) >> 1;
	for (int id = 0; id < CW_TABLES; id++) {
		size_t stride = cw_table_shapes[id].stride;
		uint32_t backed = cw_load(&r->header->tables[id].backed), top = cw_table_top(r, id);

		if (id == CW_SLABS || id == CW_BUCKETS)
			continue;
		picture->top[id] = top = MAX(MIN(top, backed), 1);
		picture->tables[id] = cw_os_calloc(top, stride);
		if (!picture->tables[id])
			return cw_region_failed(r, -ENOMEM);
		if (!read_fully(reader->fd, r->layout.table_offset[id], top * stride,
				picture->tables[id]))
			return cw_fail(EUCLEAN, "region '%s': damaged: cannot read its table of %s",
				       r->name, cw_table_shapes[id].what);
	}
	return 0;
}

void cw_picture_free(struct cw_picture *picture)
{
	for (int id = 0; id < CW_TABLES; id++)
		free(picture->tables[id]);
}
