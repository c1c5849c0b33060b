/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Carrying out a plan (plan.h). Read it from the end: cw_run() hands ranges of blocks to threads.
 * For each block, a thread lists the next one's fetches, and then goes strip by strip: arrange()
 * puts a strip in the destination's order, and deliver() writes, converts or compares it.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/block.h"
#include "copy/pool.h"

struct job {
	struct cw_plan plan;
	char *memory; /* for each thread a cw_lookahead and two buffers to gather in; or NULL */
	int64_t gather_bytes, thread_bytes;
};

struct worker {
	const struct cw_plan *plan;
	struct cw_lookahead *lookahead;
	int thread;
	int64_t even_rows, even_step; /* what the table holds, if its steps are even */
	const int64_t *next_row;
	int64_t row[CW_TILE_ROWS + 2 * CW_LINE]; /* offsets of a block's rows in the source */
	_Alignas(CW_LINE) char stage[CW_STAGE + CW_LINE];
	_Alignas(CW_LINE) char piece[8 * CW_SHORT_RUN]; /* a item of bytes, as float64 */
};

/* Making a strip */

/* The longer axis goes innermost. */
static inline __attribute__((always_inline)) void move_rectangle(const struct cw_plan *plan,
								 char *dst, const char *src,
								 struct cw_axis x, struct cw_axis y,
								 int64_t unit)
{
	bool swap = x.n < 8 && y.n > x.n;

	plan->kernels->move(dst, src, (struct cw_axis[]){ swap ? y : x, swap ? x : y }, 2, unit);
}

/* Rows at even steps get the same table as the block before, as a rule. */
static void list_rows(struct worker *worker, const struct cw_block *block)
{
	typedef int64_t two __attribute__((vector_size(2 * sizeof(int64_t))));
	const struct cw_plan *plan = worker->plan;
	int64_t step = block->gathered ? plan->gather_pitch : plan->x.axis->step[CW_SRC], done = 0;
	bool even = block->gathered || plan->x.ndim == 1;
	struct cw_cursor x = block->x;

	if (even && worker->even_rows == block->nx && worker->even_step == step)
		return;
	worker->even_rows = even ? block->nx : 0;
	worker->even_step = step;
	while (done < block->nx) {
		int64_t at = x.at[CW_SRC] - block->x.at[CW_SRC];
		int64_t run = even ? block->nx : cw_advance(&x, &plan->x, block->nx - done);
		two offsets = { at, at + step };

		/* Four at a time, over the end. */
		for (int64_t i = 0; i < run; i += 4, offsets += 4 * step) {
			two more = offsets + 2 * step;

			memcpy(worker->row + done + i, &offsets, sizeof(offsets));
			memcpy(worker->row + done + i + 2, &more, sizeof(more));
		}
		done += run;
	}
	memset(worker->row + done, 0, plan->tile * sizeof(*worker->row));
}

static void move_units(const struct cw_plan *plan, const struct cw_block *block,
		       const struct cw_rows *rows, int64_t step)
{
	struct cw_cursor x = block->x;

	for (int64_t done = 0, run; done < block->nx; done += run) {
		const char *from = rows->src + x.at[CW_SRC];

		run = cw_advance(&x, &plan->x, block->nx - done);
		move_rectangle(
			plan, rows->dst + done * step, from,
			(struct cw_axis){ run, { step, plan->x.axis->step[CW_SRC] } },
			(struct cw_axis){ rows->count, { rows->dst_pitch, rows->src_pitch } },
			plan->unit[CW_SRC]);
	}
}

/* Put @rows in order; the units in their destination are @step apart. */
static inline void arrange(struct worker *worker, const struct cw_block *block,
			   struct cw_rows *rows, int64_t step)
{
	const struct cw_plan *plan = worker->plan;

