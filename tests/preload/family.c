/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The malloc family, as glibc has it. */
#include <pthread.h>

#include "preload/fixture.h"

SUITE(family);

/* Hidden from the compiler, which knows that these cannot be had. */
static volatile size_t too_large = SIZE_MAX, nothing;

Test(family, blocks_are_diverted_from_2_mib_on)
{
	char *small = malloc(2 * MIB - 1), *large = p_block(2 * MIB, 1);

	CHECK(small && !cow_mapped_at(small));
	CHECK(malloc_usable_size(small) >= 2 * MIB - 1);
	EQUAL(malloc_usable_size(large), 2 * MIB);
	EQUAL(malloc_usable_size(NULL), 0);
	free(small);
	free(large);
	free(NULL);
}

Test(family, block_is_shared_by_address_with_no_copy_and_stays_apart)
{
	for (int round = 0; round < 3; round++) {
		size_t size = round ? 32 * MIB : 2 * MIB;
		char *data = p_block(size, 1);
		unsigned mappings = t_mappings();
		cow_buf *snapshot;

		OK(cow_slice_at(data, size, &snapshot));
		t_fill(data, size, 2);
		CHECK(t_holds(snapshot, 1));
		free(data);
		data = p_block(size, 3);
		CHECK(t_holds(snapshot, 1));
		cow_release(snapshot);
		/* Before Linux 5.13, the first large share leaves one behind. */
		CHECK(round < 2 || t_mappings() == mappings);
		free(data);
	}
	EQUAL(t_stat(p_region(), COW_STAT_COPIED), 0);
}

Test(family, impossible_requests_fail_with_enomem_and_lose_nothing)
{
	char *data = p_block(4 * MIB, 1);
	void *out = data;

	for (size_t size = too_large; size > 1024 * GIB * 1024; size /= 4) {
		errno = 0;
		CHECK(!malloc(size) && errno == ENOMEM);
		CHECK(!calloc(size, 2) && !valloc(size) && !pvalloc(size));
		CHECK(!realloc(data, size) && !reallocarray(data, size, 16));
		EQUAL(posix_memalign(&out, 4 * MIB, size), ENOMEM);
	}
	CHECK(out == data && t_filled(data, 4 * MIB, 1));
	free(data);
}

Test(family, success_keeps_errno)
{
	char *data;

	errno = EDOM;
	data = malloc(4 * MIB);
	EQUAL(errno, EDOM);
	free(data);
	EQUAL(errno, EDOM);
}

Test(family, aligned_forms_are_aligned_and_diverted)
{
	void *data[5];

	for (size_t alignment = 8; alignment <= 16 * MIB; alignment *= 8) {
		OK(posix_memalign(&data[0], alignment, 3 * MIB + 1));
		data[1] = aligned_alloc(alignment, 16 * MIB);
		data[2] = memalign(alignment, 3 * MIB);
		data[3] = valloc(3 * MIB + 1);
		data[4] = pvalloc(3 * MIB + 1);
		CHECK(malloc_usable_size(data[4]) >= 3 * MIB + PAGE);
		for (int i = 0; i < 5; i++) {
			CHECK(p_in_region(data[i]));
			EQUAL((uintptr_t)data[i] % (i < 3 ? alignment : PAGE), 0);
			t_fill(data[i], malloc_usable_size(data[i]), i);
		}
		for (int i = 0; i < 5; i++) {
			CHECK(t_filled(data[i], malloc_usable_size(data[i]), i));
			free(data[i]);
		}
	}
}

Test(family, bad_alignment_is_answered_as_by_glibc)
{
	void *data = NULL;

	EQUAL(posix_memalign(&data, nothing, 4 * MIB), EINVAL);
	EQUAL(posix_memalign(&data, nothing + 4, 4 * MIB), EINVAL);
	EQUAL(posix_memalign(&data, nothing + 24, 4 * MIB), EINVAL);
	CHECK(!data);
	data = memalign(nothing + 24, 4 * MIB);
	CHECK(data && (uintptr_t)data % 32 == 0);
	free(data);
}

Test(family, calloc_is_zero_on_memory_that_was_used)
{
	for (size_t size = 2 * MIB + 1; size < 70 * MIB; size *= 2) {
		for (int round = 0; round < 3; round++) {
			char *data = calloc(size, 1);

			CHECK(data && p_zero(data, size));
			memset(data, 0xff, size);
			/* Its memory then goes back to the region, and not into the warm list. */
			CHECK(round != 1 || p_shares(data, size));
			free(data);
		}
	}
}

Test(family, realloc_keeps_the_bytes_across_the_threshold_both_ways)
{
	static const size_t sizes[] = { 100,	   3 * MIB,  3 * MIB + 5, 5 * MIB, 40 * MIB,
					70 * MIB,  90 * MIB, 2 * MIB,	  MIB,	   65 * MIB,
					100 * MIB, 4000,     2 * MIB,	  1 };
	size_t had = 0;
	char *data = NULL;

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); had = sizes[i++]) {
		data = i % 2 ? realloc(data, sizes[i]) : reallocarray(data, 1, sizes[i]);
		CHECK(data && malloc_usable_size(data) >= sizes[i]);
		CHECK(t_filled(data, had < sizes[i] ? had : sizes[i], i));
		t_fill(data, sizes[i], i + 1);
		CHECK(sizes[i] < 2 * MIB ? !cow_mapped_at(data) :
					   p_shares(data + sizes[i] - MIB, MIB));
	}
	free(data);
}

Test(family, realloc_to_nothing_frees)
{
	CHECK(!realloc(p_block(4 * MIB, 0), nothing));
	EQUAL(t_stat(p_region(), COW_STAT_BUFFERS), 0);
}

Test(family, realloc_leaves_a_snapshot_as_it_was)
{
	char *data = p_block(80 * MIB, 1);
	cow_buf *snapshot;

	OK(cow_slice_at(data, 80 * MIB, &snapshot));
	data = realloc(data, 120 * MIB);
	CHECK(data && t_filled(data, 80 * MIB, 1) && t_holds(snapshot, 1));
	cow_release(snapshot);
	free(data);
}

Test(family, full_region_falls_back_to_the_next_allocator)
{
	cow_region *region = t_region(16 * MIB);
	char *data[4];

	OK(setenv("COWSHM_REGION", cow_region_name(region), 1));
	for (int i = 0; i < 4; i++) {
		CHECK(data[i] = malloc(6 * MIB));
		EQUAL(p_in_region(data[i]), i < 2);
		t_fill(data[i], 6 * MIB, i);
	}
	CHECK(cow_region_of(cow_mapped_at(data[0])) == region);
	for (int i = 0; i < 4; i++) {
		data[i] = realloc(data[i], 20 * MIB);
		CHECK(data[i] && t_filled(data[i], 6 * MIB, i));
		free(data[i]);
	}
}

static void *allocate_when_cancelled(void *done)
{
	pthread_cancel(pthread_self());
	free(malloc(8 * MIB));
	*(bool *)done = true;
	pthread_testcancel();
	return NULL;
}

Test(family, malloc_and_free_are_no_cancellation_points)
{
	bool done = false;
	pthread_t thread;
	void *result;

	OK(pthread_create(&thread, NULL, allocate_when_cancelled, &done));
	OK(pthread_join(thread, &result));
	CHECK(done && result == PTHREAD_CANCELED);
}
