/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The pages of a region that a process has mapped, as the kernel tells in /proc. */
#ifndef COWSHM_TOOL_PAGES_H
#define COWSHM_TOOL_PAGES_H

#include <unistd.h>

#include "regions/calls.h"
#include "regions/ranges.h"

#define PAGE ((size_t)getpagesize())

/* Ranges are of the region's file, and a page that is mapped twice is in them twice. */
struct pages {
	/* From smaps: the sums of Anonymous, Pss and ShmemPmdMapped. */
	bool has_sums;
	uint64_t anonymous, proportional, huge;
	/* From pagemap. */
	bool has_ranges;
	struct ranges in_shared, in_private; /* the file's own pages, by the kind of mapping */
	struct ranges written;		     /* the process has a private page in their place */
	uint64_t inherited; /* of @anonymous, what a parent or a child still has too */
};

/*
 * Read what the kernel shows of process @pid, which may be nothing. Ranges are found only @within
 * these merged ones. The caller frees the result with pages_free().
 */
struct pages pages_read(cow_region *region, int pid, const struct ranges *within);
void pages_free(struct pages *pages);

#endif
