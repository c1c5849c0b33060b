/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Union, intersection and difference of lists of ranges. */
#include "regions/ranges.h"

#include <stdlib.h>

#include "output/output.h"

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end)
{
	if (start >= end)
		return;
	if (ranges->count && ranges->at[ranges->count - 1].end == start) {
		ranges->at[ranges->count - 1].end = end;
		return;
	}
	if (ranges->count == ranges->room) {
		ranges->room = 2 * ranges->room + 16;
		ranges->at = or_die(reallocarray(ranges->at, ranges->room, sizeof(*ranges->at)));
	}
	ranges->at[ranges->count++] = (struct range){ start, end };
}

void ranges_add_all(struct ranges *ranges, const struct ranges *more)
{
	for (size_t i = 0; i < more->count; i++)
		ranges_add(ranges, more->at[i].start, more->at[i].end);
}

static int by_start(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

void ranges_merge(struct ranges *ranges)
{
	struct range *last = ranges->at;

	if (!ranges->count)
		return;
	qsort(ranges->at, ranges->count, sizeof(*ranges->at), by_start);
	for (const struct range *next = last + 1; next < ranges->at + ranges->count; next++) {
		if (next->start <= last->end)
			last->end = MAX(last->end, next->end);
		else
			*++last = *next;
	}
	ranges->count = last + 1 - ranges->at;
}

uint64_t ranges_size(const struct ranges *ranges)
{
	uint64_t size = 0;

	for (size_t i = 0; i < ranges->count; i++)
		size += ranges->at[i].end - ranges->at[i].start;
	return size;
}

size_t ranges_seek(const struct ranges *ranges, uint64_t offset)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ranges->at[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static void keep(struct ranges *ranges, struct ranges *other, bool inside)
{
	struct ranges kept = { 0 };

	ranges_merge(other);
	for (size_t i = 0; i < ranges->count; i++) {
		uint64_t at = ranges->at[i].start, end = ranges->at[i].end;

		for (size_t j = ranges_seek(other, at);
		     j < other->count && other->at[j].start < end; at = other->at[j++].end) {
			if (inside)
				ranges_add(&kept, MAX(at, other->at[j].start),
					   MIN(end, other->at[j].end));
			else
				ranges_add(&kept, at, other->at[j].start);
		}
		if (!inside)
			ranges_add(&kept, at, end);
	}
	free(ranges->at);
	*ranges = kept;
}

void ranges_intersect(struct ranges *ranges, struct ranges *other)
{
	keep(ranges, other, true);
}

void ranges_subtract(struct ranges *ranges, struct ranges *other)
{
	keep(ranges, other, false);
}
