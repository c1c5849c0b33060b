/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the machine, the cgroup and the user allow this process. */
#ifndef CW_OS_LIMITS_H
#define CW_OS_LIMITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The start of a small file. Without stdio, which allocates: this runs inside a preloaded malloc.
 */
bool cw_os_read_text(const char *path, char *text, size_t size);

/* The machine's memory or the cgroup's limit, whichever is less. */
uint64_t cw_os_memory_limit(void);

/* The affinity mask's processors or the cgroup's quota, whichever is less. At least 1. */
unsigned cw_os_cpu_limit(void);

/* vm.max_map_count. */
uint64_t cw_os_mapping_limit(void);

/* The soft limit of an RLIMIT_ resource. */
uint64_t cw_os_rlimit(int resource);

/* Whether a signal or a debugger has stopped the process. */
bool cw_os_stopped(unsigned pid);

/* How many threads this process has; 0 if unknown. */
unsigned cw_os_threads(void);

enum cw_feature {
	CW_FEATURE_HUGE,    /* MADV_COLLAPSE */
	CW_FEATURE_PUNCH,   /* FALLOC_FL_PUNCH_HOLE */
	CW_FEATURE_SCAN,    /* PAGEMAP_SCAN */
	CW_FEATURE_PAGEMAP, /* reading /proc/self/pagemap */
};

/* False if $COWSHM_DISABLE lists it: "huge", "punch", "scan" or "pagemap". */
bool cw_os_allowed(enum cw_feature feature);

#endif
