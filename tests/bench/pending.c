/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An uncontended activation, beside a bare atomic add whose result is used. */
#include "bench/bench.h"

#define ROUNDS 15
#define NODES 4096
#define PASSES 7
#define REPEATS 32
#define CALLS (NODES * PASSES)

static cow_pending *set;
static uint64_t words[NODES];

/* Each gives the nanoseconds for CALLS calls: on @mask + 1 cells in turn. */
static double add(uint32_t mask)
{
	double start = bench_ns();
	uint64_t sum = 0;

	for (uint32_t i = 0; i < CALLS; i++)
		sum += __atomic_add_fetch(&words[i & mask], 1, __ATOMIC_SEQ_CST);
	bench_use(&sum);
	return bench_ns() - start;
}

static double activate(cow_node first, uint32_t mask)
{
	cow_pending *const counted = set;
	struct cow_counts counts;
	uint64_t sum = 0;
	double start;

	for (uint32_t i = 0; i <= mask; i++)
		BENCH_OK(cow_pending_set(set, first + i, CALLS / (mask + 1)));
	start = bench_ns();
	for (uint32_t i = 0; i < CALLS; i++) {
		BENCH_OK(cow_pending_activate(counted, first + (i & mask), false, &counts));
		sum += counts.pending;
	}
	bench_use(&sum);
	return bench_ns() - start;
}

static void compare(const char *what, cow_node first, uint32_t mask)
{
	double ours[ROUNDS] = { 0 }, bare[ROUNDS] = { 0 };

	for (int i = 0; i < ROUNDS * REPEATS; i++) {
		bare[i / REPEATS] += add(mask) / (CALLS * REPEATS);
		ours[i / REPEATS] += activate(first, mask) / (CALLS * REPEATS);
	}
	printf("%s: %.2f ns; an atomic add: %.2f ns\n", what, bench_median(ours, ROUNDS),
	       bench_median(bare, ROUNDS));
	bench_at_most("activation over atomic add", ours[ROUNDS / 2] / bare[ROUNDS / 2], 2);
}

int main(void)
{
	cow_pending_layout *layout;
	cow_region *region;

	unsetenv("COWSHM_REGION");
	BENCH_OK(cow_region_open(NULL, 0, 0, &region));
	BENCH_OK(cow_pending_layout_new(&layout));
	for (int node = 0; node < 2 * NODES; node++)
		BENCH_OK(cow_pending_layout_add(layout, node < NODES ? PASSES : CALLS, 1, NULL));
	BENCH_OK(cow_pending_create(region, NULL, layout, &set));
	compare("One large cell", NODES, 0);
	compare("4,096 large cells in turn", NODES, NODES - 1);
	compare("4,096 packed cells in turn", 0, NODES - 1);
	cow_pending_close(set);
	cow_pending_layout_free(layout);
	cow_region_close(region);
	return 0;
}
