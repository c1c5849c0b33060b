/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapped buffers, and sharing them again. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "mapping/mapping.h"
#include "os/limits.h"
#include "support/support.h"

#define SIZE (2048 * PAGE)
#define WORDS (PAGE / sizeof(uint64_t))

TestSuite(snapshot, .timeout = 60);

Test(snapshot, a_mapped_pointer_stays_and_is_always_safe_to_write_at_every_size)
{
	static const size_t sizes[] = { 0, 7, 20000, 64 * KIB, 500001, 5 * MIB + 1 };
	cow_region *region = t_region(0);

	for (size_t i = 0; i < 2 * CW_COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		cow_buf *buf = t_buffer(region, size, i % 2 ? COW_PINNED : 0, 0), *clones[3];
		char *data = t_map(buf);

		for (int seed = 0; seed < 3; seed++) {
			clones[seed] = t_clone(buf);
			t_fill(data, size, seed + 1);
			CHECK(t_map(buf) == data && t_mutable(buf) == data &&
			      cow_data(buf) == data);
		}
		cow_release(buf);
		for (int seed = 0; seed < 3; seed++) {
			CHECK(t_holds(clones[seed], seed) && cow_size(clones[seed]) == size);
			cow_release(clones[seed]);
		}
	}
	t_region_done(region);
}

static void only_changed_pages_are_copied(const char *disabled)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *first, *second, *third;
	char *data = t_map(buf);

	setenv("COWSHM_DISABLE", disabled, 1);
	first = t_clone(buf);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	for (size_t page = 0; page < 10; page++)
		data[page * 100 * PAGE]++;
	/* Private, and not changed. */
	*(volatile char *)&data[7 * PAGE] = data[7 * PAGE];
	second = t_clone(buf);
	EQUAL(t_stat(region, COW_STAT_COPIED), 10 * PAGE);
	OK(memcmp(cow_data(second), data, SIZE));
	data[0]++;
	third = t_clone(buf);
	cow_release(t_clone(buf));
	EQUAL(t_stat(region, COW_STAT_COPIED), 11 * PAGE);
	OK(memcmp(cow_data(third), data, SIZE));
	CHECK(t_holds(first, 1) && *(const char *)cow_data(second) == (char)(data[0] - 1));
	cow_release(second);
	cow_release(buf);
	cow_release(first);
	cow_release(third);
	t_region_done(region);
}

Test(snapshot, changed_pages_are_found_by_scanning)
{
	only_changed_pages_are_copied("");
}

Test(snapshot, changed_pages_are_found_by_pagemap)
{
	only_changed_pages_are_copied("scan");
}

Test(snapshot, changed_pages_are_found_by_comparing)
{
	only_changed_pages_are_copied("scan,pagemap,huge,punch");
}

static uint64_t sum_of_pages(const uint64_t *data)
{
	uint64_t sum = 0;

	for (size_t page = 0; page < SIZE / PAGE; page++)
		sum += data[page * WORDS];
	return sum;
}

/* Gives the most that was in use. The last @kept snapshots are kept, and checked as they go. */
static uint64_t generations(int count, int kept, bool compact, bool keep_first)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *ring[20] = { 0 };
	uint64_t state = 1, most = 0, sums[20] = { 0 }, *data = (uint64_t *)t_map(buf);
	cow_buf *first = keep_first ? t_clone(buf) : NULL;
	unsigned mappings = t_mappings();

	for (int generation = 0; generation < count + kept; generation++) {
		cow_buf **slot = &ring[generation % kept];
		uint64_t used;

		CHECK(!*slot || sum_of_pages(cow_data(*slot)) == sums[generation % kept]);
		cow_release(*slot);
		*slot = NULL;
		if (generation >= count)
			continue;
		for (int i = 0; i < 20; i++)
			data[t_random(&state) % (SIZE / PAGE) * WORDS] += generation + 1;
		*slot = t_clone(buf);
		sums[generation % kept] = sum_of_pages(data);
		if (compact)
			OK(cow_compact(buf));
		used = t_stat(region, COW_STAT_USED);
		most = MAX(most, used);
	}
	CHECK(t_mappings() < mappings + kept * 1100 && (!first || t_holds(first, 1)));
	cow_release(first);
	cow_release(buf);
	t_region_done(region);
	return most;
}

