/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making a plan (plan.h): which method puts the data in order, which axes form X and Y, and how
 * large blocks and strips are. It only calculates, and touches no data. Whatever it chooses gives
 * the same bytes; the choices are about speed.
 */
#include "copy/plan.h"

#include <stdlib.h>

/* Bytes. A shorter strip costs more in calls; a longer one leaves the memory idle meanwhile. */
#define STRIP 4096
#define TALLEST (CW_TAILS - CW_LINE)
#define PIECE 2048
/* Streaming stores reach full speed in runs of 4 lines. Reads need longer ones. */
#define WRITE_RUN 256
#define READ_RUN 2048
/* How far ahead to prefetch where the source is read in order anyway. */
#define BLOCK 32768
/* Addresses this far apart share a set of a typical second cache. */
#define CACHE_WAY 65536

/* The axes that are in no group yet, by their steps in the destination. */
struct rest {
	struct cw_axis axis[COW_MAX_DIMS + 1];
	int ndim;
};

static struct cw_axis take(struct rest *rest, int which)
{
	struct cw_axis axis;

	if (which >= rest->ndim)
		return (struct cw_axis){ .n = 1 };
	axis = rest->axis[which];
	rest->ndim--;
	for (int i = which; i < rest->ndim; i++)
		rest->axis[i] = rest->axis[i + 1];
	return axis;
}

static int find_next(const struct rest *rest, const struct cw_axis *inner, int side)
{
	for (int i = 0; i < rest->ndim; i++)
		if (cw_axis_continues(&rest->axis[i], inner, side))
			return i;
	return -1;
}

/* The axis with the shortest steps in the source, if they are shorter than @than and useful. */
static int find_source_run(const struct rest *rest, int64_t than, int64_t unit)
{
	int best = -1;

	than = MIN(labs(than), 2 * MAX(unit, CW_LINE) + 1);
	for (int i = 0; i < rest->ndim; i++) {
		int64_t step = labs(rest->axis[i].step[CW_SRC]);

		if (step && step < than) {
			than = step;
			best = i;
		}
	}
	return best;
}

/*
 * Whether @outer goes on where @inner ends, both in the destination and in the order of elements.
 */
static bool extends_row(const struct cw_axis *outer, const struct cw_axis *inner)
{
	return cw_axis_continues(outer, inner, CW_DST) && cw_axis_continues(outer, inner, CW_INDEX);
}

static bool is_run(const struct cw_plan *plan, const struct cw_axis *axis)
{
	return axis->step[CW_DST] == plan->unit[CW_DST] && axis->step[CW_SRC] == plan->unit[CW_SRC];
}

/* Make short runs into units, and huge elements into runs of bytes. */
static void choose_unit(struct cw_plan *plan, struct rest *rest)
{
	int64_t wider = MAX(plan->unit[CW_DST], plan->unit[CW_SRC]), n = rest->axis[0].n;

	if (wider >= CW_SHORT_RUN) {
		if (!is_run(plan, rest->axis)) {
			for (int i = rest->ndim++; i; i--)
				rest->axis[i] = rest->axis[i - 1];
			n = 1;
		}
		rest->axis[0] = (struct cw_axis){ n * wider, { 1, 1 } };
		plan->unit[CW_DST] = plan->unit[CW_SRC] = 1;
	} else if (rest->ndim > 1 && is_run(plan, rest->axis) && n * wider < CW_SHORT_RUN) {
		take(rest, 0);
		plan->unit[CW_DST] *= n;
		plan->unit[CW_SRC] *= n;
		plan->unit_elements = n;
	}
}

/* The larger the item, the longer the rows. */
static bool choose_pattern(struct cw_plan *plan, struct rest *rest)
{
	int along = 0;

	while (along + 1 < rest->ndim && extends_row(&rest->axis[along + 1], &rest->axis[along]))
		along++;
	while (along >= 0 && !cw_plan_pattern(plan, rest->axis, along))
		along--;
	for (int i = 0; i < along; i++)
		take(rest, 0);
	return along >= 0;
}

static struct cw_group group_of(const struct cw_axis *axis, int ndim)
{
	struct cw_group group = { axis, ndim, 1, 1 };

	for (int i = 0; i < ndim; i++)
		group.n *= axis[i].n;
	return group;
}

