/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* For tests that run with the preload in front of malloc(). */
#ifndef TESTS_PRELOAD_FIXTURE_H
#define TESTS_PRELOAD_FIXTURE_H

#include <criterion/criterion.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/support.h"

#define SUITE(name) TestSuite(name, .init = p_init, .timeout = 60)
/* @call gives -1, and sets errno to @code. */
#define REFUSED(call, code) (EQUAL(call, -1), EQUAL(errno, code))

void p_init(void);
/* From malloc(), in the region, and filled from @seed unless that is 0. */
char *p_block(size_t size, uint64_t seed);
/* Whether sharing it would copy nothing. */
bool p_in_region(const void *data);
cow_region *p_region(void);
/* What the kernel has given the region's file. */
size_t p_backed(void);
bool p_zero(const char *data, size_t size);
/* Whether a child is killed for writing there. */
bool p_faults(char *at);
/* Whether a snapshot by address has these bytes now. */
bool p_shares(const char *data, size_t size);

#endif
