/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gpu/plan.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/error.h"

/*
 * Estimates, which `make bench-gpu` has the rows to correct. A copy engine pays for each row, so
 * narrow ones crawl. A call costs a few microseconds, in which the bus could carry 128 KiB. One
 * processor packs at under half the bus's rate, so it is quicker to send as many gaps as elements.
 */
#define ROW_MIN 512
#define CALL_MIN ((uint64_t)128 << 10)
#define SPAN_FACTOR 2

/* A kernel loads whole elements to compute with them. Those of the host arrive aligned. */
static int check_alignment(const struct cw_order *order, const char *verb)
{
	for (int side = 0; side < 2; side++) {
		bool complex = cow_dtype_kind(order->dtype[side]) == 'c';
		int64_t alignment = order->elements.elem[side] >> complex;

		if ((order->memory == CW_NO_HOST || side != order->host) &&
		    order->elements.at[side] % alignment)
			return cw_fail(EINVAL,
				       "%s: %s on the device must be aligned to %" PRId64 " bytes",
				       verb, cow_dtype_name(order->dtype[side]), alignment);
	}
	return 0;
}

static int take(struct cw_order *order, const char *verb, const struct cow_gpu_array arrays[2],
		const int64_t *shape, int ndim)
{
	static const enum cw_host_memory memories[] = { CW_NO_HOST, CW_PAGEABLE, CW_PAGE_LOCKED };
	int err = cw_elements_init(&order->elements, verb, arrays, shape, ndim, !order->compares);

	if (err)
		return err;
	order->host = arrays[CW_FROM].place == COW_ON_DEVICE ? CW_TO : CW_FROM;
	order->memory = memories[arrays[order->host].place];
	order->dtype[CW_TO] = arrays[CW_TO].dtype;
	order->dtype[CW_FROM] = arrays[CW_FROM].dtype;
	if (!order->elements.ndim)
		return 0;
	cw_elements_order(&order->elements, order->host);
	return order->converts || order->compares ? check_alignment(order, verb) : 0;
}

int cw_order_copy(struct cw_order *order, const char *verb, const struct cow_gpu_array *dst,
		  const struct cow_gpu_array *src, const int64_t *shape, int ndim, double scale)
{
	const int64_t none = 0;
	int err;

	if (!dst || !src)
		return cw_fail(EINVAL, "%s: an array is NULL", verb);
	/* The same pairs of types as on the host. */
	err = cow_convert_strided(NULL, &none, dst->dtype, NULL, &none, src->dtype, &none, 1,
				  scale);
	if (err)
		return err;
	*order = (struct cw_order){ .converts = dst->dtype != src->dtype || scale != 1,
				    .scale = scale };
	return take(order, verb, (struct cow_gpu_array[]){ *dst, *src }, shape, ndim);
}

int cw_order_compare(struct cw_order *order, const struct cow_gpu_array *a,
		     const struct cow_gpu_array *b, const int64_t *shape, int ndim)
{
	if (a->dtype != b->dtype)
		return cw_fail(EINVAL, "compare: one side is %s, the other %s",
			       cow_dtype_name(a->dtype), cow_dtype_name(b->dtype) ?: "of no dtype");
	*order = (struct cw_order){ .compares = true };
	return take(order, "compare", (struct cow_gpu_array[]){ *a, *b }, shape, ndim);
}

static bool rows_pay(const struct cw_elements *elements)
{
	int axes = cw_elements_dma_axes(elements, INT32_MAX);
	uint64_t row = elements->dim[0].n * elements->elem[0], call = row;

	for (int i = 1; i < axes; i++)
		call *= elements->dim[i].n;
	return axes && row >= ROW_MIN && (axes == elements->ndim || call >= CALL_MIN);
}

static bool sides_agree(const struct cw_elements *elements, const struct cw_elements *other,
			int side)
{
	for (int i = 0; i < elements->ndim; i++)
		if (elements->dim[i].step[side] != other->dim[i].step[side])
			return false;
	return true;
}

struct cw_plan cw_plan_choose(const struct cw_order *order)
{
	const struct cw_elements *elements = &order->elements;
	bool plain = !order->converts && !order->compares,
	     kernel = !plain || !cw_elements_is_run(elements);
	int host = order->host;
	struct cw_elements wire = *elements;

