/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Allocating, and the spares that make it quick. A released buffer keeps its context, hold and
 * bytes, and only its hold's owner changes; so neither freeing nor allocating takes the region's
 * lock. Small spares are kept by size in each shard, and large ones by the region (region/spare.c).
 * Any member that is short of memory can take spares away.
 */
#include <string.h>

#include "buffer/buffer.h"

#define ALLOC_FLAGS (COW_ZERO | COW_PINNED | COW_SHARED | COW_NOFORK | COW_SPARSE)

cow_buf *cw_handle_for(struct cw_shard *shard, uint32_t hold)
{
	struct cw_region *r = &shard->region->core;
	const struct cw_context *context = cw_held(r, hold);
	struct cw_proxy *proxy = &cw_slot_take(shard)->proxy;
	cow_buf *buf = &cw_slot_take(shard)->handle;

	*proxy = (struct cw_proxy){
		.type = CW_SLOT_PROXY,
		.refs = 1,
		.hold = hold,
		.context = r->holds[hold].context,
		.data = cw_bytes(r, context),
		.size = context->size,
	};
	*buf = (cow_buf){
		.type = CW_SLOT_HANDLE,
		.flags = cw_flags_of(context),
		.proxy = proxy,
		.size = proxy->size,
	};
	return buf;
}

/* With the shard locked, as for all of these. Each gives 0 if there is no spare for this size. */
static inline uint32_t take_small(struct cw_shard *shard, size_t size)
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

static uint32_t take_large(struct cw_region *r, size_t size)
{
	return size > r->identity.limit ? 0 : cw_large_spare_take(r, cw_div_up(size, CW_PAGE));
}

static inline __attribute__((always_inline)) uint32_t take_spare(struct cw_shard *shard,
								 size_t size, uint64_t now_ms)
{
	uint32_t hold = cw_likely(size <= CW_SMALL_MAX) ? take_small(shard, size) :
							  take_large(&shard->region->core, size);

	if (hold) {
		struct cw_context *context = cw_held(&shard->region->core, hold);

		cw_store(&context->size, size);
		cw_store(&context->born, (uint32_t)(now_ms / 1000));
		CW_POINT("spare.resized");
	}
	return hold;
}

static bool worth_keeping(struct cw_region *r, const struct cw_context *context)
{
	/* The acquire pairs with the dropping of other holds. Keep nothing while somebody waits. */
	return !context->flags && !context->pool && cw_acquire(&context->count) == 1 &&
	       !(cw_load(&r->header->freed.word) & 1);
}

bool cw_spare_keep(struct cw_shard *shard, uint32_t hold, const struct cw_context *context)
{
	struct cw_region *r = &shard->region->core;
	struct cw_spares *spares;

	if (!worth_keeping(r, context))
		return false;
	if (cw_unlikely(!context->slab))
		return cw_large_spare_put(r, hold);
	spares = &shard->spares[context->slot_class];
	if (spares->count == CW_SPARES_MAX)
		return false;
	spares->holds[spares->count++] = hold;
	cw_spare_put(r, hold);
	return true;
}

static bool keep_making_room(void *arg, uint32_t hold)
{
	struct cw_shard *shard = arg;
	struct cw_region *r = &shard->region->core;
	const struct cw_context *context = cw_held(r, hold);
	struct cw_spares *spares = &shard->spares[context->slab ? context->slot_class : 0];
	uint32_t surplus[CW_SPARES_MAX / 2];
	unsigned count = 0;
	bool kept;

	cw_spin_lock(&shard->lock);
	if (context->slab && spares->count == CW_SPARES_MAX) {
		/* The older half goes. */
		count = spares->count / 2;
		spares->count -= count;
		memcpy(surplus, spares->holds, count * sizeof(*surplus));
		memmove(spares->holds, spares->holds + count, spares->count * sizeof(*surplus));
	}
	kept = cw_spare_keep(shard, hold, context);
	cw_spin_unlock(&shard->lock);
	cw_spares_drop(r, surplus, count);
	return kept;
}

void cw_spare_or_drop(struct cw_shard *shard, uint32_t hold)
{
	cw_drop_or_keep(&shard->region->core, hold, keep_making_room, shard);
	cw_tick(&shard->region->core);
}

static void store_spares(struct cw_shard *shard, unsigned slot_class, struct cw_request *request)
{
	struct cw_spares *spares = &shard->spares[slot_class];
	struct cw_region *r = &shard->region->core;

	cw_spin_lock(&shard->lock);
	while (request->spare_count && spares->count < CW_SPARES_MAX)
		spares->holds[spares->count++] = request->spares[--request->spare_count];
	cw_store(&spares->refill, MIN(2U * spares->refill + 1, CW_SPARES_MAX / 2));
	cw_spin_unlock(&shard->lock);
	cw_spares_drop(r, request->spares, request->spare_count);
}

int cw_hold_allocate(cow_region *region, size_t size, unsigned flags, uint32_t *hold)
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
		if (size <= CW_SMALL_MAX)
			request.spare_count = cw_load(&shard->spares[cw_class_of(r, size)].refill);
	}
	err = cw_allocate(r, &request, hold);
	if (!err && ordinary && size <= CW_SMALL_MAX)
		store_spares(shard, cw_class_of(r, size), &request);
	return err;
}

int cw_proxy_allocate(cow_region *region, size_t size, unsigned flags, struct cw_proxy **out)
{
	uint32_t hold;
	int err = cw_hold_allocate(region, size, flags, &hold);

	if (!err && (err = cw_proxy_adopt(region, hold, out)))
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
	err = cw_proxy_allocate(region, size, flags, &piece.proxy);
	if (!err)
		err = cw_handle_new(region, piece, out);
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

	if (cw_unlikely(!region || !out || flags & ~COW_ZERO || !region->core.self.entry))
		return alloc_slowly(region, size, flags, out);
	now_ms = cw_os_wall_ms();
	if (cw_tick_due(&region->core, now_ms))
		return alloc_slowly(region, size, flags, out);
	shard = cw_my_shard(region);
	cw_spin_lock(&shard->lock);
	if (!cw_slots_need(shard) && (hold = take_spare(shard, size, now_ms)))
		buf = cw_handle_for(shard, hold);
	cw_spin_unlock(&shard->lock);
	if (cw_unlikely(!buf))
		return alloc_slowly(region, size, flags, out);
	if (flags & COW_ZERO)
		memset(buf->proxy->data, 0, size);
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
	struct cw_timeout outer = cw_timeout_begin(timeout_ms);
	int err = cow_alloc(region, size, flags, out);

	while (err == -ENOSPC && size <= largest(&region->core, flags)) {
		struct cw_event *freed = &region->core.header->freed;
		uint32_t armed = cw_event_arm(freed);
		int woken;

		err = cow_alloc(region, size, flags, out);
		if (err == -ENOSPC && (woken = cw_sleep(region, freed, armed)))
			err = cw_fail(-woken, "%s: %s",
				      woken == -EINTR ? "interrupted" : "timed out",
				      cow_last_error());
	}
	cw_timeout_end(outer);
	return err;
}
