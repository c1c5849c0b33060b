/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Comparing 2 x 256 MiB on one thread, beside reading both once. */
#include <string.h>

#include "bench/bench.h"

#define ROUNDS 7
#define BYTES (256 * BENCH_MIB)
#define COUNT (BYTES / sizeof(float))

/* Reading is memcmp() of equal bytes: both at once, with the widest loads there are. */
static double race(const float *a, const float *b, const float *same, enum cow_dtype dtype,
		   uint64_t failures)
{
	double ours[ROUNDS], reading[ROUNDS];
	struct cow_comparison result;

	for (int i = 0; i < ROUNDS; i++) {
		double start = bench_ns();

		BENCH_OK(memcmp((const char *)a, (const char *)same, BYTES));
		reading[i] = bench_ns() - start;
		start = bench_ns();
		BENCH_OK(cow_compare(a, b, BYTES / cow_dtype_size(dtype), dtype, 1e-3, 0, &result));
		ours[i] = bench_ns() - start;
		BENCH_NEED(result.failures == failures);
	}
	printf("%s, %llu failing: %.1f ms; reading %.1f ms\n", cow_dtype_name(dtype),
	       (unsigned long long)failures, bench_median(ours, ROUNDS) / 1e6,
	       bench_median(reading, ROUNDS) / 1e6);
	return bench_median(ours, ROUNDS) / bench_median(reading, ROUNDS);
}

int main(void)
{
	float *a = malloc(BYTES), *b = malloc(BYTES), *same = malloc(BYTES);

	BENCH_NEED(a && b && same);
	BENCH_OK(cow_set_threads(1));
	/* Both halves of each are finite as float16 too. */
	for (size_t i = 0; i < COUNT; i++) {
		same[i] = a[i] = 1 + (float)(i % 127) / 128;
		b[i] = a[i] * 1.0001F;
	}
	bench_at_most("times reading both", race(a, b, same, COW_FLOAT32, 0), 1.5);
	race(a, same, same, COW_FLOAT16, 0);
	race(a, same, same, COW_FLOAT64, 0);
	race(a, same, same, COW_INT8, 0);
	for (size_t i = 0; i < COUNT; i++)
		b[i] = a[i] + 1;
	race(a, b, same, COW_FLOAT32, COUNT);
	free(same);
	free(b);
	free(a);
	return 0;
}
