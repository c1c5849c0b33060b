/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the benchmarks of buffers and snapshots have in common. */
#ifndef TESTS_BENCH_MEMORY_H
#define TESTS_BENCH_MEMORY_H

#include <string.h>

#include "bench/bench.h"

#define PAGE ((size_t)4096)

/* A figure of /proc/self/status, in bytes. */
static inline double bench_status(const char *field)
{
	FILE *stream = fopen("/proc/self/status", "r");
	double kib = -1;
	char line[256];

	BENCH_NEED(stream);
	while (fgets(line, sizeof(line), stream))
		if (!strncmp(line, field, strlen(field)))
			kib = strtod(line + strlen(field) + 1, NULL);
	fclose(stream);
	BENCH_NEED(kib >= 0);
	return kib * 1024;
}

/* This process's private memory and page tables, and the region's memory that is not just warm. */
static inline double bench_memory(cow_region *region)
{
	uint64_t committed, warm;

	BENCH_OK(cow_region_stat(region, COW_STAT_WARM, &warm));
	BENCH_OK(cow_region_stat(region, COW_STAT_COMMITTED, &committed));
	return (double)(committed - warm) + bench_status("RssAnon") + bench_status("VmPTE");
}

static inline char *bench_touched(size_t size)
{
	char *memory = aligned_alloc(PAGE, size);

	BENCH_NEED(memory);
	memset(memory, 1, size);
	bench_use(memory);
	return memory;
}

static inline double bench_memcpy_ns(char *to, const char *from, size_t size)
{
	double start = bench_ns();

	memcpy(to, from, size);
	bench_use(to);
	return bench_ns() - start;
}

/* malloc and memcpy, not counting the free. */
static inline double bench_fresh_copy_ns(const char *from, size_t size)
{
	double start = bench_ns(), ns;
	char *to = malloc(size);

	BENCH_NEED(to);
	memcpy(to, from, size);
	bench_use(to);
	ns = bench_ns() - start;
	free(to);
	return ns;
}

static inline cow_buf *bench_buffer(cow_region *region, size_t size)
{
	cow_buf *buf;
	void *data;

	BENCH_OK(cow_alloc(region, size, 0, &buf));
	BENCH_OK(cow_mutable_data(buf, &data));
	memset(data, 1, size);
	return buf;
}

static inline char *bench_map(cow_buf *buf)
{
	void *data;

	BENCH_OK(cow_map(buf, &data));
	return data;
}

static inline size_t bench_random(uint64_t *state, size_t limit)
{
	*state = *state * UINT64_C(6364136223846793005) + 1442695040888963407U;
	return (*state >> 32) * limit >> 32;
}

/*
 * Run the rows that the arguments name, or all. Copies use one thread, as the peers' do, unless
 * $COWSHM_THREADS is set.
 */
struct bench_row {
	const char *name;
	void (*run)(cow_region *region);
};

static inline int bench_rows(const struct bench_row *rows, size_t count, char **arguments)
{
	BENCH_OK(setenv("COWSHM_THREADS", "1", 0));
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < count; i++) {
		bool wanted = !arguments[1];
		cow_region *region;

		for (char **name = arguments + 1; *name; name++)
			wanted |= !strcmp(*name, rows[i].name);
		if (!wanted)
			continue;
		printf("%s\n", rows[i].name);
		BENCH_OK(cow_region_open(NULL, 8 * BENCH_GIB, COW_EXCL, &region));
		rows[i].run(region);
		cow_region_close(region);
	}
	return 0;
}

#endif
