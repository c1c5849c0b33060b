/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Listing the cache lines of a block, for the kernels to prefetch while they do the block before.
 *
 * A core has few prefetches under way at a time, too few to keep memory busy. The processor adds
 * its own, but only a few for each page that is being read in order. So the list goes through many
 * runs side by side, a line of each, and a long run is cut into several.
 */
#include <stdlib.h>

#include "copy/worker.h"

/* Runs that are prefetched together, and the least bytes of a piece of a long one. */
#define SIDE_BY_SIDE 32
#define PIECE 4096
#define MOST_RUNS 512

struct runs {
	int64_t bytes, count;
	int64_t way; /* 1 if they are read upwards, else -1 */
	int64_t start[MOST_RUNS];
};

static void repeat(struct runs *runs, int64_t n, int64_t step)
{
	int64_t end = MIN(runs->count * n, MOST_RUNS);

	for (int64_t i = runs->count; i < end; i++)
		runs->start[i] = runs->start[i - runs->count] + step;
	runs->count = end;
}

/* Elements that lie less than a line apart count as one run. */
static void find_runs(struct runs *runs, const struct cw_plan *plan, const int64_t *n, int side)
{
	int i = 0;

	runs->bytes = plan->elem[side];
	runs->count = runs->way = 1;
	runs->start[0] = 0;
	for (; i < plan->ndim; i++) {
		int64_t step = plan->axis[plan->order[side][i]].step[side];
		int64_t reach = (n[plan->order[side][i]] - 1) * step;

		if (labs(step) >= runs->bytes + CW_LINE)
			break;
		runs->start[0] += MIN(reach, 0);
		runs->bytes += labs(reach);
		runs->way = reach ? reach < 0 ? -1 : 1 : runs->way;
	}
	if (runs->way < 0)
		runs->start[0] += runs->bytes - 1;
	if (runs->bytes >= 2 * PIECE) {
		int64_t pieces = runs->bytes / PIECE;

		runs->bytes = (cw_pieces(runs->bytes, pieces) + CW_LINE - 1) & -CW_LINE;
		repeat(runs, pieces, runs->way * runs->bytes);
	}
	for (; i < plan->ndim; i++) {
		int64_t step = plan->axis[plan->order[side][i]].step[side];

		if (step)
			repeat(runs, n[plan->order[side][i]], step);
	}
}

/* However a run lies, its first byte and the last of every 64 reach all of its lines. */
static int64_t list_lines(int64_t *offset, int64_t room, const struct runs *runs, bool continues)
{
	const int64_t width = cw_pieces(runs->count, cw_pieces(runs->count, SIDE_BY_SIDE));
	int64_t count = 0;

	for (int64_t first = 0; first < runs->count; first += width) {
		const int64_t *start = runs->start + first, n = MIN(width, runs->count - first);

		for (int64_t end = continues * CW_LINE;
		     end < runs->bytes + CW_LINE && count + n <= room; end += CW_LINE) {
			int64_t at = runs->way * MAX(MIN(end, runs->bytes) - 1, 0);

			for (int64_t i = 0; i < n; i++)
				offset[count++] = start[i] + at;
		}
	}
	for (; count % 4; count++)
		offset[count] = offset[count - 1];
	return count;
}

static const struct cw_fetch_list *list_for(struct cw_worker *worker, const int64_t *extents,
					    bool continues)
{
	const struct cw_plan *plan = worker->plan;
	struct cw_fetch_list *list = worker->kept->list;
	int64_t n[CW_AXES];
	struct runs runs;

	for (unsigned i = 0; i < MIN(worker->lists, CW_KEPT); i++)
		if (list[i].continues == continues && cw_same_extents(plan, list[i].n, extents))
			return &list[i];
	list += worker->lists++ % CW_KEPT;
	list->continues = continues;
	for (int k = 0; k < plan->ndim; k++) {
		list->n[k] = extents[k];
		n[k] = MAX(extents[k], plan->tile[k]);
	}
	find_runs(&runs, plan, n, CW_SRC);
	list->middle = list->end = list_lines(list->offset, CW_FETCHES, &runs, continues);
	if (!plan->stream) {
		find_runs(&runs, plan, n, CW_DST);
		list->end += list_lines(list->offset + list->middle, CW_FETCHES - list->middle,
					&runs, false);
	}
	return list;
}

void cw_prefetch_block(struct cw_worker *worker, const struct cw_box *block, bool continues,
		       int64_t bytes)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_fetch_list *list = list_for(worker, block->n, continues);
	const char *dst = plan->at[CW_DST], *src = plan->at[CW_SRC];
	struct cw_chores *chores = &worker->chores;

	for (int i = 0; i < plan->cuts; i++) {
		const int k = plan->cut[i];
		/* What is shorter than a tile reaches back. */
		int64_t from = block->from[k] - MAX(plan->tile[k] - block->n[k], 0);

		dst += from * plan->axis[k].step[CW_DST];
		src += from * plan->axis[k].step[CW_SRC];
	}
	chores->fetch = list->offset;
	chores->fetch_middle = list->offset + list->middle;
	chores->fetch_end = list->offset + list->end;
	chores->origin[CW_DST] = dst;
	chores->origin[CW_SRC] = src;
	chores->fetches_due = 1 << CW_PACE;
	chores->fetch_pace = (list->end << CW_PACE) / (4 * bytes);
}
