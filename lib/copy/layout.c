/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From a caller's shape and strides to a layout. Every sum and product is checked for overflow
 * here, so the code behind needs no checks. Axes are then sorted by their steps in the destination,
 * and those that continue each other are merged.
 */
#include "copy/layout.h"

#include <inttypes.h>

#include "os/error.h"

static inline int count_elements(const char *verb, const int64_t *shape, int ndim, int64_t *out)
{
	bool overflow = false, empty = false;
	int64_t count = 1;

	if (ndim < 0 || ndim > COW_MAX_DIMS)
		return cw_fail(EINVAL, "%s: rank %d is outside 0 to %d", verb, ndim, COW_MAX_DIMS);
	if (ndim && !shape)
		return cw_fail(EINVAL, "%s: the shape is NULL", verb);
	for (int i = 0; i < ndim; i++) {
		if (shape[i] < 0)
			return cw_fail(EINVAL, "%s: axis %d has the negative extent %" PRId64, verb,
				       i, shape[i]);
		empty |= !shape[i];
		overflow |= __builtin_mul_overflow(count, shape[i], &count);
	}
	if (overflow && !empty)
		return cw_fail(EOVERFLOW, "%s: the number of elements does not fit 63 bits", verb);
	*out = count;
	return 0;
}

int cow_coalesce(int64_t *shape, int *ndim, int64_t *const *strides, int nstrides)
{
	int64_t count;
	int last = 0, err;

	if (!ndim || nstrides < 0 || (nstrides && *ndim && !strides))
		return cw_fail(EINVAL, "coalesce: NULL argument, or a negative number of strides");
	err = count_elements("coalesce", shape, *ndim, &count);
	if (err || !*ndim)
		return err;
	for (int k = 0; k < nstrides; k++)
		if (!strides[k])
			return cw_fail(EINVAL, "coalesce: strides %d are NULL", k);
	for (int i = 1; i < *ndim; i++) {
		int64_t product, end;
		bool merges = !__builtin_mul_overflow(shape[last], shape[i], &product);

		if (shape[i] == 1)
			continue;
		for (int k = 0; k < nstrides && shape[last] != 1; k++)
			merges &= !__builtin_mul_overflow(strides[k][i], shape[i], &end) &&
				  end == strides[k][last];
		last += !merges;
		shape[last] = merges ? product : shape[i];
		for (int k = 0; k < nstrides; k++)
			strides[k][last] = strides[k][i];
	}
	*ndim = last + 1;
	return 0;
}

/* Find the bytes that an operand spans. False if they are more than there can be. */
static inline bool measure(struct cw_layout *layout, int side, const struct cw_operand *operand,
			   const int64_t *shape, int ndim)
{
	int64_t elem = (int64_t)operand->elem, below = 0, above = elem, bytes;
	uintptr_t at = (uintptr_t)operand->data;
	bool overflow = elem < 0 || __builtin_mul_overflow(layout->count, elem, &bytes);

	for (int i = 0; i < ndim; i++) {
		overflow |= __builtin_mul_overflow(operand->strides[i], shape[i] - 1, &bytes);
		overflow |= __builtin_mul_overflow(bytes, elem, &bytes);
		if (bytes < 0)
			overflow |= __builtin_sub_overflow(below, bytes, &below);
		else
			overflow |= __builtin_add_overflow(above, bytes, &above);
	}
	layout->at[side] = (char *)operand->data;
	layout->elem[side] = elem;
	layout->low[side] = at - below;
	layout->high[side] = at + above;
	return !overflow && !__builtin_add_overflow(below, above, &bytes) &&
	       layout->low[side] <= at && layout->high[side] > at;
}

static inline void insert_axis(struct cw_layout *layout, struct cw_axis axis)
{
	int at = layout->ndim++;

	if (axis.step[CW_DST] < 0)
		cw_axis_turn(&axis, layout->at, &layout->first_index);
	/* An axis that the first operand repeats sorts last. */
	for (; at &&
	       (uint64_t)layout->axis[at - 1].step[CW_DST] - 1 > (uint64_t)axis.step[CW_DST] - 1;
	     at--)
		cw_axis_set(&layout->axis[at], &layout->axis[at - 1]);
	cw_axis_set(&layout->axis[at], &axis);
}

void cw_layout_merge(struct cw_layout *layout)
{
	struct cw_axis *last = layout->axis;

	for (int i = 1; i < layout->ndim; i++) {
		const struct cw_axis *axis = &layout->axis[i];

		if (cw_axis_continues(axis, last, CW_DST) &&
		    cw_axis_continues(axis, last, CW_SRC) &&
		    cw_axis_continues(axis, last, CW_INDEX))
			last->n *= axis->n;
		else if (++last != axis)
			cw_axis_set(last, axis);
	}
	layout->ndim = (int)(last - layout->axis) + 1;
}

int cw_layout_init(struct cw_layout *layout, const char *verb, const struct cw_operand operands[2],
		   const int64_t *shape, int ndim, bool writes)
{
	static const char *const names[2][2] = { { "first operand", "second operand" },
						 { "destination", "source" } };
	int err = count_elements(verb, shape, ndim, &layout->count);
	int64_t index = !writes;

	if (err || !layout->count)
		return err;
	for (int side = 0; side < 2; side++) {
		if (!operands[side].data || (ndim && !operands[side].strides))
			return cw_fail(EINVAL, "%s: the %s has NULL %s", verb, names[writes][side],
				       operands[side].data ? "strides" : "data");
		if (!measure(layout, side, &operands[side], shape, ndim))
			return cw_fail(EOVERFLOW, "%s: the %s spans more than the address space",
				       verb, names[writes][side]);
	}
	layout->ndim = 0;
	layout->first_index = 0;
	for (int i = ndim - 1; i >= 0; index *= shape[i--]) {
		struct cw_axis axis = { .n = shape[i], .step[CW_INDEX] = index };

		if (axis.n == 1)
			continue;
		for (int side = 0; side < 2; side++)
			axis.step[side] = operands[side].strides[i] * layout->elem[side];
		if (writes && !axis.step[CW_DST])
			return cw_fail(
				EINVAL,
				"%s: the destination aliases itself, with stride 0 on axis %d",
				verb, i);
		insert_axis(layout, axis);
	}
	if (writes && (uint64_t)(layout->count * layout->elem[CW_DST]) >
			      layout->high[CW_DST] - layout->low[CW_DST])
		return cw_fail(EINVAL,
			       "%s: the destination aliases itself: its strides are too small",
			       verb);
	if (!layout->ndim)
		insert_axis(layout, (struct cw_axis){ 1, { layout->elem[0], layout->elem[1] } });
	cw_layout_merge(layout);
	return 0;
}