	if (plan->method == CW_TRANSPOSE) {
		plan->kernels->transpose(rows->dst,
					 rows->src + (block->gathered ? 0 : block->x.at[CW_SRC]),
					 worker->next_row, block->nx, rows->count, step);
	} else if (plan->method == CW_SHUFFLE) {
		rows->src += block->x.at[CW_SRC];
		plan->kernels->shuffle(rows, &plan->pattern);
	} else {
		move_units(plan, block, rows, step);
	}
}

/* Delivering a strip: writing, converting or comparing it */

static inline void fetch_due(struct worker *worker, int64_t bytes)
{
	if (worker->lookahead)
		worker->plan->kernels->fetch_due(&worker->lookahead->pacer, bytes);
}

static void write_rows(struct worker *worker, const struct cw_rows *rows, int64_t y)
{
	const struct cw_plan *plan = worker->plan;
	int64_t unit = plan->unit[CW_DST];

	if (plan->stream) {
		plan->kernels->stream(rows, worker->lookahead, y * plan->split, plan->split);
	} else if (plan->dense && worker->lookahead) {
		plan->kernels->store(rows, worker->lookahead);
	} else {
		int64_t units = plan->dense ? 1 : rows->bytes / unit;

		unit = plan->dense ? rows->bytes : unit;
		fetch_due(worker, rows->bytes * rows->count);
		move_rectangle(
			plan, rows->dst, rows->src,
			(struct cw_axis){ units, { plan->x.axis->step[CW_DST], unit } },
			(struct cw_axis){ rows->count, { rows->dst_pitch, rows->src_pitch } },
			unit);
	}
}

/* Convert or compare one row of @units, a piece at a time. */
static void act_on_row(struct worker *worker, char *dst, const char *src, int64_t units, int64_t y,
		       int64_t index)
{
	const struct cw_plan *plan = worker->plan;
	const struct cw_action *action = &plan->action;
	int64_t unit = plan->unit[CW_DST], step = plan->x.axis->step[CW_DST];
	bool in_place = plan->dense && !plan->stream;
	int64_t most = in_place && !worker->lookahead ? units : plan->piece_units;

	for (int64_t done = 0, n; done < units; done += n) {
		const char *from = src + done * plan->unit[CW_SRC];
		char *at = dst + done * step, *dense = in_place ? at : worker->piece;

		n = MIN(most, units - done);
		if (in_place || action->sink)
			fetch_due(worker, n * unit);
		if (action->sink) {
			if (!in_place)
				move_rectangle(plan, dense, at,
					       (struct cw_axis){ n, { unit, step } },
					       (struct cw_axis){ .n = 1 }, unit);
			action->sink(action->arg, worker->thread, dense, from,
				     n * plan->unit_elements, index + done * plan->unit_elements);
			continue;
		}
		plan->kernels->convert(dense, from, n * plan->unit_elements, action->conversion);
		if (!in_place)
			write_rows(worker, &(struct cw_rows){ at, dense, 0, 0, n * unit, 1 }, y);
	}
}

/* Short rows that adjoin in the stage are converted several at a time. */
static void convert_rows(struct worker *worker, const struct cw_rows *rows, int64_t units,
			 int64_t y)
{
	const struct cw_plan *plan = worker->plan;
	int64_t bytes = units * plan->unit[CW_DST], most = (int64_t)sizeof(worker->piece) / bytes;

	for (int64_t done = 0; done < rows->count; done += most) {
		int64_t count = MIN(most, rows->count - done);

		plan->kernels->convert(worker->piece, rows->src + done * rows->bytes,
				       count * units * plan->unit_elements,
				       plan->action.conversion);
		write_rows(worker,
			   &(struct cw_rows){ rows->dst + done * rows->dst_pitch, worker->piece,
					      rows->dst_pitch, bytes, bytes, count },
			   y + done);
	}
}

