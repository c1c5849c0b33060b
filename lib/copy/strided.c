/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The public calls that copy and convert. They check the layout, go through a temporary if source
 * and destination overlap, and pick the path: flat.c for one run of bytes, few.c for a small copy,
 * and a plan for all else.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "copy/plan.h"
#include "copy/pool.h"
#include "os/error.h"
#include "os/memory.h"

static void copy_apart(struct cw_layout *layout, const struct cw_conversion *conversion)
{
	const struct cw_tuning *tuning = cw_tuning();
	int64_t bytes = cw_layout_bytes(layout),
		run = cw_starts_with_run(layout) ? layout->axis[0].n : 1;

	if (!conversion && run == layout->count)
		cw_copy(layout->at[CW_DST], layout->at[CW_SRC], bytes);
	else if (!conversion && bytes < tuning->lookahead_from &&
		 layout->count < tuning->plan_from * run)
		cw_copy_few(tuning->kernels, layout);
	else
		cw_run(layout, &(struct cw_action){ .conversion = conversion },
		       cw_pool_threads(bytes));
}

static int copy_through_temporary(struct cw_layout *layout, const struct cw_conversion *conversion)
{
	struct cw_layout gather = *layout;
	int64_t step = layout->elem[CW_SRC];
	char *temporary = cw_os_calloc(layout->count, step);

	if (!temporary)
		return cw_fail(ENOMEM, "copy between overlapping operands: %s", cow_last_error());
	gather.elem[CW_DST] = step;
	gather.at[CW_DST] = layout->at[CW_SRC] = temporary;
	for (int i = 0; i < layout->ndim; step *= layout->axis[i++].n)
		gather.axis[i].step[CW_DST] = layout->axis[i].step[CW_SRC] = step;
	cw_layout_merge(&gather);
	cw_layout_merge(layout);
	copy_apart(&gather, NULL);
	copy_apart(layout, conversion);
	free(temporary);
	return 0;
}

static bool is_apart(const struct cw_layout *layout)
{
	return layout->high[CW_DST] <= layout->low[CW_SRC] ||
	       layout->high[CW_SRC] <= layout->low[CW_DST];
}

static int copy(const struct cw_operand operands[2], const int64_t *shape, int ndim,
		const struct cw_conversion *conversion)
{
	struct cw_layout layout;
	int err = cw_layout_init(&layout, conversion ? "convert" : "copy", operands, shape, ndim,
				 true);

	if (err || !layout.count)
		return err;
	if (is_apart(&layout))
		copy_apart(&layout, conversion);
	else if (!conversion && layout.ndim == 1 && cw_starts_with_run(&layout))
		memmove(layout.at[CW_DST], layout.at[CW_SRC], cw_layout_bytes(&layout));
	else
		return copy_through_temporary(&layout, conversion);
	return 0;
}

int cow_copy_strided(void *dst, const int64_t *dst_strides, const void *src,
		     const int64_t *src_strides, const int64_t *shape, int ndim, size_t elem_size)
{
	const struct cw_operand operands[] = { { dst, dst_strides, elem_size },
					       { src, src_strides, elem_size } };

	if (!elem_size)
		return cw_fail(EINVAL, "copy: the element size is 0");
	return copy(operands, shape, ndim, NULL);
}

int cow_copy_part(void *dst, const void *src, size_t size, size_t total)
{
	const int64_t stride = 1, extent = MIN(size, INT64_MAX);
	const struct cw_operand operands[] = { { dst, &stride, 1 }, { src, &stride, 1 } };
	struct cw_layout layout;
	int err = cw_layout_init(&layout, "copy", operands, &extent, 1, true);

	if (err || !size)
		return err;
	if (size > INT64_MAX)
		return cw_fail(EOVERFLOW, "copy: %zu bytes do not fit 63 bits", size);
	if (!is_apart(&layout))
		memmove(dst, src, size);
	else if (total >= (size_t)cw_tuning()->stream_from)
		cw_copy_cold(dst, src, size);
	else
		cw_copy(dst, src, size);
	return 0;
}

static bool is_wide_float(enum cow_dtype dtype)
{
	return dtype >= COW_FLOAT16 && dtype <= COW_FLOAT64;
}

int cow_convert_strided(void *dst, const int64_t *dst_strides, enum cow_dtype dst_dtype,
			const void *src, const int64_t *src_strides, enum cow_dtype src_dtype,
			const int64_t *shape, int ndim, double scale)
{
	const struct cw_operand operands[] = { { dst, dst_strides, cow_dtype_size(dst_dtype) },
					       { src, src_strides, cow_dtype_size(src_dtype) } };

	if (!operands[CW_DST].elem || !operands[CW_SRC].elem)
		return cw_fail(EINVAL, "convert: %d is no dtype",
			       operands[CW_DST].elem ? src_dtype : dst_dtype);
	if (dst_dtype == src_dtype && scale == 1)
		return copy(operands, shape, ndim, NULL);
	if (!is_wide_float(dst_dtype) || !(is_wide_float(src_dtype) || src_dtype == COW_UINT8))
		return cw_fail(
			ENOTSUP,
			"convert %s to %s%s: only float16, bfloat16, float32 and float64 can be "
			"made, from each other and from uint8",
			cow_dtype_name(src_dtype), cow_dtype_name(dst_dtype),
			scale == 1 ? "" : " with a scale");
	return copy(operands, shape, ndim, &(struct cw_conversion){ dst_dtype, src_dtype, scale });
}
