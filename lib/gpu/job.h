/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One call's work on a stream. */
#ifndef CW_GPU_JOB_H
#define CW_GPU_JOB_H

#include <cowshm/tensor.h>

#include "gpu/driver.h"
#include "gpu/plan.h"

struct cw_job {
	struct cw_visit visit;
	struct cw_order order;
	struct cw_plan plan;
	/* The caller says that the host's memory is page-locked, by whatever means. */
	bool vouched;
	/* Keeps the host's bytes for the DMA, or NULL. With CW_IN_PIECES, addresses are offsets in
	 * it. */
	cow_buf *held;
	struct cw_alias *alias; /* counted: where the DMA finds those bytes, unless in the window */
	bool announced;
	struct cw_job *next; /* of those that are */
	CUdeviceptr scratch;
	/* The part of a packed download that is on its way to staging. */
	struct cw_staging *arriving;
	struct cw_elements arriving_elements;
	/* Of a comparison. Its first tally is the sum, once @tallied. */
	struct cw_compare_argument compare;
	CUdeviceptr tallies;
	bool tallied;
};

/* dma.c */

/* Queue all of the job's order. After a failure, part of it may be queued. */
int cw_job_run(struct cw_job *job);
/* Copy between the host and the device with no kernel. */
int cw_job_carry(struct cw_job *job, const struct cw_elements *elements, enum cw_route route);

/* launch.c: both sides of the elements are on the device. */

int cw_launch_copy(const struct cw_job *job, struct cw_elements elements, bool converts);
int cw_launch_compare(struct cw_job *job, struct cw_elements elements);

/* As many as run at once. */
static inline uint32_t cw_compare_blocks(const struct cw_device *device)
{
	return 4 * device->processors;
}

/* source.c */

/* Describe the elements of a tensor or of plain bytes, as if the buffer began at CW_NO_ADDRESS. */
int cw_array_of(const cow_buf *buf, struct cow_layout *layout, struct cow_gpu_array *array);
/* With fork blocked: keep the memory beneath @buf, and the alias that it is mapped in. */
int cw_job_hold(struct cw_job *job, const cow_buf *buf);
void cw_job_let_go(struct cw_job *job);
/* Point the host's side of such an order at the bytes of @buf, and hold them if DMA will read. */
int cw_job_read_from(struct cw_job *job, cow_buf *buf, int device, bool unchanging);
int cw_job_write_to(struct cw_job *job, cow_buf *buf, int device);

#define CW_NO_ADDRESS ((uint64_t)4096)

/* transfer.c */

/* From before its first DMA until it is a transfer or lets go: show cw_transfers_hold() the job. */
void cw_job_announce(struct cw_job *job);
void cw_job_retract(struct cw_job *job);

/*
 * End the visit of a job whose queueing gave @err. What it holds stays until the stream's work has
 * ended. @out may be NULL.
 */
int cw_job_finish(struct cw_job *job, int err, const char *verb, cow_transfer **out);

#endif
