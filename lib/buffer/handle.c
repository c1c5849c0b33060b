/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Handles: cloning, releasing, reading, and materializing the whole buffer. */
#include <stdlib.h>

#include "buffer/mapping.h"
#include "copy/copy.h"
#include "os/memory.h"

int cw_handle_new(cow_region *region, struct cw_piece piece, struct cw_description *description,
		  cow_buf **out)
{
	cow_buf *buf = cw_slot_new(region, CW_SLOT_HANDLE);

	if (!buf) {
		cw_proxy_put(piece.proxy);
		return -ENOMEM;
	}
	buf->proxy = piece.proxy;
	buf->offset = piece.offset;
	buf->size = piece.size;
	buf->description = description;
	if (description)
		cw_add(&description->refs, 1);
	if (piece.proxy->sort == CW_PLAIN)
		buf->flags = cw_flags_of(cw_context_of(piece.proxy));
	*out = buf;
	return 0;
}

int cow_wrap(cow_region *region, void *data, size_t size, void (*release)(void *arg), void *arg,
	     cow_buf **out)
{
	struct cw_piece piece = { .size = size };
	struct cw_wrapper *wrapper;
	int err;

	if (!out || (!data && size))
		return cw_fail(EINVAL, "wrap: an argument is NULL");
	err = cw_begin(region);
	if (err)
		return err;
	wrapper = cw_os_calloc(1, sizeof(*wrapper));
	piece.proxy = wrapper ? cw_slot_new(region, CW_SLOT_PROXY) : NULL;
	err = -ENOMEM;
	if (piece.proxy) {
		piece.proxy->sort = CW_FOREIGN;
		piece.proxy->refs = 1;
		piece.proxy->data = data;
		piece.proxy->size = size;
		err = cw_handle_new(region, piece, NULL, out);
	}
	if (err) {
		free(wrapper);
		return cw_end(err);
	}
	*wrapper = (struct cw_wrapper){ release, arg, NULL };
	(*out)->borrowed = !release;
	piece.proxy->wrapper = wrapper;
	return cw_end(0);
}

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

static int derive(cow_buf *buf, size_t offset, size_t size, struct cw_description *description,
		  cow_buf **out)
{
	cow_region *region = cw_region_of(buf);
	struct cw_piece piece;
	int err = cw_begin(region);

	if (err)
		return err;
	if (buf->borrowed)
		return cw_end(cw_fail(ENOTSUP,
				      "clone: the memory is only borrowed, so nobody knows "
				      "how long it lasts"));
	err = cw_handle_snapshot(buf, offset, size, &piece);
	if (err || (err = cw_handle_new(region, piece, description, out)))
		return cw_end(err);
	cw_handle_mark_lazy(buf);
	cw_handle_mark_lazy(*out);
	return cw_end(0);
}

int cow_clone(cow_buf *buf, cow_buf **out)
{
	struct cw_shard *shard;
	int err;

	if (cw_unlikely(!buf || !out || buf->orphan))
		return cw_handle_check(buf, out, "clone");
	if (cw_unlikely(buf->mapping || buf->borrowed))
		return derive(buf, 0, buf->size, buf->description, out);
	shard = cw_my_shard(cw_region_of(buf));
	cw_spin_lock(&shard->lock);
	err = cw_slots_need(shard);
	if (!err) {
		cow_buf *clone = &cw_slot_take(shard)->handle;

		*clone = (cow_buf){
			.type = CW_SLOT_HANDLE,
			.flags = buf->flags & ~COW_NOFORK,
			.lazy = !(buf->flags & COW_SHARED),
			.proxy = cw_proxy_get(buf->proxy),
			.offset = buf->offset,
			.size = buf->size,
			.description = buf->description,
		};
		if (buf->description)
			cw_add(&buf->description->refs, 1);
		cw_handle_mark_lazy(buf);
		*out = clone;
	}
	cw_spin_unlock(&shard->lock);
	return err;
}

int cow_slice(cow_buf *buf, size_t offset, size_t size, cow_buf **out)
{
	int err = cw_handle_check(buf, out, "slice");

	if (err)
		return err;
	if (offset > buf->size || size > buf->size - offset)
		return cw_fail(ERANGE, "slice %zu bytes from %zu: the buffer has %zu", size, offset,
			       buf->size);
	return derive(buf, offset, size, NULL, out);
}

