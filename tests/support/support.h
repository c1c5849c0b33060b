/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the tests have in common. Its checks work in forked children and in plain programs too. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <cowshm.h>
#include <errno.h>
#include <sys/types.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define PAGE ((size_t)getpagesize())

/* Each prints what went wrong and aborts the process, which fails the test. */
#define CHECK(condition) ((condition) ? (void)0 : t_fail(__FILE__, __LINE__, #condition, 0, 0))
#define EQUAL(actual, expected) \
	t_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
#define OK(call) EQUAL(call, 0)
/* @call gives -@code, and the detail contains @words. */
#define FAILS(call, code, words) (EQUAL(call, -(code)), CHECK(t_error_says(words)))

_Noreturn void t_fail(const char *file, int line, const char *what, int64_t actual,
		      int64_t expected);

static inline void t_equal(const char *file, int line, const char *what, int64_t actual,
			   int64_t expected)
{
	if (actual != expected)
		t_fail(file, line, what, actual, expected);
}

bool t_error_says(const char *words);

/* A fresh memfd region. */
cow_region *t_region(size_t limit);
/* Check that nothing is left in it, shared structures and kernel memory included, and close it. */
void t_region_done(cow_region *region);
uint64_t t_stat(cow_region *region, enum cow_stat which);

/* Bytes that depend on @seed and on their position. */
void t_fill(void *data, size_t size, uint64_t seed);
bool t_filled(const void *data, size_t size, uint64_t seed);
/* A new buffer of such bytes, and whether one still has them. */
cow_buf *t_buffer(cow_region *region, size_t size, unsigned flags, uint64_t seed);
bool t_holds(const cow_buf *buf, uint64_t seed);
void t_publish(cow_region *region, const char *name, size_t size, uint64_t seed);
char *t_mutable(cow_buf *buf);
char *t_map(cow_buf *buf);
cow_buf *t_clone(cow_buf *buf);
cow_buf *t_lookup(cow_region *region, const char *name);
cow_buf *t_import(cow_region *region, const cow_ticket *ticket);

uint64_t t_random(uint64_t *state);

/* fork(). The child dies with its parent. */
pid_t t_fork(void);
/* Run the block that follows in a child, which then exits without cleaning up. */
#define IN_CHILD(pid) for ((pid) = t_fork(); !(pid); (pid) = 1, t_exit())
_Noreturn void t_exit(void);
/* Wait for a child, which must exit with 0. */
void t_join(pid_t pid);
/* Wait for a child. Gives the signal that ended it, or 0 if it exited with 0. */
int t_wait(pid_t pid);
void t_kill(pid_t pid);
/* Make this thread of root's as powerless as another user's. */
void t_drop_capabilities(void);

/* Whether the kernel tells exactly which pages are private, as it does from Linux 6.7 on. */
bool t_has_scan(void);
#define NEED_SCAN()        \
	if (!t_has_scan()) \
	cr_skip_test("this kernel has no PAGEMAP_SCAN")

/* Zeroed memory that children share. */
void *t_shared(size_t size);
/* Counters in such memory, to keep processes in step. Waiting fails after 30 s. */
void t_post(int *counter);
void t_await(const int *counter, int value);

/* A field of /proc/self/smaps_rollup or /proc/self/status, in bytes. */
uint64_t t_memory(const char *file, const char *field);
unsigned t_mappings(void);
unsigned t_descriptors(void);

#endif
