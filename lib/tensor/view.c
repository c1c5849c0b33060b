/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Views: another description over the same bytes. */
#include <inttypes.h>
#include <string.h>

#include "os/error.h"
#include "tensor/tensor.h"

int cw_tensor_view(cow_buf *buf, const struct cow_layout *layout, bool ragged, cow_buf **out)
{
	const struct cw_description *description = cw_buf_description(buf);
	struct cow_layout moved = *layout;
	size_t first, size;
	cow_buf *view;
	int error = cow_layout_span(layout, &first, &size);

	/* Only the span: writing to one row of a large tensor then copies one row. */
	if (!error)
		error = cow_slice(buf, first, size, &view);
	if (error)
		return error;
	moved.offset -= first;
	error = cw_tensor_set(view, &moved, description->attached, ragged ? description->count : 0);
	return cw_hand_over(error, view, out);
}

static int narrow(const cow_buf *tensor, int *axis, int64_t start, int64_t count, int64_t step,
		  struct cow_layout *layout, bool *same_rows)
{
	int64_t extent, last;
	bool inside;
	int error = cow_tensor_layout(tensor, layout);

	if (!error)
		error = cw_resolve_axis(axis, layout->ndim);
	if (error)
		return error;
	if (count < 0 || !step)
		return cw_fail(EINVAL, "slice a tensor: %s",
			       step ? "the count is negative" : "the step is 0");
	extent = layout->shape[*axis];
	inside = start >= 0 && start <= extent;
	if (count)
		inside = inside && start < extent &&
			 !__builtin_mul_overflow(count - 1, step, &last) && last >= -start &&
			 last < extent - start;
	if (!inside)
		return cw_fail(ERANGE,
			       "slice a tensor: %" PRId64 " from %" PRId64 " in steps of %" PRId64
			       " is outside axis %d of shape %s",
			       count, start, step, *axis, cw_shape_text(layout).text);
	*same_rows = *axis || (count == extent && (step == 1 || count < 2));
	cw_layout_narrow(layout, *axis, start, count, step);
	return 0;
}

int cow_tensor_slice(cow_buf *tensor, int axis, int64_t start, int64_t count, int64_t step,
		     cow_buf **out)
{
	struct cow_layout layout;
	bool same_rows;
	int error = narrow(tensor, &axis, start, count, step, &layout, &same_rows);

	return error ? error : cw_tensor_view(tensor, &layout, same_rows, out);
}

int cow_tensor_select(cow_buf *tensor, int axis, int64_t index, cow_buf **out)
{
	struct cow_layout layout;
	bool same_rows;
	int error = narrow(tensor, &axis, index, 1, 1, &layout, &same_rows);

	if (error)
		return error;
	layout.ndim--;
	for (int i = axis; i < layout.ndim; i++) {
		layout.shape[i] = layout.shape[i + 1];
		layout.strides[i] = layout.strides[i + 1];
	}
	return cw_tensor_view(tensor, &layout, axis != 0, out);
}

int cow_tensor_permute(cow_buf *tensor, const int *axes, cow_buf **out)
{
	struct cow_layout from, to;
	bool same_rows = false;
	unsigned seen = 0;
	int error = cow_tensor_layout(tensor, &from);

	if (error)
		return error;
	if (from.ndim && !axes)
		return cw_null("permute a tensor: the list of axes");
	to = from;
	for (int i = 0; i < from.ndim; i++) {
		int axis = axes[i];

		if (cw_resolve_axis(&axis, from.ndim))
			return cw_fail(EINVAL, "permute a tensor: %s", cow_last_error());
		if (seen & 1U << axis)
			return cw_fail(EINVAL, "permute a tensor: axis %d occurs twice", axis);
		seen |= 1U << axis;
		same_rows |= !i && !axis;
		to.shape[i] = from.shape[axis];
		to.strides[i] = from.strides[axis];
	}
	return cw_tensor_view(tensor, &to, same_rows, out);
}

/* The dense layout of @shape with the elements of @from, after filling in an extent of -1. */
static int resolve_shape(const struct cow_layout *from, const int64_t *shape, int ndim,
			 struct cow_layout *to)
{
	size_t count = cow_layout_count(from);
	int64_t known[COW_MAX_DIMS] = { 0 };
	int open = -1, error;

	if (ndim && !shape)
		return cw_null("the shape");
	for (int i = 0; i < ndim && i < COW_MAX_DIMS; i++) {
		if (shape[i] == -1 && open < 0)
			open = i;
		known[i] = i == open ? 1 : shape[i];
	}
	error = cow_layout_init(to, from->dtype, known, ndim);
	if (!error && open >= 0) {
		size_t others = cow_layout_count(to);

		if (!others)
			return cw_fail(EINVAL, "beside an extent of 0, -1 could be anything");
		known[open] = count / others;
		error = cow_layout_init(to, from->dtype, known, ndim);
	}
	if (error || cow_layout_count(to) == count)
		return error;
	memcpy(to->shape, shape, ndim * sizeof(*shape));
	return cw_fail(EINVAL, "%zu elements do not make shape %s", count, cw_shape_text(to).text);
}

/*
 * Once coalesced, no two axes of @from can be walked with one stride. So each new axis must fall
 * inside one of them, and divide what is left of it.
 */
static bool restride(struct cow_layout from, struct cow_layout *to)
{
	int64_t *strides = from.strides, used = 1;
	int axis;

	if (cow_coalesce(from.shape, &from.ndim, &strides, 1))
		return false;
	axis = from.ndim - 1;
	for (int i = to->ndim - 1; i >= 0; i--) {
		if (to->shape[i] == 1)
			continue;
		if (used == from.shape[axis]) {
			axis--;
			used = 1;
		}
		if (from.shape[axis] / used % to->shape[i])
			return false;
		to->strides[i] = from.strides[axis] * used;
		used *= to->shape[i];
	}
	return true;
}

int cow_tensor_reshape(cow_buf *tensor, const int64_t *shape, int ndim, cow_buf **out)
{
	struct cow_layout from, to;
	int error = cow_tensor_layout(tensor, &from);

	if (!error)
		error = resolve_shape(&from, shape, ndim, &to);
	if (error)
		return cw_explain(error, "reshape a tensor");
	to.offset = from.offset;
	if (!cow_layout_is_contiguous(&from) && !restride(from, &to))
		return cw_fail(ENOTSUP, "reshape a tensor from %s to %s: its strides need a copy",
			       cw_shape_text(&from).text, cw_shape_text(&to).text);
	return cw_tensor_view(tensor, &to, ndim && to.shape[0] == from.shape[0], out);
}
