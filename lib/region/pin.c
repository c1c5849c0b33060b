/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Memory that a device can reach. A pin keeps its blocks from being punched while a member has them
 * registered, since the device would go on using pages that are no longer the file's.
 *
 * After that member's death the same effect is the cure. Its device may still carry out queued
 * writes, and nothing tells when that has ended. So the pinned blocks under its buffers are marked
 * as exposed, and nothing more is allocated in them. Once such a block has no buffer and no pin, it
 * is punched like any warm one. The driver is then left with the old pages, and the file gets new.
 */
#include "region/internal.h"

/* The blocks under some bytes of a pool. */
struct blocks {
	const struct cw_block *first, *end;
};

static struct blocks blocks_under(const struct cw_region *r, uint64_t offset, uint64_t size)
{
	enum cw_pool pool = offset >= r->layout.pool_offset[CW_POOL_PINNED];
	uint64_t start = offset - r->layout.pool_offset[pool];

	return (struct blocks){ cw_blocks(r, pool) + start / CW_HUGE,
				cw_blocks(r, pool) + cw_div_up(start + size, CW_HUGE) };
}

/* Locking pages touches them all, which would take memory behind the budget's back. */
static bool all_backed(struct blocks blocks)
{
	while (blocks.first < blocks.end && blocks.first->backed)
		blocks.first++;
	return blocks.first == blocks.end;
}

int cw_pin(struct cw_region *r, uint64_t offset, uint64_t size, uint32_t *hold)
{
	struct cw_context model = {
		.kind = CW_PIN,
		.pool = offset >= r->layout.pool_offset[CW_POOL_PINNED],
		.offset = cw_round_down(offset, CW_PAGE),
		.pages = cw_div_up(offset % CW_PAGE + size, CW_PAGE),
		.born = cw_os_wall_ms() / 1000,
	};
	int err = cw_enter(r, 1, 1, CW_PAST_BUDGET);

	if (err)
		return err;
	if (all_backed(blocks_under(r, offset, size)))
		*hold = cw_context_create(r, &model, cw_self(r));
	else
		err = cw_fail(ENOTSUP, "part of its shared memory has been given back");
	cw_unlock(r);
	return err;
}

bool cw_exposed(const struct cw_region *r, uint64_t offset, uint64_t size)
{
	struct blocks blocks = blocks_under(r, offset, size);

	while (blocks.first < blocks.end && !cw_load(&blocks.first->exposed))
		blocks.first++;
	return blocks.first < blocks.end;
}

static void expose(struct cw_region *r, struct cw_context *buffer)
{
	struct blocks blocks = blocks_under(r, buffer->offset, cw_footprint(buffer));

	for (const struct cw_block *block = blocks.first; block < blocks.end; block++) {
		if (!block->pins)
			continue;
		cw_store(&buffer->flags, buffer->flags | CW_EXPOSED);
		CW_POINT("buffer.exposed");
		cw_heap_change(r, buffer->pool,
			       (block - cw_blocks(r, buffer->pool)) * CW_BLOCK_PAGES,
			       CW_BLOCK_PAGES, CW_EXPOSE);
	}
}

bool cw_under_pin(const struct cw_region *r, const struct cw_context *context)
{
	struct blocks blocks;

	if (context->kind != CW_BUFFER)
		return context->kind == CW_PIN;
	blocks = blocks_under(r, context->offset, cw_footprint(context));
	while (blocks.first < blocks.end && !blocks.first->pins)
		blocks.first++;
	return blocks.first < blocks.end;
}

/* The next hold below @hold that member @id has on a context of this @kind, or 0. */
static uint32_t next_held(const struct cw_region *r, uint32_t hold, uint64_t id, enum cw_kind kind)
{
	while (--hold && (cw_acquire(&r->holds[hold].owner) != cw_owner(CW_OWNER_MEMBER, id) ||
			  cw_held(r, hold)->kind != kind))
		;
	return hold;
}

/* A member with no pin of its own, such as a worker that fills batches, had no device. */
void cw_expose_buffers(struct cw_region *r, uint64_t dead)
{
	uint32_t hold = cw_table_top(r, CW_HOLDS);

	if (next_held(r, hold, dead, CW_PIN))
		while ((hold = next_held(r, hold, dead, CW_BUFFER)))
			expose(r, cw_held(r, hold));
}
