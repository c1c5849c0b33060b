/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Giving memory back to the system. There is no daemon: whichever member frees, is refused, or
 * finds the tick due does it. An extent is held by that member while it punches, outside the lock.
 */
#include "os/memory.h"
#include "region/internal.h"

/* How long a refusal waits for memory that another member is backing or punching. */
#define TRANSIT_NS (2000 * CW_MS)
/* Blocks in one punch, which then takes under 10 ms. */
#define PUNCH_BLOCKS 32
/* How often it gives back memory that others keep freeing, or that cannot be punched just now. */
#define WARM_TRIES 16

/* Which warm blocks go. */
struct policy {
	uint64_t keep_bytes;
	uint64_t idle_before_ms;
	enum cw_patience patience;
};

/*
 * Punch the unpinned blocks in [@first, @end) of a held context with holes. With @regardless,
 * blocks count as given back even if that fails.
 *
 * This and its callers are locked, and let go of the lock in between. They give 0 if they have it
 * again, else why not; what they leave undone then is as if the member had died there.
 */
static int punch_blocks(struct cw_region *r, enum cw_pool pool, uint32_t first, uint32_t end,
			bool regardless, enum cw_patience patience)
{
	const struct cw_block *blocks = cw_blocks(r, pool);

	for (uint32_t to; first < end; first = MAX(to, first + 1)) {
		uint64_t offset = cw_offset_of(r, pool, first * CW_BLOCK_PAGES);
		int fd, err, unlocked;

		for (to = first;
		     to < MIN(end, first + PUNCH_BLOCKS) && blocks[to].backed && !blocks[to].pins;)
			to++;
		if (to == first)
			continue;
		cw_unlock(r);
		if (cw_timeout_passed())
			return patience == CW_BRIEFLY ?
				       -ETIMEDOUT :
				       cw_fail(ETIMEDOUT, "timed out giving memory back");
		fd = cw_region_fd(r);
		err = fd < 0 ? fd : cw_os_punch(fd, offset, (to - first) * CW_HUGE);
		CW_POINT("reclaim.punched");
		unlocked = cw_lock(r, patience);
		if (unlocked)
			return unlocked;
		if ((err == -EOPNOTSUPP || err == -ENOSYS || err == -EPERM) && !r->cannot_punch) {
			cw_log("region '%s': cannot punch holes, so freed memory stays", r->name);
			r->cannot_punch = true;
		}
		if (err && !regardless)
			break;
		if (err)
			cw_store(&r->header->unclean, 1);
		else if (cw_exposed(r, offset, (to - first) * CW_HUGE))
			cw_heap_change(r, pool, first * CW_BLOCK_PAGES,
				       (to - first) * CW_BLOCK_PAGES, CW_UNEXPOSE);
		cw_heap_change(r, pool, first * CW_BLOCK_PAGES, (to - first) * CW_BLOCK_PAGES,
			       CW_UNBACK);
	}
	return 0;
}

