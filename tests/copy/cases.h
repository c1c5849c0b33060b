/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Seeded random shapes and layouts, in memory between guard pages, under every tuning. */
#ifndef TESTS_COPY_CASES_H
#define TESTS_COPY_CASES_H

#include <cowshm.h>

struct shape {
	int ndim;
	int64_t count, extent[COW_MAX_DIMS];
};

struct array {
	char *data; /* element 0 */
	int64_t strides[COW_MAX_DIMS];
	size_t elem;
	char *low; /* the span, and a margin where no guard page is next to it */
	size_t bytes;
};

enum {
	ARRAY_SLOTS = 3
};

void seed_random(uint64_t seed);
uint64_t random_below(uint64_t limit);
void fill_random(char *bytes, size_t size);

struct shape random_shape(int64_t most_elements);

/* Permuted, padded, stepped and reversed at random, and if @repeats also broadcast. */
struct array random_array(int slot, const struct shape *shape, size_t elem, bool repeats);

/* An array with the given strides, full of random bytes. It replaces the slot's last one. */
struct array place_array(int slot, const struct shape *shape, const int64_t *strides, size_t elem);

/* Every element's offset in bytes, in row-major order. The caller frees it. */
int64_t *offsets_of(const struct array *array, const struct shape *shape);

/* For a failed assertion. Valid until the next call. */
const char *describe(const struct shape *shape, const struct array *a, const struct array *b);

/*
 * Run @check @rounds times for each instruction set that this processor has, and fewer for emulated
 * AVX-512. Each does so with the real thresholds, with prefetching at any size, and with streaming
 * at any size; the last two also on three threads.
 */
void under_every_tuning(int rounds, void (*check)(void));

#endif
