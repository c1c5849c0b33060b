/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From a handle to one hold, which a ticket, a name or a queue can carry, and back. A handle on a
 * whole context is that context. A slice, or a handle with a description, becomes a view.
 */
#include <string.h>

#include "share/share.h"

/* Buffers that others hold are guarded from this size on; named ones always. */
#define GUARD_MIN CW_HUGE

static const void *description_bytes(const struct cw_view_record *view, uint32_t count)
{
	return view->attached + count;
}

static int piece_to_send(cow_region *region, cow_buf *buf, bool giving, struct cw_piece *piece)
{
	const struct cw_mapping *mapping = buf->mapping;

	if (cw_region_of(buf) != region || buf->borrowed ||
	    ((!mapping || mapping->state == CW_IN_PLACE) && buf->proxy->sort == CW_FOREIGN))
		return cw_handle_copy(region, buf, 0, buf->size, piece);
	if (giving && mapping &&
	    (mapping->state == CW_MAPPED_SHARED || mapping->state == CW_IN_PLACE)) {
		*piece = (struct cw_piece){ cw_proxy_get(buf->proxy), buf->offset, buf->size };
		return 0;
	}
	return cw_handle_snapshot(buf, 0, buf->size, piece);
}

/* Let the view that @hold is on hold what stands for @buf. */
static int attach(cow_region *region, uint32_t hold, cow_buf *buf, uint32_t *context)
{
	struct cw_region *r = &region->core;
	uint32_t part;
	int err = cw_pack(region, buf, false, &part);

	if (err)
		return err;
	cw_handle_mark_lazy(buf);
	*context = r->holds[part].context;
	err = cw_context_adopt(r, r->holds[hold].context, *context);
	cw_drop(r, part);
	return err;
}

static int pack_view(cow_region *region, struct cw_piece piece,
		     const struct cw_description *description, uint32_t *hold)
{
	struct cw_region *r = &region->core;
	size_t count = description ? description->count : 0,
	       description_size = description ? description->size : 0;
	struct cw_view_record *view;
	int err = cw_hold_allocate(
		region, sizeof(*view) + count * sizeof(uint32_t) + description_size, 0, hold);

	if (err)
		return err;
	view = cw_bytes(r, cw_held(r, *hold));
	*view = (struct cw_view_record){ piece.offset, piece.size, piece.proxy->context, count,
					 description_size };
	if (description_size)
		memcpy(view->attached + count, description->bytes, description_size);
	cw_release(&cw_held(r, *hold)->kind, CW_VIEW);
	CW_POINT("view.made");
	err = cw_context_adopt(r, r->holds[*hold].context, view->target);
	for (size_t i = 0; i < count && !err; i++)
		err = attach(region, *hold, description->attached[i], &view->attached[i]);
	if (err)
		cw_drop(r, *hold);
	return err;
}

int cw_pack(cow_region *region, cow_buf *buf, bool giving, uint32_t *hold)
{
	struct cw_region *r = &region->core;
	struct cw_piece piece;
	int err = piece_to_send(region, buf, giving, &piece);

	if (err)
		return err;
	if (buf->description || piece.size != piece.proxy->size)
		err = pack_view(region, piece, buf->description, hold);
	else
		err = cw_hold_share(r, piece.proxy->context, r->self.id, CW_WITHIN_BUDGET, hold);
	if (!err && !giving && cw_load(&piece.proxy->refs) > 1)
		cw_proxy_list(piece.proxy);
	cw_proxy_put(piece.proxy);
	return err;
}

uint32_t cw_movable_hold(const cow_buf *buf)
{
	const struct cw_proxy *proxy = buf->proxy;

	/* The acquire pairs with the other handles' releases. Unlisted, it gets no new ones. */
	if (buf->mapping || buf->description || proxy->sort != CW_PLAIN ||
	    buf->size != proxy->size || cw_acquire(&proxy->refs) != 1 || proxy->listed ||
	    proxy->guarded || cw_home(proxy) != cw_home(buf))
		return 0;
	return proxy->hold;
}

void cw_forget(cow_buf *buf)
{
	struct cw_shard *shard = cw_home(buf);

	cw_spin_lock(&shard->lock);
	cw_slot_put(shard, buf->proxy);
	cw_slot_put(shard, buf);
	cw_shard_leave(shard);
}

uint64_t cw_packed_size(const cow_buf *buf)
{
	uint64_t size = buf->size;

	for (size_t i = 0; buf->description && i < buf->description->count; i++)
		size += cw_packed_size(buf->description->attached[i]);
	return size;
}

int cw_damaged(const struct cw_region *r, uint32_t context)
{
	return cw_fail(EUCLEAN, "region '%s': damaged: context %u is not what it should be",
		       r->name, context);
}

bool cw_view_read(const struct cw_region *r, const struct cw_context *context,
		  struct cw_view_record *view)
{
	if (context->size < sizeof(*view) || !cw_context_in_bounds(r, context))
		return false;
	*view = *(const struct cw_view_record *)cw_bytes(r, context);
	return cw_view_fits(view, context);
}

struct unpacking {
	cow_region *region;
	bool named;
	unsigned depth;
};

