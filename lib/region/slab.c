/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Slots of equal size for small contexts, in slabs of 64 KiB. A context says which slot it has, so
 * all that is kept here is derived: each slab's bitmap, and a list for each size of the slabs with
 * room.
 */
#include <string.h>

#include "os/bitmap.h"
#include "region/internal.h"

/* Steps of 64 bytes, then of an eighth, then the largest sizes that divide a slab. */
const uint16_t cw_class_size[CW_CLASSES] = {
	64,   128,  192,  256,	320,  384,  448,  512,	576,  640,  704,  768,	 832,	896,   960,
	1024, 1152, 1280, 1408, 1536, 1664, 1792, 1920, 2048, 2304, 2496, 2816,	 3072,	3264,  3584,
	3840, 4096, 4352, 4672, 4992, 5440, 5952, 6528, 7232, 8192, 9344, 10880, 13056, 16384,
};

static uint32_t *list_of(struct cw_region *r, const struct cw_slab *slab)
{
	return &r->header->pools[slab->pool].partial[slab->slot_class];
}

void cw_slab_link(struct cw_region *r, uint32_t index)
{
	struct cw_slab *slab = &r->slabs[index];
	uint32_t *list = list_of(r, slab);

	slab->previous = 0;
	slab->next = *list;
	if (*list)
		r->slabs[*list].previous = index;
	*list = index;
	CW_POINT("slab.linked");
}

static void unlink_slab(struct cw_region *r, const struct cw_slab *slab)
{
	*(slab->previous ? &r->slabs[slab->previous].next : list_of(r, slab)) = slab->next;
	if (slab->next)
		r->slabs[slab->next].previous = slab->previous;
	CW_POINT("slab.unlinked");
}

void cw_slab_create(struct cw_region *r, enum cw_pool pool, unsigned slot_class, uint32_t page)
{
	uint32_t index = cw_table_take(r, CW_SLABS);

	r->slabs[index] = (struct cw_slab){
		.offset = cw_offset_of(r, pool, page),
		.pool = pool,
		.slot_class = slot_class,
	};
	CW_POINT("slab.created");
	cw_heap_change(r, pool, page, CW_SLAB_PAGES, CW_TAKE);
	cw_slab_link(r, index);
}

bool cw_slab_take(struct cw_region *r, struct cw_context *model)
{
	uint32_t index = r->header->pools[model->pool].partial[model->slot_class];
	struct cw_slab *slab;
	unsigned slots, slot;

	while (index && cw_unlikely(cw_exposed(r, r->slabs[index].offset, CW_SLAB_SIZE)))
		index = r->slabs[index].next;
	if (!index)
		return false;
	slab = &r->slabs[index];
	slots = cw_slab_slots(slab);
	slot = cw_bits_find(slab->used, 0, slots, false);
	cw_bits_fill(slab->used, slot, slot + 1, true);
	CW_POINT("slab.slot_taken");
	if (++slab->taken == slots)
		unlink_slab(r, slab);
	model->slab = index;
	model->offset = slab->offset + slot * cw_class_size[slab->slot_class];
	return true;
}

void cw_slab_give(struct cw_region *r, const struct cw_context *context)
{
	struct cw_slab *slab = &r->slabs[context->slab];
	unsigned slot = cw_slab_slot(slab, context->offset);

	cw_bits_fill(slab->used, slot, slot + 1, false);
	CW_POINT("slab.slot_given");
	if (slab->taken-- == cw_slab_slots(slab))
		cw_slab_link(r, context->slab);
	if (slab->taken)
		return;
	unlink_slab(r, slab);
	cw_heap_change(r, slab->pool, cw_page_of(r, slab->pool, slab->offset), CW_SLAB_PAGES,
		       CW_GIVE);
	cw_table_put(r, CW_SLABS, context->slab);
}