/* Give each axis that continues X or Y to the one that needs it more. Gives Y's rank. */
static int grow_groups(struct cw_plan *plan, struct rest *rest, struct cw_axis *y, int *x_ndim)
{
	int64_t x_bytes = plan->axis[0].n * plan->unit[CW_DST], y_bytes = y->n * plan->unit[CW_SRC];
	int y_ndim = 1;

	for (;;) {
		bool x_can = plan->dense && rest->ndim &&
			     extends_row(rest->axis, &plan->axis[*x_ndim - 1]);
		int next = find_next(rest, &y[y_ndim - 1], CW_SRC);
		bool y_first = y_bytes < CW_LINE ? y_bytes < x_bytes : y_bytes < x_bytes / 4;

		if (next >= 0 && (y_first || !x_can)) {
			y[y_ndim] = take(rest, next);
			y_bytes *= y[y_ndim++].n;
		} else if (x_can) {
			plan->axis[*x_ndim] = take(rest, 0);
			x_bytes *= plan->axis[(*x_ndim)++].n;
		} else {
			return y_ndim;
		}
	}
}

/* Gives whether Y runs across the source's rows, so that blocks must be tall. */
static bool choose_groups(struct cw_plan *plan, struct rest *rest)
{
	struct cw_axis y[COW_MAX_DIMS], *next = plan->axis;
	int x_ndim = 1, y_ndim = 1, across, ndim;

	plan->axis[0] = take(rest, 0);
	across = find_source_run(rest, plan->axis[0].step[CW_SRC], plan->unit[CW_SRC]);
	y[0] = take(rest, MAX(across, 0));
	if (across >= 0 && plan->method == CW_MOVE) {
		if (y[0].step[CW_SRC] < 0)
			cw_axis_turn(y, plan->at, &plan->first_index);
		y_ndim = grow_groups(plan, rest, y, &x_ndim);
	}
	plan->x = group_of(next, x_ndim);
	next += x_ndim;
	for (int i = 0; i < y_ndim; i++)
		next[i] = y[i];
	plan->y = group_of(next, y_ndim);
	next += y_ndim;
	*next = take(rest, 0);
	plan->z = group_of(next++, 1);
	ndim = rest->ndim;
	for (int i = 0; i < ndim; i++)
		next[i] = rest->axis[i];
	plan->outer = group_of(next, ndim);
	return across >= 0;
}

/* The side of a register tile; 0 if there is none, or too little of it would be used. */
static int64_t choose_tile(const struct cw_plan *plan)
{
	int64_t unit = plan->unit[CW_SRC], side = plan->kernels->vector;

	if (unit > 16 || plan->y.axis->step[CW_SRC] != unit ||
	    (unit & (unit - 1) && unit > plan->kernels->any_unit))
		return 0;
	for (int64_t padded = 1; padded < unit; padded *= 2)
		side /= 2;
	return MIN(plan->x.n, side) * MIN(plan->y.n, side) >= 2 * side ? side : 0;
}

/* Let a group's blocks start on a line of one side, if all rows lie alike and there are enough. */
static void align_blocks(struct cw_group *group, const struct cw_group *across, const char *at,
			 int side)
{
	int64_t unit = group->axis->step[side], offset = (int64_t)((uintptr_t)at % CW_LINE);

	if (group->n > group->block && CW_LINE % unit == 0 && offset % unit == 0 &&
	    across->axis->step[side] % CW_LINE == 0 && offset / unit < group->strip)
		group->lead = offset / unit;
}

