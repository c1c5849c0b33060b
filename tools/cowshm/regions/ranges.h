/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Sets of bytes of a region's file, as lists of ranges. A file can be far too large for a bitmap.
 */
#ifndef COWSHM_TOOL_RANGES_H
#define COWSHM_TOOL_RANGES_H

#include <stddef.h>
#include <stdint.h>

struct range {
	uint64_t start, end;
};

/* It starts zeroed, and its owner frees @at. Ranges may overlap until they are merged. */
struct ranges {
	struct range *at;
	size_t count, room;
};

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end);
void ranges_add_all(struct ranges *ranges, const struct ranges *more);
/* Put them in order, and join those that touch or overlap. */
void ranges_merge(struct ranges *ranges);
/* The sum of their lengths. */
uint64_t ranges_size(const struct ranges *ranges);
/* The index of the first of these merged ranges that ends after @offset, or their count. */
size_t ranges_seek(const struct ranges *ranges, uint64_t offset);
/* Keep only what is also in @other, or only what is not. Both merge @other. */
void ranges_intersect(struct ranges *ranges, struct ranges *other);
void ranges_subtract(struct ranges *ranges, struct ranges *other);

#endif
