/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gpu/elements.h"

#include "copy/layout.h"
#include "os/error.h"

/* If this overflows, cw_layout_init() refuses the shape before it reads a stride. */
static void dense_strides(int64_t *strides, const int64_t *shape, int ndim)
{
	uint64_t stride = 1;

	for (int i = ndim; shape && ndim <= COW_MAX_DIMS && i > 0; stride *= shape[i])
		strides[--i] = (int64_t)stride;
}

int cw_elements_init(struct cw_elements *elements, const char *verb,
		     const struct cow_gpu_array arrays[2], const int64_t *shape, int ndim,
		     bool writes)
{
	int64_t dense[COW_MAX_DIMS] = { 0 };
	struct cw_operand operands[2];
	struct cw_layout checked;
	int err;

	dense_strides(dense, shape, ndim);
	*elements = (struct cw_elements){ 0 };
	for (int side = 0; side < 2; side++) {
		const struct cow_gpu_array *array = &arrays[side];

		if ((unsigned)array->place > COW_ON_PINNED_HOST)
			return cw_fail(EINVAL, "%s: %d is no place", verb, array->place);
		operands[side] = (struct cw_operand){ array->data, array->strides ?: dense,
						      cow_dtype_size(array->dtype) };
		elements->at[side] = (uintptr_t)array->data;
		elements->elem[side] = (int64_t)operands[side].elem;
	}
	if (arrays[0].place != COW_ON_DEVICE && arrays[1].place != COW_ON_DEVICE)
		return cw_fail(EINVAL, "%s: neither side is on the device", verb);
	err = cw_layout_init(&checked, verb, operands, shape, ndim, writes);
	if (err || !checked.count)
		return err;
	for (int i = ndim - 1; i >= 0; i--)
		if (shape[i] > 1)
			elements->dim[elements->ndim++] =
				(struct cw_dim){ shape[i],
						 { operands[0].strides[i] * elements->elem[0],
						   operands[1].strides[i] * elements->elem[1],
						   writes ? 0 : dense[i] } };
	cw_elements_order(elements, CW_TO);
	return 0;
}

struct cw_elements cw_elements_of_bytes(uint64_t to, uint64_t from, size_t size)
{
	return (struct cw_elements){ 1, { to, from }, { 1, 1 }, { { (int64_t)size, { 1, 1 } } } };
}

static bool merges(const struct cw_dim *inner, const struct cw_dim *outer)
{
	for (int side = 0; side < CW_SIDES; side++)
		if ((__int128)inner->step[side] * inner->n != outer->step[side])
			return false;
	return true;
}

void cw_elements_order(struct cw_elements *elements, int side)
{
	struct cw_dim *dim = elements->dim;
	int sorted = 0;

	for (int i = 0; i < elements->ndim; i++) {
		struct cw_dim next = dim[i];
		bool turn = next.step[side] < 0;
		int at;

		if (next.n == 1)
			continue;
		for (int each = 0; turn && each < CW_SIDES; each++) {
			elements->at[each] += next.step[each] * (next.n - 1);
			next.step[each] *= -1;
		}
		for (at = sorted++;
		     at && next.step[side] &&
		     (!dim[at - 1].step[side] || dim[at - 1].step[side] > next.step[side]);
		     at--)
			dim[at] = dim[at - 1];
		dim[at] = next;
	}
	if (!sorted)
		dim[0] = (struct cw_dim){ 1, { elements->elem[0], elements->elem[1] } };
	elements->ndim = 1;
	for (int i = 1; i < sorted; i++) {
		if (merges(&dim[elements->ndim - 1], &dim[i]))
			dim[elements->ndim - 1].n *= dim[i].n;
		else
			dim[elements->ndim++] = dim[i];
	}
}

struct cw_elements cw_elements_halve(struct cw_elements *elements)
{
	struct cw_elements rest = *elements;
	int outer = elements->ndim - 1;

	elements->dim[outer].n /= 2;
	rest.dim[outer].n -= elements->dim[outer].n;
	for (int side = 0; side < CW_SIDES; side++)
		rest.at[side] += elements->dim[outer].n * elements->dim[outer].step[side];
	elements->ndim -= outer && elements->dim[outer].n == 1;
	rest.ndim -= outer && rest.dim[outer].n == 1;
	return rest;
}

void cw_elements_pack(struct cw_elements *elements, int side, uint64_t at)
{
	int64_t step = elements->elem[!side];

	elements->at[side] = at;
	elements->elem[side] = step;
	for (struct cw_dim *dim = elements->dim; dim < elements->dim + elements->ndim; dim++) {
		dim->step[side] = dim->step[!side] ? step : 0;
		step *= dim->step[side] ? dim->n : 1;
	}
}

void cw_elements_distinct(struct cw_elements *elements, int side)
{
	for (struct cw_dim *dim = elements->dim; dim < elements->dim + elements->ndim; dim++) {
		dim->n = dim->step[side] ? dim->n : 1;
		dim->step[CW_POSITION] = 0;
	}
	cw_elements_order(elements, side);
}

uint64_t cw_elements_count(const struct cw_elements *elements)
{
	uint64_t count = !!elements->ndim;

	for (int i = 0; i < elements->ndim; i++)
		count *= elements->dim[i].n;
	return count;
}

uint64_t cw_elements_bytes(const struct cw_elements *elements, int side)
{
	uint64_t bytes = elements->ndim ? elements->elem[side] : 0;

	for (int i = 0; i < elements->ndim; i++)
		bytes *= elements->dim[i].step[side] ? elements->dim[i].n : 1;
	return bytes;
}

uint64_t cw_elements_lowest(const struct cw_elements *elements, int side)
{
	uint64_t lowest = elements->at[side];

	for (int i = 0; i < elements->ndim; i++)
		lowest += MIN(elements->dim[i].step[side], 0) * (elements->dim[i].n - 1);
	return lowest;
}

uint64_t cw_elements_span(const struct cw_elements *elements, int side)
{
	uint64_t span = elements->elem[side];

	for (int i = 0; i < elements->ndim; i++)
		span += __builtin_llabs(elements->dim[i].step[side]) * (elements->dim[i].n - 1);
	return span;
}

int cw_elements_dma_axes(const struct cw_elements *elements, int64_t max_pitch)
{
	const struct cw_dim *dim = elements->dim;
	int axes = MIN(elements->ndim, 3);

	for (int side = 0; side < 2; side++) {
		int64_t pitch = dim[1].step[side], slice = dim[2].step[side];

		if (dim[0].step[side] != elements->elem[side])
			return 0;
		if (axes > 1 && (pitch < dim[0].n * elements->elem[side] || pitch > max_pitch))
			axes = 1;
		if (axes > 2 && (slice % pitch || slice / pitch < dim[1].n || slice > max_pitch))
			axes = 2;
	}
	return axes;
}
