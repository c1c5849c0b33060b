/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One measurement of whichever allocator this process has. preload.py runs and compares them. */
#include <string.h>

#include "bench/bench.h"

#define SAMPLES 15

/* Nanoseconds for a free and a malloc, with 64 blocks of 16 to 520 bytes alive. */
static double small(void)
{
	enum {
		LIVE = 64,
		TURNS = 200000
	};
	void *live[LIVE] = { 0 };
	double samples[SAMPLES];

	for (int sample = 0; sample < SAMPLES; sample++) {
		double began = bench_ns();

		for (size_t turn = 0; turn < TURNS; turn++) {
			free(live[turn % LIVE]);
			live[turn % LIVE] = malloc(16 + turn % LIVE * 8);
		}
		samples[sample] = (bench_ns() - began) / TURNS;
	}
	for (int i = 0; i < LIVE; i++)
		free(live[i]);
	return bench_median(samples, SAMPLES);
}

/* Nanoseconds for a memcpy() of 8 to 71 bytes. */
static double copy(void)
{
	enum {
		TURNS = 2000000
	};
	static char from[128], to[128];
	double samples[SAMPLES];

	for (int sample = 0; sample < SAMPLES; sample++) {
		double began = bench_ns();

		for (size_t turn = 0; turn < TURNS; turn++)
			memcpy(to, from, 8 + turn % 64);
		samples[sample] = (bench_ns() - began) / TURNS;
	}
	return bench_median(samples, SAMPLES);
}

/* Load 10 GiB in steps that are no whole pages. Prints the GiB merged, and the mappings they take.
 */
static void large(void)
{
	static char step[250000];
	size_t size = 10 * BENCH_GIB, mappings = 0;
	char *data = malloc(size), line[512], *from;
	FILE *noise = fopen("/dev/urandom", "r"), *maps = fopen("/proc/self/maps", "r");

	BENCH_NEED(data && noise && maps && fread(step, sizeof(step), 1, noise));
	for (size_t at = 0; at < size; at += sizeof(step))
		memcpy(data + at, step, size - at < sizeof(step) ? size - at : sizeof(step));
	while (fgets(line, sizeof(line), maps))
		mappings += sscanf(line, "%p", (void **)&from) == 1 && from >= data &&
			    from < data + size;
	printf("%f %zu\n", (double)cow_merged(cow_mapped_at(data)) / BENCH_GIB, mappings);
	BENCH_NEED(cow_merged(cow_mapped_at(data)) > size / 100 * 99);
	fclose(noise);
	fclose(maps);
	free(data);
}

static char *filled(size_t size)
{
	char *data = malloc(size);

	BENCH_NEED(data);
	memset(data, 1, size);
	bench_use(data);
	return data;
}

/* Milliseconds to allocate, fill and free 64 MiB. */
static double cycle(void)
{
	double began = bench_ns();

	free(filled(64 * BENCH_MIB));
	return (bench_ns() - began) / 1e6;
}

static void cycles(void)
{
	double samples[SAMPLES], first = cycle(), second = cycle();

	for (int sample = 0; sample < SAMPLES; sample++)
		samples[sample] = cycle();
	printf("%f %f %f\n", bench_median(samples, SAMPLES), first, second);
}

/* Milliseconds to make a ticket for 1 GiB by its address. It frees @data. */
static double share(char *data)
{
	double began = bench_ns(), took;
	cow_region *region;
	cow_ticket ticket;
	cow_buf *slice;

	BENCH_OK(cow_slice_at(data, BENCH_GIB, &slice));
	region = cow_region_of(slice);
	BENCH_OK(cow_give(slice, 0, &ticket));
	took = (bench_ns() - began) / 1e6;
	BENCH_OK(cow_cancel(region, &ticket));
	free(data);
	return took;
}

/* Sharing a block of a size that is new to the process, then of a known one; and a warm copy. */
static void shares(void)
{
	char *from = filled(BENCH_GIB), *to = filled(BENCH_GIB);
	double copies[3], later[3], first;

	for (int i = 0; i < 3; i++) {
		double began = bench_ns();

		memcpy(to, from, BENCH_GIB);
		copies[i] = (bench_ns() - began) / 1e6;
	}
	free(to);
	first = share(from);
	for (int i = 0; i < 3; i++)
		later[i] = share(filled(BENCH_GIB));
	printf("%f %f %f\n", first, bench_median(later, 3), bench_median(copies, 3));
}

int main(int argc, char **argv)
{
	BENCH_NEED(argc == 2);
	if (!strcmp(argv[1], "small"))
		printf("%f\n", small());
	else if (!strcmp(argv[1], "copy"))
		printf("%f\n", copy());
	else if (!strcmp(argv[1], "large"))
		large();
	else if (!strcmp(argv[1], "cycle"))
		cycles();
	else
		shares();
	return 0;
}
