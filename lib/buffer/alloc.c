/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Allocating, and the spares that make it quick. A released buffer keeps its context, hold and
 * bytes, and only its hold's owner changes; so neither freeing nor allocating takes the region's
 * lock. Small spares are kept by size in each shard. Each member also keeps one large one, its
 * stash. Any member that is short of memory can take spares away.
 */
#include <string.h>

#include "buffer/buffer.h"

#define ALLOC_FLAGS (COW_ZERO | COW_PINNED | COW_SHARED | COW_NOFORK | COW_SPARSE)

/* At most 256 KiB of a size. */
static unsigned depth_of(unsigned slot_class)
{
	unsigned size = cw_class_size[slot_class];

	return size <= 4096 ? CW_SPARES_MAX : size <= 8192 ? CW_SPARES_MAX / 2 : CW_SPARES_MAX / 4;
}

static uint32_t *stash_of(struct cw_region *r)
{
	return &r->members[r->seat.entry].stash;
}

cow_buf *cw_handle_for(struct cw_shard *shard, uint32_t hold)
{
	struct cw_region *r = &shard->region->core;
	const struct cw_context *context = cw_held(r, hold);
	struct cw_local *local = &cw_cell_take(shard)->local;
	cow_buf *buf = &cw_cell_take(shard)->handle;

	*local = (struct cw_local){
		.type = CW_CELL_LOCAL,
		.refs = 1,
		.hold = hold,
		.context = r->holds[hold].context,
		.data = cw_bytes(r, context),
		.size = context->size,
	};
	*buf = (cow_buf){
		.type = CW_CELL_HANDLE,
		.flags = cw_flags_of(context),
		.local = local,
		.size = local->size,
	};
	return buf;
}

/* With the shard locked, as for all of these. Each gives 0 if there is no spare for this size. */
static uint32_t take_small(struct cw_shard *shard, size_t size)
{
	struct cw_region *r = &shard->region->core;
	unsigned slot_class = cw_class_of(r, size);
	struct cw_spares *spares = &shard->spares[slot_class];

	while (spares->count) {
		uint32_t hold = spares->holds[--spares->count];
		const struct cw_context *context;

		if (cw_unlikely(!cw_spare_take(r, hold)))
			continue;
		context = cw_held(r, hold);
		if (cw_likely(context->slab && context->slot_class == slot_class))
			return hold;
		cw_spare_put(r, hold);
	}
	return 0;
}

/* The stash is a hint: the spare may have been taken away, and its entry used for a small one. */
static uint32_t take_stash(cow_region *region, size_t size)
{
	struct cw_region *r = &region->core;
	uint32_t hold, stays = 0;

	cw_spin_lock(&region->stash_lock);
	hold = cw_load(stash_of(r));
	if (hold && !cw_spare_take(r, hold)) {
		hold = 0;
	} else if (hold && cw_held(r, hold)->pages != cw_div_up(size, CW_PAGE)) {
		stays = cw_held(r, hold)->slab ? 0 : hold;
		cw_spare_put(r, hold);
		hold = 0;
	}
	cw_store(stash_of(r), stays);
	cw_spin_unlock(&region->stash_lock);
	return hold;
}

static uint32_t take_spare(struct cw_shard *shard, size_t size, uint64_t now_ms)
{
	uint32_t hold = cw_likely(size <= CW_SMALL_MAX) ? take_small(shard, size) :
							  take_stash(shard->region, size);

	if (hold) {
		struct cw_context *context = cw_held(&shard->region->core, hold);

		cw_store(&context->size, size);
		cw_store(&context->born, (uint32_t)(now_ms / 1000));
		CW_POINT("spare.resized");
	}
	return hold;
}

static bool stash_taken(struct cw_region *r)
{
	uint32_t stash = cw_load(stash_of(r));

	return stash && cw_load(&r->holds[stash].owner) == cw_owner(CW_OWNER_SPARE, r->seat.id);
}

