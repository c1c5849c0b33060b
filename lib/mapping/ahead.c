/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cow_copy_ahead(): sparing a writer the page faults of a private mapping.
 *
 * A fault takes a fresh small page, and costs several times the copy. So a whole mapping is instead
 * copied to warm memory in the region, and becomes a shared mapping of that, as a new buffer's is.
 * A mapping cannot be partly shared, so for a part the kernel takes the faults in one go.
 */
#include "copy/copy.h"
#include "mapping/mapping.h"
#include "os/memory.h"

/* From here on, it is worth up to 2 MiB to have the copy's huge pages line up with the address. */
#define LINE_UP_MIN (16 * CW_HUGE)

static int move_to_copy(cow_buf *buf)
{
	cow_region *region = cw_region_of(buf);
	struct cw_mapping *mapping = buf->mapping;
	size_t size = mapping->pages * CW_PAGE, slack = size < LINE_UP_MIN ? 0 : CW_HUGE - CW_PAGE;
	size_t skew;
	struct cw_proxy *copy;
	int fd = cw_region_fd(&region->core), err;

	if (fd < 0)
		return fd;
	err = cw_proxy_allocate(region, size + slack, 0, &copy);
	if (err)
		return err;
	skew = slack ? ((uintptr_t)mapping->start - cw_file_offset(copy, 0)) % CW_HUGE : 0;
	cw_copy(copy->data + skew, mapping->start, size);
	err = cw_os_map_at(mapping->start, fd, cw_file_offset(copy, 0) + skew, size, CW_MAP_SHARED);
	if (!err) {
		cw_add(&region->core.header->copied, size);
		cw_history_destroy(mapping->history);
		mapping->history = NULL;
		cw_merged_release(mapping);
		cw_proxy_put(cw_mapping_moved(buf, copy, skew / CW_PAGE));
		cw_store(&mapping->state, CW_MAPPED_SHARED);
		cw_store(&buf->lazy, false);
		if (!slack)
			cw_os_populate(mapping->start, size);
	}
	cw_proxy_put(copy);
	return err;
}

/* With the mapping locked, and private. */
static int copy_pages(cow_buf *buf, size_t offset, size_t size)
{
	struct cw_mapping *mapping = buf->mapping;
	size_t start = mapping->data + offset - mapping->start;
	size_t from = cw_round_down(start, CW_PAGE), to = cw_round_up(start + size, CW_PAGE);
	int err;

	if (to - from == mapping->pages * CW_PAGE && !(buf->flags & COW_PINNED) &&
	    !move_to_copy(buf))
		return 0;
	err = cw_os_advise(mapping->start + from, to - from, CW_ADVISE_PRIVATE);
	/* Before Linux 5.14 the faults are left for the writer. */
	return err == -EINVAL ? 0 : err;
}

int cow_copy_ahead(cow_buf *buf, size_t offset, size_t size)
{
	void *data;
	int err = cw_handle_check(buf, buf, "copy ahead");

	if (err)
		return err;
	if (offset > buf->size || size > buf->size - offset)
		return cw_fail(ERANGE, "copy ahead %zu bytes from %zu: the buffer has %zu", size,
			       offset, buf->size);
	if ((err = cow_map(buf, &data)) || (err = cw_begin(cw_region_of(buf))))
		return err;
	pthread_mutex_lock(&buf->mapping->lock);
	if (size && buf->mapping->state == CW_MAPPED_PRIVATE && !buf->mapping->ceded)
		err = copy_pages(buf, offset, size);
	pthread_mutex_unlock(&buf->mapping->lock);
	return cw_end(err);
}
