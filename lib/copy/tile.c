/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding a tile (kernels.h) for a plan's axes, and working out its lookups.
 *
 * A row that is loaded is a box that spans at most a window of the source. A row that is stored is
 * a box that is a run of the destination. What the two have in common is the cell. The rest of the
 * stored box counts the loads, and the rest of the loaded box the stores. For a matrix the cell is
 * an element; for pixels that become planes it is one channel of a few pixels; and for a reversal
 * it is the whole window. Each size of cell is tried, and the cheapest taken.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/plan.h"

/* As much of @wanted as an axis can have in a window that has @room bytes left. */
static int64_t fit(int64_t wanted, int64_t step, int64_t room)
{
	if (wanted < 2 || step > room)
		return 1;
	return (wanted - 1) * step <= room ? wanted : (int)room / (int)step + 1;
}

/* What a tile has so far. */
struct tally {
	int cell, span, run; /* bytes: of a cell, of a load, of a store */
	int loads, stores;
	bool far; /* the cell has a long step, which leaves room for few stores */
	int room; /* bytes that a cell may have */
	int near; /* the longest step in the source that it may have */
};

/* Axes that are near in the source go to the cell while it has room, and the others to the loads.
 */
static void choose_stored_row(const struct cw_plan *plan, struct cw_recipe *recipe,
			      struct tally *tally)
{
	const int window = plan->kernels->window;

	for (int k = 0; k < plan->dense; k++) {
		const int64_t n = plan->axis[k].n, step = labs(plan->axis[k].step[CW_SRC]);
		int cell = (int)fit(MIN(n, tally->room / tally->cell), step,
				    step <= tally->near ? window - tally->span : 0);
		int extent = (int)MIN(n, cell * (recipe->side / tally->loads));

		recipe->cell[k] = cell;
		recipe->extent[k] = extent;
		recipe->loaded[k] = extent > cell;
		tally->far |= cell > 1 && step > window / 4;
		tally->cell *= cell;
		tally->span += (int)((cell - 1) * step);
		tally->run *= extent;
		tally->loads *= (int)cw_pieces(extent, cell);
		if (extent < n)
			return;
	}
}

static void choose_loaded_row(const struct cw_plan *plan, struct cw_recipe *recipe,
			      struct tally *tally)
{
	for (int i = 0; i < plan->ndim; i++) {
		const int k = plan->order[CW_SRC][i], cell = recipe->cell[k];
		const int64_t n = plan->axis[k].n, step = labs(plan->axis[k].step[CW_SRC]);
		int64_t most = MIN(n, cell * (recipe->side / tally->stores));
		int more;

		if (recipe->loaded[k] || cell == n)
			continue;
		more = (int)fit(most - cell + 1, step, plan->kernels->window - tally->span) - 1;
		recipe->extent[k] = cell + more;
		tally->span += (int)(more * step);
		tally->stores *= (int)cw_pieces(cell + more, cell);
		if (cell + more < n)
			return;
	}
}

/* Costs are roughly in cycles. */
static double cost_of_tiles(const struct cw_plan *plan, const struct cw_recipe *recipe,
			    const struct tally *tally)
{
	const struct cw_kernels *kernels = plan->kernels;
	const bool halves = kernels->least_row;
	int shuffles = recipe->side * __builtin_ctz(recipe->side) + tally->loads + tally->stores;
	int accesses = (tally->loads << (halves && tally->span < kernels->window)) +
		       (tally->stores << (!halves || tally->run < kernels->window));
	double cost =
		(kernels->vector > kernels->window ? 0.3 : 0.7) * shuffles + 0.6 * accesses + 2;

	for (int k = 0; k < plan->ndim; k++)
		cost *= (double)cw_pieces(plan->axis[k].n, recipe->extent[k]);
	return cost;
}

static double cost_of_moves(const struct cw_plan *plan, int64_t unit, int first)
{
	/* Near the core, aligned moves of 16 bytes beat vectors that straddle lines. */
	double cost = unit <= (plan->looks_ahead ? 8 : 16) && !(unit & (unit - 1)) ? 1.3 : 2.5;

	if (unit > plan->kernels->vector)
		cost = 2 + 1.5 * (double)cw_pieces(unit, plan->kernels->vector);
	for (int k = first; k < plan->ndim; k++)
		cost *= (double)plan->axis[k].n;
	return cost;
}

