/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A plan: how a large strided copy, conversion or comparison is cut up. The parts are boxes, which
 * have an extent on every axis, and each lies inside the next:
 *
 * tile   What is put in the destination's order in registers (kernels.h). Where no tile would pay,
 *        elements or runs of them are moved singly.
 * strip  What is put in that order in the stage, a buffer that fits the first cache, and is then
 *        written, converted or compared. Its rows are its runs in the destination.
 * block  What is prefetched at once, at an even pace while the block before it is done.
 * panel  What a thread takes at once.
 *
 * Memory takes streaming stores at full speed in rows of a few lines, but is read at full speed
 * only in a few dozen long runs at a time. So a panel is narrow in the destination and long in the
 * source, and is walked in the source's order. Panels follow each other in the destination's order,
 * so that each row continues one of the panel before.
 */
#ifndef CW_COPY_PLAN_H
#define CW_COPY_PLAN_H

#include "copy/kernels.h"

#define CW_AXES (COW_MAX_DIMS + 1)
#define CW_STAGE INT64_C(16384)
/* The most tiles and rows of a strip. */
#define CW_PLACES 512
#define CW_ROWS 128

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
	char *at[2];
	int64_t first_index;
	int64_t elem[2]; /* bytes; a copy's elements are single bytes */

	int ndim;
	struct cw_axis axis[CW_AXES]; /* in the destination's order */
	int dense;		      /* this many make one run of the destination */
	int row_axes;		      /* this many make a row, */
	int64_t row;		      /* which has this many elements */
	uint8_t order[2][CW_AXES];    /* their numbers, by their steps on each side */
	uint8_t cut[CW_AXES];	      /* those that a strip lacks some of, in the source's order */
	int cuts;
	int64_t uncut; /* the product of the others */

	int64_t tile[CW_AXES], strip[CW_AXES], block[CW_AXES], panel[CW_AXES];
	/* The first strip is this much shorter, so that the others start on a line. */
	int64_t lead[CW_AXES];
	int64_t panels;

	bool tiled;
	bool arranges;	  /* false if the source has the rows as they are needed */
	bool staged;	  /* false if strips are arranged in the destination itself */
	bool looks_ahead; /* blocks are prefetched, */
	bool near;	  /* and into the first cache, not the second */
	bool stream;
	int64_t work;			/* the bytes that the kernels count for an element */
	int64_t arranged_step[CW_AXES]; /* in the stage if there is one, else in the destination */
	/* A panel's rows are numbered in the order of each side. There is one number to spare. */
	int64_t numbers, number_step[2][CW_AXES];
	int run_axes; /* along this many, a panel's rows are continued by later strips */
	struct cw_tile form;
};

void cw_plan_init(struct cw_plan *plan, const struct cw_layout *layout,
		  const struct cw_action *action, int threads);

/* How a tile is made: a cell's extents, and on which side each axis has its other pieces. */
struct cw_recipe {
	int side;
	uint8_t cell[CW_AXES], extent[CW_AXES];
	bool loaded[CW_AXES]; /* each piece is in a load of its own; else in a store of its own */
};

/* Find the quickest tile for a plan's axes. False if single moves are quicker. */
bool cw_tile_choose(const struct cw_plan *plan, struct cw_recipe *recipe);
/* Work out @plan->form, once the steps are known. */
void cw_tile_build(struct cw_plan *plan, const struct cw_recipe *recipe);

/* Plan and do it, on up to @threads threads. The operands must not overlap, unless only read. */
void cw_run(const struct cw_layout *layout, const struct cw_action *action, int threads);

/* Copy without a plan. It reorders the axes, which must be more than one run. */
void cw_copy_few(const struct cw_kernels *kernels, struct cw_layout *layout);

static inline int64_t cw_layout_bytes(const struct cw_layout *layout)
{
	return layout->count * MAX(layout->elem[CW_DST], layout->elem[CW_SRC]);
}

/* For positive numbers. Most quotients here are small or 1, and a division takes long. */
static inline int64_t cw_pieces(int64_t n, int64_t piece)
{
	return n <= piece ? 1 : piece == 1 ? n : (n - 1) / piece + 1;
}

#endif
