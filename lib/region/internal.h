/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the region layer share with each other. All of it needs the lock. */
#ifndef CW_REGION_INTERNAL_H
#define CW_REGION_INTERNAL_H

#include "region/region.h"

#define CW_NO_PAGE UINT32_MAX
/* Member ids and serial numbers never get this far, except through damage. */
#define CW_NUMBER_MAX (UINT64_C(1) << (CW_OWNER_SHIFT - 1))

/* table.c */

struct cw_table_shape {
	const char *what;
	uint32_t stride;  /* of an entry */
	uint32_t link;	  /* offset of the field that chains free entries */
	uint32_t initial; /* entries that a new region has, outside the budget */
	bool budgeted;	  /* whether further ones count against it */
};

extern const struct cw_table_shape cw_table_shapes[CW_TABLES];

static inline bool cw_is_blocks(enum cw_table_id id)
{
	return id >= CW_BLOCKS && id < CW_BLOCKS + CW_POOLS;
}

uint32_t cw_table_take(struct cw_region *r, enum cw_table_id id);
void cw_table_put(struct cw_region *r, enum cw_table_id id, uint32_t index);
uint32_t *cw_table_link(const struct cw_region *r, enum cw_table_id id, uint32_t index);
bool cw_table_in_use(const struct cw_region *r, enum cw_table_id id, uint32_t index);
/* Back the table up to @entries. */
int cw_table_grow(struct cw_region *r, enum cw_table_id id, uint32_t entries);
void cw_table_rebuild(struct cw_region *r, enum cw_table_id id);
void cw_table_shrink(struct cw_region *r, enum cw_table_id id);

/* budget.c */

uint64_t cw_committed(const struct cw_region *r);
/* Whether the budget has room for @used more bytes in use, and @committed more from the system. */
int cw_budget_allow(const struct cw_region *r, uint64_t used, uint64_t committed);
int cw_budget_allow_pinned(const struct cw_region *r, uint32_t blocks);

/* heap.c: pages are numbered from the start of their pool. */

static inline struct cw_block *cw_blocks(const struct cw_region *r, enum cw_pool pool)
{
	return (struct cw_block *)(r->window + r->layout.table_offset[CW_BLOCKS + pool]);
}

static inline uint32_t cw_page_of(const struct cw_region *r, enum cw_pool pool, uint64_t offset)
{
	return (offset - r->layout.pool_offset[pool]) / CW_PAGE;
}

static inline uint64_t cw_offset_of(const struct cw_region *r, enum cw_pool pool, uint32_t page)
{
	return r->layout.pool_offset[pool] + page * CW_PAGE;
}

static inline bool cw_block_warm(const struct cw_block *block)
{
	return block->backed && !block->pins && block->leaf[CW_VIEW_ANY].head == CW_BLOCK_PAGES;
}

/* The lowest run of @pages free pages, or CW_NO_PAGE. */
uint32_t cw_heap_find(const struct cw_region *r, enum cw_pool pool, enum cw_view view,
		      uint32_t pages);
uint32_t cw_heap_longest(const struct cw_region *r, enum cw_pool pool, enum cw_view view);
/* Double the part of the pool that is in play. */
int cw_heap_grow(struct cw_region *r, enum cw_pool pool);

enum cw_heap_change {
	CW_TAKE,
	CW_GIVE,
	CW_BACK,
	CW_UNBACK,
	CW_ADD_PIN,
	CW_DROP_PIN
};

/* Change the pages, or for all but CW_TAKE and CW_GIVE every block that they touch. */
void cw_heap_change(struct cw_region *r, enum cw_pool pool, uint32_t page, uint32_t pages,
		    enum cw_heap_change change);
/* Derive the spans and totals from the blocks. */
void cw_heap_rebuild(struct cw_region *r, enum cw_pool pool);
/* Whether they are what cw_heap_rebuild() would make them. */
bool cw_heap_consistent(const struct cw_region *r, enum cw_pool pool);

/* slab.c */

static inline unsigned cw_slab_slots(const struct cw_slab *slab)
{
	return CW_SLAB_SIZE / cw_class_size[slab->slot_class];
}

static inline unsigned cw_slab_slot(const struct cw_slab *slab, uint64_t offset)
{
	return (uint32_t)(offset - slab->offset) / cw_class_size[slab->slot_class];
}

/* Make a slab of free, backed pages. Takes a slab entry, and must be followed by cw_slab_take(). */
void cw_slab_create(struct cw_region *r, enum cw_pool pool, unsigned slot_class, uint32_t page);
/* Fill in @model's place from a partial slab of its pool and class. False if there is none. */
bool cw_slab_take(struct cw_region *r, struct cw_context *model);
void cw_slab_give(struct cw_region *r, const struct cw_context *context);
void cw_slab_link(struct cw_region *r, uint32_t index);

/* hold.c */

static inline bool cw_in_transit(const struct cw_context *context)
{
	return context->kind == CW_TRASH || context->flags & CW_FILLING;
}

/* End a context that nothing holds, and those that only it held. */
void cw_context_destroy(struct cw_region *r, uint32_t context);
/* Point a hold at another context, in one store. */
void cw_hold_retarget(struct cw_region *r, uint32_t hold, uint32_t context);
/* Drop the hold if it is a spare. */
void cw_hold_steal(struct cw_region *r, uint32_t hold);

/* bucket.c */

static inline struct cw_name *cw_name_record(const struct cw_region *r, uint32_t context)
{
	return cw_bytes(r, &r->contexts[context]);
}

uint32_t *cw_bucket_of(const struct cw_region *r, uint32_t hash);
void cw_name_link(struct cw_region *r, uint32_t context);
void cw_name_unlink(struct cw_region *r, uint32_t context);
void cw_name_unlink_all(struct cw_region *r);
/* The context of a name or a claim, or 0. An inspector needs no lock for it. */
uint32_t cw_name_find(struct cw_region *r, const char *name);

/* repair.c */

void cw_repair(struct cw_region *r);

/* reclaim.c: both unlocked. */

/* Make the members' stashes warm memory, which anybody can use. */
void cw_collect_stashes(struct cw_region *r);
/* After a refusal, make room. False once there is nothing more to try. *@tries starts at 0. */
bool cw_relieve(struct cw_region *r, unsigned *tries);

#endif