	if (order->memory == CW_NO_HOST)
		return (struct cw_plan){ CW_WITHIN_DEVICE, kernel };
	if (order->memory == CW_IN_PIECES || (order->memory == CW_PAGE_LOCKED && !kernel))
		return (struct cw_plan){ CW_BY_SPAN, kernel };
	if (order->memory == CW_PAGE_LOCKED && plain && rows_pay(elements))
		return (struct cw_plan){ CW_BY_ROWS, false };

	cw_elements_pack(&wire, !host, 0);
	kernel = !plain || !sides_agree(elements, &wire, !host);
	cw_elements_distinct(&wire, host);
	if (order->memory == CW_PAGEABLE)
		return (struct cw_plan){ CW_BY_PACKING, kernel };
	if (cw_elements_is_run(&wire))
		return (struct cw_plan){ CW_BY_SPAN, true };
	if (rows_pay(&wire))
		return (struct cw_plan){ CW_BY_ROWS, true };
	/* A download must not write the gaps. */
	if (cw_order_goes_up(order) &&
	    cw_elements_span(elements, host) / SPAN_FACTOR <= cw_elements_bytes(elements, host))
		return (struct cw_plan){ CW_BY_SPAN, true };
	return (struct cw_plan){ CW_BY_PACKING, kernel };
}

static void print_route(const struct cw_order *order, struct cw_plan plan, char *text, size_t size)
{
	struct cw_elements elements = order->elements;

	if (plan.route == CW_BY_ROWS) {
		if (plan.kernel) {
			cw_elements_pack(&elements, !order->host, 0);
			cw_elements_distinct(&elements, order->host);
		}
		snprintf(text, size, "%dD DMA of %" PRIu64 " rows of %" PRId64 " bytes",
			 cw_elements_dma_axes(&elements, INT32_MAX),
			 cw_elements_count(&elements) / elements.dim[0].n,
			 elements.dim[0].n * elements.elem[order->host]);
	} else if (plan.route == CW_BY_PACKING) {
		snprintf(text, size, "%" PRIu64 " bytes packed through staging",
			 cw_elements_bytes(&elements, order->host));
	} else {
		snprintf(text, size, "flat DMA of %" PRIu64 " bytes%s",
			 cw_elements_span(&elements, order->host),
			 order->memory == CW_IN_PIECES ? " in pieces, staged where not pinned" :
							 "");
	}
}

void cw_plan_print(const struct cw_order *order, char *text, size_t size)
{
	const char *way = order->memory == CW_NO_HOST ? "device to device" :
			  order->host == CW_FROM      ? "host to device" :
							"device to host";
	char route[96], kernel[96];
	struct cw_plan plan;

	if (!order->elements.ndim) {
		snprintf(text, size, "%s: nothing", way);
		return;
	}
	plan = cw_plan_choose(order);
	print_route(order, plan, route, sizeof(route));
	if (order->converts)
		snprintf(kernel, sizeof(kernel), "a kernel converts %s to %s",
			 cow_dtype_name(order->dtype[CW_FROM]),
			 cow_dtype_name(order->dtype[CW_TO]));
	else
		snprintf(kernel, sizeof(kernel), "a kernel rearranges");
	if (!plan.kernel || plan.route == CW_WITHIN_DEVICE)
		snprintf(text, size, "%s: %s", way, plan.kernel ? kernel : route);
	else
		snprintf(text, size, "%s: %s, then %s", way,
			 order->host == CW_FROM ? route : kernel,
			 order->host == CW_FROM ? kernel : route);
}

int cow_gpu_plan(const struct cow_gpu_array *dst, const struct cow_gpu_array *src,
		 const int64_t *shape, int ndim, double scale, char *text, size_t size)
{
	struct cw_order order;
	int err = text || !size ? cw_order_copy(&order, "plan", dst, src, shape, ndim, scale) :
				  cw_fail(EINVAL, "plan: nowhere to put it");

	if (!err)
		cw_plan_print(&order, text, size);
	return err;
}
