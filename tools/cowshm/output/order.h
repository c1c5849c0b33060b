/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Sorting the rows of cowshm ls, of which there may be a million. qsort() would make such a listing
 * take a seventh longer.
 */
#ifndef COWSHM_TOOL_ORDER_H
#define COWSHM_TOOL_ORDER_H

#include "output/output.h"

struct sort_entry {
	uint64_t key;
	uint32_t row;
};

/*
 * Sort from the lowest key up, and equal keys by the rows' names, with digits read as numbers. Rows
 * whose name is NULL come after those. It is stable, and overwrites the keys.
 */
void sort_entries(struct sort_entry *entries, size_t count, const char *const *names);

#endif
