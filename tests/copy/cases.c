/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "copy/cases.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "copy/kernels.h"

#define SLOT_BYTES ((size_t)64 << 20)

extern const struct cw_kernels emulated_avx512;

static uint64_t state;
static char tuning_name[64];

void seed_random(uint64_t seed)
{
	state = seed;
}

static uint64_t random_bits(void)
{
	uint64_t bits = state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
	return bits ^ bits >> 32;
}

uint64_t random_below(uint64_t limit)
{
	return random_bits() % limit;
}

void fill_random(char *bytes, size_t size)
{
	uint64_t bits = random_bits();
	size_t done = 0;

	for (; done + 8 <= size; done += 8, bits = random_bits())
		memcpy(bytes + done, &bits, 8);
	memcpy(bytes + done, &bits, size - done);
}

struct shape random_shape(int64_t most_elements)
{
	static const int limits[] = { 2, 4, 4, 9, 20, 70, 70, 300, 1500, 20000 };
	struct shape shape = { .count = 1 };

	shape.ndim = random_below(16) ? 1 + random_below(5) : random_below(COW_MAX_DIMS + 1);
	for (int i = 0; i < shape.ndim; i++) {
		int64_t limit = shape.ndim > 6 ? 3 : limits[random_below(CW_COUNT(limits))];
		int64_t extent = 1 + random_below(MIN(limit, most_elements / shape.count));
		int other = random_below(i + 1);

		if (!random_below(4))
			extent = INT64_C(1) << (63 - __builtin_clzll(extent));
		shape.extent[i] = shape.extent[other];
		shape.extent[other] = extent;
		shape.count *= extent;
	}
	return shape;
}

struct array random_array(int slot, const struct shape *shape, size_t elem, bool repeats)
{
	int64_t strides[COW_MAX_DIMS] = { 0 }, stride = 1, waste = 1;
	bool permuted = random_below(3), dense = random_below(2);
	int order[COW_MAX_DIMS] = { 0 };

	for (int i = 0; i < shape->ndim; i++) {
		int other = permuted ? (int)random_below(i + 1) : i;

		order[i] = order[other];
		order[other] = i;
	}
	for (int i = shape->ndim - 1; i >= 0; i--) {
		int64_t step = dense || waste > 4 || random_below(5) ? 1 : 2 + random_below(3);
		int axis = order[i];

		if (repeats && !dense && !random_below(8))
			continue;
		waste *= step;
		strides[axis] = stride * step * (dense || random_below(4) ? 1 : -1);
		stride *= step * shape->extent[axis];
		if (!dense && waste <= 4 && !random_below(4)) {
			stride += 1 + random_below(MIN(stride, 40));
			waste *= 2;
		}
	}
	return place_array(slot, shape, strides, elem);
}

struct array place_array(int slot, const struct shape *shape, const int64_t *strides, size_t elem)
{
	static char *slots[ARRAY_SLOTS];
	struct array array = { .elem = elem, .bytes = elem };
	size_t before = 0, after = 0, below = 0;
	bool at_end = random_below(2);

	if (!slots[slot]) {
		char *map = mmap(NULL, SLOT_BYTES + 2 * CW_HUGE, PROT_NONE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		cr_assert_neq(map, MAP_FAILED);
		slots[slot] = map + CW_HUGE;
		cr_assert_eq(mprotect(slots[slot], SLOT_BYTES, PROT_READ | PROT_WRITE), 0);
	}
	for (int i = 0; i < shape->ndim; i++) {
		size_t span = (shape->extent[i] - 1) * labs(strides[i]) * elem;

		array.strides[i] = strides[i];
		array.bytes += span;
		below += strides[i] < 0 ? span : 0;
	}
	*(at_end ? &before : &after) = 128;
	if (!random_below(3))
		*(at_end ? &after : &before) = random_below(128);
	array.bytes += before + after;
	if (array.bytes > SLOT_BYTES)
		cr_assert_fail("an array of %zu bytes is too large", array.bytes);
	array.low = slots[slot] + (at_end ? SLOT_BYTES - array.bytes : 0);
	array.data = array.low + before + below;
	fill_random(array.low, array.bytes);
	return array;
}

int64_t *offsets_of(const struct array *array, const struct shape *shape)
{
	int64_t *offsets = calloc(shape->count, sizeof(*offsets)), done = 1;

	if (!offsets)
		abort();
	for (int k = shape->ndim - 1; k >= 0; done *= shape->extent[k--])
		for (int64_t i = done; i < done * shape->extent[k]; i++)
			offsets[i] = offsets[i - done] + array->strides[k] * (int64_t)array->elem;
	return offsets;
}

const char *describe(const struct shape *shape, const struct array *a, const struct array *b)
{
	static char text[2048];
	int length = sprintf(text, "%s; elements of %zu and %zu at %p and %p; extent:strides",
			     tuning_name, a->elem, b->elem, (void *)a->data, (void *)b->data);

	for (int i = 0; i < shape->ndim; i++)
		length += sprintf(text + length, " %" PRId64 ":%" PRId64 ",%" PRId64,
				  shape->extent[i], a->strides[i], b->strides[i]);
	return text;
}

static void under_kernels(const struct cw_kernels *kernels, int nth, const char *name, int rounds,
			  void (*check)(void))
{
	const struct cw_tuning real = *cw_tuning();

	for (int level = 0; level < 5; level++) {
		cw_tuned.kernels = kernels;
		cw_tuned.plan_from = level ? 1 : real.plan_from;
		cw_tuned.lookahead_from = level ? 0 : real.lookahead_from;
		cw_tuned.stream_from = level > 2 ? 0 : real.stream_from;
		cw_tuned.share = level && level % 2 == 0 ? 4096 : real.share;
		cr_assert_eq(cow_set_threads(level && level % 2 == 0 ? 3 : 1), 0);
		for (int round = 0; round < rounds; round++) {
			sprintf(tuning_name, "%s, level %d, round %d", name, level, round);
			seed_random((uint64_t)round << 8 | nth << 4 | level);
			check();
		}
	}
	cw_tuned = real;
}

void under_every_tuning(int rounds, void (*check)(void))
{
	const char *more = getenv("COWSHM_TEST_ROUNDS");
	int nth = 0;

	rounds *= more ? (int)strtol(more, NULL, 10) : 1;
	for (; cw_kernels_usable(nth); nth++)
		under_kernels(cw_kernels_usable(nth), nth, cw_kernels_usable(nth)->name, rounds,
			      check);
#ifdef __x86_64__
	/* Emulation is slow, and beside the real thing it only has to show that it still works. */
	rounds = cw_kernels_usable(0) == &cw_kernels_avx512 ? rounds / 32 : (rounds + 3) / 4;
	under_kernels(&emulated_avx512, nth, "emulated avx512", rounds, check);
#endif
}
