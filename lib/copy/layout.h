/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Two strided operands of one shape: checked, in bytes, and put in the order of memory. */
#ifndef CW_COPY_LAYOUT_H
#define CW_COPY_LAYOUT_H

#include <cowshm/copy.h>

#include "os/util.h"

/* A comparison has its first operand in the place of the destination. */
enum {
	CW_DST,
	CW_SRC,
	CW_INDEX,
};

struct cw_axis {
	int64_t n;
	int64_t step[3]; /* in bytes, and in the row-major index, or 0 if nobody needs that */
};

struct cw_operand {
	const void *data;
	const int64_t *strides;
	size_t elem;
};

struct cw_layout {
	int ndim;
	int64_t count, first_index;
	char *at[2];
	int64_t elem[2];
	uintptr_t low[2], high[2];	       /* all of an operand's bytes lie between these */
	struct cw_axis axis[COW_MAX_DIMS + 1]; /* innermost first; one to spare */
};

/*
 * Check a call's arguments. Then, unless the count is 0, sort the axes by the destination's steps,
 * turn them so that these are positive, and merge all that can be. At least one axis remains.
 * With @writes the destination must not alias itself; without, row-major indices are kept.
 */
int cw_layout_init(struct cw_layout *layout, const char *verb, const struct cw_operand operands[2],
		   const int64_t *shape, int ndim, bool writes);

/* Merge the neighbours that continue each other in all three steps. */
void cw_layout_merge(struct cw_layout *layout);

static inline bool cw_starts_with_run(const struct cw_layout *layout)
{
	return layout->axis[0].step[CW_DST] == layout->elem[CW_DST] &&
	       layout->axis[0].step[CW_SRC] == layout->elem[CW_SRC];
}

/* Field by field: a vector load of fields that were just stored singly would stall. */
static inline void cw_axis_set(struct cw_axis *to, const struct cw_axis *from)
{
	to->n = from->n;
	to->step[CW_DST] = from->step[CW_DST];
	to->step[CW_SRC] = from->step[CW_SRC];
	to->step[CW_INDEX] = from->step[CW_INDEX];
}

/* Make an axis run the other way, and move the operands' origins to its other end. */
static inline void cw_axis_turn(struct cw_axis *axis, char *at[2], int64_t *index)
{
	at[CW_DST] += axis->step[CW_DST] * (axis->n - 1);
	at[CW_SRC] += axis->step[CW_SRC] * (axis->n - 1);
	*index += axis->step[CW_INDEX] * (axis->n - 1);
	for (int side = 0; side < 3; side++)
		axis->step[side] = -axis->step[side];
}

/* Whether @outer goes on where @inner ends. */
static inline bool cw_axis_continues(const struct cw_axis *outer, const struct cw_axis *inner,
				     int side)
{
	int64_t end;

	return !__builtin_mul_overflow(inner->step[side], inner->n, &end) &&
	       end == outer->step[side];
}

#endif
