/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Buffers as the host's side of a job: where their bytes are, and what keeps them for the DMA. */
#include "gpu/job.h"
#include "gpu/ranges.h"
#include "mapping/mapping.h"

int cw_array_of(const cow_buf *buf, struct cow_layout *layout, struct cow_gpu_array *array)
{
	const int64_t size = (int64_t)cow_size(buf);
	int err = cow_kind_of(buf) == COW_KIND_BYTES ?
			  cow_layout_init(layout, COW_UINT8, &size, 1) :
			  cow_tensor_layout(buf, layout);

	if (!err)
		*array = (struct cow_gpu_array){ (char *)CW_NO_ADDRESS + layout->offset,
						 layout->strides, layout->dtype,
						 COW_ON_PINNED_HOST };
	return err;
}

int cw_job_hold(struct cw_job *job, const cow_buf *buf)
{
	int err = cw_hold_beneath(buf, &job->held);

	job->alias = err ? NULL : cw_alias_get(cw_alias_of(buf));
	return err;
}

void cw_job_let_go(struct cw_job *job)
{
	if (!job->held)
		return;
	cw_job_retract(job);
	cw_fork_block();
	cw_alias_put(job->alias);
	cow_release(job->held);
	cw_fork_unblock();
	job->alias = NULL;
	job->held = NULL;
}

/* Whether any of the held memory is registered. That of the pinned pool now will be. */
static bool registered(const struct cw_job *job, int device)
{
	const cow_buf *held = job->held;
	struct cw_pages extents[CW_EXTENTS_MAX];
	unsigned count = held ? cw_extents_of(held, extents) : 0;
	bool any = false;

	for (unsigned i = 0; i < count; i++) {
		if (cw_ranges_cover(cw_region_of(held), job->alias, extents[i], device))
			cw_log("a pinned buffer goes through staging: %s", cow_last_error());
		any |= cow_is_pinned(job->alias ? job->alias->start : extents[i].start, 1);
	}
	return any;
}

/* The processor will copy, before the call returns. */
static int use_pointer(struct cw_job *job, const cow_buf *buf)
{
	cw_job_let_go(job);
	job->order.memory = CW_PAGEABLE;
	job->order.elements.at[job->order.host] += (uintptr_t)cow_data(buf) - CW_NO_ADDRESS;
	return 0;
}

/* The held handle begins @skipped bytes into the caller's. */
static int use_held(struct cw_job *job, size_t skipped)
{
	bool layered = job->held->proxy->sort == CW_LAYERED;
	const char *data = layered ? NULL : cow_data(job->held);

	job->order.memory = layered ? CW_IN_PIECES : CW_PAGE_LOCKED;
	job->order.elements.at[job->order.host] +=
		(uintptr_t)(job->alias ? cw_alias_address(job->alias, data) : data) -
		CW_NO_ADDRESS - skipped;
	return 0;
}

static int choose_source(struct cw_job *job, cow_buf *buf, int device, bool unchanging)
{
	const struct cw_elements *elements = &job->order.elements;
	size_t first = cw_elements_lowest(elements, job->order.host) - CW_NO_ADDRESS;
	int state = buf->mapping ? (int)cw_load(&buf->mapping->state) : -1;
	bool in_place = state == CW_IN_PLACE || buf->flags & COW_SHARED;
	/* Reading it through cow_data() could copy its runs to private pages. */
	bool layered = !buf->mapping && buf->proxy->sort == CW_LAYERED;
	cow_buf *snapshot;
	int err;

	if ((in_place && !unchanging) ||
	    (!layered && cw_plan_choose(&job->order).route == CW_BY_PACKING))
		return use_pointer(job, buf);
	err = cw_job_hold(job, buf);
	if (err)
		return err;
	if (!registered(job, device) && !layered)
		return use_pointer(job, buf);
	if (unchanging && (!buf->mapping || in_place || state == CW_MAPPED_SHARED))
		return use_held(job, 0);
	/* A region that is too full for the snapshot's dirty pages only costs speed. */
	if ((err = cow_slice(buf, first, cw_elements_span(elements, job->order.host), &snapshot)))
		return buf->mapping ? use_pointer(job, buf) : err;
	cw_job_let_go(job);
	job->held = snapshot;
	snapshot->flags |= COW_NOFORK;
	if (buf->mapping)
		registered(job, device);
	return use_held(job, first);
}

int cw_job_read_from(struct cw_job *job, cow_buf *buf, int device, bool unchanging)
{
	int err = cw_begin(cw_region_of(buf));

	return err ? err : cw_end(choose_source(job, buf, device, unchanging));
}

/* A mapping of its own may turn private at any fork, so DMA into the pages beneath is not safe. */
static int choose_destination(struct cw_job *job, cow_buf *buf, int device)
{
	int err;

	if ((buf->mapping && cw_load(&buf->mapping->state) != CW_IN_PLACE) ||
	    cw_plan_choose(&job->order).route == CW_BY_PACKING)
		return use_pointer(job, buf);
	err = cw_job_hold(job, buf);
	if (err)
		return err;
	return registered(job, device) ? use_held(job, 0) : use_pointer(job, buf);
}

int cw_job_write_to(struct cw_job *job, cow_buf *buf, int device)
{
	void *data;
	int err = cow_mutable_data(buf, &data);

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	return cw_end(choose_destination(job, buf, device));
}
