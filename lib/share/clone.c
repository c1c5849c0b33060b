/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Cloning, slicing and releasing handles.
 *
 * A clone of a handle that is not mapped is one more reference to its proxy, and so touches nothing
 * shared. That, and a release that is not the last or leaves a spare, run under one shard's lock
 * and nothing else. A mapped handle may be written at any time, so its clone is of a snapshot.
 */
#include "share/share.h"

/* A handle that takes over @piece, also if it fails, and shares @description. */
static int new_described(cow_region *region, struct cw_piece piece,
			 struct cw_description *description, cow_buf **out)
{
	int err = cw_handle_new(region, piece, out);

	if (!err && description) {
		cw_add(&description->refs, 1);
		(*out)->description = description;
	}
	return err;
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
	if (err || (err = new_described(region, piece, description, out)))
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

int cow_slice_at(const void *address, size_t size, cow_buf **out)
{
	cow_buf *buf = cw_address_find(address, size);

	if (!buf)
		return cw_fail(ENOENT, "slice %zu bytes at %p: they are not inside a mapped buffer",
			       size, address);
	return cow_slice(buf, (const char *)address - buf->mapping->data, size, out);
}

int cow_copy(cow_buf *buf, cow_buf **out)
{
	struct cw_piece piece;
	int err = cw_handle_check(buf, out, "copy");

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	err = cw_handle_copy(cw_region_of(buf), buf, 0, buf->size, &piece);
	return cw_end(err ? err : new_described(cw_region_of(buf), piece, buf->description, out));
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
	    !proxy->hold ||
	    !cw_spare_keep(shard, proxy->hold, &shard->region->core.contexts[proxy->context]))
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
