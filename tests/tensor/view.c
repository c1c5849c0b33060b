/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "tensor/fixture.h"

SUITE(view);

Test(view, slices_step_forwards_and_backwards)
{
	cow_buf *tensor = iota(SHAPE(3, 4)), **odd = slot(), **flipped = slot(), **column = slot();

	OK(cow_tensor_slice(tensor, -1, 1, 2, 2, odd));
	expect_elements(*odd, SHAPE(1, 3, 5, 7, 9, 11));
	OK(cow_tensor_slice(*odd, 0, 2, 3, -1, flipped));
	expect_elements(*flipped, SHAPE(9, 11, 5, 7, 1, 3));
	OK(cow_tensor_select(*flipped, 1, 1, column));
	expect_shape(*column, SHAPE(3));
	expect_elements(*column, SHAPE(11, 7, 3));
}

Test(view, positions_outside_the_axis_are_refused)
{
	cow_buf *tensor = iota(SHAPE(3, 4));

	OK(cow_tensor_slice(tensor, 0, 3, 0, 1, slot()));
	OK(cow_tensor_slice(tensor, 0, 2, 1, INT64_MAX, slot()));
	FAILS(cow_tensor_slice(tensor, 0, 1, 3, 1, slot()), ERANGE, "axis 0 of shape (3, 4)");
	FAILS(cow_tensor_slice(tensor, 0, 1, 3, -1, slot()), ERANGE, "outside");
	FAILS(cow_tensor_slice(tensor, 0, 1, 3, INT64_MAX, slot()), ERANGE, "outside");
	FAILS(cow_tensor_select(tensor, 1, 4, slot()), ERANGE, "outside");
	FAILS(cow_tensor_select(tensor, 1, -1, slot()), ERANGE, "outside");
	FAILS(cow_tensor_slice(tensor, 0, 0, 1, 0, slot()), EINVAL, "step is 0");
	FAILS(cow_tensor_slice(tensor, 2, 0, 1, 1, slot()), EINVAL, "no axis 2");
	FAILS(cow_tensor_permute(tensor, ((int[]){ 1, -1 }), slot()), EINVAL, "occurs twice");
}

Test(view, a_view_copies_nothing_and_writes_stay_on_their_side)
{
	cow_buf *tensor = iota(SHAPE(64, 16384)), **row = slot(), **other = slot();
	uint64_t before = t_stat(region, COW_STAT_USED);

	OK(cow_tensor_select(tensor, 0, 3, row));
	OK(cow_tensor_select(tensor, 0, 4, other));
	cr_assert_eq(cow_tensor_data(*row), (const int32_t *)cow_data(tensor) + 3 * 16384);
	*(int32_t *)t_mutable(*row) = -1;
	cr_assert_lt(t_stat(region, COW_STAT_USED) - before, 2 * 65536);
	cr_assert_eq(element(tensor, 3 * 16384), 3 * 16384);
	((int32_t *)t_mutable(tensor))[4 * 16384] = -2;
	cr_assert_eq(element(*other, 0), 4 * 16384);
}

Test(view, reshape_fills_in_one_extent)
{
	cow_buf *tensor = iota(SHAPE(2, 6)), **view = slot();

	OK(cow_tensor_reshape(tensor, SHAPE(3, -1, 2), view));
	expect_shape(*view, SHAPE(3, 2, 2));
	OK(cow_tensor_reshape(iota(SHAPE(1, 1)), NULL, 0, slot()));
	FAILS(cow_tensor_reshape(tensor, SHAPE(5, -1), slot()), EINVAL,
	      "do not make shape (5, -1)");
	FAILS(cow_tensor_reshape(tensor, SHAPE(-1, -1), slot()), EINVAL, "negative");
	FAILS(cow_tensor_reshape(iota(SHAPE(0)), SHAPE(0, -1), slot()), EINVAL, "anything");
}

static cow_buf *random_view(void)
{
	cow_buf *tensor = iota(SHAPE(1 + draw(6), 1 + draw(6), 1 + draw(6))), **cut = slot();
	int axis = draw(3), axes[] = { 0, 1, 2 }, swapped = draw(3);
	int64_t extent = layout_of(tensor).shape[axis], step = 1 + draw(2);
	cow_buf **view = slot();

	if (draw(2))
		OK(cow_tensor_slice(tensor, axis, 0, (extent + step - 1) / step, step, cut));
	else
		OK(cow_tensor_slice(tensor, axis, extent - 1, extent, -1, cut));
	axes[0] = swapped;
	axes[swapped] = 0;
	OK(cow_tensor_permute(*cut, axes, view));
	return *view;
}

/* The elements of these views are their own addresses, so strides can be read off them. */
static bool has_strides(const cow_buf *view, const int64_t *shape, int ndim, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int64_t address = element(view, 0);
		size_t unit = 1;

		for (int axis = ndim - 1; axis >= 0; unit *= shape[axis--]) {
			int64_t position = i / unit % shape[axis];

			if (position)
				address += position * (element(view, unit) - element(view, 0));
		}
		if (address != element(view, i))
			return false;
	}
	return true;
}

Test(view, reshape_keeps_the_order_and_fails_only_where_no_strides_exist)
{
	int refused = 0;

	for (int round = 0; round < 800; round++) {
		cow_buf *view = random_view(), **reshaped = slot();
		struct cow_layout layout = layout_of(view);
		int64_t count = cow_layout_count(&layout), left = count, shape[4] = { 0 };
		int ndim = 1 + (round & 3), error;

		for (int i = 0; i < ndim; i++) {
			shape[i] = i + 1 < ndim ? 1 + draw(left) : left;
			while (left % shape[i])
				shape[i]--;
			left /= shape[i];
		}
		error = cow_tensor_reshape(view, shape, ndim, reshaped);
		cr_assert_eq(error, has_strides(view, shape, ndim, count) ? 0 : -ENOTSUP);
		refused += error != 0;
		for (int64_t i = 0; !error && i < count; i++)
			EQUAL(element(*reshaped, i), element(view, i));
	}
	cr_assert(refused > 50 && refused < 750);
}