/* Keep this tile if it costs less than @least. Gives whether a nearer cell may do better. */
static bool try_tile(const struct cw_plan *plan, int side, int near, struct cw_recipe *best,
		     double *least)
{
	const int elem = (int)plan->elem[CW_SRC];
	struct tally tally = { elem, elem, elem, 1, 1, false, plan->kernels->window / side, near };
	struct cw_recipe recipe = { .side = side };
	double cost;

	for (int k = 0; k < CW_AXES; k++)
		recipe.cell[k] = recipe.extent[k] = 1;
	choose_stored_row(plan, &recipe, &tally);
	choose_loaded_row(plan, &recipe, &tally);
	cost = cost_of_tiles(plan, &recipe, &tally);
	if (cost < *least && MIN(tally.span, tally.run) >= plan->kernels->least_row) {
		*least = cost;
		*best = recipe;
	}
	return tally.far;
}

bool cw_tile_choose(const struct cw_plan *plan, struct cw_recipe *best)
{
	const int window = plan->kernels->window;
	const int64_t elem = plan->elem[CW_SRC];
	const bool run = plan->dense && plan->axis->step[CW_SRC] == elem;
	const int64_t unit = run ? plan->axis->n * elem : elem;
	double least = cost_of_moves(plan, unit, run);

	best->side = 0;
	/* A tile has to fit the stage also when it is converted. */
	for (int side = 1;
	     side * unit <= window && side * window * plan->elem[CW_DST] <= CW_STAGE * elem;
	     side *= 2)
		if (try_tile(plan, side, window, best, &least))
			try_tile(plan, side, window / 4, best, &least);
	return best->side;
}

struct list {
	int count;
	struct cw_place at[CW_LINE];
};

/* Repeat a list for each @piece of @extent. The last piece ends with it, and so may overlap. */
static void repeat(struct list *list, int extent, int piece, int64_t dst_step, int64_t src_step)
{
	const int count = list->count;

	for (int start = piece; start < extent; start += piece) {
		int64_t by = MIN(start, extent - piece);

		for (int i = 0; i < count; i++)
			list->at[list->count++] =
				(struct cw_place){ list->at[i].dst + by * dst_step,
						   list->at[i].src + by * src_step };
	}
}

static void join_lookups(struct cw_tile *form, int window)
{
	for (int i = 0; i < window; i++)
		form->collect[i] = form->spread[form->collect[i]];
	memcpy(form->spread, form->collect, window);
	form->spreads |= form->collects;
}

void cw_tile_build(struct cw_plan *plan, const struct cw_recipe *recipe)
{
	const int window = plan->kernels->window, half = plan->kernels->least_row;
	const int room = window / recipe->side;
	struct cw_tile *form = &plan->form;
	struct list cell, loads, stores;
	int64_t low = 0, span = plan->elem[CW_SRC], run = span;

	cell.count = loads.count = stores.count = 1;
	cell.at[0] = loads.at[0] = stores.at[0] = (struct cw_place){ 0, 0 };
	repeat(&cell, (int)plan->elem[CW_SRC], 1, 1, 1);
	for (int k = 0; k < plan->ndim; k++) {
		const int64_t to = plan->arranged_step[k], from = plan->axis[k].step[CW_SRC];
		const int64_t reach =
			((recipe->loaded[k] ? recipe->cell[k] : recipe->extent[k]) - 1) * from;

		repeat(&cell, recipe->cell[k], 1, to, from);
		repeat(recipe->loaded[k] ? &loads : &stores, recipe->extent[k], recipe->cell[k], to,
		       from);
		low += MIN(reach, 0);
		span += labs(reach);
		run *= recipe->loaded[k] ? recipe->extent[k] : recipe->cell[k];
	}
	form->side = recipe->side;
	form->loads = loads.count;
	form->stores = stores.count;
	form->load_bytes = (int)span;
	form->store_bytes = (int)run;
	form->spreads = form->collects = false;
	for (int i = 0; i < CW_LINE; i++)
		form->spread[i] = form->collect[i] = i;
	for (int row = 0; row < stores.count; row++) {
		form->to[row] = stores.at[row].dst;
		for (int i = 0; i < cell.count; i++) {
			int64_t at = stores.at[row].src + cell.at[i].src - low;

			at += half && at >= half ? window - span : 0;
			form->spread[row * room + i] = at;
			form->spreads |= at != row * room + i;
		}
	}
	for (int row = 0; row < loads.count; row++) {
		form->from[row] = loads.at[row].src + low;
		for (int i = 0; i < cell.count; i++) {
			int64_t at = loads.at[row].dst + cell.at[i].dst;

			form->collect[at] = row * room + i;
			form->collects |= at != row * room + i;
		}
	}
	/* From the top, since the second half moves up over itself. */
	for (int i = 1; i <= half && run < window; i++) {
		form->collect[window - i] = form->collect[run - i];
		form->collects = true;
	}
	for (int row = loads.count; row < recipe->side; row++)
		form->from[row] = form->from[0];
	if (recipe->side == 1)
		join_lookups(form, window);
}
