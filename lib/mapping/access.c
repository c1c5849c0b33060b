/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading and writing a handle's bytes, wherever they are: in the window, in the layers of a
 * version, or in the handle's own mapping. cow_mutable_data() is the other way to write, beside
 * cow_map(): it copies the whole buffer, once, if it has another holder.
 */
#include "copy/copy.h"
#include "mapping/mapping.h"

const char *cw_handle_source(const cow_buf *buf, size_t offset, size_t *size)
{
	if (buf->mapping)
		return buf->mapping->data + offset;
	return cw_proxy_source(buf->proxy, buf->offset + offset, size);
}

void cw_handle_read(const cow_buf *buf, size_t offset, size_t size, char *to)
{
	for (size_t done = 0, step; done < size; done += step) {
		const char *from;

		step = size - done;
		from = cw_handle_source(buf, offset + done, &step);
		cw_copy(to + done, from, step);
	}
}

int cw_handle_copy(cow_region *region, const cow_buf *buf, size_t offset, size_t size,
		   struct cw_piece *out)
{
	int err = cw_proxy_allocate(region, size, buf->flags & COW_PINNED, &out->proxy);

	if (err)
		return err;
	out->offset = 0;
	out->size = size;
	cw_handle_read(buf, offset, size, out->proxy->data);
	cw_add(&region->core.header->copied, size);
	return 0;
}

int cw_handle_snapshot(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out)
{
	if (buf->mapping && !(buf->flags & COW_SHARED))
		return cw_mapping_snapshot(buf, offset, size, out);
	*out = (struct cw_piece){ cw_proxy_get(buf->proxy), buf->offset + offset, size };
	return 0;
}

const void *cow_data(const cow_buf *buf)
{
	if (cw_unlikely(!buf || buf->orphan))
		return NULL;
	if (buf->mapping)
		return buf->mapping->data;
	/* Pairs with the release in cw_layers_show(). */
	if (cw_unlikely(buf->proxy->sort == CW_LAYERED) && !cw_acquire(&buf->proxy->layers->shown))
		cw_layers_show(buf->proxy);
	return buf->proxy->data + buf->offset;
}

/* Allocate, copy, then let go: a failure changes nothing, and nobody writes under the copy. */
static int materialize(cow_buf *buf)
{
	struct cw_piece copy;
	int err;

	if (cw_handle_sole(buf, buf->size))
		return cw_proxy_unguard(buf->proxy);
	err = cw_handle_copy(cw_region_of(buf), buf, 0, buf->size, &copy);
	if (err)
		return err;
	cw_proxy_put(buf->proxy);
	buf->proxy = copy.proxy;
	buf->offset = 0;
	return 0;
}

int cow_mutable_data(cow_buf *buf, void **out)
{
	int err = cw_handle_check(buf, out, "materialize");

	if (err)
		return err;
	/* Whatever gives a handle company marks it lazy. */
	if (cw_load(&buf->lazy)) {
		err = cw_begin(cw_region_of(buf));
		if (err)
			return err;
		err = buf->mapping ? 0 : materialize(buf);
		if (!err)
			cw_store(&buf->lazy, false);
		if (cw_end(err))
			return err;
	}
	*out = (void *)cow_data(buf);
	return 0;
}

int cow_changed_ranges(const cow_buf *a, const cow_buf *b,
		       int (*each)(size_t offset, size_t size, void *arg), void *arg)
{
	size_t from = 0, to = 0;
	int err = cw_handle_check(a, each ? b : NULL, "compare");

	if (err || (err = cw_handle_check(b, a, "compare")))
		return err;
	if (a->size != b->size)
		return cw_fail(EINVAL, "compare: one buffer has %zu bytes, the other %zu", a->size,
			       b->size);
	for (size_t at = 0, step; at < a->size; at += step) {
		size_t page = cw_round_down(at, CW_PAGE), page_end = MIN(page + CW_PAGE, a->size);
		const char *left, *right;

		step = a->size - at;
		left = cw_handle_source(a, at, &step);
		right = cw_handle_source(b, at, &step);
		if (left == right)
			continue;
		step = MIN(step, page_end - at);
		if (cw_equal(left, right, step))
			continue;
		if (page != to) {
			if (to > from && (err = each(from, to - from, arg)))
				return err;
			from = page;
		}
		to = page_end;
		step = to - at;
	}
	return to > from ? each(from, to - from, arg) : 0;
}
