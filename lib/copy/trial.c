/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Choosing how to fetch blocks whose rows compete for the same sets of a cache: by prefetching
 * them, or by one of two kinds of copy to a compact buffer.
 *
 * No mode is best everywhere. Each of them takes 1.3 to 2.8 times as long as another on some
 * processor, shape or placement of pages. So each thread times every mode on its first few blocks,
 * and goes on with the quickest.
 */
#include "copy/block.h"
#include "os/wait.h"

/* Blocks for each way. The first is not timed: it was fetched in the way before. */
#define TURN 4

void cw_trial_begin(struct cw_lookahead *lookahead)
{
	lookahead->trial = (struct cw_trial){ .best_cost = UINT64_MAX };
	lookahead->mode = 0;
}

void cw_trial_count(struct cw_lookahead *lookahead, int64_t bytes)
{
	struct cw_trial *trial = &lookahead->trial;
	uint64_t now, cost;

	if (trial->blocks == CW_FETCH_MODES * TURN)
		return;
	now = cw_os_now_ns();
	cost = ((now - trial->since_ns) << 16) / bytes;
	trial->since_ns = now;
	/* The least, since page faults and interrupts only add. */
	if (trial->blocks % TURN && cost < trial->best_cost) {
		trial->best_cost = cost;
		trial->best = lookahead->mode;
	}
	if (++trial->blocks % TURN)
		return;
	lookahead->mode = trial->blocks < CW_FETCH_MODES * TURN ? lookahead->mode + 1 : trial->best;
	lookahead->listed_nx = 0;
}
