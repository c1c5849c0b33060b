/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* For tests that run with libcowshm-merge.so in front of the C library. */
#ifndef TESTS_MERGE_FIXTURE_H
#define TESTS_MERGE_FIXTURE_H

#include <criterion/criterion.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "merge/block.h"
#include "os/util.h"

#define SIZE (8 * MIB)
#define SUITE(name) TestSuite(name, .init = m_init, .timeout = 60)

/* The test's own region. A test may replace it before its first large allocation. */
extern cow_region *m_region;

void m_init(void);
void m_use_region(size_t limit);
/* The region is sound, and has nothing left in it. */
void m_check_empty(void);
/* An open file with @size bytes from @seed. */
int m_file(size_t size, uint64_t seed);
/* A new block, read from the start of a file in one call. */
char *m_read(int fd, size_t size);
size_t m_merged(const void *data);
/* This process's anonymous memory, and what the kernel has given the region. */
size_t m_memory(void);
/* The kernel's mappings that begin in a range. */
unsigned m_mappings(const char *data, size_t size);
/* The reason that surveys give for this process, or -1 if it has nothing unmerged. */
int m_why(void);
/* Run @work in a child that has no thread but its first, whatever the test runner has. */
void m_alone(const char *work);
#define ALONE(name)                                               \
	static void name(void);                                   \
	__attribute__((constructor)) static void run_##name(void) \
	{                                                         \
		if (m_is_alone(#name)) {                          \
			name();                                   \
			_exit(0);                                 \
		}                                                 \
	}                                                         \
	static void name(void)
bool m_is_alone(const char *work);

#endif
