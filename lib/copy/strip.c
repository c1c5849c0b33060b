/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Doing one strip of a plan (plan.h). Read it from the end: arrange() puts the strip in the
 * destination's order, and deliver() writes, converts or compares its rows.
 */
#include "copy/worker.h"

/* Bytes that are compared between two rounds of prefetches. */
#define PIECE 1024

/* Move a box of elements of @unit bytes. The longest axes go innermost. */
static void move_box(const struct cw_worker *worker, char *dst, const char *src,
		     struct cw_axis *axis, int ndim, int64_t unit, struct cw_chores *chores)
{
	if (ndim > 0 && axis->step[CW_DST] == unit && axis->step[CW_SRC] == unit) {
		unit *= axis++->n;
		ndim--;
	}
	for (; ndim < 2; ndim++)
		axis[ndim] = (struct cw_axis){ .n = 1 };
	for (int i = 0; i < 2; i++) {
		int longest = i;
		struct cw_axis held;

		for (int k = i + 1; k < ndim && axis[i].n < 8; k++)
			longest = axis[k].n > axis[longest].n ? k : longest;
		cw_axis_set(&held, &axis[i]);
		cw_axis_set(&axis[i], &axis[longest]);
		cw_axis_set(&axis[longest], &held);
	}
	worker->plan->kernels->move(dst, src, axis, ndim, unit, chores);
}

/*
 * The last tile along an axis ends with the strip, and so overlaps the one before it. Without
 * prefetching, stores that miss cost more than loads, so the tiles go in the destination's order.
 */
static void map_tiles(struct cw_strip_map *map, const struct cw_plan *plan)
{
	struct cw_place *place = map->place;
	int64_t count = 1, bytes = plan->elem[CW_SRC];

	map->back = place[0] = (struct cw_place){ 0, 0 };
	for (int i = 0; i < plan->ndim; i++) {
		const int k = plan->order[plan->looks_ahead ? CW_SRC : CW_DST][i];
		const int64_t before = count, tile = plan->tile[k], n = map->n[k];

		map->back.dst += MAX(tile - n, 0) * plan->arranged_step[k];
		map->back.src += MAX(tile - n, 0) * plan->axis[k].step[CW_SRC];
		bytes *= n;
		for (int64_t start = tile; start < n; start += tile) {
			int64_t by = MIN(start, n - tile);
			int64_t dst = by * plan->arranged_step[k],
				src = by * plan->axis[k].step[CW_SRC];

			for (int64_t j = 0; j < before; j++)
				place[count++] =
					(struct cw_place){ place[j].dst + dst, place[j].src + src };
		}
	}
	place[count] = place[count - 1];
	map->places = count;
	map->place_bytes = cw_pieces(bytes, count);
}

static void map_rows(struct cw_strip_map *map, const struct cw_plan *plan)
{
	struct cw_row *row = map->row;
	int64_t count = 1;

	map->row_count = 1;
	for (int k = 0; k < plan->row_axes; k++)
		map->row_count *= map->n[k];
	row[0] = (struct cw_row){ 0 };
	for (int k = plan->row_axes; k < plan->ndim; k++) {
		const int64_t *step = plan->axis[k].step, end = count * map->n[k];
		const int64_t src = plan->arranges ? plan->arranged_step[k] : step[CW_SRC];
		const int64_t staged =
			plan->action.conversion ? count * map->row_count * plan->elem[CW_DST] : src;

		for (const struct cw_row *from = row; count < end; from++)
			row[count++] = (struct cw_row){
				from->dst + step[CW_DST],
				from->src + src,
				from->index + step[CW_INDEX],
				(int32_t)(from->staged + staged),
				(int16_t)(from->tail + plan->number_step[CW_SRC][k]),
				(int16_t)(from->border + plan->number_step[CW_DST][k])
			};
	}
	map->rows = count;
}

static const struct cw_strip_map *map_for(struct cw_worker *worker, const int64_t *n)
{
	const struct cw_plan *plan = worker->plan;
	const unsigned room = worker->kept ? CW_KEPT : 1;
	struct cw_strip_map *map = worker->kept ? worker->kept->map : &worker->own_map;

	for (unsigned i = 0; i < MIN(worker->maps, room); i++)
		if (cw_same_extents(plan, map[i].n, n))
			return &map[i];
	map += worker->maps++ % room;
	if (map == worker->map)
		cw_finish_writing(worker);
	for (int k = 0; k < plan->ndim; k++)
		map->n[k] = n[k];
	if (plan->tiled && plan->arranges)
		map_tiles(map, plan);
	if (plan->staged)
		map_rows(map, plan);
	return map;
}

static struct cw_chores *chores_of(struct cw_worker *worker)
{
	return worker->plan->looks_ahead || worker->chores.row ? &worker->chores : NULL;
}

/*
 * A strip that is shorter than a tile takes in some of the strip before it. So this gives where the
 * strip itself starts: at @dst, or further on in the stage.
 */
static char *arrange(struct cw_worker *worker, char *dst, const char *src)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_strip_map *map = worker->map;

	if (!plan->tiled) {
		struct cw_axis axis[CW_AXES + 2];
		int ndim = 0;

		for (int k = 0; k < plan->ndim; k++)
			if (map->n[k] > 1)
				axis[ndim++] = (struct cw_axis){ map->n[k],
								 { plan->arranged_step[k],
								   plan->axis[k].step[CW_SRC] } };
		move_box(worker, dst, src, axis, ndim, plan->elem[CW_SRC], chores_of(worker));
		return dst;
	}
	dst -= plan->staged ? 0 : map->back.dst;
	plan->kernels->tiles(dst, src - map->back.src, &plan->form, map->place, map->places,
			     map->place_bytes, chores_of(worker));
	return dst + map->back.dst;
}