static bool worth_keeping(struct cw_region *r, const struct cw_local *local)
{
	const struct cw_context *context = &r->contexts[local->context];

	/* The acquire pairs with the release in count_down(). Keep nothing while somebody waits. */
	return local->sort == CW_PLAIN && !context->flags && !context->pool &&
	       cw_acquire(&context->count) == 1 && !(cw_load(&r->header->freed.word) & 1);
}

static bool stash(cow_region *region, const struct cw_local *local)
{
	struct cw_region *r = &region->core;
	bool room;

	if (r->contexts[local->context].pages != cw_load(&region->last_large) ||
	    local->size > cw_load(&r->header->settings[COW_SET_WARM_BYTES]))
		return false;
	cw_spin_lock(&region->stash_lock);
	room = !stash_taken(r);
	if (room) {
		cw_store(stash_of(r), local->hold);
		CW_POINT("spare.stashed");
		cw_spare_put(r, local->hold);
	}
	cw_spin_unlock(&region->stash_lock);
	return room;
}

bool cw_spare_keep(struct cw_shard *shard, const struct cw_local *local)
{
	struct cw_region *r = &shard->region->core;
	const struct cw_context *context = &r->contexts[local->context];
	struct cw_spares *spares;

	if (!worth_keeping(r, local))
		return false;
	if (cw_unlikely(!context->slab))
		return stash(shard->region, local);
	spares = &shard->spares[context->slot_class];
	if (spares->count == depth_of(context->slot_class))
		return false;
	spares->holds[spares->count++] = local->hold;
	cw_spare_put(r, local->hold);
	return true;
}

static void drop_spares(struct cw_region *r, const uint32_t *holds, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (cw_spare_take(r, holds[i]))
			cw_hold_drop(r, holds[i]);
}

void cw_spare_or_drop(struct cw_local *local)
{
	struct cw_shard *shard = cw_home(local);
	struct cw_region *r = &shard->region->core;
	const struct cw_context *context = cw_context_of(local);
	uint32_t surplus[CW_SPARES_MAX / 2];
	unsigned count = 0;
	bool kept;

	cw_spin_lock(&shard->lock);
	kept = cw_spare_keep(shard, local);
	if (!kept && context->slab && worth_keeping(r, local)) {
		struct cw_spares *spares = &shard->spares[context->slot_class];

		/* The older half goes. */
		count = spares->count / 2;
		spares->count -= count;
		memcpy(surplus, spares->holds, count * sizeof(*surplus));
		memmove(spares->holds, spares->holds + count, spares->count * sizeof(*surplus));
	}
	cw_spin_unlock(&shard->lock);
	if (kept)
		return;
	cw_lock(r);
	drop_spares(r, surplus, count);
	cw_hold_drop(r, local->hold);
	cw_leave(r);
	cw_tick(r);
}

static void store_spares(struct cw_shard *shard, unsigned slot_class, struct cw_request *request)
{
	struct cw_spares *spares = &shard->spares[slot_class];
	struct cw_region *r = &shard->region->core;

	cw_spin_lock(&shard->lock);
	while (request->spare_count && spares->count < depth_of(slot_class))
		spares->holds[spares->count++] = request->spares[--request->spare_count];
	cw_store(&spares->refill, MIN(2U * spares->refill + 1, depth_of(slot_class) / 2));
	cw_spin_unlock(&shard->lock);
	if (!request->spare_count)
		return;
	cw_lock(r);
	drop_spares(r, request->spares, request->spare_count);
	cw_leave(r);
}