/* @shared: whether anything will hold the context once the packed hold is gone. */
static void welcome(const struct unpacking *job, cow_buf *buf, bool shared)
{
	struct cw_proxy *proxy = buf->proxy;

	if (shared || proxy->sort == CW_LAYERED || cw_load(&proxy->refs) > 1 ||
	    cw_load(&proxy->listed))
		cw_handle_mark_lazy(buf);
	if (!shared)
		return;
	cw_proxy_list(proxy);
	if (job->named || proxy->size >= GUARD_MIN)
		cw_proxy_guard(proxy);
}

static int unpack_context(struct unpacking *job, uint32_t index, bool shared, cow_buf **out);

static int unpack_description(struct unpacking *job, const struct cw_view_record *view, bool shared,
			      cow_buf *buf)
{
	int err = 0;

	if (!view->count && !view->description_size)
		return 0;
	buf->description = cw_description_new(description_bytes(view, view->count),
					      view->description_size, view->count);
	if (!buf->description)
		return -ENOMEM;
	job->depth++;
	for (uint32_t i = 0; i < view->count && !err; i++) {
		cow_buf *part;

		err = unpack_context(job, view->attached[i], shared, &part);
		if (!err)
			cw_description_attach(buf->description, part);
	}
	job->depth--;
	return err;
}

static const struct cw_context *held_context(const struct cw_region *r, uint32_t index)
{
	return index < cw_table_top(r, CW_CONTEXTS) && cw_load(&r->contexts[index].count) ?
		       &r->contexts[index] :
		       NULL;
}

/* A handle with holds of its own, on what the one packed hold on this context stands for. */
static int unpack_context(struct unpacking *job, uint32_t index, bool shared, cow_buf **out)
{
	struct cw_region *r = &job->region->core;
	const struct cw_context *context = held_context(r, index);
	struct cw_view_record view = { .target = index };
	bool is_view = context && context->kind == CW_VIEW, target_shared;
	struct cw_piece piece;
	int err;

	if (!context || job->depth > CW_DESCRIPTION_DEPTH_MAX ||
	    (is_view && (!cw_view_read(r, context, &view) || !held_context(r, view.target))))
		return cw_damaged(r, index);
	shared |= cw_count(context) > 1;
	target_shared = shared || cw_count(&r->contexts[view.target]) > 1;
	err = cw_proxy_find(job->region, view.target, &piece.proxy);
	if (err)
		return err;
	piece.offset = view.offset;
	piece.size = is_view ? view.size : piece.proxy->size;
	if (piece.offset > piece.proxy->size || piece.size > piece.proxy->size - piece.offset) {
		cw_proxy_put(piece.proxy);
		return cw_damaged(r, index);
	}
	err = cw_handle_new(job->region, piece, out);
	if (err)
		return err;
	welcome(job, *out, target_shared);
	if (is_view && (err = unpack_description(job, cw_bytes(r, context), shared, *out)))
		cow_release(*out);
	return err;
}

/* The acquire pairs with the dropping of other holds. No lookup can add one. */
static bool held_once(const struct cw_context *context, enum cw_kind kind)
{
	return context->kind == kind && cw_acquire(&context->count) == 1;
}

/*
 * A tensor that nothing else holds takes over its view's hold on the bytes, instead of making one
 * and dropping that. Gives 1 for all else.
 */
static int unpack_alone(cow_region *region, uint32_t hold, cow_buf **out)
{
	struct cw_region *r = &region->core;
	struct cw_shard *shard = cw_my_shard(region);
	const struct cw_context *context = cw_held(r, hold), *target;
	struct cw_description *description;
	struct cw_view_record view;
	int err;

	if (!held_once(context, CW_VIEW) || !cw_view_read(r, context, &view) || view.count ||
	    !view.description_size || !(target = held_context(r, view.target)) ||
	    !held_once(target, CW_BUFFER) || view.offset > target->size ||
	    view.size > target->size - view.offset)
		return 1;
	description = cw_description_new(description_bytes(cw_bytes(r, context), 0),
					 view.description_size, 0);
	if (!description)
		return -ENOMEM;
	cw_spin_lock(&shard->lock);
	err = cw_slots_need(shard) ?: !(hold = cw_view_open(r, hold, view.target));
	if (!err) {
		*out = cw_handle_for(shard, hold);
		(*out)->offset = view.offset;
		(*out)->size = view.size;
		(*out)->description = description;
	}
	cw_spin_unlock(&shard->lock);
	if (err)
		cw_description_put(description);
	return err;
}

static int unpack_slowly(struct unpacking *job, uint32_t hold, cow_buf **out)
{
	struct cw_region *r = &job->region->core;
	cow_buf *buf;
	int err;

	cw_fork_block();
	err = job->named ? 1 : unpack_alone(job->region, hold, &buf);
	if (err > 0)
		err = unpack_context(job, r->holds[hold].context, job->named, &buf);
	if (!err) {
		cw_spare_or_drop(cw_my_shard(job->region), hold);
		*out = buf;
	}
	return cw_end(err);
}

int cw_unpack(cow_region *region, uint32_t hold, bool named, cow_buf **out)
{
	const struct cw_context *context = cw_held(&region->core, hold);
	struct cw_shard *shard = cw_my_shard(region);
	int err;

	if (cw_unlikely(named || !held_once(context, CW_BUFFER)))
		return unpack_slowly(&(struct unpacking){ region, named, 0 }, hold, out);
	cw_spin_lock(&shard->lock);
	err = cw_slots_need(shard);
	if (!err)
		*out = cw_handle_for(shard, hold);
	cw_spin_unlock(&shard->lock);
	return err;
}
