/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the preload and `cowshm run` agree on. */
#ifndef CW_PRELOAD_TALLY_H
#define CW_PRELOAD_TALLY_H

#include <inttypes.h>
#include <stdio.h>

/* A smaller buffer would be copied, not mapped. */
#define CW_MIN_SIZE_LEAST ((size_t)64 << 10)

/* The variable has the path in /proc of a memfd of this name, which holds a struct cw_tally. */
#define CW_TALLY_VARIABLE "COWSHM_TALLY"
#define CW_TALLY_NAME "cowshm-tally-1"

enum cw_count {
	CW_DIVERTED,
	CW_REUSED,
	CW_SHARED,
	CW_ANONYMOUS,
	CW_CEDED,
	CW_FELL_BACK,
	CW_COUNTS
};

struct cw_tally {
	struct {
		uint64_t blocks, bytes;
	} counts[CW_COUNTS];
};

static inline void cw_tally_print(const struct cw_tally *tally, int fd)
{
	static const char *const rows[CW_COUNTS][2] = {
		{ "diverted", "into the region" },
		{ "reused", "of those, warm" },
		{ "shared", "of those, by address or by fork" },
		{ "anonymous", "copied when shared" },
		{ "ceded", "to mprotect, mlock or madvise" },
		{ "fell back", "to the next allocator" },
	};

	for (int i = 0; i < CW_COUNTS; i++)
		dprintf(fd, "cowshm: %-9s %8" PRIu64 " blocks %11.1f MiB  %s\n", rows[i][0],
			tally->counts[i].blocks, (double)tally->counts[i].bytes / (1 << 20),
			rows[i][1]);
}

#endif