/* Between a row that is no run of the destination, and adjacent elements at @flat. */
static void move_row(struct cw_worker *worker, char *row, char *flat, bool gathers)
{
	const struct cw_plan *plan = worker->plan;
	struct cw_axis axis[CW_AXES + 2];
	int64_t step = plan->elem[CW_DST];

	for (int k = 0; k < plan->row_axes; step *= worker->map->n[k++]) {
		axis[k].n = worker->map->n[k];
		axis[k].step[gathers] = plan->axis[k].step[CW_DST];
		axis[k].step[!gathers] = step;
		axis[k].step[CW_INDEX] = 0;
	}
	move_box(worker, gathers ? flat : row, gathers ? row : flat, axis, plan->row_axes,
		 plan->elem[CW_DST], NULL);
}

static void compare_row(struct cw_worker *worker, const char *a, const char *b, int64_t index)
{
	const struct cw_plan *plan = worker->plan;
	const int64_t elem = plan->elem[CW_DST], count = worker->map->row_count;
	const int64_t most = plan->looks_ahead ? PIECE / elem : count;

	for (int64_t done = 0, n; done < count; done += n) {
		n = MIN(most, count - done);
		plan->kernels->catch_up(&worker->chores, n * elem);
		plan->action.sink(plan->action.arg, worker->thread, a + done * elem,
				  b + done * elem, n, index + done);
	}
}

static void deliver_now(struct cw_worker *worker, char *dst, char *src, int64_t index)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_strip_map *map = worker->map;
	const bool dense = plan->row_axes <= plan->dense;

	for (const struct cw_row *row = map->row; row < map->row + map->rows; row++) {
		char *flat = dense ? dst + row->dst : worker->stage[0];

		if (plan->action.sink) {
			if (!dense)
				move_row(worker, dst + row->dst, flat, true);
			compare_row(worker, flat, src + row->src, index + row->index);
			continue;
		}
		if (plan->action.conversion)
			plan->kernels->convert(flat, src + row->src, map->row_count,
					       plan->action.conversion, chores_of(worker));
		else
			flat = src + row->src;
		if (!dense)
			move_row(worker, dst + row->dst, flat, false);
	}
}

/* Rows that adjoin are converted as one. */
static void convert_rows(struct cw_worker *worker, char *stage, const char *src)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_strip_map *map = worker->map;
	const int64_t count = map->row_count;

	for (int64_t first = 0, end = 0; first < map->rows; first = end) {
		while (++end < map->rows &&
		       map->row[end].src == map->row[end - 1].src + count * plan->elem[CW_SRC])
			;
		plan->kernels->convert(stage + map->row[first].staged, src + map->row[first].src,
				       (end - first) * count, plan->action.conversion,
				       chores_of(worker));
	}
}

void cw_finish_writing(struct cw_worker *worker)
{
	struct cw_chores *chores = &worker->chores;

	if (chores->row == chores->row_end)
		return;
	chores->writes_due = CW_STAGE;
	worker->plan->kernels->catch_up(chores, 0);
}

static void write_later(struct cw_worker *worker, char *dst, const char *src,
			const struct cw_box *strip, const struct cw_box *panel)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_strip_map *map = worker->map;
	struct cw_chores *chores = &worker->chores;

	cw_finish_writing(worker);
	chores->bytes = map->row_count * plan->elem[CW_DST];
	chores->row = map->row;
	chores->row_end = map->row + map->rows;
	chores->dst = dst;
	chores->src = src;
	chores->tail = chores->border = 0;
	chores->ends = true;
	for (int i = 0; i < plan->cuts; i++) {
		const int k = plan->cut[i];

		chores->tail += (strip->from[k] - panel->from[k]) * plan->number_step[CW_SRC][k];
		chores->border += (strip->from[k] - panel->from[k]) * plan->number_step[CW_DST][k];
		chores->ends &=
			k >= plan->run_axes || strip->from[k] + strip->n[k] == plan->axis[k].n;
	}
	chores->writes_due = 0;
	worker->turn = !worker->turn;
}

void cw_run_strip(struct cw_worker *worker, const struct cw_box *strip, const struct cw_box *panel)
{
	const struct cw_plan *plan = worker->plan;
	const bool converts = plan->action.conversion;
	const bool later =
		!plan->action.sink && (converts ? plan->stream : plan->row_axes <= plan->dense);
	char *dst = plan->at[CW_DST], *src = plan->at[CW_SRC];
	char *stage = worker->stage[worker->turn] + CW_LINE;
	int64_t index = plan->first_index;

	for (int i = 0; i < plan->cuts; i++) {
		const int k = plan->cut[i];

		dst += strip->from[k] * plan->axis[k].step[CW_DST];
		src += strip->from[k] * plan->axis[k].step[CW_SRC];
		index += strip->from[k] * plan->axis[k].step[CW_INDEX];
	}
	worker->map = map_for(worker, strip->n);
	if (!plan->staged) {
		arrange(worker, dst, src);
		return;
	}
	if (plan->arranges)
		src = arrange(worker, later && !converts ? stage : worker->stage[2], src);
	if (later && converts)
		convert_rows(worker, stage, src);
	if (later)
		write_later(worker, dst, converts ? stage : src, strip, panel);
	else
		deliver_now(worker, dst, src, index);
}
