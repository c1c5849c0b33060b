/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Strided copies that are too small to pay for a plan. All of the data is in the cache, so the
 * order of access does not matter, and the axes are only arranged to make the inner loops long.
 */
#include <string.h>

#include "copy/plan.h"

/* Loops shorter than this cost more than their moves. */
#define SHORT_AXIS 8
#define MOST_LISTED 128

static inline void swap_axes(struct cw_axis *a, struct cw_axis *b)
{
	struct cw_axis held;

	cw_axis_set(&held, a);
	cw_axis_set(a, b);
	cw_axis_set(b, &held);
}

static inline void put_longest_first(struct cw_axis *axis, int ndim)
{
	int longest = 0;

	for (int i = 1; i < ndim; i++)
		longest = axis[i].n > axis[longest].n ? i : longest;
	if (longest)
		swap_axes(axis, &axis[longest]);
}

static inline __attribute__((always_inline)) void move_listed_as(char *dst, const char *src,
								 const struct cw_axis *axis,
								 const struct cw_place *places,
								 int64_t count, size_t unit)
{
	const int64_t n = axis->n, dst_step = axis->step[CW_DST], src_step = axis->step[CW_SRC];

	for (int64_t i = 0; i < count; i++) {
		char *to = dst + places[i].dst;
		const char *from = src + places[i].src;

#pragma GCC unroll 8
		for (int k = 0; k < SHORT_AXIS - 1; k++) {
			if (k >= 2 && k == n)
				break;
			memcpy(to + k * dst_step, from + k * src_step, unit);
		}
	}
}

/* List where the rows along the first axis start, which makes one loop of all the other axes. */
static void move_listed(char *dst, const char *src, const struct cw_axis *axis, int ndim,
			int64_t unit)
{
	struct cw_place places[MOST_LISTED];
	int64_t count = 1;

	places[0] = (struct cw_place){ 0, 0 };
	for (int k = 1; k < ndim; k++) {
		const int64_t end = count * axis[k].n, dst_step = axis[k].step[CW_DST],
			      src_step = axis[k].step[CW_SRC];

		for (const struct cw_place *from = places; count < end; from++)
			places[count++] =
				(struct cw_place){ from->dst + dst_step, from->src + src_step };
	}
	if (unit == 4)
		move_listed_as(dst, src, axis, places, count, 4);
	else if (unit == 8)
		move_listed_as(dst, src, axis, places, count, 8);
	else if (unit == 2)
		move_listed_as(dst, src, axis, places, count, 2);
	else
		move_listed_as(dst, src, axis, places, count, 1);
}

void cw_copy_few(const struct cw_kernels *kernels, struct cw_layout *layout)
{
	bool run = cw_starts_with_run(layout);
	struct cw_axis *axis = layout->axis + run;
	int64_t elements = run ? layout->axis[0].n : 1, unit = layout->elem[CW_DST] * elements;
	int ndim = layout->ndim - run;

	if (ndim == 1)
		axis[ndim++] = (struct cw_axis){ .n = 1 };
	put_longest_first(axis, ndim);
	if (ndim > 2 && axis->n < SHORT_AXIS && unit <= 8 && !(unit & (unit - 1)) &&
	    layout->count <= MOST_LISTED * elements * axis->n) {
		move_listed(layout->at[CW_DST], layout->at[CW_SRC], axis, ndim, unit);
		return;
	}
	put_longest_first(axis + 1, ndim - 1);
	kernels->move(layout->at[CW_DST], layout->at[CW_SRC], axis, ndim, unit, NULL);
}
