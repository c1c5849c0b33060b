/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making a plan (plan.h): how large its boxes are, and which way the data takes. It only
 * calculates, and touches no data. Whatever it chooses gives the same bytes; the choices are about
 * speed.
 */
#include "copy/plan.h"

#include <stdlib.h>
#include <string.h>

/* Bytes. A shorter strip costs more in calls; a longer one crowds the first cache. */
#define STRIP 4608
/* Streaming stores are slow in rows of one line, and reach full speed at four. */
#define SHORT_ROW 128
#define ROW 256
/* The processor's own prefetching follows this many runs, and is at its best after this length. */
#define STREAMS 64
#define READ_RUN 8192
/* The least and the most bytes of a block that is more than a strip. Two fit the second cache. */
#define BLOCK 65536
#define MOST_BLOCK 196608
/* The most rows of a panel, and so of seams. They are numbered in 15 bits. */
#define MOST_NUMBERS 4096

/* A copy sees an element's bytes as one more axis. */
static void take_axes(struct cw_plan *plan, const struct cw_layout *layout, bool copies)
{
	const bool run = cw_starts_with_run(layout), adds = copies && !run && layout->elem[0] > 1;
	int64_t bytes;

	plan->ndim = layout->ndim + adds;
	for (int k = 0; k < layout->ndim; k++)
		cw_axis_set(&plan->axis[k + adds], &layout->axis[k]);
	if (adds || (copies && run))
		plan->axis[0] =
			(struct cw_axis){ layout->elem[0] * (run ? layout->axis->n : 1), { 1, 1 } };
	for (int side = 0; side < 2; side++) {
		plan->at[side] = layout->at[side];
		plan->elem[side] = copies ? 1 : layout->elem[side];
	}
	plan->first_index = layout->first_index;

	bytes = plan->elem[CW_DST];
	for (plan->dense = 0;
	     plan->dense < plan->ndim && plan->axis[plan->dense].step[CW_DST] == bytes;)
		bytes *= plan->axis[plan->dense++].n;
	for (int k = 0; k < plan->ndim; k++) {
		/* An axis that the source repeats sorts last. */
		uint64_t step = labs(plan->axis[k].step[CW_SRC]) - UINT64_C(1);
		uint8_t *order = plan->order[CW_SRC];
		int at = k;

		for (; at && labs(plan->axis[order[at - 1]].step[CW_SRC]) - UINT64_C(1) > step;
		     at--)
			order[at] = order[at - 1];
		order[at] = plan->order[CW_DST][k] = k;
	}
}

static int64_t volume(const struct cw_plan *plan, const int64_t *box)
{
	int64_t count = 1;

	for (int k = 0; k < plan->ndim; k++)
		count *= box[k];
	return count;
}

/* The bytes that a box has in a row on one side, that is, up to its first axis that is not whole.
 */
static int64_t run_of(const struct cw_plan *plan, const int64_t *box, int side)
{
	int64_t bytes = plan->elem[side];

	for (int i = 0; i < plan->ndim; i++) {
		int k = plan->order[side][i];

		bytes *= box[k];
		if (box[k] < plan->axis[k].n)
			break;
	}
	return bytes;
}

/*
 * Grow @box in the order of one side, by whole copies of @part, until its run there has @wanted
 * bytes. It gets no more than @most elements, and no axis is left with a sliver.
 */
static void grow(const struct cw_plan *plan, int64_t *box, const int64_t *part, int side,
		 int64_t wanted, int64_t most)
{
	int64_t bytes = plan->elem[side], count = volume(plan, box);

	for (int i = 0; i < plan->ndim && bytes < wanted; i++) {
		const int k = plan->order[side][i];
		const int64_t n = plan->axis[k].n;

		if (box[k] < n) {
			int64_t extent = MAX(cw_pieces(wanted, bytes), box[k]), room;

			count /= box[k];
			room = most / count;
			if (n <= room && n <= extent + extent / 2) {
				box[k] = n;
			} else {
				int64_t all = cw_pieces(n, part[k]);
				int64_t parts = MIN(cw_pieces(extent, part[k]), room / part[k]);

				parts = cw_pieces(all, cw_pieces(all, MAX(parts, 1)));
				box[k] = MIN(MAX(parts * part[k], box[k]), n);
			}
			count *= box[k];
			if (box[k] < n)
				return;
		}
		bytes *= n;
	}
}

/* How many runs of the source a box has. */
static int64_t streams_of(const struct cw_plan *plan, const int64_t *box)
{
	return volume(plan, box) * plan->elem[CW_SRC] / run_of(plan, box, CW_SRC);
}

/* A row is a run of the destination, unless those are so short that several must make one. */
static void find_rows(struct cw_plan *plan)
{
	int64_t dense = plan->elem[CW_DST];
	int limit, k = 0;

	for (int i = 0; i < plan->dense; i++)
		dense *= plan->axis[i].n;
	limit = dense >= SHORT_ROW ? plan->dense : plan->ndim;
	plan->row = 1;
	while (k < limit && (!k || plan->strip[k - 1] == plan->axis[k - 1].n))
		plan->row *= plan->strip[k++];
	plan->row_axes = k;
}

