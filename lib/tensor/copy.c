/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The copy engine applied to tensors: copy, convert, join and compare. */
#include <string.h>

#include "os/error.h"
#include "tensor/tensor.h"

static bool same_shape(const struct cow_layout *a, const struct cow_layout *b)
{
	return a->ndim == b->ndim && !memcmp(a->shape, b->shape, a->ndim * sizeof(*a->shape));
}

static int mismatch(const char *operation, const struct cow_layout *a, const struct cow_layout *b)
{
	return cw_fail(EINVAL, "%s tensors: %s %s does not go with %s %s", operation,
		       cow_dtype_name(a->dtype), cw_shape_text(a).text, cow_dtype_name(b->dtype),
		       cw_shape_text(b).text);
}

static int read_pair(const char *operation, const cow_buf *a, struct cow_layout *of_a,
		     const cow_buf *b, struct cow_layout *of_b)
{
	int error = cow_tensor_layout(a, of_a);

	if (!error)
		error = cow_tensor_layout(b, of_b);
	if (error)
		return cw_explain(error, "%s tensors", operation);
	return same_shape(of_a, of_b) ? 0 : mismatch(operation, of_a, of_b);
}

/* Ask the engine about the conversion alone, so that a refusal comes before any memory is taken. */
static int check_conversion(enum cow_dtype to, enum cow_dtype from, double scale)
{
	static const int64_t none = 0, one = 1;

	return cow_convert_strided(NULL, &one, to, NULL, &one, from, &none, 1, scale);
}

int cow_tensor_copy(cow_buf *dst, const cow_buf *src)
{
	struct cow_layout to, from;
	void *data;
	int error = read_pair("copy", dst, &to, src, &from);

	if (!error)
		error = check_conversion(to.dtype, from.dtype, 1);
	if (!error)
		error = cow_mutable_data(dst, &data);
	return error ? error : cw_layout_copy(data, &to, cow_data(src), &from, 1);
}

int cow_tensor_convert(const cow_buf *tensor, enum cow_dtype dtype, double scale, unsigned flags,
		       cow_buf **out)
{
	const struct cw_description *description = cw_buf_description(tensor);
	struct cow_layout to, from;
	cow_buf *buf = NULL;
	void *data;
	int error = cow_tensor_layout(tensor, &from);

	if (!error)
		error = cow_layout_init(&to, dtype, from.shape, from.ndim);
	if (!error)
		error = check_conversion(dtype, from.dtype, scale);
	if (!error)
		error = cow_alloc(cow_region_of(tensor), cw_layout_bytes(&to), flags, &buf);
	if (!error)
		error = cow_mutable_data(buf, &data);
	if (!error)
		error = cw_layout_copy(data, &to, cow_data(tensor), &from, scale);
	if (!error)
		error = cw_tensor_set(buf, &to, description->attached, description->count);
	return cw_hand_over(error, buf, out);
}

int cow_tensor_contiguous(cow_buf *tensor, cow_buf **out)
{
	struct cow_layout layout;
	int error = cow_tensor_layout(tensor, &layout);

	if (error)
		return error;
	if (cow_layout_is_contiguous(&layout)) {
		error = cow_clone(tensor, out);
		if (error != -ENOTSUP) /* borrowed memory can only be copied */
			return error;
	}
	return cow_tensor_convert(tensor, layout.dtype, 1, 0, out);
}

/* Stacking is concatenating, after each part has got a new axis of extent 1. */
struct join {
	const char *operation;
	bool new_axis;
	int axis;
	cow_buf *const *tensors;
	size_t count;
};

static int read_part(struct join *join, size_t index, struct cow_layout *part)
{
	int error = cow_tensor_layout(join->tensors[index], part);

	if (!error && part->ndim + join->new_axis > COW_MAX_DIMS)
		error = cw_fail(EINVAL, "a new axis would make the rank over %d", COW_MAX_DIMS);
	if (!error)
		error = cw_resolve_axis(&join->axis, part->ndim + join->new_axis);
	if (error)
		return cw_explain(error, "%s tensor %zu", join->operation, index);
	if (!join->new_axis)
		return 0;
	for (int i = part->ndim++; i > join->axis; i--) {
		part->shape[i] = part->shape[i - 1];
		part->strides[i] = part->strides[i - 1];
	}
	part->shape[join->axis] = 1;
	return 0;
}

static int plan_join(struct join *join, struct cow_layout *whole)
{
	struct cow_layout sum, part;
	int error;

	if (!join->count || !join->tensors)
		return cw_fail(EINVAL, "%s tensors: there are none", join->operation);
	error = read_part(join, 0, &sum);
	for (size_t i = 1; i < join->count && !error; i++) {
		int64_t *total = &sum.shape[join->axis];

		error = read_part(join, i, &part);
		if (error)
			break;
		if (__builtin_add_overflow(*total, part.shape[join->axis], total))
			return cw_fail(EOVERFLOW, "%s tensors: the extent is over 2^63 - 1",
				       join->operation);
		part.shape[join->axis] = *total;
		if (part.dtype == sum.dtype && same_shape(&part, &sum))
			continue;
		cow_tensor_layout(join->tensors[0], &sum);
		cow_tensor_layout(join->tensors[i], &part);
		return mismatch(join->operation, &sum, &part);
	}
	return error ? error : cow_layout_init(whole, sum.dtype, sum.shape, sum.ndim);
}

static int run_join(struct join *join, unsigned flags, cow_buf **out)
{
	struct cow_layout whole, part;
	cow_buf *buf = NULL;
	int64_t start = 0;
	void *data;
	int error = plan_join(join, &whole);

	if (!error)
		error = cow_tensor_alloc(cow_region_of(join->tensors[0]), whole.dtype, whole.shape,
					 whole.ndim, flags, &buf);
	if (!error && !join->new_axis && !join->axis)
		error = cw_ragged_join(buf, join->tensors, join->count);
	if (!error)
		error = cow_mutable_data(buf, &data);
	for (size_t i = 0; i < join->count && !error; i++) {
		struct cow_layout place = whole;

		error = read_part(join, i, &part);
		if (error)
			break;
		cw_layout_narrow(&place, join->axis, start, part.shape[join->axis], 1);
		start += part.shape[join->axis];
		error = cw_layout_copy(data, &place, cow_data(join->tensors[i]), &part, 1);
	}
	return cw_hand_over(error, buf, out);
}

int cow_tensor_concat(cow_buf *const *tensors, size_t count, int axis, unsigned flags,
		      cow_buf **out)
{
	return run_join(&(struct join){ "concatenate", false, axis, tensors, count }, flags, out);
}

int cow_tensor_stack(cow_buf *const *tensors, size_t count, int axis, unsigned flags, cow_buf **out)
{
	return run_join(&(struct join){ "stack", true, axis, tensors, count }, flags, out);
}

int cow_tensor_compare(const cow_buf *a, const cow_buf *b, double tolerance, unsigned flags,
		       struct cow_comparison *out)
{
	struct cow_layout x, y;
	int error = read_pair("compare", a, &x, b, &y);

	if (error)
		return error;
	if (x.dtype != y.dtype)
		return mismatch("compare", &x, &y);
	return cow_compare_strided((const char *)cow_data(a) + x.offset, x.strides,
				   (const char *)cow_data(b) + y.offset, y.strides, x.shape, x.ndim,
				   x.dtype, tolerance, flags, out);
}
