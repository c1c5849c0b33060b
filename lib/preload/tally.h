/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the preload and `cowshm run` agree on. */
#ifndef CW_PRELOAD_TALLY_H
#define CW_PRELOAD_TALLY_H

#include <cowshm.h>
#include <inttypes.h>
#include <stdio.h>

/* A smaller buffer would be copied, not mapped. */
#define CW_MIN_SIZE_LEAST ((size_t)64 << 10)

/* The variable has the path in /proc of a memfd of this name, which holds a struct cw_tally. */
#define CW_TALLY_VARIABLE "COWSHM_TALLY"
#define CW_TALLY_NAME "cowshm-tally-2"

/* The region of --merge unless one is named: the same for all of a user's programs. */
#define CW_MERGE_REGION "merge"

#define CW_REASONS (COW_UNMERGED_BUSY + 1)

enum cw_count {
	CW_DIVERTED,
	CW_REUSED,
	CW_SHARED,
	CW_ANONYMOUS,
	CW_CEDED,
	CW_FELL_BACK,
	CW_MERGED,
	CW_SAVED,
	CW_UNMERGED, /* one for each reason */
	CW_COUNTS = CW_UNMERGED + CW_REASONS
};

struct cw_tally {
	struct {
		uint64_t blocks, bytes;
	} counts[CW_COUNTS];
};

static inline void cw_tally_print(const struct cw_tally *tally, bool merging, int fd)
{
	static const char *const rows[CW_UNMERGED][2] = {
		{ "diverted", "into the region" },
		{ "reused", "of those, warm" },
		{ "shared", "of those, by address or by fork" },
		{ "anonymous", "copied when shared" },
		{ "ceded", "to mprotect, mlock or madvise" },
		{ "fell back", "to the next allocator" },
		{ "merged", "mapped from the one copy in the region" },
		{ "saved", "of those, put there by another process" },
	};

	for (int i = 0; i < (merging ? CW_COUNTS : CW_MERGED); i++) {
		bool reason = i >= CW_UNMERGED;

		/* Under --merge no block is the region's own. */
		if ((merging && (i == CW_SHARED || i == CW_ANONYMOUS)) ||
		    (reason && !tally->counts[i].blocks))
			continue;
		dprintf(fd, "cowshm: %-9s %8" PRIu64 " blocks %11.1f MiB  %s\n",
			reason ? "unmerged" : rows[i][0], tally->counts[i].blocks,
			(double)tally->counts[i].bytes / (1 << 20),
			reason			    ? cow_unmerged_text(i - CW_UNMERGED) :
			merging && i == CW_DIVERTED ? "and watched" :
						      rows[i][1]);
	}
}

#endif
