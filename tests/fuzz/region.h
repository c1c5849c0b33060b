/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the region target share. */
#ifndef TESTS_FUZZ_REGION_H
#define TESTS_FUZZ_REGION_H

#include "fuzz/fuzz.h"
#include "region/region.h"

enum fuzz_region_options {
	FUZZ_FIX_CHECKSUM = 1 << 0,
	/*
	 * The member died holding the lock, so only the truth is checked, and the rest is rebuilt.
	 */
	FUZZ_DEAD_OWNER = 1 << 1,
	/* To the first edit's value. All these bits, because little comes of it. */
	FUZZ_TRUNCATE = 0xf0,
};

enum fuzz_operation {
	FUZZ_SET_8,
	FUZZ_FLIP,
	FUZZ_SET_32,
	FUZZ_ADD_32,
	FUZZ_SET_64,
	FUZZ_SET_OWNER, /* the value's low byte is the tag, and its next the rest */
	FUZZ_COPY_64,	/* from elsewhere in the span */
	FUZZ_OPERATIONS,
};

struct fuzz_edit {
	uint8_t span; /* the header, a table or an object's bytes */
	uint8_t operation;
	uint16_t at;
	uint32_t value;
};

/* region.c */

/* The region before any edit. */
const struct cw_region *fuzz_sample(void);
/* The edit of a field of that region. */
struct fuzz_edit fuzz_edit_at(const void *field, enum fuzz_operation operation, uint32_t value);

/* region_seeds.c */

void fuzz_region_seeds(fuzz_sink *sink);

/* region_use.c */

/* Make every call that an inspector can. */
void fuzz_inspect(cow_region *region);
/* Use all that is in the region, and remove it. Gives -EUCLEAN if any call did. */
int fuzz_use(cow_region *region);

#endif
