/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding a block of a plan (plan.h) by its number, and listing the cache lines that it will need.
 *
 * The list is made while the block before is still to be done. The kernels that write that block
 * work through the list at an even pace, so that memory is read and written at the same time. An
 * entry is either four prefetches, or four lines to copy into a compact buffer, for rows that would
 * push each other out of the cache. A list that is cut short costs only speed, but a gather's has
 * to be whole, which the plan ensures.
 */
#include "copy/block.h"

#include <stdlib.h>

#define GRID_DIMS 4

struct extent {
	int64_t n, step;
};

/* Take the block that the last digit of *@number names: gives its size, and where it starts. */
static int64_t take_range(const struct cw_group *group, int64_t *number, int64_t *start)
{
	int64_t nth = *number % group->blocks;

	*number /= group->blocks;
	*start = MAX(nth * group->block - group->lead, 0);
	return (nth + 1 < group->blocks ? (nth + 1) * group->block - group->lead : group->n) -
	       *start;
}

void cw_block_locate(struct cw_block *block, const struct cw_plan *plan, int64_t number)
{
	struct cw_cursor outer;
	int64_t y0, z0;

	block->nx = take_range(&plan->x, &number, &block->x0);
	block->ny = take_range(&plan->y, &number, &y0);
	block->nz = take_range(&plan->z, &number, &z0);
	block->lead = y0 ? 0 : plan->y.lead;
	block->gathered = NULL;
	cw_seek(&block->x, &plan->x, block->x0);
	cw_seek(&block->y, &plan->y, y0);
	cw_seek(&outer, &plan->outer, number);
	for (int side = 0; side < 3; side++)
		outer.at[side] += z0 * plan->z.axis->step[side];
	block->dst = plan->at[CW_DST] + outer.at[CW_DST] + block->x.at[CW_DST];
	block->src = plan->at[CW_SRC] + outer.at[CW_SRC] + block->y.at[CW_SRC];
	block->index = plan->first_index + outer.at[CW_INDEX] + block->x.at[CW_INDEX];
}

static inline void list_range(struct cw_lookahead *lookahead, uintptr_t at, int64_t bytes)
{
	struct cw_fetch *to = lookahead->ahead + lookahead->count,
			*end = lookahead->ahead + CW_FETCHES;
	uintptr_t line = at & -CW_LINE, last = (at + bytes - 1) & -CW_LINE;

	for (; line + CW_BURST <= last && to < end; line += CW_BURST)
		*to++ = (struct cw_fetch){ line, CW_LINE };
	/* Steps of 16, 32, 48 or 64 bytes reach one to four lines. */
	if (to < end)
		*to++ = (struct cw_fetch){ line, (int64_t)(last - line) / 4 + 16 };
	lookahead->count = to - lookahead->ahead;
}

/* A grid of ranges of @bytes each. Those that lie less than a line apart count as one. */
static void list_grid(struct cw_lookahead *lookahead, const char *origin, int64_t bytes,
		      struct extent grid[GRID_DIMS])
{
	uintptr_t at = (uintptr_t)origin;

	for (int pass = 0; pass < 2; pass++) {
		for (int k = 0; k < GRID_DIMS; k++) {
			int64_t step = labs(grid[k].step), span = (grid[k].n - 1) * step;

			if (step < bytes + CW_LINE) {
				at -= grid[k].step < 0 ? span : 0;
				bytes += span;
				grid[k].n = 1;
			}
		}
	}
	for (int64_t l = 0; l < grid[3].n; l++)
		for (int64_t k = 0; k < grid[2].n && lookahead->count < CW_FETCHES; k++)
			for (int64_t j = 0; j < grid[1].n; j++)
				for (int64_t i = 0; i < grid[0].n; i++)
					list_range(lookahead,
						   at + l * grid[3].step + k * grid[2].step +
							   j * grid[1].step + i * grid[0].step,
						   bytes);
}

static void list_source(struct cw_lookahead *lookahead, const struct cw_plan *plan,
			const struct cw_block *block)
{
	const struct cw_axis *axis = plan->x.axis;
	struct cw_cursor x = block->x;

	for (int64_t left = block->nx; left;) {
		const char *at = block->src + x.at[CW_SRC];
		/* Whole runs along X's second axis often adjoin in the source. */
		int64_t runs = plan->x.ndim > 1 && !x.i[0] ?
				       MAX(MIN(left / axis[0].n, axis[1].n - x.i[1]), 1) :
				       1;
		int64_t run = cw_advance(&x, &plan->x, left);

		left -= run * runs;
		if (runs > 1)
			cw_seek(&x, &plan->x, block->x0 + block->nx - left);
		for (int part = 0; part < plan->parts; part++)
			list_grid(lookahead, at + plan->part_offset[part], plan->part_bytes,
				  (struct extent[]){ { block->ny, plan->y.axis->step[CW_SRC] },
						     { run, axis[0].step[CW_SRC] },
						     { runs, axis[1].step[CW_SRC] },
						     { block->nz, plan->z.axis->step[CW_SRC] } });
	}
}

/* A streamed run needs only the lines at its ends, and those only if it shares them. */
static void list_ends(struct cw_lookahead *lookahead, const struct cw_plan *plan,
		      const struct cw_block *block, const char *row, int64_t rows)
{
	int64_t pitch = plan->y.axis->step[CW_DST], bytes = block->nx * plan->unit[CW_DST];

	for (int64_t i = 0; i < rows; i++) {
		uintptr_t at = (uintptr_t)row + i * pitch;

		if (!block->x0 && at % CW_LINE)
			list_range(lookahead, at, 1);
		if (block->x0 + block->nx == plan->x.n && (at + bytes) % CW_LINE)
			list_range(lookahead, at + bytes, 1);
	}
}

