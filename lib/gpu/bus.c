/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Carrying out a plan. The driver is only ever given host memory that is page-locked: a range
 * inside one registration, or a staging slot. Everything else the processor copies, before the call
 * ends.
 */
#include "buffer/buffer.h"
#include "gpu/job.h"
#include "gpu/ranges.h"

/* A shorter piece of a layered snapshot is gathered with its neighbours: a DMA would cost more. */
#define PIECE_MIN ((size_t)32 << 10)

static int dma_run(const struct cw_job *job, CUdeviceptr device, char *host, size_t size)
{
	if (cw_order_goes_up(&job->order))
		return CU(cuMemcpyHtoDAsync, device, host, size, job->visit.stream);
	return CU(cuMemcpyDtoHAsync, host, device, size, job->visit.stream);
}

/* A 2D copy is one of depth 1. Only copies have rows on both sides; a comparison's go up. */
static int dma_rows(const struct cw_job *job, const struct cw_box *box)
{
	bool up = cw_order_goes_up(&job->order), deep = box->ndim == 3;
	int from = up ? job->order.host : !job->order.host, to = !from;
	const struct cw_dim *rows = &box->dim[1], *slices = &box->dim[2];
	CUDA_MEMCPY3D copy = {
		.srcMemoryType = up ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.srcHost = up ? (void *)box->at[from] : NULL,
		.srcDevice = up ? 0 : box->at[from],
		.srcPitch = rows->step[from],
		.srcHeight = deep ? slices->step[from] / rows->step[from] : rows->n,
		.dstMemoryType = up ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
		.dstHost = up ? NULL : (void *)box->at[to],
		.dstDevice = up ? box->at[to] : 0,
		.dstPitch = rows->step[to],
		.dstHeight = deep ? slices->step[to] / rows->step[to] : rows->n,
		.WidthInBytes = box->dim[0].n * box->elem[0],
		.Height = rows->n,
		.Depth = deep ? slices->n : 1,
	};

	return CU(cuMemcpy3DAsync, &copy, job->visit.stream);
}

/* Copy between the host's elements and a slot, which stands in for the device's side. */
static int exchange(const struct cw_job *job, const struct cw_box *box, char *slot)
{
	int64_t shape[COW_MAX_DIMS], strides[2][COW_MAX_DIMS];
	int host = job->order.host;
	char *elements = (char *)box->at[host];

	if (job->order.memory == CW_IN_PIECES) {
		cw_handle_read(job->held, box->at[host], cw_box_span(box, host), slot);
		return 0;
	}
	for (int i = 0; i < box->ndim; i++) {
		const struct cw_dim *dim = &box->dim[box->ndim - 1 - i];

		shape[i] = dim->n;
		for (int side = 0; side < 2; side++)
			strides[side][i] = dim->step[side] / box->elem[0];
	}
	if (cw_order_goes_up(&job->order))
		return cow_copy_strided(slot, strides[!host], elements, strides[host], shape,
					box->ndim, box->elem[0]);
	return cow_copy_strided(elements, strides[host], slot, strides[!host], shape, box->ndim,
				box->elem[0]);
}

/* Wait for the part of a download that is on its way, and unpack it unless @err is set. */
static int receive(struct cw_job *job, int err)
{
	struct cw_slot *slot = job->arriving;

	if (!slot)
		return err;
	err = err					  ?:
		      CU(cuEventSynchronize, slot->event) ?:
		      exchange(job, &job->arriving_box, slot->memory);
	cw_slot_give(&job->visit, slot);
	job->arriving = NULL;
	return err;
}