static void fill_strip(struct cw_plan *plan, int side, int64_t most)
{
	int64_t bytes = volume(plan, plan->strip) * MAX(plan->elem[CW_DST], plan->elem[CW_SRC]);

	grow(plan, plan->strip, plan->tile, side, run_of(plan, plan->strip, side) * STRIP / bytes,
	     most);
}

static void size_strips(struct cw_plan *plan)
{
	const int64_t wider = MAX(plan->elem[CW_DST], plan->elem[CW_SRC]);
	int64_t *strip = plan->strip, most = CW_STAGE / wider;

	if (plan->tiled) {
		int64_t tiles = CW_PLACES;

		/* An axis that ends in part of a tile may need up to twice as many. */
		for (int k = 0; k < plan->ndim; k++)
			tiles >>= plan->tile[k] > 1 && plan->axis[k].n % plan->tile[k];
		most = MIN(most, MAX(tiles, 1) * volume(plan, plan->tile));
	}
	memcpy(strip, plan->tile, plan->ndim * sizeof(*strip));
	grow(plan, strip, plan->tile, CW_DST, SHORT_ROW, most);
	find_rows(plan);
	most = MIN(most, CW_ROWS * plan->row);
	grow(plan, strip, plan->tile, CW_SRC, CW_LINE, most);
	if (!plan->looks_ahead) {
		/* Loads that miss wait side by side, but stores one after the other. */
		grow(plan, strip, plan->tile, CW_DST, CW_STAGE, most);
		grow(plan, strip, plan->tile, CW_SRC, CW_STAGE, most);
	} else {
		if (2 * streams_of(plan, strip) <= STREAMS)
			grow(plan, strip, plan->tile, CW_DST, ROW, most);
		fill_strip(plan, CW_SRC, most);
		if (2 * volume(plan, strip) * wider <= STRIP)
			fill_strip(plan, CW_DST, most);
	}
	find_rows(plan);
}

/* A strip that is shorter than a tile would write some of another, which may be another thread's.
 */
static bool tiles_reach_back(const struct cw_plan *plan)
{
	for (int k = 0; k < plan->ndim; k++)
		if ((plan->axis[k].n - 1) % plan->strip[k] + 1 < plan->tile[k])
			return true;
	return false;
}

static bool source_has_rows(const struct cw_plan *plan)
{
	int64_t bytes = plan->elem[CW_SRC];

	for (int k = 0; k < plan->row_axes; bytes *= plan->strip[k++])
		if (plan->strip[k] > 1 && plan->axis[k].step[CW_SRC] != bytes)
			return false;
	return true;
}

static void choose_way(struct cw_plan *plan, const struct cw_layout *layout, int threads)
{
	const bool copies = !plan->action.conversion && !plan->action.sink;
	const bool scatters = volume(plan, plan->strip) > plan->row;

	/* Scattered stores are slow in the last cache too, so they give way sooner. */
	plan->stream = plan->looks_ahead && plan->row_axes <= plan->dense && !plan->action.sink &&
		       layout->count * layout->elem[CW_DST] >=
			       cw_tuning()->stream_from / (scatters ? 3 : 1);
	plan->arranges = copies || !source_has_rows(plan);
	plan->staged = !copies || plan->stream || (threads > 1 && tiles_reach_back(plan));
	plan->work = plan->arranges * plan->elem[CW_SRC] + !copies * plan->elem[CW_DST];
}

/* Rows start on a line if the stage has room for that, but not if they are converted as one. */
static void lay_out_stage(struct cw_plan *plan)
{
	int64_t bytes = plan->elem[CW_SRC], all = volume(plan, plan->strip) * bytes;

	for (int k = 0; k < plan->ndim; bytes *= plan->strip[k++]) {
		int64_t padded = (bytes + CW_LINE - 1) & -CW_LINE;

		if (k == plan->row_axes && all * padded <= CW_STAGE * bytes &&
		    !plan->action.conversion)
			bytes = padded;
		plan->arranged_step[k] = plan->staged ? bytes : plan->axis[k].step[CW_DST];
	}
}

/* If all rows lie alike, they need no seams but at their ends. */
static void align_rows(struct cw_plan *plan)
{
	const int last = plan->row_axes - 1;
	const int64_t step = plan->axis[last].step[CW_DST], strip = plan->strip[last];
	int64_t steps = strip * step;

	for (int k = plan->row_axes; k < plan->ndim; k++)
		steps |= plan->axis[k].step[CW_DST];
	if (steps % CW_LINE || plan->axis[last].n < 3 * strip)
		return;
	for (int64_t lead = 0; lead < CW_LINE && lead + plan->tile[last] <= strip; lead++) {
		if (((uintptr_t)plan->at[CW_DST] - lead * step) % CW_LINE == 0) {
			plan->lead[last] = lead;
			return;
		}
	}
}