static bool needs_destination(const struct cw_plan *plan, const struct cw_block *block)
{
	bool has_ends = !plan->joined && (!block->x0 || block->x0 + block->nx == plan->x.n);

	return !plan->long_writes || (plan->stream && has_ends);
}

static void list_destination(struct cw_lookahead *lookahead, const struct cw_plan *plan,
			     const struct cw_block *block)
{
	struct cw_cursor y = block->y;

	if (!needs_destination(plan, block))
		return;
	for (int64_t left = block->ny, run; left; left -= run) {
		const char *at = block->dst + y.at[CW_DST];

		run = cw_advance(&y, &plan->y, left);
		if (!plan->stream)
			list_grid(lookahead, at, plan->unit[CW_DST],
				  (struct extent[]){ { block->nx, plan->x.axis->step[CW_DST] },
						     { run, plan->y.axis->step[CW_DST] },
						     { block->nz, plan->z.axis->step[CW_DST] },
						     { 1, 0 } });
		for (int64_t z = 0; plan->stream && z < block->nz; z++)
			list_ends(lookahead, plan, block, at + z * plan->z.axis->step[CW_DST], run);
	}
}

/* From the block's first row. */
static void list_gather(struct cw_lookahead *lookahead, const struct cw_plan *plan,
			const struct cw_block *block)
{
	const int64_t last = block->ny * plan->unit[CW_SRC] - CW_BURST,
		      step = plan->x.axis->step[CW_SRC];
	struct cw_fetch *to = lookahead->ahead;
	struct cw_cursor x = block->x;

	for (int64_t row = 0; row < block->nx;) {
		uintptr_t at = x.at[CW_SRC] - block->x.at[CW_SRC];

		for (int64_t run = cw_advance(&x, &plan->x, block->nx - row); run--;
		     row++, at += step)
			for (int64_t i = 0; i < last + CW_BURST; i += CW_BURST)
				*to++ = (struct cw_fetch){
					at + MIN(i, last), row * plan->gather_pitch + MIN(i, last)
				};
	}
	lookahead->count = to - lookahead->ahead;
	for (int i = 0; i < CW_GATHER_LEAD; i++)
		to[i] = to[-1];
}

/* Likewise, and a line of every row at a time: that keeps more of memory's banks busy. */
static void list_columns(struct cw_lookahead *lookahead, const struct cw_plan *plan,
			 const struct cw_block *block)
{
	const int64_t last = block->ny * plan->unit[CW_SRC] - 1, step = plan->x.axis->step[CW_SRC];

	lookahead->count = 0;
	for (int64_t i = 0; i < last + CW_LINE; i += CW_LINE)
		for (int64_t row = 0; row < block->nx && lookahead->count < CW_FETCHES; row += 4)
			lookahead->ahead[lookahead->count++] =
				(struct cw_fetch){ row * step + MIN(i, last), step };
}

/* Rounded up, so that the last fetch falls due, and no more. */
static void set_pace(struct cw_lookahead *lookahead, const char *origin, char *gather,
		     int64_t bytes)
{
	lookahead->pacer = (struct cw_pacer){ lookahead->ahead,
					      (uintptr_t)origin,
					      0,
					      ((lookahead->count << 32) + bytes - 1) / bytes,
					      gather,
					      lookahead->mode == CW_GATHER_NONTEMPORAL };
}

static void clear_list(struct cw_lookahead *lookahead)
{
	lookahead->count = lookahead->listed_nx = 0;
}

void cw_block_fetch(struct cw_block *block, const struct cw_plan *plan,
		    struct cw_lookahead *lookahead, char *gather_buffer, int64_t bytes)
{
	int64_t run = block ? block->ny * plan->unit[CW_SRC] : 0;
	bool even = block && block->x.i[0] + block->nx <= plan->x.axis->n;
	bool gathers = plan->gather_pitch && run >= CW_BURST && lookahead->mode != CW_PREFETCH;
	bool columns = even && plan->tile && plan->long_writes && block->nz == 1 &&
		       run >= 2 * CW_BURST && labs(plan->x.axis->step[CW_SRC]) > run + CW_LINE;
	const char *origin;

	if (!gathers && !columns) {
		clear_list(lookahead);
		if (block) {
			list_source(lookahead, plan, block);
			list_destination(lookahead, plan, block);
		}
		set_pace(lookahead, NULL, NULL, bytes);
		return;
	}
	if (needs_destination(plan, block)) {
		clear_list(lookahead);
		list_destination(lookahead, plan, block);
		set_pace(lookahead, NULL, NULL, 1);
		plan->kernels->fetch_due(&lookahead->pacer, 1);
	}
	if (!even || lookahead->listed_nx != block->nx || lookahead->listed_ny != block->ny)
		(gathers ? list_gather : list_columns)(lookahead, plan, block);
	lookahead->listed_nx = even ? block->nx : 0;
	lookahead->listed_ny = block->ny;
	origin = block->src + block->x.at[CW_SRC];
	block->gathered = gathers ? gather_buffer : NULL;
	set_pace(lookahead, origin, gathers ? gather_buffer : NULL, bytes);
	for (int i = 0; gathers && i < CW_GATHER_LEAD; i++)
		cw_prefetch_four((uintptr_t)origin + lookahead->ahead[i].at, CW_LINE);
}