static void size_tall_blocks(struct cw_plan *plan)
{
	struct cw_group *x = &plan->x, *y = &plan->y;
	int64_t unit = plan->unit[CW_SRC], step = MAX(y->axis->step[CW_SRC], unit);
	/* A strip uses up whole lines of the source. */
	int64_t rows =
		plan->tile ? plan->tile * CW_LINE / plan->kernels->vector : MAX(CW_LINE / unit, 1);
	int64_t most = CW_STAGE / (rows * unit), grain = plan->tile ? rows : 1;

	y->block = MAX(MIN(MAX(READ_RUN / step, 8), TALLEST) / rows, 1) * rows;
	y->block = y->n < MIN(2 * y->block, CW_TAILS) ? y->n : y->block;
	y->slack = MIN(y->block / 2, CW_TAILS - y->block);
	x->strip = (int64_t)cw_round_up(MAX(WRITE_RUN / MIN(unit, plan->unit[CW_DST]), 8), grain);
	x->strip = MIN(x->strip, most / grain * grain - grain);
	x->slack = plan->tile ? grain : 0;
	if (x->n <= MIN(MAX(2 * x->strip, STRIP / (rows * unit)), most)) {
		x->block = x->strip = x->n;
		y->block = MAX(y->block, BLOCK / (x->n * step) / rows * rows);
	} else {
		/* Where the source's runs are short, take more of them. */
		x->block =
			MAX(MIN(BLOCK / (MIN(y->n, y->block) * step), CW_TILE_ROWS) / x->strip, 1) *
			x->strip;
	}
	y->strip = MAX(STRIP / (x->strip * unit) / rows, 1) * rows;
	if (plan->tile && plan->dense && x->n >= 4 * x->strip)
		align_blocks(x, y, plan->at[CW_DST], CW_DST);
	if (plan->tile)
		align_blocks(y, x, plan->at[CW_SRC], CW_SRC);
}

static void size_flat_blocks(struct cw_plan *plan, bool across)
{
	struct cw_group *x = &plan->x, *y = &plan->y;
	int64_t unit = plan->unit[CW_SRC], step = labs(x->axis->step[CW_SRC]);
	int64_t period = plan->method == CW_SHUFFLE ? plan->pattern.period : 1;
	/* What a unit brings into the cache, on the side where that is more. */
	int64_t weight = MAX(MIN(step, unit + CW_LINE),
			     MIN(x->axis->step[CW_DST], plan->unit[CW_DST] + CW_LINE));
	int64_t rows = across && y->n > 1 ? MIN(y->n, 4) : 1;

	weight = MAX(weight, MAX(unit, 1));
	/* A pattern needs a whole period, so the last strip takes what is less. */
	x->slack = period - 1;
	x->strip = plan->method == CW_AS_IS ? BLOCK / weight :
					      MIN(STRIP / (unit * rows), BLOCK / weight);
	x->strip = MAX(x->strip / period, 1) * period;
	x->block = MIN(MAX(BLOCK / weight / x->strip, 1) * x->strip, x->n);
	y->block = across		      ? CW_LINE :
		   x->n > x->strip + x->slack ? 1 :
						MAX(BLOCK / (x->n * weight), 1);
	y->strip =
		plan->method == CW_AS_IS ? y->block : MAX(STRIP / (MIN(x->strip, x->n) * unit), 1);
}

/* Many matrices, each too small to pay for the calls that a plane takes. */
static bool is_batch(const struct cw_plan *plan)
{
	int64_t units = plan->x.n * plan->y.n;

	return plan->y.ndim == 1 && units < (choose_tile(plan) ? 32 : 256) &&
	       units * plan->unit[CW_SRC] <= STRIP / 2 && plan->z.n > plan->y.n;
}

/* The batch's axis becomes Y. The matrix becomes X if it is one run of the destination. */
static void plan_batch(struct cw_plan *plan)
{
	struct cw_axis *y = plan->axis + plan->x.ndim, small = *y;
	int64_t bytes;

	if (plan->dense && extends_row(y, y - 1)) {
		plan->x = group_of(plan->axis, plan->x.ndim + 1);
		if (!plan->outer.ndim)
			y[2] = (struct cw_axis){ .n = 1 };
		plan->outer = group_of(y + 3, MAX(plan->outer.ndim - 1, 0));
		y++;
	} else {
		y[0] = y[1];
		y[1] = small;
	}
	plan->y = group_of(y, 1);
	plan->z = group_of(y + 1, 1);
	bytes = plan->x.n * plan->unit[CW_SRC];
	plan->x.block = plan->x.strip = plan->x.n;
	plan->y.strip = STRIP / bytes;
	plan->y.block = BLOCK / MAX(bytes, MIN(labs(y->step[CW_SRC]), bytes + plan->x.n * CW_LINE));
}

static void count_blocks(struct cw_group *group)
{
	group->blocks = MAX(group->n + group->lead - group->slack - 1, 0) / group->block + 1;
}

