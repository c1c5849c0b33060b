/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Merging by content.
 *
 * A twin is a copy of a block in the region, filled from the front by whichever member gets to a
 * page first. A filled page never changes. So a block whose page has the same bytes can map the
 * twin's instead, privately. Two rules keep every byte right:
 *
 *  - A key only says where to look. A page is taken from a twin after all its bytes were compared,
 *    or were put there by the same call.
 *  - Only pages that the caller owns are replaced, since a write during the swap would be lost.
 *
 * All of this runs with fork blocked, with the mapping locked, and calls no malloc(). Pages are
 * numbered from the start of the block.
 */
#ifndef CW_MERGE_MERGE_H
#define CW_MERGE_MERGE_H

#include "mapping/mapping.h"

/* Some pages of a block that are to be merged. */
struct cw_match {
	cow_buf *buf;
	size_t pages;	   /* of the whole block */
	size_t from, to;   /* those to be merged */
	const char *bytes; /* what they are to hold, from page @from on */
	/* What was found. */
	struct cw_twin_ref *twin;
	size_t differing, added; /* pages unlike the twin's, and pages that were put in it */
};

static inline struct cw_twin *cw_twin_of(const struct cw_twin_ref *twin)
{
	return (struct cw_twin *)twin->record->data;
}

/* Where a page of the block is in the twin's buffer. */
static inline size_t cw_twin_page(const struct cw_twin_ref *twin, size_t page)
{
	return cw_twin_of(twin)->start + page - cw_twin_of(twin)->first;
}

/* Find or make a twin that has at least half of the pages. -ENODATA if there is none to be had. */
int cw_match(struct cw_match *match);
/* Map the twin over the pages from @from on. Those that differ are written over it, and counted. */
int cw_match_apply(struct cw_match *match, size_t from);

/*
 * If @match->twin has been filled up to @match->from, or nearly, and no further: lock it, and say
 * in *@out where the pages up to @match->to go. Else *@out is NULL.
 */
int cw_twin_begin(struct cw_match *match, char **out);
/* The pages up to @match->to are there. */
void cw_twin_end(struct cw_match *match);

#endif
