/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Where a plan's blocks lie, and fetching them ahead of time. */
#ifndef CW_COPY_BLOCK_H
#define CW_COPY_BLOCK_H

#include "copy/plan.h"

/* A place in a group of axes. */
struct cw_cursor {
	int64_t at[3];
	int64_t i[COW_MAX_DIMS];
};

struct cw_block {
	char *dst;	 /* where Y starts; X is counted in */
	const char *src; /* where X starts; Y is counted in */
	int64_t index;
	int64_t x0, nx, ny, nz, lead;
	struct cw_cursor x, y;
	const char
		*gathered; /* a copy of its source, in rows of the plan's gather_pitch; or NULL */
};

static inline void cw_seek(struct cw_cursor *cursor, const struct cw_group *group, int64_t to)
{
	cursor->at[CW_DST] = cursor->at[CW_SRC] = cursor->at[CW_INDEX] = cursor->i[0] = 0;
	for (int k = 0; k < group->ndim; k++) {
		cursor->i[k] = to % group->axis[k].n;
		to /= group->axis[k].n;
		for (int side = 0; side < 3; side++)
			cursor->at[side] += cursor->i[k] * group->axis[k].step[side];
	}
}

/* Move on by at most @most, and not past the end of the group's first axis. Gives by how much. */
static inline int64_t cw_advance(struct cw_cursor *cursor, const struct cw_group *group,
				 int64_t most)
{
	int64_t run = MIN(most, group->axis->n - cursor->i[0]), by = run;

	for (int k = 0; k < group->ndim; k++, by = 1) {
		bool wraps = cursor->i[k] + by == group->axis[k].n;

		by = wraps ? -cursor->i[k] : by;
		cursor->i[k] += by;
		for (int side = 0; side < 3; side++)
			cursor->at[side] += by * group->axis[k].step[side];
		if (!wraps)
			break;
	}
	return run;
}

void cw_block_locate(struct cw_block *block, const struct cw_plan *plan, int64_t number);

/*
 * Arrange for @block, if there is one, to be fetched while @bytes are written. If the plan gathers,
 * it may be copied to @gather_buffer.
 */
void cw_block_fetch(struct cw_block *block, const struct cw_plan *plan,
		    struct cw_lookahead *lookahead, char *gather_buffer, int64_t bytes);

/* trial.c: these set @lookahead->mode. Count each block of a plan that may gather, once it is done.
 */
void cw_trial_begin(struct cw_lookahead *lookahead);
void cw_trial_count(struct cw_lookahead *lookahead, int64_t bytes);

#endif
