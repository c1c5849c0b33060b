/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Free pages. Each block has a bitmap, and a binary tree over the blocks sums up the free runs, so
 * the lowest run of any length is found in logarithmic time and neighbours coalesce by themselves.
 * There are two such trees: one counts only pages that have memory, and is asked first.
 */
#include <string.h>

#include "os/bitmap.h"
#include "region/internal.h"

/* A power of two of blocks, aligned to that. */
struct range {
	uint32_t first, count;
};

static struct range whole(const struct cw_region *r, enum cw_pool pool)
{
	return (struct range){ 0, r->header->tables[CW_BLOCKS + pool].top };
}

static struct range lower(struct range range)
{
	return (struct range){ range.first, range.count / 2 };
}

static struct range upper(struct range range)
{
	return (struct range){ range.first + range.count / 2, range.count / 2 };
}

static struct cw_span *spans_of(struct cw_block *blocks, struct range range)
{
	return range.count == 1 ? blocks[range.first].leaf : blocks[upper(range).first].node;
}

static struct cw_span span_of_bitmap(const uint64_t *used)
{
	struct cw_span span = { 0 };

	for (size_t from, to = 0;
	     (from = cw_bits_find(used, to, CW_BLOCK_PAGES, false)) < CW_BLOCK_PAGES;) {
		to = cw_bits_find(used, from, CW_BLOCK_PAGES, true);
		span.longest = MAX(span.longest, to - from);
		if (!from)
			span.head = to;
		if (to == CW_BLOCK_PAGES)
			span.tail = to - from;
	}
	return span;
}

static void derive_leaf(const struct cw_block *block, bool exists, struct cw_span *out)
{
	out[CW_VIEW_ANY] =
		exists && !block->exposed ? span_of_bitmap(block->used) : (struct cw_span){ 0 };
	out[CW_VIEW_BACKED] = block->backed ? out[CW_VIEW_ANY] : (struct cw_span){ 0 };
}

static void derive_node(struct cw_block *blocks, struct range range, struct cw_span *out)
{
	const struct cw_span *lows = spans_of(blocks, lower(range));
	const struct cw_span *highs = spans_of(blocks, upper(range));
	uint32_t half = range.count / 2 * CW_BLOCK_PAGES;

	for (int view = 0; view < CW_VIEWS; view++) {
		struct cw_span low = lows[view], high = highs[view];

		out[view] = (struct cw_span){
			.head = low.head == half ? half + high.head : low.head,
			.tail = high.tail == half ? half + low.tail : high.tail,
			.longest = MAX(MAX(low.longest, high.longest), low.tail + high.head),
		};
	}
}

/* Renew the nodes above blocks @first to @last. */
static void renew_nodes(struct cw_block *blocks, uint32_t total, uint32_t first, uint32_t last)
{
	for (uint32_t count = 2; count <= total; count *= 2) {
		for (uint32_t at = first & -count; at <= last; at += count) {
			struct range range = { at, count };

			derive_node(blocks, range, spans_of(blocks, range));
		}
	}
}

uint32_t cw_heap_longest(const struct cw_region *r, enum cw_pool pool, enum cw_view view)
{
	struct range range = { 0, cw_table_top(r, CW_BLOCKS + pool) };

	return spans_of(cw_blocks(r, pool), range)[view].longest;
}

uint32_t cw_heap_find(const struct cw_region *r, enum cw_pool pool, enum cw_view view,
		      uint32_t pages)
{
	struct cw_block *blocks = cw_blocks(r, pool);
	struct range range = whole(r, pool);
	size_t from, to = 0;

	if (spans_of(blocks, range)[view].longest < pages)
		return CW_NO_PAGE;
	while (range.count > 1) {
		struct cw_span low = spans_of(blocks, lower(range))[view];

		if (low.longest >= pages)
			range = lower(range);
		else if (low.tail + spans_of(blocks, upper(range))[view].head >= pages)
			return upper(range).first * CW_BLOCK_PAGES - low.tail;
		else
			range = upper(range);
	}
	do {
		from = cw_bits_find(blocks[range.first].used, to, CW_BLOCK_PAGES, false);
		to = cw_bits_find(blocks[range.first].used, from, CW_BLOCK_PAGES, true);
	} while (to - from < pages && to < CW_BLOCK_PAGES);
	return range.first * CW_BLOCK_PAGES + from;
}

static void change_block(struct cw_block *block, size_t from, size_t to, enum cw_heap_change change)
{
	switch (change) {
	case CW_TAKE:
	case CW_GIVE:
		cw_bits_fill(block->used, from, to, change == CW_TAKE);
		break;
	case CW_BACK:
	case CW_UNBACK:
		block->backed = change == CW_BACK;
		CW_POINT("block.backing");
		break;
	case CW_EXPOSE:
	case CW_UNEXPOSE:
		cw_store(&block->exposed, change == CW_EXPOSE);
		CW_POINT("block.exposing");
		break;
	case CW_ADD_PIN:
		block->pins++;
		break;
	case CW_DROP_PIN:
		block->pins--;
		break;
	}
	derive_leaf(block, true, block->leaf);
}

