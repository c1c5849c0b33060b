/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cloning and sending a ragged tensor, with 10 offsets and with 1,000,000. */
#include "bench.h"

#define ROUNDS 41
#define REPEATS 10000

static cow_region *region;

static cow_buf *ragged(int64_t offsets)
{
	cow_strings *builder;
	cow_buf *list;

	BENCH_OK(cow_strings_open(&builder));
	for (int64_t i = 1; i < offsets; i++)
		BENCH_OK(cow_strings_append(builder, "word", 4));
	BENCH_OK(cow_strings_pack(builder, region, &list));
	cow_strings_close(builder);
	return list;
}

static int by_ticket(cow_buf *tensor, cow_buf **out)
{
	cow_ticket ticket;
	int error = cow_export(tensor, 0, &ticket);

	return error ? error : cow_import(region, &ticket, out);
}

static void race(const char *what, int (*share)(cow_buf *tensor, cow_buf **out), cow_buf **tensors)
{
	double samples[2][ROUNDS], few, many;

	for (int round = 0; round < 2 * ROUNDS; round++) {
		double start = bench_ns();
		cow_buf *copy;

		for (int i = 0; i < REPEATS; i++) {
			BENCH_OK(share(tensors[round % 2], &copy));
			cow_release(copy);
		}
		samples[round % 2][round / 2] = (bench_ns() - start) / REPEATS;
	}
	few = bench_median(samples[0], ROUNDS);
	many = bench_median(samples[1], ROUNDS);
	printf("%s: %.1f ns with 10 offsets, %.1f ns with 1,000,000\n", what, few, many);
	bench_at_most("1,000,000 offsets / 10 offsets", many / few, 1.2);
}

int main(void)
{
	cow_buf *tensors[2];

	BENCH_OK(cow_region_open(NULL, 0, 0, &region));
	tensors[0] = ragged(10);
	tensors[1] = ragged(1000000);
	race("clone and release", cow_clone, tensors);
	race("export, import and release", by_ticket, tensors);
	cow_release(tensors[0]);
	cow_release(tensors[1]);
	cow_region_close(region);
	return 0;
}
