/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * After a member died holding the lock or in a section: throw away all that is derived, and derive
 * it again.
 *
 * Until its last step this reads the truth and writes none, and that step is ordinary freeing. So a
 * repairer can be killed too, and the next one starts over. The region is frozen, so no member is
 * in a section. They go on with what needs neither: they move their own holds, which changes no
 * count, and they read counts, which therefore never pass through a value that is too low.
 */
#include <string.h>

#include "os/bitmap.h"
#include "region/internal.h"

/* Such a name is left as it is, since it may be read meanwhile. */
static bool knows_its_value(const struct cw_region *r, uint32_t index)
{
	const struct cw_context *context = &r->contexts[index];

	return context->kind == CW_NAME && context->children < cw_table_top(r, CW_HOLDS) &&
	       cw_load(&r->holds[context->children].owner) == cw_owner(CW_OWNER_CONTEXT, index);
}

static void recount(struct cw_region *r)
{
	uint32_t contexts = cw_table_top(r, CW_CONTEXTS);

	/* The tally is kept in the field that chains contexts, which is rebuilt afterwards. */
	for (uint32_t index = 1; index < contexts; index++) {
		r->contexts[index].next = 0;
		if (!knows_its_value(r, index))
			r->contexts[index].children = 0;
	}
	CW_POINT("repair.cleared");
	for (uint32_t index = cw_table_top(r, CW_HOLDS); --index;) {
		struct cw_hold *hold = &r->holds[index];
		uint64_t owner = cw_load(&hold->owner);

		if (!owner)
			continue;
		r->contexts[hold->context].next++;
		r->contexts[hold->context].keeper = index;
		if (cw_owner_tag(owner) == CW_OWNER_CONTEXT) {
			struct cw_context *parent = &r->contexts[cw_owner_value(owner)];

			hold->link = parent->kind == CW_NAME ? 0 : parent->children;
			parent->children = index;
			if (parent->kind == CW_NAME)
				r->contexts[hold->context].next |= CW_NAMED;
		}
		CW_POINT("repair.tallied");
	}
	for (uint32_t index = 1; index < contexts; index++) {
		uint32_t *count = &r->contexts[index].count, seen = cw_load(count);
		uint32_t tally = r->contexts[index].next;

		/* A publisher may be setting the flag, before its hold becomes a topic's. */
		while (!cw_cas(count, &seen, tally ? tally | (seen & CW_NAMED) : 0))
			;
		CW_POINT("repair.counted");
	}
}

static void clear_space(struct cw_region *r)
{
	for (int pool = 0; pool < CW_POOLS; pool++) {
		struct cw_block *blocks = cw_blocks(r, pool);

		for (uint32_t index = cw_table_top(r, CW_BLOCKS + pool); index--;) {
			memset(blocks[index].used, 0, sizeof(blocks[index].used));
			blocks[index].pins = 0;
		}
		memset(r->header->pools[pool].partial, 0, sizeof(r->header->pools[pool].partial));
		cw_heap_rebuild(r, pool);
	}
	for (uint32_t index = cw_table_top(r, CW_SLABS); --index;) {
		memset(r->slabs[index].used, 0, sizeof(r->slabs[index].used));
		r->slabs[index].taken = 0;
	}
	r->header->trash = r->header->in_transit = 0;
	CW_POINT("repair.emptied");
}

static void place(struct cw_region *r, uint32_t index)
{
	const struct cw_context *context = &r->contexts[index];

	if (context->slab) {
		struct cw_slab *slab = &r->slabs[context->slab];
		unsigned slot = cw_slab_slot(slab, context->offset);

		cw_bits_fill(slab->used, slot, slot + 1, true);
		if (!slab->taken++)
			cw_heap_change(r, slab->pool, cw_page_of(r, slab->pool, slab->offset),
				       CW_SLAB_PAGES, CW_TAKE);
	} else if (context->pages) {
		cw_heap_change(r, context->pool, cw_page_of(r, context->pool, context->offset),
			       context->pages, context->kind == CW_PIN ? CW_ADD_PIN : CW_TAKE);
	}
	r->header->in_transit += cw_in_transit(context);
	if (context->kind == CW_NAME && context->count)
		cw_name_link(r, index);
	CW_POINT("repair.placed");
}

/* Contexts without holds are listed first: ending one leaves others without, and ends those. */
static void end_unheld(struct cw_region *r)
{
	uint32_t unheld = 0;

	for (uint32_t index = cw_table_top(r, CW_CONTEXTS); --index;) {
		if (cw_table_in_use(r, CW_CONTEXTS, index) && !r->contexts[index].count) {
			r->contexts[index].next = unheld;
			unheld = index;
		}
	}
	while (unheld) {
		uint32_t index = unheld;

		unheld = r->contexts[index].next;
		cw_context_destroy(r, index);
	}
}

void cw_repair(struct cw_region *r)
{
	cw_name_unlink_all(r);
	recount(r);
	clear_space(r);
	for (uint32_t index = cw_table_top(r, CW_CONTEXTS); --index;)
		if (cw_table_in_use(r, CW_CONTEXTS, index))
			place(r, index);
	for (uint32_t index = cw_table_top(r, CW_SLABS); --index;)
		if (r->slabs[index].taken &&
		    r->slabs[index].taken < cw_slab_slots(&r->slabs[index]))
			cw_slab_link(r, index);
	for (int id = CW_CONTEXTS; id < CW_BLOCKS; id++)
		cw_table_rebuild(r, id);
	cw_names_relinked(r);
	end_unheld(r);

	/* The dead member may have cleared marks, and not yet dealt with their holds. */
	for (int i = 0; i < CW_MARK_WORDS; i++) {
		cw_store(&r->header->spares_before.words[i], UINT64_MAX);
		cw_store(&r->header->dropped.words[i], UINT64_MAX);
	}
	cw_store(&r->header->any_dropped, 1);
	cw_store(&r->header->replacing, 0);
	r->header->repairs++;
	/* The next call of anybody's reaps the dead owner. */
	cw_store(&r->header->tick_ms, 0);
	CW_POINT("repair.done");
	cw_thaw(r);
	cw_log("region '%s': a member died in the middle of a change; repaired", r->name);
}
