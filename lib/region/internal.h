/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the region layer share with each other. Locked, unless it says otherwise. */
#ifndef CW_REGION_INTERNAL_H
#define CW_REGION_INTERNAL_H

#include "os/bitmap.h"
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

/* In a section or locked, for the table of holds, which has free entries that anybody can take. */
int cw_free_hold_take(struct cw_region *r, enum cw_urgency urgency, uint32_t *hold);
void cw_free_hold_put(struct cw_region *r, uint32_t hold);

uint32_t cw_table_take(struct cw_region *r, enum cw_table_id id);
void cw_table_put(struct cw_region *r, enum cw_table_id id, uint32_t index);
uint32_t *cw_table_link(const struct cw_region *r, enum cw_table_id id, uint32_t index);
bool cw_table_in_use(const struct cw_region *r, enum cw_table_id id, uint32_t index);
/* Take the entry at the top of the table of holds or of members. It needs no lock. */
int cw_table_raise(struct cw_region *r, enum cw_table_id id, enum cw_urgency urgency,
		   uint32_t *index);
/* Back the table up to @entries. It needs no lock. */
int cw_table_grow(struct cw_region *r, enum cw_table_id id, uint32_t entries);
void cw_table_rebuild(struct cw_region *r, enum cw_table_id id);
void cw_table_shrink(struct cw_region *r, enum cw_table_id id);

/* section.c */

static inline bool cw_in_section(const struct cw_member *member)
{
	/* Pairs with the add in cw_section_try(), and with the end of the section. */
	return (uint32_t)__atomic_load_n(&member->sections, __ATOMIC_SEQ_CST);
}

/* Let no section begin until cw_thaw(). If a member dies meanwhile, the next one repairs. */
void cw_freeze(struct cw_region *r);
void cw_thaw(struct cw_region *r);
/* Freeze, and wait that long for the sections of the living to end. Thawed again if they do not. */
bool cw_freeze_within(struct cw_region *r, uint64_t ns);
/* Frozen, before a repair: -EBUSY, and its *@id, if a living member is in a section. */
int cw_sections_close(struct cw_region *r, uint64_t *id);
/* From anywhere: a number that changes with every section. UINT64_MAX while any has not ended. */
uint64_t cw_sections_so_far(const struct cw_region *r);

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
	return block->backed && !block->pins &&
	       (block->exposed ? !cw_bits_count(block->used, CW_BLOCK_PAGES) :
				 block->leaf[CW_VIEW_ANY].head == CW_BLOCK_PAGES);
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
	CW_EXPOSE,
	CW_UNEXPOSE,
	CW_ADD_PIN,
	CW_DROP_PIN
};

/* Change the pages, or for all but CW_TAKE and CW_GIVE every block that they touch. */
void cw_heap_change(struct cw_region *r, enum cw_pool pool, uint32_t page, uint32_t pages,
		    enum cw_heap_change change);
/* Let the warm blocks in what was @context's extent count as unused from @since_ms on. */
void cw_heap_backdate(struct cw_region *r, const struct cw_context *context, uint64_t since_ms);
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
/* Drop the hold if its owner is still @owner. */
void cw_hold_seize(struct cw_region *r, uint32_t hold, uint64_t owner);
/* In a section or locked: fill in a free entry for a hold that has been counted. */
void cw_hold_record(struct cw_region *r, uint32_t hold, uint32_t context, uint64_t owner);

/* lockfree.c */

/* In a section: a hold on whatever is at @context now, if that allows lookups. Else -ESTALE. */
int cw_hold_named(struct cw_region *r, uint32_t context, uint32_t *hold);

/* spare.c */

/* From anywhere: leave the dropping of one of this member's holds to the lock's next holder. */
void cw_hold_leave_behind(struct cw_region *r, uint32_t hold);
void cw_drop_left_behind(struct cw_region *r);
/* Drop all spares, whoever has them. @thoroughly does not rely on the marks. */
void cw_spares_collect(struct cw_region *r, bool thoroughly);
/* Drop the large spares that were released before @before_ms. */
void cw_large_spares_collect(struct cw_region *r, uint64_t before_ms);
/* Drop them all if they are too many to take fresh memory beside. */
void cw_large_spares_limit(struct cw_region *r);
/* From anywhere: take over any spare or dropped buffer that could be @model. 0 if there is none. */
uint32_t cw_spare_find(struct cw_region *r, const struct cw_context *model);

/* bucket.c */

static inline struct cw_name *cw_name_record(const struct cw_region *r, uint32_t context)
{
	return cw_bytes(r, &r->contexts[context]);
}

uint32_t *cw_bucket_of(const struct cw_region *r, uint32_t hash);
void cw_name_link(struct cw_region *r, uint32_t context);
void cw_name_unlink(struct cw_region *r, uint32_t context);
/* Empty all chains, until cw_names_relinked(). */
void cw_name_unlink_all(struct cw_region *r);
void cw_names_relinked(struct cw_region *r);
/*
 * From anywhere: the context of a name or a claim, or 0. Without the lock, that and all that is
 * read from it is right only if cw_names_still() says so afterwards.
 */
uint32_t cw_name_find(struct cw_region *r, const char *name, uint64_t *token);
bool cw_names_still(const struct cw_region *r, uint64_t token);

/* repair.c */

void cw_repair(struct cw_region *r);

/* reclaim.c */

struct cw_relief {
	unsigned tries;
	bool waited;
	uint64_t since, deadline; /* of a wait for memory in transit */
};

/* Unlocked, after -ENOSPC: make room. Gives 0 to try again, else the error. @relief starts zeroed.
 */
int cw_relieve(struct cw_region *r, struct cw_relief *relief);

#endif
