/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* On one thread: flat copies beside memcpy, and the cost of a tiny strided copy. */
#include <string.h>

#include "bench/bench.h"

#define ROUNDS 9

static double time_flat(char *dst, const char *src, size_t size, bool ours)
{
	const int64_t extent = (int64_t)size, one = 1, repeats = 1 + 32 * BENCH_MIB / size;
	double start = 0;

	/* The first copy leaves the caches as this way of copying does. */
	for (int64_t i = size > 64 * BENCH_MIB ? 0 : -1; i < repeats; i++) {
		start = i ? start : bench_ns();
		if (ours)
			BENCH_OK(cow_copy_strided(dst, &one, src, &one, &extent, 1, 1));
		else
			memcpy(dst, src, size);
		bench_use(dst);
	}
	return (bench_ns() - start) / (double)repeats;
}

static void flat_copies(void)
{
	char *src = malloc(BENCH_GIB), *dst = malloc(BENCH_GIB);

	BENCH_NEED(src && dst);
	memset(src, 1, BENCH_GIB);
	memset(dst, 2, BENCH_GIB);
	printf("flat copy, checks included    cowshm, us   memcpy, us   ratio\n");
	for (size_t size = 4 * BENCH_KIB; size <= BENCH_GIB;
	     size *= size >> 22 && size >> 26 == 0 ? 2 : 4) {
		double ours[ROUNDS], theirs[ROUNDS], a, b;

		for (int i = 0; i < ROUNDS; i++) {
			ours[i] = time_flat(dst, src, size, true);
			theirs[i] = time_flat(dst, src, size, false);
		}
		a = bench_median(ours, ROUNDS);
		b = bench_median(theirs, ROUNDS);
		printf("%20zu KiB %15.3f %12.3f %7.2f\n", size / BENCH_KIB, a / 1e3, b / 1e3,
		       a / b);
	}
	free(dst);
	free(src);
}

struct tiny {
	const char *title;
	size_t elem;
	int ndim;
	int64_t shape[5], dst[5], src[5];
};

static void tiny_copy(const struct tiny *tiny)
{
	double src[120] = { 0 }, dst[120], samples[ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		double start = bench_ns();

		for (int i = 0; i < 20000; i++)
			BENCH_OK(cow_copy_strided(dst, tiny->dst, src, tiny->src, tiny->shape,
						  tiny->ndim, tiny->elem));
		samples[round] = (bench_ns() - start) / 20000;
	}
	bench_at_most(tiny->title, bench_median(samples, ROUNDS), 150);
}

int main(void)
{
	static const struct tiny tinies[] = {
		{ "2x3x4x5 float64 0213",
		  8,
		  4,
		  { 2, 3, 4, 5 },
		  { 60, 5, 15, 1 },
		  { 60, 20, 5, 1 } },
		{ "2x3x4x5 float32 3210", 4, 4, { 2, 3, 4, 5 }, { 1, 2, 6, 24 }, { 60, 20, 5, 1 } },
		{ "10x12 float32 10", 4, 2, { 10, 12 }, { 1, 10 }, { 12, 1 } },
		{ "2x2x2x3x5 uint8 43210",
		  1,
		  5,
		  { 2, 2, 2, 3, 5 },
		  { 1, 2, 4, 8, 24 },
		  { 60, 30, 15, 5, 1 } },
	};

	BENCH_OK(cow_set_threads(1));
	printf("a copy of 120 elements, ns\n");
	for (size_t i = 0; i < sizeof(tinies) / sizeof(*tinies); i++)
		tiny_copy(&tinies[i]);
	flat_copies();
	return 0;
}
