/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From a handle to one hold, which a ticket, a name or a queue can carry, and back. A handle on a
 * whole context is that context. A slice, or a handle with a note, becomes a view.
 */
#include <stdlib.h>
#include <string.h>

#include "buffer/mapping.h"
#include "os/memory.h"

/* Buffers that others hold are guarded from this size on; named ones always. */
#define GUARD_MIN CW_HUGE

static const void *note_bytes(const struct cw_view_record *view, uint32_t count)
{
	return view->attached + count;
}

static int piece_to_send(cow_region *region, cow_buf *buf, bool giving, struct cw_piece *piece)
{
	const struct cw_mapping *mapping = buf->mapping;

	if (cw_region_of(buf) != region || buf->borrowed ||
	    ((!mapping || mapping->state == CW_IN_PLACE) && buf->local->sort == CW_FOREIGN))
		return cw_handle_copy(region, buf, 0, buf->size, piece);
	if (giving && mapping && (mapping->state == CW_THROUGH || mapping->state == CW_IN_PLACE)) {
		*piece = (struct cw_piece){ cw_local_get(buf->local), buf->offset, buf->size };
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

static int pack_view(cow_region *region, struct cw_piece piece, const struct cw_note *note,
		     uint32_t *hold)
{
	struct cw_region *r = &region->core;
	size_t count = note ? note->count : 0, note_size = note ? note->size : 0;
	struct cw_view_record *view;
	int err = cw_hold_allocate(region, sizeof(*view) + count * sizeof(uint32_t) + note_size, 0,
				   hold);

	if (err)
		return err;
	view = cw_bytes(r, cw_held(r, *hold));
	*view = (struct cw_view_record){ piece.offset, piece.size, piece.local->context, count,
					 note_size };
	if (note_size)
		memcpy(view->attached + count, note->bytes, note_size);
	cw_release(&cw_held(r, *hold)->kind, CW_VIEW);
	CW_POINT("view.made");
	err = cw_context_adopt(r, r->holds[*hold].context, view->target);
	for (size_t i = 0; i < count && !err; i++)
		err = attach(region, *hold, note->attached[i], &view->attached[i]);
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
	if (buf->note || piece.size != piece.local->size)
		err = pack_view(region, piece, buf->note, hold);
	else
		err = cw_hold_share(r, piece.local->context, r->seat.id, CW_WITHIN_BUDGET, hold);
	if (!err && !giving && cw_load(&piece.local->refs) > 1)
		cw_local_list(piece.local);
	cw_local_put(piece.local);
	return err;
}

uint32_t cw_movable_hold(const cow_buf *buf)
{
	const struct cw_local *local = buf->local;

	/* The acquire pairs with the other handles' releases. Unlisted, it gets no new ones. */
	if (buf->mapping || buf->note || local->sort != CW_PLAIN || buf->size != local->size ||
	    cw_acquire(&local->refs) != 1 || local->listed || local->guarded ||
	    cw_home(local) != cw_home(buf))
		return 0;
	return local->hold;
}

void cw_forget(cow_buf *buf)
{
	struct cw_shard *shard = cw_home(buf);

	cw_spin_lock(&shard->lock);
	cw_cell_put(shard, buf->local);
	cw_cell_put(shard, buf);
	cw_shard_leave(shard);
}

uint64_t cw_parcel_size(const cow_buf *buf)
{
	uint64_t size = buf->size;

	for (size_t i = 0; buf->note && i < buf->note->count; i++)
		size += cw_parcel_size(buf->note->attached[i]);
	return size;
}

static int damaged(const struct cw_region *r, uint32_t context)
{
	return cw_fail(EUCLEAN, "region '%s': damaged: context %u is not what it should be",
		       r->name, context);
}

/* A copy of a view's head, if it agrees with the size of its context. */
static bool read_view(const struct cw_region *r, const struct cw_context *context,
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

/* @shared: whether anything will hold the context when the parcel is gone. */
static void welcome(const struct unpacking *job, cow_buf *buf, bool shared)
{
	struct cw_local *local = buf->local;

	if (shared || local->sort == CW_LAYERED || cw_load(&local->refs) > 1 ||
	    cw_load(&local->listed))
		cw_handle_mark_lazy(buf);
	if (!shared)
		return;
	cw_local_list(local);
	if (job->named || local->size >= GUARD_MIN)
		cw_local_guard(local);
}

static int unpack_context(struct unpacking *job, uint32_t index, bool shared, cow_buf **out);

static int unpack_note(struct unpacking *job, const struct cw_view_record *view, bool shared,
		       cow_buf *buf)
{
	int err = 0;

	if (!view->count && !view->note_size)
		return 0;
	buf->note = cw_note_new(note_bytes(view, view->count), view->note_size, view->count);
	if (!buf->note)
		return -ENOMEM;
	job->depth++;
	for (uint32_t i = 0; i < view->count && !err; i++) {
		cow_buf *part;

		err = unpack_context(job, view->attached[i], shared, &part);
		if (!err)
			cw_note_attach(buf->note, part);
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

/* A handle with holds of its own, on what the parcel's one hold on this context stands for. */
static int unpack_context(struct unpacking *job, uint32_t index, bool shared, cow_buf **out)
{
	struct cw_region *r = &job->region->core;
	const struct cw_context *context = held_context(r, index);
	struct cw_view_record view = { .target = index };
	bool is_view = context && context->kind == CW_VIEW, target_shared;
	struct cw_piece piece;
	int err;

	if (!context || job->depth > CW_NOTE_DEPTH_MAX ||
	    (is_view && (!read_view(r, context, &view) || !held_context(r, view.target))))
		return damaged(r, index);
	shared |= cw_count(context) > 1;
	target_shared = shared || cw_count(&r->contexts[view.target]) > 1;
	err = cw_local_find(job->region, view.target, &piece.local);
	if (err)
		return err;
	piece.offset = view.offset;
	piece.size = is_view ? view.size : piece.local->size;
	if (piece.offset > piece.local->size || piece.size > piece.local->size - piece.offset) {
		cw_local_put(piece.local);
		return damaged(r, index);
	}
	err = cw_handle_new(job->region, piece, NULL, out);
	if (err)
		return err;
	welcome(job, *out, target_shared);
	if (is_view && (err = unpack_note(job, cw_bytes(r, context), shared, *out)))
		cow_release(*out);
	return err;
}

static int unpack_slowly(struct unpacking *job, uint32_t hold, cow_buf **out)
{
	struct cw_region *r = &job->region->core;
	cow_buf *buf;
	int err;

	cw_gate_enter();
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

	/* The acquire pairs with the dropping of other holds. */
	if (cw_unlikely(named || context->kind != CW_BUFFER || cw_acquire(&context->count) != 1))
		return unpack_slowly(&(struct unpacking){ region, named, 0 }, hold, out);
	cw_spin_lock(&shard->lock);
	err = cw_cells_need(shard);
	if (!err)
		*out = cw_handle_for(shard, hold);
	cw_spin_unlock(&shard->lock);
	return err;
}

/* What a name holds, as read without holding it. */
struct peek {
	uint64_t buffer_size, note_size;
	void *note; /* with room for @capacity */
	size_t capacity;
};

/* While observing. */
static int peek_once(struct cw_region *r, const char *name, struct peek *peek)
{
	uint32_t index = cw_name_value(r, name);
	struct cw_context context = r->contexts[index];
	struct cw_view_record view;

	if (!index)
		return cw_name_missing(r, name);
	peek->note_size = 0;
	peek->buffer_size = context.size;
	if (context.kind == CW_VERSION && context.size >= sizeof(struct cw_version) &&
	    cw_context_in_bounds(r, &context))
		peek->buffer_size = ((struct cw_version *)cw_bytes(r, &context))->pages * CW_PAGE;
	if (context.kind != CW_VIEW)
		return 0;
	if (!read_view(r, &context, &view))
		return damaged(r, index);
	peek->buffer_size = view.size;
	peek->note_size = view.note_size;
	if (view.note_size > peek->capacity)
		return -EMSGSIZE;
	if (view.note_size)
		memcpy(peek->note, note_bytes(cw_bytes(r, &context), view.count), view.note_size);
	return 0;
}

/* A region that never holds still gets an answer that may be torn, which callers check anyway. */
#define PEEK_TRIES 100

int cw_name_peek(cow_region *region, const char *name,
		 int (*each)(const void *note, size_t size, size_t buffer_size, void *arg),
		 void *arg)
{
	struct peek peek = { 0 };
	int err;

	err = name ? cw_begin_looking(region) : cw_fail(EINVAL, "describe a name: none was given");
	if (err)
		return err;
	cw_gate_exit();
	for (int tries = 1;; tries++) {
		uint64_t token = cw_observe(&region->core);
		bool still;

		err = peek_once(&region->core, name, &peek);
		still = cw_observed(&region->core, token);
		if (err == -EMSGSIZE) {
			free(peek.note);
			peek.capacity = peek.note_size;
			peek.note = cw_os_calloc(1, peek.capacity);
			if (!peek.note)
				return -ENOMEM;
		} else if (still || tries >= PEEK_TRIES) {
			break;
		}
	}
	if (!err)
		err = each(peek.note, peek.note_size, peek.buffer_size, arg);
	free(peek.note);
	return err;
}