/* The device's side of @box is dense, and in its order. */
static int stage(struct cw_job *job, struct cw_box box)
{
	bool up = cw_order_goes_up(&job->order);
	int device = !job->order.host, err;
	uint64_t size = cw_box_bytes(&box, device);
	struct cw_slot *slot;

	if (size > CW_SLOT_SIZE) {
		struct cw_box rest = cw_box_halve(&box);

		return stage(job, box) ?: stage(job, rest);
	}
	/* Never wait for a slot while holding one: the other threads may be doing the same. */
	err = cw_slot_take(&job->visit, size, !job->arriving, &slot);
	if (err == -EAGAIN)
		err = receive(job, 0) ?: cw_slot_take(&job->visit, size, true, &slot);
	if (err)
		return err;
	err = (up ? exchange(job, &box, slot->memory) : 0)	       ?:
		      dma_run(job, box.at[device], slot->memory, size) ?:
		      cw_slot_mark(&job->visit, slot);
	if (up || err) {
		cw_slot_give(&job->visit, slot);
		return err;
	}
	err = receive(job, 0);
	job->arriving = slot;
	job->arriving_box = box;
	return err;
}

/* Under RCU: whether DMA can reach @host. *@size is cut to where the answer may change. */
static bool reachable(const struct cw_job *job, const char *host, size_t *size)
{
	enum cw_range_state state = cw_range_at(host, size, true);

	return state == CW_REGISTERED || (state == CW_UNREGISTERED && job->vouched);
}

/* Under RCU: the address of the next bytes, if DMA is to take them, else NULL. Cuts *@size. */
static char *next_piece(const struct cw_job *job, uint64_t at, size_t *size)
{
	size_t left = *size;
	const char *host = (const char *)at;

	if (job->order.memory == CW_IN_PIECES) {
		host = cw_handle_source(job->held, at, size);
		if (*size < MIN(left, PIECE_MIN))
			return NULL;
	}
	return reachable(job, host, size) ? (char *)host : NULL;
}

static struct cw_box bytes_between(const struct cw_job *job, uint64_t device, uint64_t host,
				   size_t size)
{
	return job->order.host == CW_FROM ? cw_box_of_bytes(device, host, size) :
					    cw_box_of_bytes(host, device, size);
}

/* Split at the borders of pieces and registrations. What DMA cannot reach is staged. */
static int carry_run(struct cw_job *job, const struct cw_box *box)
{
	uint64_t device = box->at[!job->order.host], host = box->at[job->order.host];
	size_t size = cw_box_span(box, job->order.host), staged = 0;
	int err = 0;

	for (size_t done = 0, step; done < size && !err; done += step) {
		char *piece;

		step = size - done;
		cw_rcu_enter();
		piece = next_piece(job, host + done, &step);
		if (piece)
			err = dma_run(job, device + done, piece, step);
		cw_rcu_exit();
		if (!piece)
			continue;
		if (!err && staged < done)
			err = stage(job, bytes_between(job, device + staged, host + staged,
						       done - staged));
		staged = done + step;
	}
	if (!err && staged < size)
		err = stage(job, bytes_between(job, device + staged, host + staged, size - staged));
	return err;
}

static int carry_rows(struct cw_job *job, struct cw_box box)
{
	size_t span = cw_box_span(&box, job->order.host), reach = span;
	struct cw_box rest;

	if (box.ndim == 1)
		return carry_run(job, &box);
	if (cw_box_dma_axes(&box, job->visit.device->max_pitch) == box.ndim) {
		bool whole;
		int err;

		cw_rcu_enter();
		whole = reachable(job, (char *)box.at[job->order.host], &reach) && reach == span;
		err = whole ? dma_rows(job, &box) : 0;
		cw_rcu_exit();
		if (whole)
			return err;
	}
	rest = cw_box_halve(&box);
	return carry_rows(job, box) ?: carry_rows(job, rest);
}

int cw_job_carry(struct cw_job *job, const struct cw_box *box, enum cw_route route)
{
	struct cw_box distinct = *box;

	if (route == CW_BY_SPAN)
		return receive(job, carry_run(job, box));
	/* Into scratch, a repeated element goes once. */
	if (job->plan.kernel)
		cw_box_distinct(&distinct, job->order.host);
	return receive(job, route == CW_BY_ROWS ? carry_rows(job, distinct) : stage(job, distinct));
}