void cw_heap_change(struct cw_region *r, enum cw_pool pool, uint32_t page, uint32_t pages,
		    enum cw_heap_change change)
{
	struct cw_pool_state *state = &r->header->pools[pool];
	struct cw_block *blocks = cw_blocks(r, pool);
	uint32_t first = page / CW_BLOCK_PAGES, last = (page + pages - 1) / CW_BLOCK_PAGES;
	uint64_t now_ms = 0;

	if (!pages)
		return;
	for (uint32_t index = first; index <= last; index++) {
		struct cw_block *block = &blocks[index];
		size_t start = index * CW_BLOCK_PAGES;

		state->warm_blocks -= cw_block_warm(block);
		state->backed_blocks -= block->backed;
		change_block(block, MAX(page, start) - start,
			     MIN(page + pages - start, CW_BLOCK_PAGES), change);
		state->backed_blocks += block->backed;
		if (cw_block_warm(block)) {
			now_ms = now_ms ? now_ms : cw_os_wall_ms();
			block->idle_since_ms = now_ms;
			state->warm_blocks++;
		}
	}
	CW_POINT("heap.blocks");
	if (change == CW_TAKE)
		state->used_pages += pages;
	else if (change == CW_GIVE)
		state->used_pages -= pages;
	renew_nodes(blocks, whole(r, pool).count, first, last);
	CW_POINT("heap.tree");
}

void cw_heap_backdate(struct cw_region *r, const struct cw_context *context, uint64_t since_ms)
{
	struct cw_block *blocks = cw_blocks(r, context->pool);
	uint32_t page = cw_page_of(r, context->pool, context->offset), end = page + context->pages;

	for (; page < end; page = cw_round_up(page + 1, CW_BLOCK_PAGES))
		blocks[page / CW_BLOCK_PAGES].idle_since_ms = since_ms;
}

static void add_to_totals(struct cw_pool_state *state, const struct cw_block *block)
{
	state->backed_blocks += block->backed;
	state->warm_blocks += cw_block_warm(block);
	state->used_pages += cw_bits_count(block->used, CW_BLOCK_PAGES);
}

void cw_heap_rebuild(struct cw_region *r, enum cw_pool pool)
{
	struct cw_pool_state *state = &r->header->pools[pool];
	struct cw_block *blocks = cw_blocks(r, pool);
	uint32_t total = whole(r, pool).count;

	state->backed_blocks = state->warm_blocks = state->used_pages = 0;
	for (uint32_t index = 0; index < total; index++) {
		derive_leaf(&blocks[index], index < r->layout.pool_blocks[pool],
			    blocks[index].leaf);
		add_to_totals(state, &blocks[index]);
	}
	renew_nodes(blocks, total, 0, total - 1);
}

bool cw_heap_consistent(const struct cw_region *r, enum cw_pool pool)
{
	const struct cw_pool_state *state = &r->header->pools[pool];
	struct cw_block *blocks = cw_blocks(r, pool);
	uint32_t total = cw_table_top(r, CW_BLOCKS + pool);
	struct cw_pool_state totals = { 0 };

	for (uint32_t index = 0; index < total; index++) {
		uint32_t half = index & -index;
		struct cw_span spans[CW_VIEWS];

		add_to_totals(&totals, &blocks[index]);
		derive_leaf(&blocks[index], index < r->layout.pool_blocks[pool], spans);
		if (memcmp(spans, blocks[index].leaf, sizeof(spans)) != 0)
			return false;
		if (!index)
			continue;
		derive_node(blocks, (struct range){ index - half, 2 * half }, spans);
		if (memcmp(spans, blocks[index].node, sizeof(spans)) != 0)
			return false;
	}
	return totals.backed_blocks == state->backed_blocks &&
	       totals.warm_blocks == state->warm_blocks && totals.used_pages == state->used_pages;
}

int cw_heap_grow(struct cw_region *r, enum cw_pool pool)
{
	struct cw_table *table = &r->header->tables[CW_BLOCKS + pool];
	int err = 0;

	if (table->top >= r->layout.pool_blocks[pool])
		return cw_fail(ENOSPC,
			       "no gap between its buffers is that long, within its budget limit");
	if (table->backed < 2 * table->top)
		err = cw_table_grow(r, CW_BLOCKS + pool, 2 * table->top);
	if (err)
		return err;
	cw_store(&table->top, 2 * table->top);
	CW_POINT("heap.grown");
	cw_heap_rebuild(r, pool);
	return 0;
}
