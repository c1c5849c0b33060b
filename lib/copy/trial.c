/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Choosing how to fetch blocks whose rows compete for a cache's sets. The best way differs by a
 * factor of two between neighbouring processors, and depends on where the pages lie, so each thread
 * times every way on its first few blocks.
 */
#include "copy/block.h"
#include "os/wait.h"

/* Blocks for each way. The first is not timed: it was fetched in the way before. */
#define TURN 4

void cw_trial_begin(struct cw_flow *flow)
{
	flow->trial = (struct cw_trial){ .best_cost = UINT64_MAX };
	flow->way = 0;
}

void cw_trial_count(struct cw_flow *flow, int64_t bytes)
{
	struct cw_trial *trial = &flow->trial;
	uint64_t now, cost;

	if (trial->blocks == CW_WAYS * TURN)
		return;
	now = cw_os_now_ns();
	cost = ((now - trial->since_ns) << 16) / bytes;
	trial->since_ns = now;
	/* The least, since page faults and interrupts only add. */
	if (trial->blocks % TURN && cost < trial->best_cost) {
		trial->best_cost = cost;
		trial->best = flow->way;
	}
	if (++trial->blocks % TURN)
		return;
	flow->way = trial->blocks < CW_WAYS * TURN ? flow->way + 1 : trial->best;
	flow->listed_nx = 0;
}
