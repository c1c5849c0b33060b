/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A thread that carries out a plan (plan.h): run.c walks the boxes, and calls the other two. */
#ifndef CW_COPY_WORKER_H
#define CW_COPY_WORKER_H

#include "copy/plan.h"

/* Prefetches for a block. A list that is cut short costs only speed. */
#define CW_FETCHES 8192

struct cw_box {
	int64_t from[CW_AXES], n[CW_AXES];
};

/*
 * Boxes at the edges are smaller, and take turns with the others. So a thread keeps this many lists
 * and maps, each of which serves all boxes of the same extents.
 */
#define CW_KEPT 4

struct cw_fetch_list {
	int64_t n[CW_AXES];
	bool continues;
	int64_t middle, end;
	int64_t offset[CW_FETCHES + 8];
};

/* Where the tiles and rows of a strip lie. */
struct cw_strip_map {
	int64_t n[CW_AXES];
	struct cw_place back; /* how far the tiles reach before a strip that is shorter than they */
	int64_t places, place_bytes, rows;
	int64_t row_count; /* elements */
	struct cw_place place[CW_PLACES + 1];
	struct cw_row row[CW_ROWS];
};

struct cw_kept {
	struct cw_strip_map map[CW_KEPT];
	struct cw_fetch_list list[CW_KEPT];
};

struct cw_worker {
	const struct cw_plan *plan;
	int thread;
	int turn; /* which of two stages is not being written out */
	struct cw_chores chores;
	struct cw_kept *kept; /* NULL for small work, which has no lists and only its own map */
	unsigned maps, lists; /* how many have been made */
	const struct cw_strip_map *map;
	struct cw_strip_map own_map;
	/* The third has what is still to be converted. Streaming reads a line before and after. */
	_Alignas(CW_LINE) char stage[3][CW_LINE + CW_STAGE + CW_LINE];
};

static inline bool cw_same_extents(const struct cw_plan *plan, const int64_t *a, const int64_t *b)
{
	for (int i = 0; i < plan->cuts; i++)
		if (a[plan->cut[i]] != b[plan->cut[i]])
			return false;
	return true;
}

/*
 * prefetch.c: make it a chore to prefetch @block during @bytes of work. If it @continues the block
 * before it in the source, the first line of each run is there already.
 */
void cw_prefetch_block(struct cw_worker *worker, const struct cw_box *block, bool continues,
		       int64_t bytes);

/* strip.c: arrange a strip of @panel, and convert or compare it. Writing it may be left as a chore.
 */
void cw_run_strip(struct cw_worker *worker, const struct cw_box *strip, const struct cw_box *panel);
void cw_finish_writing(struct cw_worker *worker);

#endif
