/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "tensor/fixture.h"

SUITE(describe);

static cow_buf *bytes(size_t size)
{
	cow_buf **buf = slot();

	OK(cow_alloc(region, size, COW_ZERO, buf));
	return *buf;
}

Test(describe, every_dtype_gets_dense_strides_and_its_size)
{
	for (enum cow_dtype dtype = COW_BOOL; dtype <= COW_COMPLEX128; dtype++) {
		cow_buf **tensor = slot();
		struct cow_layout layout;

		OK(cow_tensor_alloc(region, dtype, SHAPE(2, 3, 4), 0, tensor));
		layout = layout_of(*tensor);
		cr_assert_eq(layout.dtype, dtype);
		cr_assert_arr_eq(layout.strides, ((int64_t[]){ 12, 4, 1 }), 3 * sizeof(int64_t));
		cr_assert_eq(cow_size(*tensor), 24 * cow_dtype_size(dtype));
	}
}

Test(describe, rank_zero_has_one_element_and_a_zero_extent_none)
{
	cr_assert_eq(cow_size(iota(NULL, 0)), 4);
	cr_assert_eq(cow_size(iota(SHAPE(3, 0, 5))), 0);
}

Test(describe, bad_shapes_are_refused_with_the_cause)
{
	int64_t ones[COW_MAX_DIMS + 1] = { 0 };

	FAILS(cow_tensor_alloc(region, 0, SHAPE(1), 0, slot()), EINVAL, "no dtype");
	FAILS(cow_tensor_alloc(region, COW_INT8, SHAPE(2, -1), 0, slot()), EINVAL, "(2, -1)");
	FAILS(cow_tensor_alloc(region, COW_INT8, ones, 17, 0, slot()), EINVAL, "rank 17");
	FAILS(cow_tensor_alloc(region, COW_INT16, SHAPE(1L << 31, 1L << 31), 0, slot()), EOVERFLOW,
	      "2^63");
}

Test(describe, null_arguments_are_errors)
{
	cow_buf *tensor = iota(SHAPE(2));

	FAILS(cow_tensor_alloc(region, COW_INT8, NULL, 1, 0, slot()), EINVAL, "NULL");
	FAILS(cow_tensor_select(NULL, 0, 0, slot()), EINVAL, "NULL");
	FAILS(cow_tensor_select(tensor, 0, 0, NULL), EINVAL, "NULL");
	FAILS(cow_tensor_permute(tensor, NULL, slot()), EINVAL, "NULL");
	FAILS(cow_file_load(region, NULL, NULL, slot()), EINVAL, "NULL");
	FAILS(cow_file_save(NULL, "absent/file", NULL), EINVAL, "NULL");
}

Test(describe, elements_must_be_inside_the_buffer_to_the_byte)
{
	struct cow_layout layout = { COW_INT32, 2, 24, { 3, 3 }, { -3, 1 } };
	cow_buf *buf = bytes(36);

	OK(cow_tensor_describe(buf, &layout));
	layout.offset = 25;
	FAILS(cow_tensor_describe(buf, &layout), ERANGE, "needs 37 bytes");
	layout.offset = 23;
	FAILS(cow_tensor_describe(buf, &layout), ERANGE, "before the buffer's start");
	layout.strides[1] = INT64_MAX;
	FAILS(cow_tensor_describe(buf, &layout), EOVERFLOW, "strides");
	layout = (struct cow_layout){ COW_INT32, 0, SIZE_MAX };
	FAILS(cow_tensor_describe(buf, &layout), EOVERFLOW, "offset");
	cr_assert_eq(layout_of(buf).offset, 24);
}

Test(describe, a_zero_stride_repeats_one_element)
{
	cow_buf *tensor = iota(SHAPE(2));

	OK(cow_tensor_describe(tensor,
			       &(struct cow_layout){ COW_INT32, 2, 0, { 2, 3 }, { 1, 0 } }));
	expect_elements(tensor, SHAPE(0, 0, 0, 1, 1, 1));
}

Test(describe, describing_one_handle_leaves_its_clones_alone)
{
	cow_buf *tensor = iota(SHAPE(2, 3)), **clone = slot();

	OK(cow_clone(tensor, clone));
	OK(cow_tensor_describe(tensor, NULL));
	cr_assert_eq(cow_kind_of(tensor), COW_KIND_BYTES);
	cr_assert_null(cow_tensor_data(tensor));
	FAILS(cow_tensor_select(tensor, 0, 0, slot()), EPROTOTYPE, "plain bytes, not a tensor");
	expect_shape(*clone, SHAPE(2, 3));
}

Test(describe, the_description_travels_by_ticket_and_by_name)
{
	struct cow_summary summary;
	cow_buf **view = slot();
	cow_ticket ticket;
	pid_t child;

	OK(cow_tensor_permute(iota(SHAPE(2, 3)), (int[]){ 1, 0 }, view));
	OK(cow_export(*view, 0, &ticket));
	OK(cow_publish(*view, "t"));
	IN_CHILD (child) {
		EQUAL(element(t_import(region, &ticket), 1), 3);
		EQUAL(element(t_lookup(region, "t"), 1), 3);
	}
	t_join(child);
	OK(cow_peek(region, "t", &summary, NULL, NULL));
	cr_assert_eq(summary.kind, COW_KIND_TENSOR);
	cr_assert_eq(summary.layout.strides[1], 3);
	OK(cow_unpublish(region, "t"));
}

Test(describe, a_bundle_carries_its_items_lazily_and_with_their_descriptions)
{
	cow_buf *items[] = { iota(SHAPE(512, 512)), bytes(5), NULL };
	cow_buf **inner = slot(), **outer = slot(), **got = slot(), **item = slot(),
		**deep = slot();
	uint64_t before = t_stat(region, COW_STAT_USED);
	cow_ticket ticket;

	OK(cow_bundle_create(region, NULL, 0, items, 1, inner));
	items[2] = *inner;
	OK(cow_bundle_create(region, "tree", 4, items, 3, outer));
	OK(cow_export(*outer, 0, &ticket));
	cr_assert_lt(t_stat(region, COW_STAT_USED) - before, 4096);
	*(int32_t *)t_mutable(items[0]) = -1;

	OK(cow_import(region, &ticket, got));
	cr_assert_eq(cow_kind_of(*got), COW_KIND_BUNDLE);
	cr_assert_eq(cow_size(*got), 4);
	cr_assert_arr_eq(cow_data(*got), "tree", 4);
	cr_assert_eq(cow_bundle_count(*got), 3);
	OK(cow_bundle_get(*got, 2, item));
	OK(cow_bundle_get(*item, 0, deep));
	expect_shape(*deep, SHAPE(512, 512));
	cr_assert_eq(element(*deep, 0), 0);
	FAILS(cow_bundle_get(*got, 3, slot()), ERANGE, "no item 3");
	FAILS(cow_bundle_get(*deep, 0, slot()), EPROTOTYPE, "not a bundle");
}