int cow_copy(cow_buf *buf, cow_buf **out)
{
	struct cw_piece piece;
	int err = cw_handle_check(buf, out, "copy");

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	err = cw_handle_copy(cw_region_of(buf), buf, 0, buf->size, &piece);
	return cw_end(err ? err : cw_handle_new(cw_region_of(buf), piece, buf->description, out));
}

void cw_handle_empty(cow_buf *buf)
{
	/* Unmap first: once the hold is dropped, the pages beneath can be anybody's. */
	if (buf->mapping)
		cw_mapping_destroy(buf->mapping);
	cw_proxy_put(buf->proxy);
	cw_description_put(buf->description);
	buf->mapping = NULL;
	buf->proxy = NULL;
	buf->description = NULL;
}

/* Count one reference less, unless it is the last. */
static bool let_go_unless_last(uint32_t *count)
{
	/* Pairs with the other handles' swaps below. */
	uint32_t refs = cw_acquire(count);

	while (refs > 1)
		if (cw_cas(count, &refs, refs - 1))
			return true;
	return false;
}

/* With the handle's shard locked: let go of what it refers to, if that takes no other lock. */
static bool let_go_quickly(struct cw_shard *shard, cow_buf *buf)
{
	struct cw_proxy *proxy = buf->proxy;

	if (buf->description) {
		if (!let_go_unless_last(&buf->description->refs))
			return false;
		buf->description = NULL;
	}
	if (let_go_unless_last(&proxy->refs))
		return true;
	if (proxy->listed || proxy->guarded || cw_home(proxy) != shard || proxy->sort != CW_PLAIN ||
	    !proxy->hold || !cw_spare_keep(shard, proxy->hold))
		return false;
	cw_slot_put(shard, proxy);
	return true;
}

void cow_release(cow_buf *buf)
{
	if (!buf)
		return;
	if (cw_likely(!buf->mapping && buf->proxy)) {
		struct cw_shard *shard = cw_home(buf);

		cw_spin_lock(&shard->lock);
		if (cw_likely(let_go_quickly(shard, buf))) {
			cw_slot_put(shard, buf);
			cw_shard_leave(shard);
			return;
		}
		cw_spin_unlock(&shard->lock);
	}
	cw_fork_block();
	cw_handle_empty(buf);
	/* Last, because it may be all that keeps the region attached. */
	cw_slot_free(buf);
	cw_fork_unblock();
}

size_t cow_size(const cow_buf *buf)
{
	return buf ? buf->size : 0;
}

unsigned cow_flags(const cow_buf *buf)
{
	return buf ? buf->flags : 0;
}

cow_region *cow_region_of(const cow_buf *buf)
{
	return buf ? cw_region_of(buf) : NULL;
}

bool cow_is_lazy(const cow_buf *buf)
{
	return buf && cw_load(&buf->lazy);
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

bool cw_handle_sole(cow_buf *buf, size_t at_stake)
{
	if (buf->proxy->sort == CW_LAYERED)
		return false;
	if (cw_proxy_held_only(buf->proxy, 1, 1))
		return true;
	if (cw_load(&buf->proxy->refs) > 1)
		return false;
	cw_reap_before(&cw_region_of(buf)->core, at_stake);
	return cw_proxy_held_only(buf->proxy, 1, 1);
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

int cow_unshare(cow_buf *buf)
{
	int err = cw_handle_check(buf, buf, "unshare");

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	if (!(buf->flags & COW_SHARED))
		return cw_end(cw_fail(EINVAL, "unshare: the buffer is not COW_SHARED"));
	err = cw_reap(&cw_region_of(buf)->core, CW_PATIENTLY);
	if (err)
		return cw_end(cw_region_failed(&cw_region_of(buf)->core, err));
	if (!cw_handle_sole(buf, 0))
		return cw_end(cw_fail(EBUSY, "unshare: the buffer has other holders"));
	if (buf->proxy->sort == CW_PLAIN) {
		cw_context_of(buf->proxy)->flags &= ~CW_WRITE_THROUGH;
		CW_POINT("buffer.unshared");
	}
	buf->flags &= ~COW_SHARED;
	return cw_end(0);
}
