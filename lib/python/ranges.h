/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A set of address ranges that may overlap. Adding, removing and finding take logarithmic time. */
#ifndef CW_PYTHON_RANGES_H
#define CW_PYTHON_RANGES_H

#include <stdint.h>

/* It is part of the caller's own object. A set is a pointer to its root, and NULL when empty. */
struct cw_range {
	uintptr_t start, end;
	uintptr_t reach; /* the greatest end in this subtree */
	uint64_t serial; /* the order of adding */
	struct cw_range *left, *right;
};

void cw_ranges_add(struct cw_range **set, struct cw_range *range, uintptr_t start, uintptr_t end);
void cw_ranges_remove(struct cw_range **set, struct cw_range *range);
/* Of those that have all of [@start, @end), the newest of those that start last; or NULL. */
struct cw_range *cw_ranges_find(struct cw_range *set, uintptr_t start, uintptr_t end);
/* Call @each for all, and stop at the first result other than 0. It must not change the set. */
int cw_ranges_each(struct cw_range *set, int (*each)(struct cw_range *range, void *arg), void *arg);

#endif
