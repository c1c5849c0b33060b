/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Giving memory back to the system. There is no daemon: whichever member frees, is refused, or
 * finds the tick due does it. An extent is held by that member while it punches, outside the lock.
 */
#include <unistd.h>

#include "os/memory.h"
#include "region/internal.h"

/* How long a refusal waits for memory that another member is backing or punching: 2 s in all. */
#define TRANSIT_TRIES 2000
#define TRANSIT_PAUSE_US 1000
/* How often it gives back memory that others keep freeing, or that cannot be punched just now. */
#define WARM_TRIES 16

/* Which warm blocks go. */
struct policy {
	uint64_t keep_bytes;
	uint64_t idle_before_ms;
};

/*
 * Locked, though it lets go of the lock in between: punch the unpinned blocks in [@first, @end) of
 * a held context with holes. With @regardless, blocks count as given back even if that fails.
 */
static void punch_blocks(struct cw_region *r, enum cw_pool pool, uint32_t first, uint32_t end,
			 bool regardless)
{
	const struct cw_block *blocks = cw_blocks(r, pool);

	for (uint32_t to; first < end; first = MAX(to, first + 1)) {
		int fd, err;

		for (to = first; to < end && blocks[to].backed && !blocks[to].pins;)
			to++;
		if (to == first)
			continue;
		cw_unlock(r);
		fd = r->cannot_punch ? -EOPNOTSUPP : cw_region_fd(r);
		err = fd < 0 ? fd :
			       cw_os_punch(fd, cw_offset_of(r, pool, first * CW_BLOCK_PAGES),
					   (to - first) * CW_HUGE);
		CW_POINT("reclaim.punched");
		cw_lock(r);
		if ((err == -EOPNOTSUPP || err == -ENOSYS || err == -EPERM) && !r->cannot_punch) {
			cw_log("region '%s': cannot punch holes, so freed memory stays", r->name);
			r->cannot_punch = true;
		}
		if (err && !regardless)
			return;
		if (err)
			cw_store(&r->header->unclean, 1);
		cw_heap_change(r, pool, first * CW_BLOCK_PAGES, (to - first) * CW_BLOCK_PAGES,
			       CW_UNBACK);
	}
}

/* Locked, as punch_blocks(). */
static void dispose(struct cw_region *r, uint32_t hold, bool regardless)
{
	struct cw_context *context = cw_held(r, hold);
	uint32_t page = cw_page_of(r, context->pool, context->offset);

	punch_blocks(r, context->pool, cw_div_up(page, CW_BLOCK_PAGES),
		     (page + context->pages) / CW_BLOCK_PAGES, regardless);
	context->flags = 0;
	CW_POINT("reclaim.disposed");
	cw_hold_drop(r, hold);
}

static bool entries_at_hand(struct cw_region *r)
{
	return !cw_table_need(r, CW_CONTEXTS, 1, CW_LAST_RESORT) &&
	       !cw_table_need(r, CW_HOLDS, 1, CW_LAST_RESORT);
}

static uint64_t warm_bytes(const struct cw_region *r)
{
	const struct cw_pool_state *pools = r->header->pools;

	return (pools[CW_POOL_PLAIN].warm_blocks + pools[CW_POOL_PINNED].warm_blocks) * CW_HUGE;
}

static bool unwanted(const struct cw_block *block, uint64_t warm, struct policy policy)
{
	return cw_block_warm(block) &&
	       (warm > policy.keep_bytes || block->idle_since_ms < policy.idle_before_ms);
}

/* Locked, as punch_blocks(). From the top down, because allocation goes from the bottom up. */
static void purge(struct cw_region *r, enum cw_pool pool, struct policy policy)
{
	const struct cw_block *blocks = cw_blocks(r, pool);
	uint32_t end = cw_table_top(r, CW_BLOCKS + pool);

	while (end && r->header->pools[pool].warm_blocks && !r->cannot_punch &&
	       (policy.idle_before_ms || warm_bytes(r) > policy.keep_bytes)) {
		struct cw_context model = { .kind = CW_TRASH, .flags = CW_HOLEY, .pool = pool };
		uint64_t warm = warm_bytes(r);
		uint32_t first = end;

		for (; first && unwanted(&blocks[first - 1], warm, policy); first--)
			warm -= CW_HUGE;
		if (first == end) {
			end--;
			continue;
		}
		if (!entries_at_hand(r))
			return;
		model.offset = cw_offset_of(r, pool, first * CW_BLOCK_PAGES);
		model.pages = (end - first) * CW_BLOCK_PAGES;
		dispose(r, cw_context_create(r, &model, cw_self(r)), false);
		end = first;
	}
}

