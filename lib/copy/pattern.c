/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Working out byte shuffles for a rearrangement that repeats along an axis, such as RGB to BGR.
 *
 * An item is the output for one step along that axis, such as a pixel. A period is enough items to
 * fill whole vectors. For each vector of a period, this finds the windows of the source that hold
 * its bytes, and a lookup table for each window. If that takes too many windows, the plan uses
 * another method.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/plan.h"

#define MOST_ITEM 512
#define MOST_PERIOD 1024
/* Windows also read the gaps between items. These are shorter than a page, so they are mapped. */
#define MOST_STEP 1024

struct item {
	int64_t offset[MOST_ITEM]; /* of its bytes in the source, in the destination's order */
	int64_t low, high;
	bool compact; /* so all bytes from the lowest item to the highest can be read */
};

static void list_item(struct item *item, const struct cw_axis *axis, int ndim, int64_t unit)
{
	int64_t count = unit;

	*item = (struct item){ .high = unit };
	for (int64_t i = 0; i < unit; i++)
		item->offset[i] = i;
	for (int k = 0; k < ndim; count *= axis[k++].n) {
		int64_t step = axis[k].step[CW_SRC];

		for (int64_t i = count; i < count * axis[k].n; i++)
			item->offset[i] = item->offset[i - count] + step;
		*(step < 0 ? &item->low : &item->high) += step * (axis[k].n - 1);
	}
	item->compact = item->high - item->low <= MOST_STEP;
}

/* Whole vectors if a few items make them, and enough items to span a window. */
static int64_t choose_period(const struct cw_kernels *kernels, int64_t item, int64_t step,
			     int64_t unit)
{
	int64_t period = kernels->vector / MIN(item & -item, kernels->vector);

	if (period * item > 8 * CW_LINE)
		period = (int64_t)cw_div_up(4 * CW_LINE, item);
	while ((period - 1) * step + unit < kernels->window)
		period *= 2;
	return period;
}

/*
 * Add the terms for the vector at @start of the period's output, after the @used there are. Gives
 * how many, or more than @most.
 */
static int add_terms(struct cw_plan *plan, const struct item *item, int64_t start, int used,
		     int most)
{
	struct cw_pattern *pattern = &plan->pattern;
	const int vector = plan->kernels->vector, window = plan->kernels->window;
	const int64_t reach = MAX((pattern->period - 1) * pattern->src_step, 0);
	int64_t from[CW_LINE], limit[CW_LINE], unit = plan->unit[CW_SRC];
	int64_t byte = start % pattern->item, in_unit = start % unit;
	int64_t base = start / pattern->item * pattern->src_step;

	for (int i = 0; i < vector; i++) {
		from[i] = base + item->offset[byte];
		/* The source is known to go on at least as far as this unit of the highest item. */
		limit[i] =
			reach + (item->compact ? item->high : item->offset[byte] - in_unit + unit);
		in_unit = in_unit + 1 < unit ? in_unit + 1 : 0;
		if (++byte == pattern->item) {
			byte = 0;
			base += pattern->src_step;
		}
	}
	for (int terms = 0;; terms++) {
		uint8_t *lookup = &pattern->lookup[(used + terms) * vector];
		int64_t low = INT64_MAX, end = 0;

		for (int i = 0; i < vector; i++) {
			if (from[i] < low) {
				low = from[i];
				end = limit[i];
			}
		}
		if (low == INT64_MAX || terms == most)
			return terms + (low != INT64_MAX);
		low = MIN(low, end - window);
		pattern->window[used + terms] = low;
		for (int i = 0; i < vector; i++) {
			bool inside = from[i] < low + window;

			lookup[i] = inside ? (uint8_t)(from[i] - low) : 0x80;
			from[i] = inside ? INT64_MAX : from[i];
		}
	}
}

/* Note which ranges to prefetch for an item: the whole of it if it is compact, else each unit. */
static void find_parts(struct cw_plan *plan, const struct item *item)
{
	if (item->compact) {
		plan->part_offset[0] = item->low;
		plan->part_bytes = item->high - item->low;
		return;
	}
	plan->parts = 0;
	for (int64_t i = 0; i < plan->pattern.item && plan->parts < CW_ITEM_PARTS;
	     i += plan->unit[CW_SRC]) {
		bool known = false;

		for (int k = 0; k < plan->parts; k++)
			known |= labs(item->offset[i] - plan->part_offset[k]) < CW_LINE;
		if (!known)
			plan->part_offset[plan->parts++] = item->offset[i];
	}
}

/* With more terms for a vector, tiles or single moves are faster. Tiles gain from byte masks. */
static int most_terms(const struct cw_kernels *kernels, int64_t unit, int along)
{
	int64_t most = kernels->window < CW_LINE ? 19 - 3 * unit : 8 - unit;

	/* A small matrix would fill its tile badly. */
	most = along > 1 && unit < 8 ? 16 : most;

	return (int)MIN(kernels->vector / unit, MAX(most, 4));
}

bool cw_plan_pattern(struct cw_plan *plan, const struct cw_axis *axis, int along)
{
	struct cw_pattern *pattern = &plan->pattern;
	const int vector = plan->kernels->vector;
	const int room = CW_PATTERN_BYTES / MAX(vector, 32);
	int64_t unit = plan->unit[CW_SRC], step = labs(axis[along].step[CW_SRC]);
	int64_t units = axis[along].step[CW_DST] / plan->unit[CW_DST], item = units * unit;
	int most = most_terms(plan->kernels, unit, along), used = 0;
	struct item source;
	int64_t bytes;

	if (item > MOST_ITEM || !step || step > MOST_STEP || most < 2)
		return false;
	pattern->item = item;
	pattern->src_step = axis[along].step[CW_SRC];
	pattern->period = choose_period(plan->kernels, item, step, unit);
	bytes = pattern->period * item;
	if (bytes > MOST_PERIOD || axis[along].n < pattern->period ||
	    axis[along].n * item < 2 * CW_LINE)
		return false;
	list_item(&source, axis, along, unit);
	pattern->vectors = (int)cw_div_up(bytes, vector);
	for (int i = 0; i < pattern->vectors; i++) {
		int start = (int)MIN(i * vector, bytes - vector), allowed = MIN(most, room - used);
		int terms = add_terms(plan, &source, start, used, allowed);

		if (terms > allowed)
			return false;
		pattern->vector[i].offset = start;
		pattern->vector[i].terms = terms;
		used += terms;
	}
	find_parts(plan, &source);
	plan->unit[CW_SRC] = item;
	plan->unit[CW_DST] *= units;
	plan->unit_elements *= units;
	return true;
}