/*
 * A block is one strip, unless memory would then be read in too many runs at a time, or in only
 * one. The source is @cached if it fits the last cache, where that does not matter.
 */
static void size_panels(struct cw_plan *plan, int threads, bool cached)
{
	const int64_t wider = MAX(plan->elem[CW_DST], plan->elem[CW_SRC]);
	const int64_t strip = volume(plan, plan->strip), streams = streams_of(plan, plan->strip);
	const int64_t wanted = MAX(READ_RUN, BLOCK / streams);
	int64_t *panel = plan->panel, *block = plan->block, most = MOST_NUMBERS * plan->row;

	if (threads > 1)
		most = MIN(most, volume(plan, panel) / (4 * threads));
	memcpy(panel, plan->strip, plan->ndim * sizeof(*panel));
	memcpy(block, plan->strip, plan->ndim * sizeof(*block));
	grow(plan, panel, plan->strip, CW_SRC, wanted, MAX(most, strip));
	/* The strip's runs may be short because they join, and then the panel has fewer. */
	plan->near = cached || (streams > 1 && streams <= STREAMS + STREAMS / 4 &&
				2 * streams_of(plan, panel) > streams);
	if (plan->near)
		return;
	if (volume(plan, panel) * wider <= MOST_BLOCK) {
		memcpy(block, panel, plan->ndim * sizeof(*block));
		return;
	}
	grow(plan, block, plan->strip, CW_SRC, wanted, MAX(MOST_BLOCK / wider * 2 / 3, strip));
	for (int k = 0; k < plan->ndim; k++)
		block[k] = MIN(block[k], panel[k]);
}

static void number_rows(struct cw_plan *plan)
{
	for (int side = 0; side < 2; side++) {
		plan->numbers = 1;
		for (int i = 0; i < plan->ndim; i++) {
			const int k = plan->order[side][i];
			const bool counts = plan->stream && k >= plan->row_axes;

			plan->number_step[side][k] = counts * plan->numbers;
			plan->numbers *= counts ? plan->panel[k] : 1;
		}
	}
	plan->numbers++;
	plan->run_axes = plan->row_axes;
	while (plan->run_axes < plan->dense && plan->panel[plan->run_axes] == 1)
		plan->run_axes++;
}

static void count_boxes(struct cw_plan *plan)
{
	plan->panels = plan->uncut = 1;
	plan->cuts = 0;
	for (int k = 0; k < plan->ndim; k++) {
		const int64_t n = plan->axis[k].n;

		/* What has all of an axis also has its lead. */
		plan->block[k] += plan->block[k] == n ? plan->lead[k] : 0;
		plan->panel[k] += plan->panel[k] == n ? plan->lead[k] : 0;
		plan->panels *= cw_pieces(n + plan->lead[k], plan->panel[k]);
	}
	for (int i = 0; i < plan->ndim; i++) {
		const int k = plan->order[CW_SRC][i];

		if (plan->strip[k] < plan->axis[k].n)
			plan->cut[plan->cuts++] = k;
		else
			plan->uncut *= plan->axis[k].n;
	}
}

/* Long runs that stay in the cache are best left to the processor's own prefetching. */
static bool has_cached_runs(const struct cw_layout *layout)
{
	return cw_starts_with_run(layout) &&
	       layout->axis->n * layout->elem[CW_SRC] >= CW_LONG_RUN &&
	       layout->count * layout->elem[CW_DST] < cw_tuning()->stream_from;
}

void cw_plan_init(struct cw_plan *plan, const struct cw_layout *layout,
		  const struct cw_action *action, int threads)
{
	const struct cw_tuning *tuning = cw_tuning();
	struct cw_recipe recipe;

	plan->kernels = tuning->kernels;
	plan->action = *action;
	plan->looks_ahead = cw_layout_bytes(layout) >= tuning->lookahead_from &&
			    (action->sink || !has_cached_runs(layout));
	plan->near = false;
	take_axes(plan, layout, !action->conversion && !action->sink);
	plan->tiled = cw_tile_choose(plan, &recipe);
	for (int k = 0; k < plan->ndim; k++) {
		plan->tile[k] = plan->tiled ? recipe.extent[k] : 1;
		plan->panel[k] = plan->block[k] = plan->axis[k].n;
		plan->lead[k] = 0;
	}
	size_strips(plan);
	choose_way(plan, layout, threads);
	lay_out_stage(plan);
	if (plan->tiled && plan->arranges)
		cw_tile_build(plan, &recipe);
	if (plan->stream)
		align_rows(plan);
	if (plan->looks_ahead || threads > 1)
		size_panels(plan, threads, cw_layout_bytes(layout) < tuning->stream_from);
	number_rows(plan);
	count_boxes(plan);
}
