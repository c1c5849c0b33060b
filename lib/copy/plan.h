/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A plan: how a large strided copy, conversion or comparison is cut up.
 *
 * A unit is what is moved as one piece: an element, or a short run of them that is adjacent on both
 * sides.
 *
 * The axes fall into three groups. X is a run of the destination, Y is mostly a run of the source,
 * and the rest are outer axes. A block is a range of X by a range of Y, wide enough both ways that
 * memory sees long runs. It is done in strips of a few rows: a strip is put in the destination's
 * order in the stage, a buffer that fits the first cache, and then written out, converted or
 * compared.
 *
 * One core waits on memory unless it reads and writes at the same time, all the time. So each line
 * written is paired with the prefetch of a line of the next block.
 */
#ifndef CW_COPY_PLAN_H
#define CW_COPY_PLAN_H

#include "copy/kernels.h"

#define CW_STAGE INT64_C(24576)
/* The most units that a block which is transposed in registers has along X. */
#define CW_TILE_ROWS 1024
/* A run of fewer bytes than this, on both sides, is moved as one unit. */
#define CW_SHORT_RUN 512
#define CW_ITEM_PARTS 16

/* How a strip gets into the destination's order. */
enum cw_method {
	CW_AS_IS,     /* X is a run of the source too */
	CW_MOVE,      /* unit by unit */
	CW_TRANSPOSE, /* register tiles */
	CW_SHUFFLE,   /* a byte pattern: channels, small matrices, steps and reversals */
};

struct cw_group {
	const struct cw_axis *axis;
	int ndim;
	int64_t n;     /* the product of the extents */
	int64_t block; /* how much of that a block takes, */
	int64_t lead;  /* less this for the first, so that the others start on a line, */
	int64_t slack; /* and up to this more for the last, to save a sliver of a block */
	int64_t blocks;
	int64_t strip; /* how much of a block is staged at once */
};

/* The most that any of its blocks takes. */
static inline int64_t cw_group_most(const struct cw_group *group)
{
	return MIN(group->block + group->slack, group->n);
}

/* Takes @count adjacent elements of each operand, the first of them number @index. */
typedef void cw_sink(void *arg, int thread, const char *a, const char *b, int64_t count,
		     int64_t index);

/* What to do with the elements, if not to copy them. */
struct cw_action {
	const struct cw_conversion *conversion;
	cw_sink *sink;
	void *arg;
};

struct cw_plan {
	const struct cw_kernels *kernels;
	struct cw_action action;
	enum cw_method method;
	bool dense;	  /* the units of X are adjacent in the destination */
	bool split;	  /* a row is written in several parts */
	bool joined;	  /* the rows adjoin in the destination, along the first axis of Y */
	bool long_writes; /* the destination is written in runs of several lines */
	bool stream;
	bool staged; /* false if strips can be made in the destination itself */
	char *at[2];
	int64_t first_index;
	int64_t unit[2]; /* bytes */
	int64_t unit_elements;
	int64_t piece_units;  /* converted or compared between two rounds of prefetches */
	int64_t gather_pitch; /* 0 unless a block's source may be copied to a buffer first */
	int64_t stack; /* how many small planes are transposed before they are written as one row */
	int64_t tile;  /* the side of a register tile, in units */
	struct cw_group x, y, z; /* z is the first outer axis */
	struct cw_group outer;
	/* A unit's bytes in the source lie in this many ranges. */
	int parts;
	int64_t part_offset[CW_ITEM_PARTS], part_bytes;
	struct cw_axis axis[COW_MAX_DIMS + 4];
	struct cw_pattern pattern;
};

void cw_plan_init(struct cw_plan *plan, const struct cw_layout *layout,
		  const struct cw_action *action);

/*
 * Try to make a pattern that repeats along axis number @along, for items of all the axes before it.
 * On success those become the plan's unit.
 */
bool cw_plan_pattern(struct cw_plan *plan, const struct cw_axis *axis, int along);

/* Plan and do it, on up to @threads threads. The operands must not overlap, unless only read. */
void cw_run(const struct cw_layout *layout, const struct cw_action *action, int threads);

/* Copy without a plan. It reorders the axes, which must be more than one run. */
void cw_copy_few(const struct cw_kernels *kernels, struct cw_layout *layout);

static inline int64_t cw_layout_bytes(const struct cw_layout *layout)
{
	return layout->count * MAX(layout->elem[CW_DST], layout->elem[CW_SRC]);
}

#endif
