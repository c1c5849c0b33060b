/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Layouts: their arithmetic, their bounds and their stored form. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "os/error.h"
#include "os/util.h"
#include "tensor/tensor.h"

struct cw_shape_text cw_shape_text(const struct cow_layout *layout)
{
	struct cw_shape_text out = { "(" };
	size_t at = 1;

	for (int i = 0; i < layout->ndim; i++)
		at += snprintf(out.text + at, sizeof(out.text) - at, "%s%" PRId64, i ? ", " : "",
			       layout->shape[i]);
	snprintf(out.text + at, sizeof(out.text) - at, "%s", layout->ndim == 1 ? ",)" : ")");
	return out;
}

static int check_rank(int ndim)
{
	if (ndim < 0 || ndim > COW_MAX_DIMS)
		return cw_fail(EINVAL, "rank %d is outside 0 to %d", ndim, COW_MAX_DIMS);
	return 0;
}

/* An extent of 0 counts as 1 here, so that the dense strides of an empty tensor fit too. */
static int check_shape(const struct cow_layout *layout)
{
	int64_t bytes = cow_dtype_size(layout->dtype);

	if (!bytes)
		return cw_fail(EINVAL, "%d is no dtype", (int)layout->dtype);
	if (check_rank(layout->ndim))
		return -EINVAL;
	for (int i = 0; i < layout->ndim; i++) {
		if (layout->shape[i] < 0)
			return cw_fail(EINVAL, "shape %s has a negative extent",
				       cw_shape_text(layout).text);
		if (__builtin_mul_overflow(bytes, MAX(layout->shape[i], 1), &bytes))
			return cw_fail(EOVERFLOW, "shape %s of %s is over 2^63 - 1 bytes",
				       cw_shape_text(layout).text, cow_dtype_name(layout->dtype));
	}
	return 0;
}

int cow_layout_init(struct cow_layout *layout, enum cow_dtype dtype, const int64_t *shape, int ndim)
{
	struct cow_layout dense = { .dtype = dtype, .ndim = ndim };
	int64_t stride = 1;
	int error = check_rank(ndim);

	if (error)
		return error;
	if (!layout || (ndim && !shape))
		return cw_null("the layout or the shape");
	for (int i = 0; i < ndim; i++)
		dense.shape[i] = shape[i];
	error = check_shape(&dense);
	if (error)
		return error;
	for (int i = ndim - 1; i >= 0; i--) {
		dense.strides[i] = stride;
		stride *= MAX(dense.shape[i], 1);
	}
	*layout = dense;
	return 0;
}

size_t cow_layout_count(const struct cow_layout *layout)
{
	size_t count = 1;

	for (int i = 0; i < layout->ndim; i++)
		count *= layout->shape[i];
	return count;
}

size_t cw_layout_bytes(const struct cow_layout *layout)
{
	return cow_layout_count(layout) * cow_dtype_size(layout->dtype);
}

bool cow_layout_is_contiguous(const struct cow_layout *layout)
{
	int64_t stride = 1;

	for (int i = layout->ndim - 1; i >= 0; i--) {
		if (layout->shape[i] != 1 && layout->strides[i] != stride)
			return !cow_layout_count(layout);
		stride *= layout->shape[i];
	}
	return true;
}

int cow_layout_span(const struct cow_layout *layout, size_t *first, size_t *size)
{
	int64_t item = cow_dtype_size(layout->dtype), low = layout->offset, high = low;
	int error = check_shape(layout);
	bool overflow = low < 0;

	if (error)
		return error;
	if (cow_layout_count(layout)) {
		overflow |= __builtin_add_overflow(high, item, &high);
		for (int i = 0; i < layout->ndim; i++) {
			int64_t *end = layout->strides[i] < 0 ? &low : &high, reach;

			overflow |= __builtin_mul_overflow((layout->shape[i] - 1) * item,
							   layout->strides[i], &reach);
			overflow |= __builtin_add_overflow(*end, reach, end);
		}
	}
	if (overflow)
		return cw_fail(EOVERFLOW,
			       "offset and strides of shape %s reach past 2^63 - 1 bytes",
			       cw_shape_text(layout).text);
	if (low < 0)
		return cw_fail(ERANGE,
			       "shape %s reaches byte %" PRId64 ", before the buffer's start",
			       cw_shape_text(layout).text, low);
	*first = low;
	*size = high - low;
	return 0;
}

int cw_layout_check(const struct cow_layout *layout, size_t buffer_size)
{
	size_t first, size;
	int error = cow_layout_span(layout, &first, &size);

	if (!error && first + size > buffer_size)
		return cw_fail(ERANGE, "shape %s of %s needs %zu bytes, and the buffer has %zu",
			       cw_shape_text(layout).text, cow_dtype_name(layout->dtype),
			       first + size, buffer_size);
	return error;
}

int cw_resolve_axis(int *axis, int ndim)
{
	if (*axis < -ndim || *axis >= ndim)
		return cw_fail(EINVAL, "there is no axis %d in rank %d", *axis, ndim);
	if (*axis < 0)
		*axis += ndim;
	return 0;
}

void cw_layout_narrow(struct cow_layout *layout, int axis, int64_t start, int64_t count,
		      int64_t step)
{
	layout->shape[axis] = count;
	/* Strides that no element uses were never checked, so they are kept out of arithmetic. */
	if (!cow_layout_count(layout))
		return;
	layout->offset += start * layout->strides[axis] * (int64_t)cow_dtype_size(layout->dtype);
	if (count > 1)
		layout->strides[axis] *= step;
}

size_t cw_stored_layout_size(int ndim)
{
	return sizeof(struct cw_stored_layout) + 2 * sizeof(int64_t) * ndim;
}

void cw_layout_store(char *to, const struct cow_layout *layout)
{
	struct cw_stored_layout stored = { layout->dtype, layout->ndim, layout->offset };
	size_t axes = layout->ndim * sizeof(int64_t);

	to = mempcpy(to, &stored, sizeof(stored));
	to = mempcpy(to, layout->shape, axes);
	memcpy(to, layout->strides, axes);
}

int cw_layout_load(const struct cw_parsed *from, size_t at, struct cow_layout *out)
{
	struct cw_stored_layout stored = { .ndim = UINT32_MAX };
	struct cow_layout layout;
	size_t axes;

	if (at + sizeof(stored) <= from->size)
		memcpy(&stored, from->bytes + at, sizeof(stored));
	if (stored.ndim > COW_MAX_DIMS || at + cw_stored_layout_size(stored.ndim) > from->size)
		return cw_fail(EUCLEAN, "damaged description: a layout is cut short");
	layout = (struct cow_layout){ stored.dtype, stored.ndim, stored.offset };
	axes = stored.ndim * sizeof(int64_t);
	memcpy(layout.shape, from->bytes + at + sizeof(stored), axes);
	memcpy(layout.strides, from->bytes + at + sizeof(stored) + axes, axes);
	if (cw_layout_check(&layout, from->buffer_size))
		return cw_fail(EUCLEAN, "damaged description: %s", cow_last_error());
	*out = layout;
	return 0;
}

int cw_layout_copy(void *dst, const struct cow_layout *to, const void *src,
		   const struct cow_layout *from, double scale)
{
	return cow_convert_strided((char *)dst + to->offset, to->strides, to->dtype,
				   (const char *)src + from->offset, from->strides, from->dtype,
				   from->shape, from->ndim, scale);
}