/* @rows are in the destination's order, each of @units, and the first is row @y of its block. */
static inline __attribute__((always_inline)) void
deliver(struct worker *worker, struct cw_rows rows, int64_t units, int64_t y, int64_t index)
{
	const struct cw_plan *plan = worker->plan;

	if (plan->joined && rows.src_pitch == rows.bytes) {
		units *= rows.count;
		rows.bytes *= rows.count;
		rows.count = 1;
	}
	if (!plan->action.conversion && !plan->action.sink) {
		write_rows(worker, &rows, y);
		return;
	}
	if (plan->action.conversion && rows.count > 1 && rows.src_pitch == rows.bytes &&
	    units <= plan->piece_units) {
		convert_rows(worker, &rows, units, y);
		return;
	}
	for (int64_t i = 0; i < rows.count; i++)
		act_on_row(worker, rows.dst + i * rows.dst_pitch, rows.src + i * rows.src_pitch,
			   units, y + i, index + i * plan->y.axis->step[CW_INDEX]);
}

/* The part of a block at one place along z. */
static void run_plane(struct worker *worker, const struct cw_block *block, int64_t z)
{
	const struct cw_plan *plan = worker->plan;
	const int64_t *y_step = plan->y.axis->step, *z_step = plan->z.axis->step;
	const int64_t bytes = block->nx * plan->unit[CW_SRC];
	char *dst = block->dst + z * z_step[CW_DST];
	const char *src = block->gathered ? block->gathered : block->src + z * z_step[CW_SRC];
	struct cw_cursor y = block->y;

	for (int64_t done = 0; done < block->ny;) {
		int64_t end =
			MIN(done + plan->y.strip - (done || block->gathered ? 0 : block->lead),
			    block->ny);
		struct cw_rows rows = { worker->stage, src + done * y_step[CW_SRC],
					bytes,	       y_step[CW_SRC],
					bytes,	       end - done };

		if (plan->method == CW_AS_IS) {
			rows.src += block->x.at[CW_SRC];
		} else if (plan->staged) {
			arrange(worker, block, &rows, plan->unit[CW_SRC]);
			rows.src = worker->stage;
			rows.src_pitch = bytes;
		} else {
			rows.dst = dst + y.at[CW_DST] + done * y_step[CW_DST];
			rows.dst_pitch = y_step[CW_DST];
			fetch_due(worker, bytes * rows.count);
			arrange(worker, block, &rows, plan->x.axis->step[CW_DST]);
			done = end;
		}
		for (int64_t run = 0; done < end; done += run) {
			int64_t index = block->index + z * z_step[CW_INDEX] + y.at[CW_INDEX];

			rows.src += run * rows.src_pitch;
			rows.dst = dst + y.at[CW_DST];
			rows.dst_pitch = y_step[CW_DST];
			rows.count = run = cw_advance(&y, &plan->y, end - done);
			deliver(worker, rows, block->nx, done, index);
		}
	}
}

/* Small planes take as long to transpose as to write, so both passes do half of the fetching. */
static void run_stacks(struct worker *worker, const struct cw_block *block)
{
	const struct cw_plan *plan = worker->plan;
	const int64_t *step = plan->z.axis->step, unit = plan->unit[CW_SRC],
		      units = block->nx * block->ny;

	for (int64_t z = 0; z < block->nz; z += plan->stack) {
		int64_t count = MIN(plan->stack, block->nz - z), bytes = count * units * unit;

		for (int64_t i = 0; i < count; i++) {
			fetch_due(worker, units * plan->unit[CW_DST]);
			plan->kernels->transpose(worker->stage + i * units * unit,
						 block->src + (z + i) * step[CW_SRC], worker->row,
						 block->nx, block->ny, unit);
		}
		deliver(worker,
			(struct cw_rows){ block->dst + z * step[CW_DST], worker->stage, 0, 0, bytes,
					  1 },
			count * units, 0, block->index + z * step[CW_INDEX]);
	}
}

