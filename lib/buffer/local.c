/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Locals: their counts, the RCU table that finds them by context, and their write guards. */
#include "buffer/mapping.h"
#include "os/memory.h"

/* A guard cuts the window's mapping in three. */
#define GUARD_MAPPINGS 2

static bool get_unless_zero(struct cw_local *local)
{
	unsigned turns = 0;

	for (;;) {
		uint32_t refs = cw_load(&local->refs);

		if (!refs)
			return false;
		if (refs & CW_REFS_FROZEN)
			cw_os_backoff(&turns);
		else if (cw_cas(&local->refs, &refs, refs + 1))
			return true;
	}
}

/* The caller's hold keeps the context from being reused, so a listed local is of this one. */
static struct cw_local *get_listed(cow_region *region, uint32_t context)
{
	struct cw_local *local;

	if (!cw_load(&region->listed[context]))
		return NULL;
	cw_rcu_enter();
	/* Pairs with the swap in cw_local_list(). */
	local = cw_acquire(&region->listed[context]);
	if (local && !get_unless_zero(local))
		local = NULL;
	cw_rcu_exit();
	return local;
}

/* Two locals of one context are harmless: each has a hold. The later one takes the place. */
void cw_local_list(struct cw_local *local)
{
	if (!cw_load(&local->listed) && !cw_swap(&local->listed, true))
		(void)cw_swap(&cw_region_of(local)->listed[local->context], local);
}

static int create(cow_region *region, uint32_t hold, struct cw_local **out)
{
	struct cw_region *r = &region->core;
	const struct cw_context *context = cw_held(r, hold);
	struct cw_local *local;
	int err = 0;

	if (context->kind != CW_BUFFER && context->kind != CW_VERSION)
		return cw_fail(EUCLEAN, "region '%s': damaged: context %u is not a buffer", r->name,
			       r->holds[hold].context);
	local = cw_cell_new(region, CW_CELL_LOCAL);
	if (!local)
		return -ENOMEM;
	local->refs = 1;
	local->hold = hold;
	local->context = r->holds[hold].context;
	local->data = cw_bytes(r, context);
	local->size = context->size;
	if (context->kind == CW_VERSION)
		err = cw_layers_create(region, local);
	if (err)
		cw_cell_free(local);
	else
		*out = local;
	return err;
}

int cw_local_adopt(cow_region *region, uint32_t hold, struct cw_local **out)
{
	*out = get_listed(region, region->core.holds[hold].context);
	if (!*out)
		return create(region, hold, out);
	cw_drop(&region->core, hold);
	return 0;
}

int cw_local_find(cow_region *region, uint32_t context, struct cw_local **out)
{
	struct cw_region *r = &region->core;
	uint32_t hold;
	int err;

	*out = get_listed(region, context);
	if (*out)
		return 0;
	err = cw_hold_share(r, context, r->seat.id, CW_PAST_BUDGET, &hold);
	if (err)
		return err;
	err = create(region, hold, out);
	if (err)
		cw_drop(r, hold);
	return err;
}

void cw_local_put(struct cw_local *local)
{
	struct cw_local *listed = local;

	if (!local || cw_sub(&local->refs, 1))
		return;
	if (local->listed)
		cw_cas(&cw_region_of(local)->listed[local->context], &listed, NULL);
	if (local->sort == CW_FOREIGN && local->wrapper)
		cw_gate_defer(local->wrapper);
	if (local->sort == CW_LAYERED)
		cw_layers_destroy(local);
	/* Pages that stay read-only must not be allocated again, so they stay held until exit. */
	if (!cw_local_unguard(local) && local->hold)
		cw_spare_or_drop(cw_home(local), local->hold);
	if (local->listed)
		cw_cell_retire(local);
	else
		cw_cell_free(local);
}

/*
 * The two counts cannot be read at once. In between, another thread could turn a hold into a
 * reference by importing a ticket, and neither reading would show it. So freeze the references.
 */
bool cw_local_held_only(struct cw_local *local, uint32_t refs, uint32_t holds)
{
	uint32_t seen = refs;
	bool only;

	if (!cw_cas(&local->refs, &seen, refs | CW_REFS_FROZEN))
		return false;
	only = local->sort == CW_FOREIGN || cw_count(cw_context_of(local)) == holds;
	cw_release(&local->refs, refs);
	return only;
}

void cw_local_guard(struct cw_local *local)
{
	const struct cw_context *context = cw_context_of(local);

	if (local->sort != CW_PLAIN || local->size < CW_MAP_MIN || cw_load(&local->guarded) ||
	    context->flags & CW_WRITE_THROUGH || context->pool == CW_POOL_PINNED ||
	    !cw_mappings_take(GUARD_MAPPINGS, true))
		return;
	if (cw_swap(&local->guarded, true))
		cw_mappings_add(-GUARD_MAPPINGS);
	else
		cw_os_protect(local->data, local->size, false);
}

int cw_local_unguard(struct cw_local *local)
{
	int err;

	if (!cw_load(&local->guarded))
		return 0;
	err = cw_os_protect(local->data, local->size, true);
	if (!err && cw_swap(&local->guarded, false))
		cw_mappings_add(-GUARD_MAPPINGS);
	return err;
}