static int allocate_hold(cow_region *region, size_t size, unsigned flags, uint32_t *hold)
{
	struct cw_shard *shard = cw_my_shard(region);
	struct cw_region *r = &region->core;
	uint32_t spares[CW_SPARES_MAX / 2];
	struct cw_request request = { size, CW_BUFFER, flags, spares, 0 };
	bool ordinary = !(flags & (COW_PINNED | COW_SHARED | COW_SPARSE));
	int err;

	cw_tick(r);
	if (ordinary) {
		cw_spin_lock(&shard->lock);
		*hold = take_spare(shard, size, cw_os_wall_ms());
		cw_spin_unlock(&shard->lock);
		if (*hold) {
			memset(cw_bytes(r, cw_held(r, *hold)), 0, flags & COW_ZERO ? size : 0);
			return 0;
		}
		if (size > CW_SMALL_MAX)
			cw_store(&region->last_large, cw_div_up(size, CW_PAGE));
		else
			request.spare_count = cw_load(&shard->spares[cw_class_of(r, size)].refill);
	}
	err = cw_allocate(r, &request, hold);
	if (!err && ordinary && size <= CW_SMALL_MAX)
		store_spares(shard, cw_class_of(r, size), &request);
	return err;
}

int cw_local_allocate(cow_region *region, size_t size, unsigned flags, struct cw_local **out)
{
	uint32_t hold;
	int err = allocate_hold(region, size, flags, &hold);

	if (!err && (err = cw_local_adopt(region, hold, out)))
		cw_drop(&region->core, hold);
	return err;
}

static __attribute__((noinline)) int alloc_slowly(cow_region *region, size_t size, unsigned flags,
						  cow_buf **out)
{
	struct cw_piece piece = { .size = size };
	int err;

	if (!out || flags & ~ALLOC_FLAGS)
		return cw_fail(EINVAL, "allocate: %s", out ? "unknown flags" : "nowhere to put it");
	err = cw_begin(region);
	if (err)
		return err;
	err = cw_local_allocate(region, size, flags, &piece.local);
	if (!err)
		err = cw_handle_new(region, piece, NULL, out);
	if (!err)
		(*out)->flags |= flags & COW_NOFORK;
	return cw_end(err);
}

int cow_alloc(cow_region *region, size_t size, unsigned flags, cow_buf **out)
{
	struct cw_shard *shard;
	cow_buf *buf = NULL;
	uint64_t now_ms;
	uint32_t hold;

	if (cw_unlikely(!region || !out || flags & ~COW_ZERO || !region->core.seat.entry))
		return alloc_slowly(region, size, flags, out);
	now_ms = cw_os_wall_ms();
	if (cw_tick_due(&region->core, now_ms))
		return alloc_slowly(region, size, flags, out);
	shard = cw_my_shard(region);
	cw_spin_lock(&shard->lock);
	if (!cw_cells_need(shard) && (hold = take_spare(shard, size, now_ms)))
		buf = cw_handle_for(shard, hold);
	cw_spin_unlock(&shard->lock);
	if (cw_unlikely(!buf))
		return alloc_slowly(region, size, flags, out);
	if (flags & COW_ZERO)
		memset(buf->local->data, 0, size);
	*out = buf;
	return 0;
}

static uint64_t largest(const struct cw_region *r, unsigned flags)
{
	uint64_t pinned =
		cw_round_down(cw_load(&r->header->settings[COW_SET_PINNED_BYTES]), CW_HUGE);

	return flags & COW_PINNED ? MIN(pinned, r->identity.limit) : r->identity.limit;
}

int cow_alloc_wait(cow_region *region, size_t size, unsigned flags, int timeout_ms, cow_buf **out)
{
	int err = cow_alloc(region, size, flags, out);
	uint64_t deadline;

	if (err != -ENOSPC || size > largest(&region->core, flags))
		return err;
	for (deadline = cw_os_deadline(timeout_ms); err == -ENOSPC;) {
		struct cw_event *freed = &region->core.header->freed;
		uint32_t armed = cw_event_arm(freed);
		int woken;

		err = cow_alloc(region, size, flags, out);
		if (err == -ENOSPC && (woken = cw_sleep(region, freed, armed, deadline)))
			return cw_fail(-woken, "%s: %s",
				       woken == -EINTR ? "interrupted" : "timed out",
				       cow_last_error());
	}
	return err;
}
