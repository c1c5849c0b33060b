/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Timing and reporting for the benchmarks, in C and C++. */
#ifndef TESTS_BENCH_H
#define TESTS_BENCH_H

#include <cowshm.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define BENCH_KIB ((size_t)1 << 10)
#define BENCH_MIB ((size_t)1 << 20)
#define BENCH_GIB ((size_t)1 << 30)

/* End the benchmark unless @condition holds. */
#define BENCH_NEED(condition) bench_need(condition, #condition, __FILE__, __LINE__)
/* End the benchmark unless @call gives 0. */
#define BENCH_OK(call) bench_need((call) == 0, #call, __FILE__, __LINE__)

static inline void bench_need(bool holds, const char *what, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: %s failed: %s\n", file, line, what, cow_last_error());
	exit(1);
}

static inline double bench_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Make the compiler believe that the memory at @pointer is read and written. */
static inline void bench_use(const void *pointer)
{
	__asm__ volatile("" : : "r"(pointer) : "memory");
}

static inline int bench_order(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Sorts @samples. */
static inline double bench_median(double *samples, size_t count)
{
	qsort(samples, count, sizeof(*samples), bench_order);
	return samples[count / 2];
}

static inline void bench_at_most(const char *what, double measured, double target)
{
	printf("  %-58s %9.3f  (at most %g: %s)\n", what, measured, target,
	       measured <= target ? "met" : "MISSED");
}

static inline void bench_at_least(const char *what, double measured, double target)
{
	printf("  %-58s %9.3f  (at least %g: %s)\n", what, measured, target,
	       measured >= target ? "met" : "MISSED");
}

#endif
