/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Choosing how elements cross the bus. Nothing here needs a GPU. */
#ifndef CW_GPU_PLAN_H
#define CW_GPU_PLAN_H

#include "gpu/elements.h"

#define CW_PLAN_TEXT 256

enum cw_host_memory {
	CW_NO_HOST, /* both sides are on the device */
	CW_PAGEABLE,
	CW_PAGE_LOCKED,
	CW_IN_PIECES, /* a layered snapshot, which has no one address: only ranges can be read */
};

enum cw_route {
	CW_WITHIN_DEVICE,
	CW_BY_SPAN,    /* one run of the host's, with any gaps between its elements */
	CW_BY_ROWS,    /* 2D or 3D DMA */
	CW_BY_PACKING, /* the processor copies between the host's elements and staging memory */
};

/* What the caller asked for. */
struct cw_order {
	struct cw_elements elements; /* in the order of the host's memory, if a side is there */
	enum cw_host_memory memory;
	int host; /* that side */
	bool compares, converts;
	enum cow_dtype dtype[2];
	double scale;
};

struct cw_plan {
	enum cw_route route;
	/* The device's side needs a kernel. The DMA then carries the host's type in the host's
	 * order. */
	bool kernel;
};

int cw_order_copy(struct cw_order *order, const char *verb, const struct cow_gpu_array *dst,
		  const struct cow_gpu_array *src, const int64_t *shape, int ndim, double scale);
int cw_order_compare(struct cw_order *order, const struct cow_gpu_array *a,
		     const struct cow_gpu_array *b, const int64_t *shape, int ndim);

static inline bool cw_order_goes_up(const struct cw_order *order)
{
	return order->compares || order->host == CW_FROM;
}

struct cw_plan cw_plan_choose(const struct cw_order *order);
void cw_plan_print(const struct cw_order *order, char *text, size_t size);

#endif
