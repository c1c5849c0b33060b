/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What loading and saving share: reporting progress, and going through a tensor in pieces. */
#include <stdlib.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/io.h"

static int tell(struct cw_job *job)
{
	int error = 0;

	job->reported = job->done;
	if (job->options.progress)
		error = job->options.progress(job->done, job->total, job->options.arg);
	job->stopped = error;
	if (error)
		return cw_fail(error < 0 ? -error : ECANCELED, "stopped before it was done");
	return 0;
}

int cw_job_begin(struct cw_job *job, const struct cow_entry *entries, size_t count)
{
	for (size_t i = 0; i < count; i++)
		job->total += cw_layout_bytes(&entries[i].layout);
	return tell(job);
}

int cw_job_advance(struct cw_job *job, size_t size)
{
	job->done += size;
	return job->done - job->reported >= CW_CHUNK / 2 || job->done == job->total ? tell(job) : 0;
}

struct walk {
	cw_piece_fn *each;
	void *staging, *arg;
};

/* The axes before @axis have extent 1 by now. */
static int walk_from(const struct walk *walk, const struct cow_layout *layout, int axis)
{
	size_t bytes = cw_layout_bytes(layout);
	struct cow_layout piece;
	int64_t extent, rows;
	int error = 0;

	if (bytes <= CW_CHUNK) {
		error = cow_layout_init(&piece, layout->dtype, layout->shape, layout->ndim);
		return error ? error : walk->each(layout, &piece, walk->staging, walk->arg);
	}
	extent = layout->shape[axis];
	rows = MAX(CW_CHUNK / (bytes / extent), 1);
	for (int64_t start = 0; start < extent && !error; start += rows) {
		piece = *layout;
		cw_layout_narrow(&piece, axis, start, MIN(rows, extent - start), 1);
		error = walk_from(walk, &piece, axis + 1);
	}
	return error;
}

int cw_for_each_piece(const struct cow_layout *layout, cw_piece_fn *each, void *arg)
{
	size_t room = MIN(cw_layout_bytes(layout), CW_CHUNK);
	struct walk walk = { each, cw_os_calloc(1, room), arg };
	int error = walk.staging ? walk_from(&walk, layout, 0) : -ENOMEM;

	free(walk.staging);
	return error;
}
