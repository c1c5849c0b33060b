/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading a region that nothing keeps from changing. It goes through the descriptor, not the
 * window: a load from a page that has just been punched would fill the hole again, outside the
 * budget, or raise SIGBUS on a full file system.
 */
#ifndef CW_REGION_READER_H
#define CW_REGION_READER_H

#include "region/region.h"

#define CW_CACHED_PAGES 256

struct cw_reader {
	struct cw_region *r;
	int fd;
	/* For the many small records of a survey; NULL to read afresh each time. */
	struct cw_cached_page {
		uint64_t offset;
		char bytes[CW_PAGE_MIN];
	} * cache;
};

/* A private copy of the tables. Its entries may be torn or damaged, but no longer change. */
struct cw_picture {
	uint32_t top[CW_TABLES];
	union {
		void *tables[CW_TABLES];
		struct {
			struct cw_member *members;
			struct cw_context *contexts;
			struct cw_hold *holds;
			struct cw_slab *slabs; /* not copied */
			struct cw_block *blocks[CW_POOLS];
		};
	};
	uint64_t locker; /* the id of the member inside the lock, or 0 */
	uint64_t token;	 /* for cw_observed() */
};

/* -EINVAL unless @r is open for inspection. */
int cw_reader_init(struct cw_reader *reader, struct cw_region *r);
/* Copy bytes from within a context, of which @context is a private copy. False if it has none. */
bool cw_fetch(struct cw_reader *reader, const struct cw_context *context, uint64_t at, size_t size,
	      void *to);
/* Copy a name's record, with room for COW_NAME_MAX bytes of text. False if it makes no sense. */
bool cw_fetch_name(struct cw_reader *reader, const struct cw_context *context,
		   struct cw_name *record);

/* Free the picture also if this fails. */
int cw_picture_take(struct cw_reader *reader, struct cw_picture *picture);
void cw_picture_free(struct cw_picture *picture);

#endif
