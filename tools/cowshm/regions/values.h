/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading a published tensor's values without holding it. Those that return int give an errno. */
#ifndef COWSHM_TOOL_VALUES_H
#define COWSHM_TOOL_VALUES_H

#include "regions/calls.h"

struct source {
	cow_region *region;
	const char *name;
	uint64_t stamp;
	struct cow_layout layout;
};

/* NaN takes part in none of them but @nans. Complex numbers count by their magnitude. */
struct statistics {
	uint64_t numbers, nans, infinities;
	union cow_value least, most;
	long double mean;
};

/* The type whose member of union cow_value the least and the most are in. */
static inline enum cow_dtype ordered_dtype(enum cow_dtype dtype)
{
	return cow_dtype_kind(dtype) == 'c' ? COW_FLOAT64 : dtype;
}

/* The element that is @element elements from the first, in memory. */
int read_value(struct source *source, int64_t element, union cow_value *out);
int read_statistics(struct source *source, struct statistics *out);
/* One in this process's memory. */
int decode_value(enum cow_dtype dtype, const void *at, union cow_value *out);

#endif
