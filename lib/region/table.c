/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The arrays of fixed entries. Each is backed in steps, so that an idle region costs little.
 *
 * Free holds are on a stack that needs no lock, and so do raising that table's top and backing it.
 * The lock's holder sets aside the entries that it is going to take, on the table's own free list.
 */
#include "os/memory.h"
#include "region/internal.h"

/* Entries kept so that a full region can still describe the memory that it gives back. */
#define RESERVE 8
/* Free holds that stay set aside, so that most work under the lock leaves the stack alone. */
#define ASIDE_MAX 128

const struct cw_table_shape cw_table_shapes[CW_TABLES] = {
	[CW_MEMBERS] = { "members", sizeof(struct cw_member), 0, 64 },
	[CW_CONTEXTS] = { "buffers", sizeof(struct cw_context), offsetof(struct cw_context, next),
			  2048, true },
	[CW_HOLDS] = { "references", sizeof(struct cw_hold), offsetof(struct cw_hold, link), 4096,
		       true },
	[CW_SLABS] = { "slabs", sizeof(struct cw_slab), offsetof(struct cw_slab, next), 256, true },
	[CW_BLOCKS + CW_POOL_PLAIN] = { "blocks", sizeof(struct cw_block), 0, 32 },
	[CW_BLOCKS + CW_POOL_PINNED] = { "blocks", sizeof(struct cw_block), 0, 32 },
	[CW_BUCKETS] = { "names", sizeof(uint32_t), 0, 4096 },
};

uint32_t cw_table_top(const struct cw_region *r, enum cw_table_id id)
{
	uint32_t top = __atomic_load_n(&r->header->tables[id].top, __ATOMIC_SEQ_CST);

	return MIN(MAX(top, 1), r->layout.table_capacity[id]);
}

uint32_t *cw_table_link(const struct cw_region *r, enum cw_table_id id, uint32_t index)
{
	return (uint32_t *)(r->window + r->layout.table_offset[id] +
			    (size_t)index * cw_table_shapes[id].stride + cw_table_shapes[id].link);
}

bool cw_table_in_use(const struct cw_region *r, enum cw_table_id id, uint32_t index)
{
	switch (id) {
	case CW_CONTEXTS:
		return cw_load(&r->contexts[index].kind);
	case CW_HOLDS:
		return cw_load(&r->holds[index].owner);
	default:
		return r->slabs[index].taken;
	}
}

uint32_t cw_table_take(struct cw_region *r, enum cw_table_id id)
{
	struct cw_table *table = &r->header->tables[id];
	uint32_t index = table->first_free;

	if (index) {
		table->first_free = *cw_table_link(r, id, index);
		table->free_count--;
	} else {
		index = table->top;
		cw_store(&table->top, index + 1);
	}
	CW_POINT("table.taken");
	return index;
}

static void put_on_list(struct cw_region *r, enum cw_table_id id, uint32_t index)
{
	struct cw_table *table = &r->header->tables[id];

	*cw_table_link(r, id, index) = table->first_free;
	table->first_free = index;
	table->free_count++;
	CW_POINT("table.put");
}

void cw_table_put(struct cw_region *r, enum cw_table_id id, uint32_t index)
{
	if (id == CW_HOLDS && r->header->tables[id].free_count >= ASIDE_MAX)
		cw_free_hold_put(r, index);
	else
		put_on_list(r, id, index);
}

int cw_table_grow(struct cw_region *r, enum cw_table_id id, uint32_t entries)
{
	struct cw_table *table = &r->header->tables[id];
	uint64_t stride = cw_table_shapes[id].stride;
	uint32_t backed = cw_load(&table->backed);
	int fd = cw_region_fd(r), err;

	if (fd < 0 || backed >= entries)
		return MIN(fd, 0);
	/* Perhaps under the lock, but a step is a few dozen pages. */
	err = cw_os_commit(fd, r->layout.table_offset[id] + backed * stride,
			   (entries - backed) * stride);
	if (err)
		return err;
	while (backed < entries && !cw_cas(&table->backed, &backed, entries))
		;
	CW_POINT("table.grown");
	return 0;
}

/* See to it that the table is backed up to @entries. */
static int make_room(struct cw_region *r, enum cw_table_id id, uint64_t entries,
		     enum cw_urgency urgency)
{
	const struct cw_table_shape *shape = &cw_table_shapes[id];
	uint32_t capacity = r->layout.table_capacity[id];
	uint32_t backed = cw_acquire(&r->header->tables[id].backed);
	int err = 0;

	if (cw_likely(entries <= backed))
		return 0;
	if (entries > capacity)
		return cw_fail(ENOSPC, "its table of %s is full, at %u", shape->what, capacity);
	entries = MIN(cw_round_up(entries, shape->initial), capacity);
	if (urgency == CW_WITHIN_BUDGET) {
		uint64_t bytes = (entries - backed) * shape->stride;

		cw_guess_begin();
		err = cw_budget_allow(r, bytes, bytes);
		cw_guess_end();
	}
	return err ? err : cw_table_grow(r, id, entries);
}

int cw_table_raise(struct cw_region *r, enum cw_table_id id, enum cw_urgency urgency,
		   uint32_t *index)
{
	uint32_t *top = &r->header->tables[id].top;
	int err;

	*index = cw_load(top);
	while (!(err = make_room(r, id, *index + 1 + (urgency == CW_LAST_RESORT ? 0 : RESERVE),
				 urgency)) &&
	       !cw_cas(top, index, *index + 1))
		;
	CW_POINT("table.raised");
	return err;
}

