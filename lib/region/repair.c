/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * After a member died holding the lock: throw away all that is derived, and derive it again.
 *
 * Until its last step this reads the truth and writes none, and that step is ordinary freeing. So a
 * repairer can be killed too, and the next one starts over. Other members go on meanwhile with what
 * needs no lock: they move their own holds, which changes no count, and they read counts, which
 * therefore never pass through a value that is too low.
 */
#include <string.h>

#include "os/bitmap.h"
#include "region/internal.h"

static void recount(struct cw_region *r)
{
	uint32_t contexts = cw_table_top(r, CW_CONTEXTS);

	/* The tally is kept in the field that chains contexts, which is rebuilt afterwards. */
	for (uint32_t index = 1; index < contexts; index++)
		r->contexts[index].next = r->contexts[index].children = 0;
	CW_POINT("repair.cleared");
	for (uint32_t index = cw_table_top(r, CW_HOLDS); --index;) {
		struct cw_hold *hold = &r->holds[index];
		uint64_t owner = cw_load(&hold->owner);

		if (!owner)
			continue;
		r->contexts[hold->context].next++;
		r->contexts[hold->context].keeper = index;
		if (cw_owner_tag(owner) == CW_OWNER_CONTEXT) {
			hold->link = r->contexts[cw_owner_value(owner)].children;
			r->contexts[cw_owner_value(owner)].children = index;
		}
		CW_POINT("repair.tallied");
	}
	for (uint32_t index = 1; index < contexts; index++) {
		cw_release(&r->contexts[index].count, r->contexts[index].next);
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
	cw_name_unlink_all(r);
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
	recount(r);
	clear_space(r);
	for (uint32_t index = cw_table_top(r, CW_CONTEXTS); --index;)
		if (cw_table_in_use(r, CW_CONTEXTS, index))
			place(r, index);
	for (uint32_t index = cw_table_top(r, CW_SLABS); --index;)
		if (r->slabs[index].taken &&
		    r->slabs[index].taken < cw_slab_slots(&r->slabs[index]))
			cw_slab_link(r, index);
	for (int id = 0; id < CW_BLOCKS; id++)
		cw_table_rebuild(r, id);
	end_unheld(r);

	r->header->repairs++;
	/* The next call of anybody's reaps the dead owner. */
	cw_store(&r->header->tick_ms, 0);
	CW_POINT("repair.done");
	cw_log("region '%s': a member died holding the lock; repaired", r->name);
}
