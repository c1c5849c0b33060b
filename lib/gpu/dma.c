/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Carrying out a plan. The driver is only ever given host memory that is page-locked: a range
 * inside one registration, or a staging slot. Everything else the processor copies, before the call
 * ends.
 */
#include "gpu/job.h"
#include "gpu/ranges.h"
#include "mapping/mapping.h"

/* A shorter piece of a layered snapshot is gathered with its neighbours: a DMA would cost more. */
#define PIECE_MIN ((size_t)32 << 10)

static int dma_run(const struct cw_job *job, CUdeviceptr device, char *host, size_t size)
{
	if (cw_order_goes_up(&job->order))
		return CU(cuMemcpyHtoDAsync, device, host, size, job->visit.stream);
	return CU(cuMemcpyDtoHAsync, host, device, size, job->visit.stream);
}

/* A 2D copy is one of depth 1. Only copies have rows on both sides; a comparison's go up. */
static int dma_rows(const struct cw_job *job, const struct cw_elements *elements)
{
	bool up = cw_order_goes_up(&job->order), deep = elements->ndim == 3;
	int from = up ? job->order.host : !job->order.host, to = !from;
	const struct cw_dim *rows = &elements->dim[1], *slices = &elements->dim[2];
	CUDA_MEMCPY3D copy = {
		.srcMemoryType = up ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.srcHost = up ? (void *)elements->at[from] : NULL,
		.srcDevice = up ? 0 : elements->at[from],
		.srcPitch = rows->step[from],
		.srcHeight = deep ? slices->step[from] / rows->step[from] : rows->n,
		.dstMemoryType = up ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
		.dstHost = up ? NULL : (void *)elements->at[to],
		.dstDevice = up ? elements->at[to] : 0,
		.dstPitch = rows->step[to],
		.dstHeight = deep ? slices->step[to] / rows->step[to] : rows->n,
		.WidthInBytes = elements->dim[0].n * elements->elem[0],
		.Height = rows->n,
		.Depth = deep ? slices->n : 1,
	};

	return CU(cuMemcpy3DAsync, &copy, job->visit.stream);
}

/* Copy between the host's elements and a slot, which stands in for the device's side. */
static int exchange(const struct cw_job *job, const struct cw_elements *elements, char *slot)
{
	int64_t shape[COW_MAX_DIMS], strides[2][COW_MAX_DIMS];
	int host = job->order.host;
	char *on_host = (char *)elements->at[host];

	if (job->order.memory == CW_IN_PIECES) {
		cw_handle_read(job->held, elements->at[host], cw_elements_span(elements, host),
			       slot);
		return 0;
	}
	for (int i = 0; i < elements->ndim; i++) {
		const struct cw_dim *dim = &elements->dim[elements->ndim - 1 - i];

		shape[i] = dim->n;
		for (int side = 0; side < 2; side++)
			strides[side][i] = dim->step[side] / elements->elem[0];
	}
	if (cw_order_goes_up(&job->order))
		return cow_copy_strided(slot, strides[!host], on_host, strides[host], shape,
					elements->ndim, elements->elem[0]);
	return cow_copy_strided(on_host, strides[host], slot, strides[!host], shape, elements->ndim,
				elements->elem[0]);
}

/* Wait for the part of a download that is on its way, and unpack it unless @err is set. */
static int receive(struct cw_job *job, int err)
{
	struct cw_staging *slot = job->arriving;

	if (!slot)
		return err;
	err = err					  ?:
		      CU(cuEventSynchronize, slot->event) ?:
		      exchange(job, &job->arriving_elements, slot->memory);
	cw_staging_give(&job->visit, slot);
	job->arriving = NULL;
	return err;
}

/* The device's side of @elements is dense, and in its order. */
static int stage(struct cw_job *job, struct cw_elements elements)
{
	bool up = cw_order_goes_up(&job->order);
	int device = !job->order.host, err;
	uint64_t size = cw_elements_bytes(&elements, device);
	struct cw_staging *slot;

	if (size > CW_SLOT_SIZE) {
		struct cw_elements rest = cw_elements_halve(&elements);

		return stage(job, elements) ?: stage(job, rest);
	}
	/* Never wait for a slot while holding one: the other threads may be doing the same. */
	err = cw_staging_take(&job->visit, size, !job->arriving, &slot);
	if (err == -EAGAIN)
		err = receive(job, 0) ?: cw_staging_take(&job->visit, size, true, &slot);
	if (err)
		return err;
	err = (up ? exchange(job, &elements, slot->memory) : 0)		    ?:
		      dma_run(job, elements.at[device], slot->memory, size) ?:
		      cw_staging_mark(&job->visit, slot);
	if (up || err) {
		cw_staging_give(&job->visit, slot);
		return err;
	}
	err = receive(job, 0);
	job->arriving = slot;
	job->arriving_elements = elements;
	return err;
}