/* A block that is wider than a strip is used up from the left. */
static void run_block(struct worker *worker, struct cw_block *block)
{
	const struct cw_group *x = &worker->plan->x;
	int64_t left = block->nx;

	if (worker->plan->method == CW_TRANSPOSE)
		list_rows(worker, block);
	if (worker->plan->stack > 1) {
		run_stacks(worker, block);
		return;
	}
	worker->next_row = worker->row;
	for (;;) {
		int64_t width = x->strip - (block->x0 ? 0 : x->lead);

		block->nx = left > width + x->slack ? width : left;
		for (int64_t z = 0; z < block->nz; z++)
			run_plane(worker, block, z);
		left -= block->nx;
		if (!left)
			return;
		block->x0 += width;
		block->dst += width * x->axis->step[CW_DST];
		block->index += width * x->axis->step[CW_INDEX];
		if (worker->plan->method == CW_TRANSPOSE)
			worker->next_row += width;
		else
			cw_seek(&block->x, x, block->x0);
	}
}

static struct cw_lookahead *lookahead_of(const struct job *job, int thread)
{
	return (struct cw_lookahead *)(job->memory + thread * job->thread_bytes);
}

static void run_blocks(void *arg, int thread, int64_t first, int64_t end)
{
	const struct job *job = arg;
	const struct cw_plan *plan = &job->plan;
	int64_t tails = plan->split ? cw_group_most(&plan->y) : 1;
	int passes = plan->stack > 1 ? 2 : 1;
	struct cw_block blocks[2];
	struct worker worker;

	worker.plan = plan;
	worker.lookahead = job->memory ? lookahead_of(job, thread) : NULL;
	worker.thread = thread;
	worker.even_rows = worker.even_step = 0;
	if (worker.lookahead)
		worker.lookahead->listed_nx = 0;
	if (worker.lookahead && plan->stream)
		memset(worker.lookahead->tail_end, 0, tails * sizeof(char *));
	cw_block_locate(&blocks[first & 1], plan, first);
	for (int64_t number = first; number < end; number++) {
		struct cw_block *block = &blocks[number & 1],
				*next = number + 1 < end ? &blocks[~number & 1] : NULL;
		int64_t bytes = block->nx * block->ny * block->nz * plan->unit[CW_DST];

		if (next)
			cw_block_locate(next, plan, number + 1);
		if (worker.lookahead)
			cw_block_fetch(next, plan, worker.lookahead,
				       (char *)(worker.lookahead + 1) +
					       (number & 1) * job->gather_bytes,
				       passes * bytes);
		run_block(&worker, block);
		if (worker.lookahead && plan->gather_pitch)
			cw_trial_count(worker.lookahead, bytes);
	}
	if (plan->stream)
		plan->kernels->finish(worker.lookahead, tails);
}

void cw_run(const struct cw_layout *layout, const struct cw_action *action, int threads)
{
	struct job job;
	struct cw_plan *plan = &job.plan;

	cw_plan_init(plan, layout, action);
	/* Long runs are left to the processor's own prefetching, unless they are streamed. */
	job.memory = NULL;
	job.gather_bytes = cw_group_most(&plan->x) * plan->gather_pitch;
	job.thread_bytes = (int64_t)sizeof(struct cw_lookahead) + 2 * job.gather_bytes;
	if (plan->stream || (cw_layout_bytes(layout) >= cw_tuning()->lookahead_from &&
			     (plan->method != CW_AS_IS || plan->x.blocks == 1)))
		job.memory = aligned_alloc(CW_LINE, threads * job.thread_bytes);
	/* Without that memory it is only slower. */
	plan->stream &= job.memory != NULL;
	for (int thread = 0; job.memory && thread < threads; thread++)
		cw_trial_begin(lookahead_of(&job, thread));
	cw_pool_run(run_blocks, &job,
		    plan->x.blocks * plan->y.blocks * plan->z.blocks * plan->outer.n, threads);
	free(job.memory);
}
