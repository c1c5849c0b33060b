/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * For cowshm diff: two versions of one buffer have most pages in common, and the library can list
 * the rest. Only those are compared, and the results are merged into the one that comparing
 * everything would give.
 */
#include "regions/changes.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "output/output.h"

static int add_range(size_t offset, size_t size, void *ranges)
{
	ranges_add(ranges, offset, offset + size);
	return 0;
}

/* Equal bytes are equal values, unless a NaN among them has to be found. */
static bool can_skip(const struct changes *changes, const struct cow_layout *x,
		     const struct cow_layout *y, unsigned flags)
{
	return (flags & COW_NAN_EQUAL || !strchr("fc", cow_dtype_kind(x->dtype))) &&
	       cow_region_of(changes->a) == cow_region_of(changes->b) &&
	       cow_size(changes->a) == cow_size(changes->b) && x->offset == y->offset &&
	       x->offset % cow_dtype_size(x->dtype) == 0 && cow_layout_is_contiguous(x) &&
	       cow_layout_is_contiguous(y);
}

/* Parts come in order, so of equals the one that is there already stays ahead. */
static void keep_if_among_worst(struct cow_comparison *whole, struct cow_mismatch pair)
{
	int at = whole->nworst;

	while (at && !isnan(whole->worst[at - 1].error) &&
	       !(whole->worst[at - 1].error >= pair.error))
		at--;
	if (at == COW_COMPARE_WORST)
		return;
	whole->nworst = MIN(whole->nworst + 1, COW_COMPARE_WORST);
	memmove(&whole->worst[at + 1], &whole->worst[at], (whole->nworst - 1 - at) * sizeof(pair));
	whole->worst[at] = pair;
}

int compare_versions(struct changes *changes, const struct cow_layout *x,
		     const struct cow_layout *y, double tolerance, unsigned flags,
		     struct cow_comparison *out)
{
	const char *a = cow_data(changes->a), *b = cow_data(changes->b);
	size_t item = cow_dtype_size(x->dtype), end = x->offset + cow_layout_count(x) * item;
	struct cow_comparison part;
	int error = 0;

	if (!can_skip(changes, x, y, flags))
		return cow_compare_strided(a + x->offset, x->strides, b + y->offset, y->strides,
					   x->shape, x->ndim, x->dtype, tolerance, flags, out);
	if (!changes->listed)
		error = cow_changed_ranges(changes->a, changes->b, add_range, &changes->ranges);
	changes->listed = true;
	*out = (struct cow_comparison){ cow_layout_count(x), 0, tolerance, x->dtype, x->ndim };
	memcpy(out->shape, x->shape, sizeof(out->shape));
	for (size_t i = ranges_seek(&changes->ranges, x->offset);
	     !error && i < changes->ranges.count && changes->ranges.at[i].start < end; i++) {
		size_t first = (MAX(changes->ranges.at[i].start, x->offset) - x->offset) / item;
		size_t last = (MIN(changes->ranges.at[i].end, end) - x->offset) / item;
		size_t at = x->offset + first * item;

		error = cow_compare(a + at, b + at, last - first, x->dtype, tolerance, flags,
				    &part);
		if (error)
			break;
		out->tolerance = part.tolerance;
		out->failures += part.failures;
		for (int j = 0; j < part.nworst; j++) {
			part.worst[j].index += first;
			keep_if_among_worst(out, part.worst[j]);
		}
	}
	return error;
}