static uint64_t wire_size(const struct cw_job *job, const struct cw_box *box)
{
	return job->plan.route == CW_BY_SPAN ? cw_box_span(box, job->order.host) :
					       cw_box_bytes(box, job->order.host);
}

/* The bus connects the host with scratch, and a kernel connects scratch with the device's side. */
static int through_scratch(struct cw_job *job, struct cw_box box)
{
	int host = job->order.host, err;
	struct cw_box wire = box;

	if (wire_size(job, &box) > CW_SCRATCH_SIZE) {
		struct cw_box rest = cw_box_halve(&box);

		return through_scratch(job, box) ?: through_scratch(job, rest);
	}
	cw_box_pack(&wire, !host, job->scratch);
	box.at[host] = job->scratch;
	for (int i = 0; i < box.ndim && job->plan.route != CW_BY_SPAN; i++)
		box.dim[i].step[host] = wire.dim[i].step[!host];
	if (!cw_order_goes_up(&job->order))
		return cw_launch_copy(job, box, job->order.converts) ?:
			       cw_job_carry(job, &wire, job->plan.route);
	err = cw_job_carry(job, &wire, job->plan.route);
	if (err)
		return err;
	return job->order.compares ? cw_launch_compare(job, box) :
				     cw_launch_copy(job, box, job->order.converts);
}

static bool overlaps(const struct cw_box *box)
{
	uint64_t to = cw_box_lowest(box, CW_TO), from = cw_box_lowest(box, CW_FROM);

	return to < from + cw_box_span(box, CW_FROM) && from < to + cw_box_span(box, CW_TO);
}

static int through_temporary(struct cw_job *job, struct cw_box box)
{
	struct cw_box gather = box;

	cw_box_pack(&gather, CW_TO, job->scratch);
	box.at[CW_FROM] = job->scratch;
	for (int i = 0; i < box.ndim; i++)
		box.dim[i].step[CW_FROM] = gather.dim[i].step[CW_TO];
	cw_box_distinct(&gather, CW_FROM);
	return cw_launch_copy(job, gather, false) ?: cw_launch_copy(job, box, job->order.converts);
}

static int with_scratch(struct cw_job *job, uint64_t size,
			int (*work)(struct cw_job *job, struct cw_box box))
{
	int err = cw_visit_need_kernels(&job->visit) ?:
			  CU(cuMemAllocFromPoolAsync, &job->scratch, size, job->visit.device->pool,
			     job->visit.stream);

	if (err)
		return err;
	err = work(job, job->order.box);
	if (err)
		cw_cuda.cuMemFreeAsync(job->scratch, job->visit.stream);
	return err ?: CU(cuMemFreeAsync, job->scratch, job->visit.stream);
}

int cw_job_run(struct cw_job *job)
{
	const struct cw_order *order = &job->order;
	const struct cw_box *box = &order->box;
	int err = 0;

	if (!box->ndim)
		return 0;
	job->plan = cw_plan_choose(order);
	for (int side = 0; side < 2 && !err; side++)
		if (order->memory == CW_NO_HOST || side != order->host)
			err = cw_visit_check_range(cw_box_lowest(box, side), cw_box_span(box, side),
						   job->plan.kernel);
	if (err || (job->plan.kernel && (err = cw_visit_need_kernels(&job->visit))))
		return err;
	if (order->memory != CW_NO_HOST && job->plan.kernel)
		return with_scratch(job, MIN(wire_size(job, box), CW_SCRATCH_SIZE),
				    through_scratch);
	if (order->memory != CW_NO_HOST)
		return cw_job_carry(job, box, job->plan.route);
	if (order->compares)
		return cw_launch_compare(job, *box);
	if (overlaps(box))
		return with_scratch(job, cw_box_bytes(box, CW_FROM), through_temporary);
	return cw_launch_copy(job, *box, order->converts);
}
