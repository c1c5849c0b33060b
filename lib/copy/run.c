/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Walking a plan (plan.h). Read it from the end: cw_run() hands ranges of panels to threads. A
 * thread goes through their blocks, and through each block's strips while it prefetches the next.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/pool.h"
#include "copy/worker.h"

#define SEAM_BYTES (2 * CW_LINE + (int64_t)(sizeof(char *) + sizeof(struct cw_border)))

struct job {
	struct cw_plan plan;
	char *memory; /* for each thread its seams and what it keeps; or NULL */
	int64_t seam_bytes, thread_bytes;
};

/* A block, and its panel. */
struct position {
	struct cw_box panel, block;
	bool continues; /* the block goes on where the runs of the one before it ended */
};

/* The extent of a part that starts at @from, if @left are left. */
static int64_t extent_at(const struct cw_plan *plan, int k, int64_t from, int64_t size,
			 int64_t left)
{
	return MIN(from ? size : size - plan->lead[k], left);
}

/* Only the axes that are cut change. */
static void whole_box(const struct cw_plan *plan, struct cw_box *box)
{
	for (int k = 0; k < plan->ndim; k++)
		box->n[k] = plan->axis[k].n;
}

static void first_part(const struct cw_plan *plan, struct cw_box *part, const struct cw_box *whole,
		       const int64_t *size)
{
	for (int i = 0; i < plan->cuts; i++) {
		const int k = plan->cut[i];

		part->from[k] = whole->from[k];
		part->n[k] = extent_at(plan, k, whole->from[k], size[k], whole->n[k]);
	}
}

/* In the source's order. Gives how many axes started over, or -1 after the last part. */
static int next_part(const struct cw_plan *plan, struct cw_box *part, const struct cw_box *whole,
		     const int64_t *size)
{
	for (int i = 0, wrapped = 0; i < plan->cuts; i++) {
		const int k = plan->cut[i];
		const int64_t left = whole->from[k] + whole->n[k] - part->from[k] - part->n[k];

		if (part->n[k] == whole->n[k])
			continue;
		part->from[k] = left ? part->from[k] + part->n[k] : whole->from[k];
		part->n[k] = extent_at(plan, k, part->from[k], size[k], left ?: whole->n[k]);
		if (left)
			return wrapped;
		wrapped++;
	}
	return -1;
}

static void find_panel(const struct cw_plan *plan, struct position *position, int64_t number)
{
	struct cw_box *panel = &position->panel;

	for (int k = 0; k < plan->ndim; k++) {
		const int64_t n = plan->axis[k].n, size = plan->panel[k];
		int64_t count = number ? cw_pieces(n + plan->lead[k], size) : 1;
		int64_t from = count > 1 ? MAX(number % count * size - plan->lead[k], 0) : 0;

		panel->from[k] = from;
		panel->n[k] = extent_at(plan, k, from, size, n - from);
		number = count > 1 ? number / count : number;
	}
	whole_box(plan, &position->block);
	first_part(plan, &position->block, panel, plan->block);
	position->continues = false;
}

/* Go on to the next block, unless that would be in panel number @end. */
static bool advance(const struct cw_plan *plan, struct position *position, int64_t *number,
		    int64_t end)
{
	int wrapped = next_part(plan, &position->block, &position->panel, plan->block);

	position->continues = !wrapped;
	if (wrapped < 0 && ++*number < end)
		find_panel(plan, position, *number);
	return *number < end;
}

static int64_t work_of(const struct cw_plan *plan, const struct cw_box *block)
{
	int64_t bytes = plan->work * plan->uncut;

	for (int i = 0; i < plan->cuts; i++)
		bytes *= block->n[plan->cut[i]];
	return bytes;
}

static struct cw_seams start_seams(char *memory, int64_t numbers)
{
	char(*line)[CW_LINE] = (void *)memory;
	struct cw_border *border = (void *)(line + 2 * numbers);

	memset(border, 0, numbers * (SEAM_BYTES - 2 * CW_LINE));
	return (struct cw_seams){ line, (void *)(border + numbers), line + numbers, border };
}

static void start_worker(struct cw_worker *worker, const struct job *job, int thread)
{
	const struct cw_plan *plan = &job->plan;

	worker->plan = plan;
	worker->thread = thread;
	worker->turn = 0;
	worker->chores =
		(struct cw_chores){ .near = plan->near,
				    .write_pace = (plan->elem[CW_DST] << CW_PACE) / plan->work };
	worker->kept = NULL;
	worker->maps = worker->lists = 0;
	worker->map = NULL;
	if (!job->memory)
		return;
	worker->kept = (void *)(job->memory + thread * job->thread_bytes + job->seam_bytes);
	if (plan->stream)
		worker->chores.seams =
			start_seams(job->memory + thread * job->thread_bytes, plan->numbers);
}

static void run_panels(void *arg, int thread, int64_t first, int64_t end)
{
	const struct job *job = arg;
	const struct cw_plan *plan = &job->plan;
	const bool looks_ahead = job->memory && plan->looks_ahead;
	const bool one_strip = cw_same_extents(plan, plan->block, plan->strip);
	int64_t number = first, next_number = first;
	struct position now, next;
	struct cw_worker worker;
	struct cw_box strip;

	start_worker(&worker, job, thread);
	whole_box(plan, &strip);
	find_panel(plan, &now, first);
	if (looks_ahead)
		find_panel(plan, &next, first);
	do {
		if (looks_ahead && advance(plan, &next, &next_number, end))
			cw_prefetch_block(&worker, &next.block, next.continues,
					  work_of(plan, &now.block));
		if (one_strip) {
			cw_run_strip(&worker, &now.block, &now.panel);
			continue;
		}
		first_part(plan, &strip, &now.block, plan->strip);
		do
			cw_run_strip(&worker, &strip, &now.panel);
		while (next_part(plan, &strip, &now.block, plan->strip) >= 0);
	} while (advance(plan, &now, &number, end));
	cw_finish_writing(&worker);
	if (worker.chores.seams.tail)
		plan->kernels->finish(&worker.chores.seams, plan->numbers);
}

void cw_run(const struct cw_layout *layout, const struct cw_action *action, int threads)
{
	struct job job;
	struct cw_plan *plan = &job.plan;

	cw_plan_init(plan, layout, action, threads);
	job.seam_bytes = plan->stream ? plan->numbers * SEAM_BYTES : 0;
	job.thread_bytes = (int64_t)cw_round_up(job.seam_bytes + sizeof(struct cw_kept), CW_LINE);
	/* Without that memory it is only slower. */
	job.memory = plan->looks_ahead ? aligned_alloc(CW_LINE, threads * job.thread_bytes) : NULL;
	cw_pool_run(run_panels, &job, plan->panels, threads);
	free(job.memory);
}