/* The count of changes keeps a taker that was held up from acting on a link that it read before. */
static uint64_t stack_with(uint64_t before, uint32_t first)
{
	return ((before >> 32) + 1) << 32 | first;
}

int cw_free_hold_take(struct cw_region *r, enum cw_urgency urgency, uint32_t *hold)
{
	uint64_t stack = cw_acquire(&r->header->free_holds);
	int err;

	while ((*hold = (uint32_t)stack)) {
		uint32_t next;

		cw_guess_begin();
		next = r->holds[*hold].link;
		cw_guess_end();
		if (cw_cas(&r->header->free_holds, &stack, stack_with(stack, next))) {
			CW_POINT("table.popped");
			return 0;
		}
	}
	err = cw_table_raise(r, CW_HOLDS, urgency, hold);
	/* Nobody has checked what a file has past the top. */
	if (!err)
		cw_store(&r->holds[*hold].owner, 0);
	return err;
}

void cw_free_hold_put(struct cw_region *r, uint32_t hold)
{
	uint64_t stack = cw_load(&r->header->free_holds);

	do
		r->holds[hold].link = (uint32_t)stack;
	while (!cw_cas(&r->header->free_holds, &stack, stack_with(stack, hold)));
	CW_POINT("table.pushed");
}

int cw_table_need(struct cw_region *r, enum cw_table_id id, uint32_t count, enum cw_urgency urgency)
{
	const struct cw_table *table = &r->header->tables[id];
	uint64_t wanted = (uint64_t)count + (urgency == CW_LAST_RESORT ? 0 : RESERVE);
	uint32_t hold;
	int err = 0;

	if (cw_likely(!count || wanted <= table->free_count))
		return 0;
	if (id != CW_HOLDS)
		return make_room(r, id, table->top + wanted - table->free_count, urgency);
	while (table->free_count < wanted && !(err = cw_free_hold_take(r, urgency, &hold)))
		put_on_list(r, id, hold);
	return err;
}

int cw_enter(struct cw_region *r, uint32_t contexts, uint32_t holds, enum cw_urgency urgency)
{
	struct cw_relief relief = { 0 };
	int err;

	while (!(err = cw_lock(r, CW_PATIENTLY))) {
		err = cw_table_need(r, CW_CONTEXTS, contexts, urgency);
		if (!err)
			err = cw_table_need(r, CW_HOLDS, holds, urgency);
		if (!err)
			return 0;
		cw_unlock(r);
		if (err != -ENOSPC || (err = cw_relieve(r, &relief)))
			break;
	}
	return cw_region_failed(r, err);
}

/* The lowest entries are taken first, which lets the table shrink again. */
void cw_table_rebuild(struct cw_region *r, enum cw_table_id id)
{
	struct cw_table *table = &r->header->tables[id];

	table->first_free = 0;
	table->free_count = 0;
	if (id == CW_HOLDS)
		r->header->free_holds = stack_with(r->header->free_holds, 0);
	for (uint32_t index = table->top; --index;) {
		if (cw_table_in_use(r, id, index))
			continue;
		if (id == CW_HOLDS)
			cw_free_hold_put(r, index);
		else
			put_on_list(r, id, index);
	}
}

static uint32_t end_of_use(const struct cw_region *r, enum cw_table_id id)
{
	uint32_t top = cw_table_top(r, id);

	while (id != CW_BUCKETS && top > 1 && !cw_table_in_use(r, id, top - 1))
		top--;
	return top;
}

static uint32_t worth_keeping(enum cw_table_id id, uint32_t top)
{
	return cw_round_up(top + 2 * RESERVE, cw_table_shapes[id].initial);
}

static void shrink(struct cw_region *r, enum cw_table_id id)
{
	struct cw_table *table = &r->header->tables[id];
	uint64_t top = end_of_use(r, id), backed = table->backed, keep = worth_keeping(id, top);
	uint64_t stride = cw_table_shapes[id].stride;
	int fd;

	if (keep >= backed || (fd = cw_region_fd(r)) < 0)
		return;
	cw_store(&table->top, top);
	CW_POINT("table.lowered");
	cw_store(&table->backed, keep);
	CW_POINT("table.shrunk");
	if (id != CW_BUCKETS)
		cw_table_rebuild(r, id);
	cw_os_punch(fd, r->layout.table_offset[id] + keep * stride, (backed - keep) * stride);
}

void cw_table_shrink(struct cw_region *r, enum cw_table_id id)
{
	const struct cw_table *table = &r->header->tables[id];

	/* Format 1 had all free holds on the list. */
	while (id == CW_HOLDS && table->free_count > ASIDE_MAX)
		cw_free_hold_put(r, cw_table_take(r, id));
	if (r->cannot_punch || cw_load(&table->backed) == cw_table_shapes[id].initial)
		return;
	if (id != CW_HOLDS) {
		shrink(r, id);
	} else if (worth_keeping(id, end_of_use(r, id)) < cw_load(&table->backed)) {
		cw_freeze(r);
		if (cw_sections_so_far(r) != UINT64_MAX)
			shrink(r, id);
		cw_thaw(r);
	}
}
