/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A small file region with every kind of object: kept for later builds, and damaged by a fuzzer. */
#ifndef TESTS_SAMPLE_H
#define TESTS_SAMPLE_H

#include "support/support.h"

#define SAMPLE_LIMIT (16 * MIB)
#define SAMPLE_PAGE PAGE /* 4 KiB in the kept files */
/* Of "base", and of "layered", which is a later snapshot of it with two pages rewritten. */
#define SAMPLE_LARGE (16 * SAMPLE_PAGE)

/* Each buffer's bytes follow from a seed of its own. The kept file depends on all these values. */
enum sample_seed {
	SEED_PLAIN = 1,
	SEED_PINNED,
	SEED_SHARED,
	SEED_BASE,
	SEED_LAYER,
	SEED_TENSOR,
	SEED_RAGGED,
	SEED_BUNDLE,
	SEED_TICKET,
	SEED_ITEM,
	SEED_LOST = 20,
};

static inline uint8_t sample_byte(size_t at, unsigned seed)
{
	return (at + 17 * seed) % 251;
}

/* Create the region at @path. No member is left in it but one that has died. */
void sample_make(const char *path);

#endif