Test(snapshot, memory_levels_off_over_many_generations)
{
	CHECK(generations(200, 2, true, false) < SIZE + SIZE / 10);
	CHECK(generations(200, 2, false, false) < SIZE + SIZE / 10);
	CHECK(generations(20, 20, false, false) < SIZE + SIZE / 3);
}

Test(snapshot, a_reader_that_never_lets_go_costs_one_flat_copy)
{
	CHECK(generations(200, 2, true, true) < 7 * SIZE / 2);
	CHECK(generations(200, 2, false, true) < 7 * SIZE / 2);
}

Test(snapshot, compact_drops_private_pages_and_changes_no_byte)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1);
	char *data = t_map(buf);

	cow_release(t_clone(buf));
	for (size_t size = SIZE / 4; size <= SIZE; size *= 4) {
		uint64_t before;

		t_fill(data, size, size + 2);
		cow_release(t_clone(buf));
		data[5] ^= 1;
		before = t_memory("/proc/self/smaps_rollup", "Anonymous");
		OK(cow_compact(buf));
		CHECK(t_memory("/proc/self/smaps_rollup", "Anonymous") < before - size * 3 / 4);
		data[5] ^= 1;
		CHECK(t_filled(data, size, size + 2));
		EQUAL(t_stat(region, COW_STAT_USED), SIZE);
	}
	cow_release(buf);
	t_region_done(region);
}

Test(snapshot, a_page_written_back_to_its_first_bytes_survives_compact_and_writing_back)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *first, *second;
	char *data = t_map(buf);

	first = t_clone(buf);
	data[0] ^= 1;
	second = t_clone(buf);
	data[0] ^= 1;
	OK(cow_compact(buf));
	cow_release(first);
	OK(cow_compact(buf));
	CHECK(t_holds(buf, 1) && !t_holds(second, 1));
	cow_release(second);
	cow_release(buf);
	t_region_done(region);
}

Test(snapshot, base_pages_hidden_from_everyone_go_back)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *clone;
	char *data = t_map(buf);

	NEED_SCAN();
	clone = t_clone(buf);
	t_fill(data, SIZE, 2);
	OK(cow_tidy(buf));
	CHECK(t_holds(clone, 1));
	cow_release(clone);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_COMMITTED), 0);
	CHECK(t_holds(clone = t_clone(buf), 2));
	OK(cow_compact(buf));
	CHECK(t_holds(buf, 2));
	cow_release(clone);
	cow_release(buf);
	t_region_done(region);
}

Test(snapshot, a_slice_costs_what_the_slice_costs_and_is_found_by_address)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *tiny, *part;
	char *data = t_map(buf);
	const void *base;
	size_t base_size;

	CHECK(cow_mapped_at(data) == buf && cow_mapped_at(data + SIZE - 1) == buf);
	CHECK(!cow_mapped_at(data + SIZE) && !cow_mapped_at(&part) && !cow_mapped_at(NULL));
	FAILS(cow_slice_at(data + 1, SIZE, &part), ENOENT, "not inside");
	FAILS(cow_base_at(data + 1, SIZE, &base, &base_size), ENOENT, "not inside");
	FAILS(cow_base_at(data, 1, NULL, &base_size), EINVAL, "NULL");
	OK(cow_base_at(data + 1001, 100, &base, &base_size));
	CHECK(base && base_size == SIZE);
	OK(cow_slice_at(data + 1001, 100, &tiny));
	OK(memcmp(cow_data(tiny), data + 1001, 100));
	cow_release(t_clone(buf));
	memset(data + 2 * MIB, 1, 6 * MIB);
	data[MIB]++;
	OK(cow_slice_at(data + 1001, MIB + 7, &part));
	EQUAL(t_stat(region, COW_STAT_COPIED), 100 + PAGE);
	OK(memcmp(cow_data(part), data + 1001, MIB + 7));
	cow_release(buf);
	CHECK(!cow_mapped_at(data));
	cow_release(tiny);
	cow_release(part);
	t_region_done(region);
}