/* Under RCU: whether DMA can reach @host. *@size is cut to where the answer may change. */
static bool reachable(const struct cw_job *job, const char *host, size_t *size)
{
	enum cw_range_state state = cw_range_at(host, size, !job->held);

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

static struct cw_elements bytes_between(const struct cw_job *job, uint64_t device, uint64_t host,
					size_t size)
{
	return job->order.host == CW_FROM ? cw_elements_of_bytes(device, host, size) :
					    cw_elements_of_bytes(host, device, size);
}

/* Split at the borders of pieces and registrations. What DMA cannot reach is staged. */
static int carry_run(struct cw_job *job, const struct cw_elements *elements)
{
	uint64_t device = elements->at[!job->order.host], host = elements->at[job->order.host];
	size_t size = cw_elements_span(elements, job->order.host), staged = 0;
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

static int carry_rows(struct cw_job *job, struct cw_elements elements)
{
	size_t span = cw_elements_span(&elements, job->order.host), reach = span;
	struct cw_elements rest;

	if (elements.ndim == 1)
		return carry_run(job, &elements);
	if (cw_elements_dma_axes(&elements, job->visit.device->max_pitch) == elements.ndim) {
		bool whole;
		int err;

		cw_rcu_enter();
		whole = reachable(job, (char *)elements.at[job->order.host], &reach) &&
			reach == span;
		err = whole ? dma_rows(job, &elements) : 0;
		cw_rcu_exit();
		if (whole)
			return err;
	}
	rest = cw_elements_halve(&elements);
	return carry_rows(job, elements) ?: carry_rows(job, rest);
}

int cw_job_carry(struct cw_job *job, const struct cw_elements *elements, enum cw_route route)
{
	struct cw_elements distinct = *elements;

	if (route == CW_BY_SPAN)
		return receive(job, carry_run(job, elements));
	/* Into scratch, a repeated element goes once. */
	if (job->plan.kernel)
		cw_elements_distinct(&distinct, job->order.host);
	return receive(job, route == CW_BY_ROWS ? carry_rows(job, distinct) : stage(job, distinct));
}

static uint64_t wire_size(const struct cw_job *job, const struct cw_elements *elements)
{
	return job->plan.route == CW_BY_SPAN ? cw_elements_span(elements, job->order.host) :
					       cw_elements_bytes(elements, job->order.host);
}

/* The bus connects the host with scratch, and a kernel connects scratch with the device's side. */
static int through_scratch(struct cw_job *job, struct cw_elements elements)
{
	int host = job->order.host, err;
	struct cw_elements wire = elements;

	if (wire_size(job, &elements) > CW_SCRATCH_SIZE) {
		struct cw_elements rest = cw_elements_halve(&elements);

		return through_scratch(job, elements) ?: through_scratch(job, rest);
	}
	cw_elements_pack(&wire, !host, job->scratch);
	elements.at[host] = job->scratch;
	for (int i = 0; i < elements.ndim && job->plan.route != CW_BY_SPAN; i++)
		elements.dim[i].step[host] = wire.dim[i].step[!host];
	if (!cw_order_goes_up(&job->order))
		return cw_launch_copy(job, elements, job->order.converts) ?:
			       cw_job_carry(job, &wire, job->plan.route);
	err = cw_job_carry(job, &wire, job->plan.route);
	if (err)
		return err;
	return job->order.compares ? cw_launch_compare(job, elements) :
				     cw_launch_copy(job, elements, job->order.converts);
}

static bool overlaps(const struct cw_elements *elements)
{
	uint64_t to = cw_elements_lowest(elements, CW_TO),
		 from = cw_elements_lowest(elements, CW_FROM);

	return to < from + cw_elements_span(elements, CW_FROM) &&
	       from < to + cw_elements_span(elements, CW_TO);
}

static int through_temporary(struct cw_job *job, struct cw_elements elements)
{
	struct cw_elements gather = elements;

	cw_elements_pack(&gather, CW_TO, job->scratch);
	elements.at[CW_FROM] = job->scratch;
	for (int i = 0; i < elements.ndim; i++)
		elements.dim[i].step[CW_FROM] = gather.dim[i].step[CW_TO];
	cw_elements_distinct(&gather, CW_FROM);
	return cw_launch_copy(job, gather, false) ?:
		       cw_launch_copy(job, elements, job->order.converts);
}

static int with_scratch(struct cw_job *job, uint64_t size,
			int (*work)(struct cw_job *job, struct cw_elements elements))
{
	int err = cw_visit_need_kernels(&job->visit) ?:
			  CU(cuMemAllocFromPoolAsync, &job->scratch, size, job->visit.device->pool,
			     job->visit.stream);

	if (err)
		return err;
	err = work(job, job->order.elements);
	if (err)
		cw_cuda.cuMemFreeAsync(job->scratch, job->visit.stream);
	return err ?: CU(cuMemFreeAsync, job->scratch, job->visit.stream);
}

int cw_job_run(struct cw_job *job)
{
	const struct cw_order *order = &job->order;
	const struct cw_elements *elements = &order->elements;
	int err = 0;

	if (!elements->ndim)
		return 0;
	cw_job_announce(job);
	job->plan = cw_plan_choose(order);
	for (int side = 0; side < 2 && !err; side++)
		if (order->memory == CW_NO_HOST || side != order->host)
			err = cw_visit_check_range(cw_elements_lowest(elements, side),
						   cw_elements_span(elements, side),
						   job->plan.kernel);
	if (err || (job->plan.kernel && (err = cw_visit_need_kernels(&job->visit))))
		return err;
	if (order->memory != CW_NO_HOST && job->plan.kernel)
		return with_scratch(job, MIN(wire_size(job, elements), CW_SCRATCH_SIZE),
				    through_scratch);
	if (order->memory != CW_NO_HOST)
		return cw_job_carry(job, elements, job->plan.route);
	if (order->compares)
		return cw_launch_compare(job, *elements);
	if (overlaps(elements))
		return with_scratch(job, cw_elements_bytes(elements, CW_FROM), through_temporary);
	return cw_launch_copy(job, *elements, order->converts);
}
