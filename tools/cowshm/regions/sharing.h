/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* How much memory a region's processes share, have to themselves and save, by the kernel's count.
 */
#ifndef COWSHM_TOOL_SHARING_H
#define COWSHM_TOOL_SHARING_H

#include "regions/inspection.h"

/* A figure that the kernel does not show. */
#define UNKNOWN UINT64_MAX

struct sharing {
	uint64_t private, saved; /* among the processes that the kernel shows */
	struct process_sharing {
		uint64_t shared, private; /* or UNKNOWN */
	} * processes;			  /* by the member's index; the caller frees it */
};

struct sharing sharing_measure(const struct inspection *inspection);

#endif