static int64_t choose_stack(const struct cw_plan *plan)
{
	int64_t row = plan->x.n * plan->unit[CW_SRC];

	if (!plan->tile || !plan->joined || plan->y.ndim > 1 || plan->z.block == 1 ||
	    !extends_row(plan->z.axis, plan->y.axis) || plan->tile * row > CW_STAGE - STRIP)
		return 1;
	return STRIP / (row * plan->y.n);
}

/*
 * Rows whose distance has many factors of two compete for the same few sets of the second cache,
 * and would push each other out between prefetch and use. Such blocks may be copied instead.
 */
static int64_t choose_gather_pitch(const struct cw_plan *plan)
{
	int64_t step = labs(plan->x.axis->step[CW_SRC]) | CACHE_WAY,
		bytes = cw_group_most(&plan->y) * plan->unit[CW_SRC];
	int64_t bursts = (int64_t)cw_div_up(bytes, CW_BURST);

	if (plan->method != CW_TRANSPOSE || !plan->stream || plan->z.block > 1 ||
	    bytes < CW_BURST || cw_group_most(&plan->x) * bursts > CW_FETCHES / 2 ||
	    plan->x.block * (step & -step) < 6 * CACHE_WAY)
		return 0;
	return bursts * CW_BURST + CW_LINE;
}

void cw_plan_init(struct cw_plan *plan, const struct cw_layout *layout,
		  const struct cw_action *action)
{
	const struct cw_tuning *tuning = cw_tuning();
	struct rest rest = { .ndim = layout->ndim };
	bool across;
	int64_t run, stream_from;

	for (int i = 0; i < layout->ndim; i++)
		rest.axis[i] = layout->axis[i];
	for (int side = 0; side < 2; side++) {
		plan->at[side] = layout->at[side];
		plan->unit[side] = layout->elem[side];
	}
	plan->kernels = tuning->kernels;
	plan->action = *action;
	plan->first_index = layout->first_index;
	plan->unit_elements = 1;
	plan->tile = 0;
	choose_unit(plan, &rest);
	plan->parts = 1;
	plan->part_offset[0] = 0;
	plan->part_bytes = plan->unit[CW_SRC];
	plan->dense = rest.axis[0].step[CW_DST] == plan->unit[CW_DST];

	if (is_run(plan, rest.axis))
		plan->method = CW_AS_IS;
	else if (plan->dense && layout->count >= 8 * tuning->plan_from &&
		 choose_pattern(plan, &rest))
		plan->method = CW_SHUFFLE;
	else
		plan->method = CW_MOVE;
	across = choose_groups(plan, &rest);
	if (plan->method == CW_MOVE && is_batch(plan)) {
		plan_batch(plan);
	} else if (across && plan->method == CW_MOVE) {
		plan->tile = choose_tile(plan);
		plan->method = plan->tile ? CW_TRANSPOSE : CW_MOVE;
		size_tall_blocks(plan);
	} else {
		size_flat_blocks(plan, across);
	}
	count_blocks(&plan->x);
	count_blocks(&plan->y);
	plan->split =
		plan->x.blocks > 1 || plan->x.n + plan->x.lead > plan->x.strip + plan->x.slack;
	if (!plan->split && plan->y.blocks == 1)
		plan->z.block = MAX(BLOCK / (plan->x.n * plan->y.n * plan->unit[CW_SRC]), 1);
	count_blocks(&plan->z);

	plan->piece_units = MAX(PIECE / MAX(plan->unit[CW_DST], plan->unit[CW_SRC]), 1);

	plan->joined = plan->dense && !plan->split &&
		       extends_row(plan->y.axis, &plan->x.axis[plan->x.ndim - 1]);
	run = plan->x.n * plan->unit[CW_DST] * (plan->joined ? plan->y.axis->n : 1);
	/* Scattered stores are slow in the last cache too, so they give way sooner. */
	stream_from = across ? tuning->stream_from / 3 : tuning->stream_from;
	plan->long_writes = !action->sink && plan->dense && run >= WRITE_RUN;
	plan->stream = plan->long_writes && layout->count * layout->elem[CW_DST] >= stream_from;
	plan->stack = choose_stack(plan);
	plan->gather_pitch = choose_gather_pitch(plan);
	plan->staged = plan->stream || action->conversion || action->sink ||
		       plan->method == CW_TRANSPOSE || plan->x.ndim > 1 || plan->y.ndim > 1;
}
