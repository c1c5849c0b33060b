/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "tensor/fixture.h"

cow_region *region;

static cow_buf *kept[4096];
static size_t kept_count;

void open_region(void)
{
	region = t_region(0);
}

void close_region(void)
{
	while (kept_count)
		cow_release(kept[--kept_count]);
	t_region_done(region);
}

cow_buf **slot(void)
{
	CHECK(kept_count < sizeof(kept) / sizeof(void *));
	return &kept[kept_count++];
}

cow_buf *iota(const int64_t *shape, int ndim)
{
	cow_buf **tensor = slot();
	int32_t *data;

	OK(cow_tensor_alloc(region, COW_INT32, shape, ndim, 0, tensor));
	data = (int32_t *)t_mutable(*tensor);
	for (size_t i = 0; i < cow_size(*tensor) / sizeof(*data); i++)
		data[i] = i;
	return *tensor;
}

struct cow_layout layout_of(const cow_buf *tensor)
{
	struct cow_layout layout = { 0 };

	OK(cow_tensor_layout(tensor, &layout));
	return layout;
}

int32_t element(const cow_buf *tensor, size_t index)
{
	struct cow_layout layout = layout_of(tensor);
	const int32_t *at = cow_tensor_data(tensor);

	for (int i = layout.ndim - 1; i >= 0; i--) {
		at += (int64_t)(index % layout.shape[i]) * layout.strides[i];
		index /= layout.shape[i];
	}
	return *at;
}

void expect_shape(const cow_buf *tensor, const int64_t *shape, int ndim)
{
	struct cow_layout layout = layout_of(tensor);

	cr_assert_eq(layout.ndim, ndim);
	cr_assert_arr_eq(layout.shape, shape, ndim * sizeof(*shape));
}

void expect_elements(const cow_buf *tensor, const int64_t *values, size_t count)
{
	struct cow_layout layout = layout_of(tensor);

	cr_assert_eq(cow_layout_count(&layout), count);
	for (size_t i = 0; i < count; i++)
		cr_assert_eq(element(tensor, i), values[i], "element %zu is %d", i,
			     element(tensor, i));
}

int64_t draw(int64_t limit)
{
	static uint64_t seed;

	return t_random(&seed) % limit;
}