/* Locked, as punch_blocks(). */
static void sweep(struct cw_region *r, struct policy policy)
{
	struct cw_header *header = r->header;

	while (header->trash && entries_at_hand(r)) {
		uint32_t context = header->trash;

		header->trash = r->contexts[context].next;
		dispose(r, cw_hold_add(r, context, cw_self(r)), true);
	}
	for (int pool = 0; pool < CW_POOLS; pool++)
		purge(r, pool, policy);
}

static struct policy within_cap(const struct cw_region *r)
{
	return (struct policy){ .keep_bytes = cw_load(&r->header->settings[COW_SET_WARM_BYTES]) };
}

void cw_leave(struct cw_region *r)
{
	if (cw_unlikely(r->header->trash || warm_bytes(r) > within_cap(r).keep_bytes))
		sweep(r, within_cap(r));
	cw_unlock(r);
}

void cw_hollow(struct cw_region *r, uint32_t hold, uint64_t offset, uint64_t size)
{
	struct cw_context *context = cw_held(r, hold);
	uint32_t first = cw_page_of(r, context->pool, offset) / CW_BLOCK_PAGES;

	cw_lock(r);
	context->flags |= CW_HOLEY;
	CW_POINT("reclaim.hollowing");
	punch_blocks(r, context->pool, first, first + size / CW_HUGE, false);
	cw_event_signal(&r->header->freed);
	cw_unlock(r);
}

static void collect_stashes(struct cw_region *r)
{
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		uint32_t hold = cw_load(&r->members[entry].stash);

		if (hold && hold < cw_table_top(r, CW_HOLDS))
			cw_hold_steal(r, hold);
	}
}

void cw_collect_stashes(struct cw_region *r)
{
	cw_lock(r);
	collect_stashes(r);
	cw_unlock(r);
}

void cw_tick_now(struct cw_region *r, uint64_t now_ms)
{
	uint64_t last = cw_load(&r->header->tick_ms);
	uint64_t decay = cw_load(&r->header->settings[COW_SET_WARM_MS]);
	struct policy policy = within_cap(r);

	if (now_ms - last < CW_TICK_MS || !cw_cas(&r->header->tick_ms, &last, now_ms))
		return;
	cw_reap(r);
	policy.idle_before_ms = now_ms - MIN(decay, now_ms);
	cw_lock(r);
	collect_stashes(r);
	sweep(r, policy);
	cw_unlock(r);
}

static void steal_spares(struct cw_region *r)
{
	for (uint32_t hold = cw_table_top(r, CW_HOLDS); --hold;)
		cw_hold_steal(r, hold);
}

void cw_trim(struct cw_region *r)
{
	cw_reap(r);
	cw_lock(r);
	steal_spares(r);
	sweep(r, (struct policy){ 0 });
	for (int id = 0; id < CW_TABLES; id++)
		if (cw_table_shapes[id].budgeted)
			cw_table_shrink(r, id);
	cw_unlock(r);
}

bool cw_relieve(struct cw_region *r, unsigned *tries)
{
	bool in_transit, warm;

	if (++*tries == 1) {
		/* Without giving anything back yet: what this frees can be used as it is. */
		cw_reap(r);
		cw_lock(r);
		steal_spares(r);
		cw_leave(r);
		return true;
	}
	cw_lock(r);
	in_transit = r->header->in_transit;
	warm = warm_bytes(r) && !r->cannot_punch && *tries < WARM_TRIES;
	cw_unlock(r);
	if (*tries > 3 && (!(in_transit || warm) || *tries > TRANSIT_TRIES))
		return false;
	if (in_transit)
		usleep(TRANSIT_PAUSE_US);
	cw_trim(r);
	return true;
}
