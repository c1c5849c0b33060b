/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Comparing two versions of a buffer without reading the pages that they share. */
#ifndef COWSHM_TOOL_CHANGES_H
#define COWSHM_TOOL_CHANGES_H

#include <cowshm.h>

#include "regions/ranges.h"

struct changes {
	const cow_buf *a, *b;
	bool listed;
	struct ranges ranges; /* where they differ, once @listed; the caller frees them */
};

/* Compare the tensor at @x in @changes->a with that at @y in ->b, of the same dtype and shape. */
int compare_versions(struct changes *changes, const struct cow_layout *x,
		     const struct cow_layout *y, double tolerance, unsigned flags,
		     struct cow_comparison *out);

#endif
