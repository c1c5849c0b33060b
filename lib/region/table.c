/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The arrays of fixed entries. Each is backed in steps, so that an idle region costs little. */
#include "os/memory.h"
#include "region/internal.h"

/* Entries kept so that a full region can still describe the memory that it gives back. */
#define RESERVE 8

const struct cw_table_shape cw_table_shapes[CW_TABLES] = {
	[CW_MEMBERS] = { "members", sizeof(struct cw_member), offsetof(struct cw_member, next),
			 64 },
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
	uint32_t top = cw_load(&r->header->tables[id].top);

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
	case CW_MEMBERS:
		return cw_load(&r->members[index].id);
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

void cw_table_put(struct cw_region *r, enum cw_table_id id, uint32_t index)
{
	struct cw_table *table = &r->header->tables[id];

	*cw_table_link(r, id, index) = table->first_free;
	table->first_free = index;
	table->free_count++;
	CW_POINT("table.put");
}

int cw_table_grow(struct cw_region *r, enum cw_table_id id, uint32_t entries)
{
	struct cw_table *table = &r->header->tables[id];
	uint64_t stride = cw_table_shapes[id].stride;
	int fd = cw_region_fd(r), err;

	if (fd < 0)
		return fd;
	/* Under the lock, but a step is a few dozen pages. */
	err = cw_os_commit(fd, r->layout.table_offset[id] + table->backed * stride,
			   (entries - table->backed) * stride);
	if (err)
		return err;
	table->backed = entries;
	CW_POINT("table.grown");
	return 0;
}

int cw_table_need(struct cw_region *r, enum cw_table_id id, uint32_t count, enum cw_urgency urgency)
{
	const struct cw_table_shape *shape = &cw_table_shapes[id];
	const struct cw_table *table = &r->header->tables[id];
	uint64_t wanted = (uint64_t)count + (urgency == CW_LAST_RESORT ? 0 : RESERVE), entries;
	uint32_t capacity = r->layout.table_capacity[id];
	int err = 0;

	if (cw_likely(!count || wanted <= table->free_count + table->backed - table->top))
		return 0;
	entries = table->top + wanted - table->free_count;
	if (entries > capacity)
		return cw_fail(ENOSPC, "its table of %s is full, at %u", shape->what, capacity);
	entries = MIN(cw_round_up(entries, shape->initial), capacity);
	if (urgency == CW_WITHIN_BUDGET) {
		uint64_t bytes = (entries - table->backed) * shape->stride;

		err = cw_budget_allow(r, bytes, bytes);
	}
	return err ? err : cw_table_grow(r, id, entries);
}

int cw_enter(struct cw_region *r, uint32_t contexts, uint32_t holds, enum cw_urgency urgency)
{
	unsigned tries = 0;
	int err;

	do {
		cw_lock(r);
		err = cw_table_need(r, CW_CONTEXTS, contexts, urgency);
		if (!err)
			err = cw_table_need(r, CW_HOLDS, holds, urgency);
		if (!err)
			return 0;
		cw_unlock(r);
	} while (err == -ENOSPC && cw_relieve(r, &tries));
	return cw_region_failed(r, err);
}

/* The lowest entries are taken first, which lets the table shrink again. */
void cw_table_rebuild(struct cw_region *r, enum cw_table_id id)
{
	struct cw_table *table = &r->header->tables[id];

	table->first_free = 0;
	table->free_count = 0;
	for (uint32_t index = table->top; --index;)
		if (!cw_table_in_use(r, id, index))
			cw_table_put(r, id, index);
}

void cw_table_shrink(struct cw_region *r, enum cw_table_id id)
{
	const struct cw_table_shape *shape = &cw_table_shapes[id];
	struct cw_table *table = &r->header->tables[id];
	uint64_t top = table->top, backed = table->backed, keep;
	int fd;

	while (top > 1 && !cw_table_in_use(r, id, top - 1))
		top--;
	keep = cw_round_up(top + RESERVE, shape->initial);
	if (keep >= backed || r->cannot_punch || (fd = cw_region_fd(r)) < 0)
		return;
	cw_store(&table->top, top);
	CW_POINT("table.lowered");
	table->backed = keep;
	CW_POINT("table.shrunk");
	cw_table_rebuild(r, id);
	cw_os_punch(fd, r->layout.table_offset[id] + keep * shape->stride,
		    (backed - keep) * shape->stride);
}
