/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The bytes of versions and of views: part of the shared format. Each is written whole by the one
 * member that holds it, before anybody else can reach it, and does not change while it is held.
 */
#ifndef CW_BUFFER_FORMAT_H
#define CW_BUFFER_FORMAT_H

#include "region/format.h"

/* More would cost a hold each in every version, so the runs are packed into one chunk again. */
#define CW_CHUNKS_MAX 64

/* Pages of a version that lie in a chunk instead of in the base. */
struct cw_run {
	uint32_t page, pages;
	uint32_t chunk; /* index into cw_version.chunks */
	uint32_t chunk_page;
};

/* The bytes of a CW_VERSION, which holds its base and its chunks. Never changed. */
struct cw_version {
	uint32_t base;	    /* a CW_BUFFER */
	uint32_t base_page; /* where the version's first page is in it */
	uint32_t pages;
	uint32_t run_count;
	uint32_t chunk_count;
	uint32_t reserved;
	uint64_t generation; /* this and a chunk's have meaning only for the writer */
	struct cw_chunk {
		uint32_t context;
		uint32_t reserved;
		uint64_t generation;
	} chunks[CW_CHUNKS_MAX];
	struct cw_run runs[]; /* in order, and apart */
};

/* The bytes of a CW_VIEW, which holds its target and all that is attached. */
struct cw_view_record {
	uint64_t offset, size;
	uint32_t target; /* a CW_BUFFER or a CW_VERSION */
	uint32_t count;
	uint64_t description_size;
	uint32_t attached[]; /* buffers, versions or views; then the description's bytes */
};

static inline bool cw_view_fits(const struct cw_view_record *view, const struct cw_context *context)
{
	return view->description_size <= context->size &&
	       sizeof(*view) + view->count * sizeof(uint32_t) + view->description_size ==
		       context->size;
}

_Static_assert(sizeof(struct cw_run) == 16, "the format is fixed");
_Static_assert(sizeof(struct cw_version) == 1056, "the format is fixed");
_Static_assert(sizeof(struct cw_view_record) == 32, "the format is fixed");

#endif
