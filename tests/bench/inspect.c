/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* How long `cowshm ls` takes on a million buffers, with its output read from a pipe. */
#include <string.h>
#include <unistd.h>

#include "bench/bench.h"

#define BUFFERS 1000000
#define ROUNDS 3

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void time_ls(const char *tool, cow_region *region, const char *what, const char *options)
{
	double seconds[ROUNDS];
	char command[4096];

	snprintf(command, sizeof(command), "test $(%s ls %s %s | wc -l) -gt %d", tool,
		 cow_region_name(region), options, BUFFERS);
	for (int round = 0; round < ROUNDS; round++) {
		double start = bench_ns();

		BENCH_OK(system(command));
		seconds[round] = (bench_ns() - start) / 1e9;
	}
	qsort(seconds, ROUNDS, sizeof(*seconds), by_value);
	printf("%-16s ls %-12s %5.2f s (target: under 2)\n", what, options, seconds[ROUNDS / 2]);
	fflush(stdout);
}

static void measure(const char *tool, bool named)
{
	static const char *const options[] = { "", "--sort size", "--json" };
	cow_region *region;

	BENCH_OK(cow_region_open(NULL, 0, COW_EXCL, &region));
	for (size_t i = 0; i < BUFFERS; i++) {
		size_t scattered = i * 7919 % BUFFERS;
		char name[32];
		cow_buf *buf;

		BENCH_OK(cow_tensor_alloc(region, COW_FLOAT32, (int64_t[]){ 1 + scattered % 32 }, 1,
					  0, &buf));
		if (!named)
			continue;
		snprintf(name, sizeof(name), "sample.%zu", scattered);
		BENCH_OK(cow_publish(buf, name));
		cow_release(buf);
	}
	for (size_t i = 0; i < sizeof(options) / sizeof(*options); i++)
		time_ls(tool, region, named ? "named tensors" : "held buffers", options[i]);
	cow_region_close(region);
}

int main(int argc, char **argv)
{
	BENCH_NEED(argc == 2);
	measure(argv[1], false);
	measure(argv[1], true);
	return 0;
}