static int dispose(struct cw_region *r, uint32_t hold, bool regardless, enum cw_patience patience)
{
	struct cw_context *context = cw_held(r, hold);
	uint32_t page = cw_page_of(r, context->pool, context->offset);
	int err = punch_blocks(r, context->pool, cw_div_up(page, CW_BLOCK_PAGES),
			       (page + context->pages) / CW_BLOCK_PAGES, regardless, patience);

	if (err) {
		cw_hold_leave_behind(r, hold);
		return err;
	}
	context->flags = 0;
	CW_POINT("reclaim.disposed");
	cw_hold_drop(r, hold);
	return 0;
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

/* From the top down, because allocation goes from the bottom up. */
static int purge(struct cw_region *r, enum cw_pool pool, struct policy policy)
{
	const struct cw_block *blocks = cw_blocks(r, pool);
	uint32_t end = cw_table_top(r, CW_BLOCKS + pool);
	int err = 0;

	while (!err && end && r->header->pools[pool].warm_blocks && !r->cannot_punch &&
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
			break;
		model.offset = cw_offset_of(r, pool, first * CW_BLOCK_PAGES);
		model.pages = (end - first) * CW_BLOCK_PAGES;
		err = dispose(r, cw_context_create(r, &model, cw_self(r)), false, policy.patience);
		end = first;
	}
	return err;
}

static int sweep(struct cw_region *r, struct policy policy)
{
	struct cw_header *header = r->header;
	int err = 0;

	while (!err && header->trash && entries_at_hand(r)) {
		uint32_t context = header->trash;

		header->trash = r->contexts[context].next;
		err = dispose(r, cw_hold_add(r, context, cw_self(r)), true, policy.patience);
	}
	for (int pool = 0; pool < CW_POOLS && !err; pool++)
		err = purge(r, pool, policy);
	return err;
}

static struct policy within_cap(const struct cw_region *r)
{
	return (struct policy){ .keep_bytes = cw_load(&r->header->settings[COW_SET_WARM_BYTES]) };
}

void cw_leave(struct cw_region *r)
{
	if (cw_likely(!r->header->trash && warm_bytes(r) <= within_cap(r).keep_bytes) ||
	    !sweep(r, within_cap(r)))
		cw_unlock(r);
}

void cw_keep_to_cap(struct cw_region *r)
{
	if (cw_lock(r, CW_BRIEFLY))
		return;
	cw_large_spares_collect(r, UINT64_MAX);
	cw_leave(r);
}

void cw_punch_held(struct cw_region *r, uint32_t hold, uint64_t offset, uint64_t size)
{
	struct cw_context *context = cw_held(r, hold);
	uint32_t first = cw_page_of(r, context->pool, offset) / CW_BLOCK_PAGES;

	if (cw_lock(r, CW_BRIEFLY))
		return;
	context->flags |= CW_HOLEY;
	CW_POINT("reclaim.punching_held");
	if (!punch_blocks(r, context->pool, first, first + size / CW_HUGE, false, CW_BRIEFLY))
		cw_unlock(r);
	cw_event_signal(r, &r->header->freed);
}

void cw_tick_now(struct cw_region *r, uint64_t now_ms)
{
	uint64_t last = cw_load(&r->header->tick_ms);
	uint64_t decay = cw_load(&r->header->settings[COW_SET_WARM_MS]);
	struct policy policy = within_cap(r);

	if (now_ms - last < CW_TICK_MS || !cw_cas(&r->header->tick_ms, &last, now_ms))
		return;
	cw_reap(r, CW_BRIEFLY);
	policy.idle_before_ms = now_ms - MIN(decay, now_ms);
	if (cw_lock(r, CW_BRIEFLY))
		return;
	cw_large_spares_collect(r, policy.idle_before_ms);
	if (!sweep(r, policy))
		cw_unlock(r);
}

static int give_back_all(struct cw_region *r)
{
	int err = sweep(r, (struct policy){ .patience = CW_PATIENTLY });

	for (int id = 0; id < CW_TABLES && !err; id++)
		if (cw_table_shapes[id].budgeted || id == CW_BUCKETS)
			cw_table_shrink(r, id);
	return err;
}

int cw_trim(struct cw_region *r)
{
	int err = cw_reap(r, CW_PATIENTLY);

	if (err || (err = cw_lock(r, CW_PATIENTLY)))
		return err;
	cw_spares_collect(r, true);
	err = give_back_all(r);
	if (!err)
		cw_unlock(r);
	return err;
}

/* Locked: the member that is backing or punching some memory, or 0. */
static uint64_t carrier(struct cw_region *r)
{
	for (uint32_t index = cw_table_top(r, CW_HOLDS); --index;) {
		uint64_t owner = cw_acquire(&r->holds[index].owner);
		bool found;

		cw_guess_begin();
		found = cw_owner_tag(owner) == CW_OWNER_MEMBER && cw_in_transit(cw_held(r, index));
		cw_guess_end();
		if (found)
			return cw_owner_value(owner);
	}
	return 0;
}

/* Unlocks. Memory in transit is about to be free, or else to be in use for good. */
static int await_transit(struct cw_region *r, struct cw_relief *relief)
{
	uint64_t now = cw_os_now_ns(), id;

	if (!relief->since) {
		relief->since = now;
		relief->deadline = cw_timeout_for_member();
	}
	if (now < MIN(relief->since + TRANSIT_NS, relief->deadline)) {
		cw_unlock(r);
		cw_add(&cw_stalled_threads, 1);
		cw_os_pause(CW_MS);
		cw_sub(&cw_stalled_threads, 1);
		return 0;
	}
	id = carrier(r);
	cw_unlock(r);
	if (!id || now < relief->deadline)
		return -ENOSPC;
	return cw_blame(r, -ETIMEDOUT, id, "is taking or giving back memory");
}

int cw_relieve(struct cw_region *r, struct cw_relief *relief)
{
	unsigned tries = ++relief->tries;
	bool waited = relief->waited, warm;
	int err = tries == 1 || waited ? cw_reap(r, CW_PATIENTLY) : 0;

	if (err || (err = cw_lock(r, CW_PATIENTLY)))
		return err;
	warm = warm_bytes(r) && !r->cannot_punch && tries < WARM_TRIES;
	if (tries > 3 && !r->header->in_transit && !warm && !waited) {
		cw_unlock(r);
		return -ENOSPC;
	}
	cw_spares_collect(r, false);
	/* At first nothing is given back: what has just come free can be used as it is. */
	err = tries == 1 ? 0 : give_back_all(r);
	if (err)
		return err;
	relief->waited = tries > 1 && r->header->in_transit;
	if (relief->waited)
		return await_transit(r, relief);
	cw_leave(r);
	return 0;
}