static int note_range(size_t offset, size_t size, void *arg)
{
	size_t **next = arg;

	*(*next)++ = offset;
	*(*next)++ = size;
	return 0;
}

Test(snapshot, changed_ranges_are_exact_to_the_page)
{
	const size_t size = SIZE + 100, expected[] = { PAGE, 2 * PAGE, MIB, PAGE, SIZE, 100 };
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, size, 0, 1), *old, *new;
	char *data = t_map(buf);
	size_t ranges[8], *next = ranges;

	cow_release(t_clone(buf));
	data[0]++;
	old = t_clone(buf);
	data[2 * PAGE - 1]++;
	data[2 * PAGE]++;
	data[MIB]++;
	data[size - 1]++;
	new = t_clone(buf);
	OK(cow_changed_ranges(old, new, note_range, &next));
	EQUAL(next - ranges, 6);
	OK(memcmp(ranges, expected, sizeof(expected)));
	OK(cow_changed_ranges(buf, new, note_range, &next));
	EQUAL(next - ranges, 6);
	cow_release(buf);
	cow_release(old);
	cow_release(new);
	t_region_done(region);
}

Test(snapshot, past_the_mapping_budget_buffers_are_copied)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *first, *layered;
	char *data = t_map(buf);
	unsigned mappings;

	first = t_clone(buf);
	for (size_t at = 0; at < SIZE; at += 16 * PAGE)
		data[at]++;
	layered = t_clone(buf);
	cw_mappings_add(cw_os_mapping_limit() / 4);
	mappings = t_mappings();
	OK(memcmp(cow_data(layered), data, SIZE));
	t_fill(t_map(first), SIZE, 2);
	CHECK(t_mappings() < mappings + 10);
	OK(memcmp(cow_data(layered), data, SIZE));
	cow_release(buf);
	CHECK(t_holds(buf = t_clone(first), 2));
	cow_release(buf);
	cow_release(first);
	cow_release(layered);
	t_region_done(region);
}

Test(snapshot, any_number_of_snapshots_stay_well_under_the_mapping_limit)
{
	static cow_buf *clones[5000];
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, 64 * KIB, 0, 1);
	size_t *data = (size_t *)t_map(buf);
	unsigned mappings = t_mappings();

	cw_mappings_add(cw_os_mapping_limit() / 4 - 100);
	for (size_t i = 0; i < CW_COUNT(clones); i++) {
		*data = i;
		clones[i] = t_clone(buf);
	}
	CHECK(t_mappings() < mappings + CW_COUNT(clones) / 10);
	for (size_t i = 0; i < CW_COUNT(clones); i++) {
		if (i % 100 == 0)
			EQUAL(*(const size_t *)cow_data(clones[i]), i);
		cow_release(clones[i]);
	}
	cow_release(buf);
	t_region_done(region);
}

Test(snapshot, giving_a_mapped_buffer_away_copies_nothing)
{
	cow_region *region = t_region(0);

	for (unsigned flags = 0; flags <= COW_PINNED; flags += COW_PINNED) {
		cow_buf *buf = t_buffer(region, MIB, flags, 1);
		cow_ticket ticket;

		t_fill(t_map(buf), MIB, 2);
		OK(cow_give(buf, 0, &ticket));
		buf = t_import(region, &ticket);
		CHECK(t_holds(buf, 2) && !cow_is_lazy(buf) && cow_flags(buf) == flags);
		cow_release(buf);
	}
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	t_region_done(region);
}
