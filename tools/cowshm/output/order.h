/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Sorting a million rows. qsort() would take most of the time that cowshm ls has for them. */
#ifndef COWSHM_TOOL_ORDER_H
#define COWSHM_TOOL_ORDER_H

#include "output/output.h"

struct rank {
	uint64_t key;
	uint32_t row;
};

/*
 * Sort from the lowest key up, and equal keys by the rows' names, with digits read as numbers. Rows
 * whose name is NULL come after those. It is stable, and overwrites the keys.
 */
void sort_ranks(struct rank *ranks, size_t count, const char *const *names);

#endif
