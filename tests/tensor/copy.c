/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "tensor/fixture.h"

SUITE(copy);

static cow_buf *transposed(const int64_t *shape, int ndim)
{
	cow_buf **view = slot();

	OK(cow_tensor_permute(iota(shape, ndim), (int[]){ 1, 0 }, view));
	return *view;
}

Test(copy, contiguous_copies_only_what_is_not)
{
	cow_buf *dense = iota(SHAPE(2, 3)), **same = slot(), **packed = slot();

	OK(cow_tensor_contiguous(dense, same));
	cr_assert_eq(cow_data(*same), cow_data(dense));
	OK(cow_tensor_contiguous(transposed(SHAPE(2, 3)), packed));
	cr_assert_arr_eq(cow_data(*packed), ((int32_t[]){ 0, 3, 1, 4, 2, 5 }), 24);
}

Test(copy, borrowed_memory_is_made_contiguous_by_copying)
{
	cow_buf **borrowed = slot(), **own = slot();
	int32_t values[] = { 7, 8 };

	OK(cow_wrap(region, values, sizeof(values), NULL, NULL, borrowed));
	OK(cow_tensor_describe(*borrowed, &(struct cow_layout){ COW_INT32, 1, 0, { 2 }, { 1 } }));
	OK(cow_tensor_contiguous(*borrowed, own));
	values[0] = 0;
	expect_elements(*own, SHAPE(7, 8));
}

Test(copy, copying_into_a_tensor_is_not_seen_by_its_clone)
{
	cow_buf *dst = iota(SHAPE(3, 2)), **clone = slot();

	OK(cow_clone(dst, clone));
	OK(cow_tensor_copy(dst, transposed(SHAPE(2, 3))));
	expect_elements(dst, SHAPE(0, 3, 1, 4, 2, 5));
	expect_elements(*clone, SHAPE(0, 1, 2, 3, 4, 5));
	FAILS(cow_tensor_copy(dst, iota(SHAPE(2, 3))), EINVAL,
	      "(3, 2) does not go with int32 (2, 3)");
}

Test(copy, convert_scales_and_refuses_other_pairs_of_types)
{
	cow_buf **pixels = slot(), **floats = slot(), **clone = slot();

	OK(cow_tensor_alloc(region, COW_UINT8, SHAPE(3), 0, pixels));
	memcpy(t_mutable(*pixels), (uint8_t[]){ 0, 1, 255 }, 3);
	OK(cow_tensor_convert(*pixels, COW_FLOAT32, 0.5, 0, floats));
	cr_assert_arr_eq(cow_data(*floats), ((float[]){ 0, 0.5F, 127.5F }), 12);
	FAILS(cow_tensor_convert(*floats, COW_INT8, 1, 0, slot()), ENOTSUP, "int8");
	OK(cow_clone(*pixels, clone));
	FAILS(cow_tensor_copy(*pixels, *floats), ENOTSUP, "uint8");
	cr_assert(cow_is_lazy(*pixels));
}

Test(copy, concat_joins_along_any_axis)
{
	cow_buf *parts[] = { iota(SHAPE(2, 1)), iota(SHAPE(2, 0)), transposed(SHAPE(2, 2)) };
	cow_buf **joined = slot();

	OK(cow_tensor_concat(parts, 3, -1, 0, joined));
	expect_shape(*joined, SHAPE(2, 3));
	expect_elements(*joined, SHAPE(0, 0, 2, 1, 1, 3));
	FAILS(cow_tensor_concat(parts, 3, 0, 0, slot()), EINVAL, "(2, 1) does not go with");
	FAILS(cow_tensor_concat(parts, 0, 0, 0, slot()), EINVAL, "none");
	parts[1] = iota(SHAPE(2));
	FAILS(cow_tensor_concat(parts, 2, 1, 0, slot()), EINVAL, "tensor 1");
}

Test(copy, stack_adds_an_axis_anywhere)
{
	cow_buf *parts[] = { iota(SHAPE(2, 2)), transposed(SHAPE(2, 2)) };
	cow_buf **first = slot(), **last = slot(), **scalars = slot();

	OK(cow_tensor_stack(parts, 2, 0, 0, first));
	expect_elements(*first, SHAPE(0, 1, 2, 3, 0, 2, 1, 3));
	OK(cow_tensor_stack(parts, 2, -1, 0, last));
	expect_elements(*last, SHAPE(0, 0, 1, 2, 2, 1, 3, 3));
	parts[0] = iota(NULL, 0);
	FAILS(cow_tensor_stack(parts, 2, 0, 0, slot()), EINVAL, "does not go with");
	OK(cow_tensor_stack(parts, 1, 0, 0, scalars));
	expect_shape(*scalars, SHAPE(1));
}

Test(copy, compare_pairs_elements_by_index_whatever_the_strides)
{
	cow_buf *view = transposed(SHAPE(2, 3)), **packed = slot(), **other = slot();
	struct cow_comparison result;

	OK(cow_tensor_contiguous(view, packed));
	((int32_t *)t_mutable(*packed))[4] = 100;
	OK(cow_tensor_compare(view, *packed, 0, 0, &result));
	cr_assert_eq(result.failures, 1);
	cr_assert_eq(result.worst[0].index, 4);
	cr_assert_eq(result.worst[0].b.i, 100);
	OK(cow_tensor_alloc(region, COW_FLOAT32, SHAPE(3, 2), 0, other));
	FAILS(cow_tensor_compare(view, *other, 0, 0, &result), EINVAL, "float32");
}
