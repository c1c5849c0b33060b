/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cow_merge() and cow_merge_write(), with no preload. */
#include <criterion/criterion.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "merge/block.h"
#include "os/testing.h"

#define SIZE (8 * MIB)

static cow_buf *merged(cow_region *region, size_t size, uint64_t seed)
{
	cow_buf *buf = t_buffer(region, size, 0, seed);

	OK(cow_merge(buf));
	return buf;
}

Test(merge, equal_buffers_of_four_processes_take_the_memory_of_one_and_each_may_write)
{
	cow_region *region = t_region(256 * MIB);
	int *step = t_shared(sizeof(*step));
	pid_t children[4];

	for (int i = 0; i < 4; i++) {
		IN_CHILD (children[i]) {
			cow_buf *buf = t_buffer(region, SIZE, 0, 1);
			char *data = t_map(buf), was = data[i];

			OK(cow_merge(buf));
			CHECK(t_map(buf) == data && cow_merged(buf) == SIZE);
			data[i] = (char)~was;
			t_post(step);
			t_await(step, 5);
			data[i] = (char)~data[i];
			CHECK(t_holds(buf, 1));
		}
	}
	t_await(step, 4);
	CHECK(t_stat(region, COW_STAT_USED) < SIZE + 5 * MIB);
	t_post(step);
	for (int i = 0; i < 4; i++)
		t_join(children[i]);
	t_region_done(region);
}

Test(merge, memory_that_a_buffer_had_goes_back_at_once)
{
	cow_region *region = t_region(256 * MIB);
	cow_buf *a = merged(region, 4 * SIZE, 1), *b = merged(region, 4 * SIZE, 1);

	CHECK(t_stat(region, COW_STAT_COMMITTED) < 5 * SIZE + MIB);
	cow_release(a);
	cow_release(b);
	t_region_done(region);
}

Test(merge, buffers_that_begin_alike_keep_their_own_bytes)
{
	cow_region *region = t_region(256 * MIB);
	cow_buf *first = merged(region, SIZE, 1), *few = t_buffer(region, SIZE, 0, 1), *most[2];

	t_map(few)[SIZE - 1] ^= 1;
	OK(cow_merge(few));
	EQUAL(cow_merged(few), SIZE - PAGE);
	t_map(few)[SIZE - 1] ^= 1;
	for (int i = 0; i < 2; i++) {
		most[i] = t_buffer(region, SIZE, 0, 1);
		t_fill(t_map(most[i]) + MIB, SIZE - MIB, 2);
		OK(cow_merge(most[i]));
		CHECK(t_filled(t_map(most[i]), MIB, 1));
		CHECK(t_filled(t_map(most[i]) + MIB, SIZE - MIB, 2));
	}
	CHECK(t_holds(first, 1) && t_holds(few, 1) &&
	      t_stat(region, COW_STAT_USED) < 3 * SIZE + MIB);
	cow_release(first);
	cow_release(few);
	cow_release(most[0]);
	cow_release(most[1]);
	t_region_done(region);
}

Test(merge, no_holder_writes_in_place_while_the_twin_can_be_found)
{
	cow_region *region = t_region(256 * MIB);
	cow_buf *buf = merged(region, MIB, 1), *clone = t_clone(buf), *later;

	t_fill(t_mutable(clone), MIB, 2);
	for (int round = 0; round < 3; round++) {
		t_fill(t_map(buf) + 8 * PAGE, PAGE, 3 + round);
		cow_release(t_clone(buf));
		OK(cow_compact(buf));
	}
	later = merged(region, MIB, 1);
	CHECK(t_holds(later, 1) && cow_merged(later) == MIB && t_holds(clone, 2));
	CHECK(t_filled(t_map(buf) + 8 * PAGE, PAGE, 5));
	cow_release(later);
	cow_release(clone);
	cow_release(buf);
	t_region_done(region);
}

Test(merge, snapshots_from_before_and_after_stay_as_they_were)
{
	cow_region *region = t_region(256 * MIB);
	cow_buf *buf = t_buffer(region, SIZE + 100, 0, 1), *before, *slice, *after;

	t_map(buf);
	before = t_clone(buf);
	OK(cow_slice(before, 0, MIB + 1, &slice));
	t_fill(t_map(buf), SIZE + 100, 2);
	cow_release(t_clone(buf));
	OK(cow_merge(buf));
	OK(cow_merge(slice));
	after = t_clone(buf);
	t_fill(t_map(buf), SIZE + 100, 3);
	OK(cow_merge(buf));
	CHECK(t_holds(before, 1) && t_holds(slice, 1) && t_holds(after, 2) && t_holds(buf, 3));
	cow_release(before);
	cow_release(slice);
	cow_release(after);
	cow_release(buf);
	t_region_done(region);
}

Test(merge, what_cannot_be_merged_is_refused_or_left_and_keeps_its_bytes)
{
	cow_region *region = t_region(32 * MIB);
	cow_buf *shared = t_buffer(region, MIB, COW_SHARED, 1), *small = merged(region, 1000, 2);
	cow_buf *ceded = t_buffer(region, MIB, 0, 3), *large = t_buffer(region, 16 * MIB, 0, 4);
	cow_buf *block = m_block(region, MIB), *sparse;
	size_t bytes = 1;

	t_map(ceded);
	OK(cow_cede(ceded));
	OK(cow_alloc(region, 8 * MIB, COW_SPARSE, &sparse));
	FAILS(cow_merge(NULL), EINVAL, "NULL");
	FAILS(cow_merge(shared), ENOTSUP, "shared for writing");
	FAILS(cow_merge(ceded), ENOTSUP, "ceded");
	FAILS(cow_merge(block), ENOTSUP, "wrapped");
	FAILS(cow_merge(large), ENOSPC, "allocate");
	OK(cow_merge(sparse));
	FAILS(cow_merge_at(&bytes, sizeof(bytes), NULL), ENOENT, "no diverted block");
	OK(cow_merge_all(&bytes));
	EQUAL(bytes + cow_merged(small) + cow_merged(sparse) + cow_merged(large), 0);
	FAILS(cow_merge_write(ceded, &(struct cow_write){ MIB, 0, MIB }), EINVAL, "wrapped");
	FAILS(cow_merge_write(block, &(struct cow_write){ MIB, 1, MIB }), ERANGE, "not inside");
	CHECK(t_holds(shared, 1) && t_holds(small, 2) && t_holds(ceded, 3) && t_holds(large, 4));
	cow_release(shared);
	cow_release(small);
	cow_release(ceded);
	cow_release(large);
	cow_release(sparse);
	m_free(block);
	t_region_done(region);
}

Test(merge, by_address_takes_a_whole_buffer_or_nothing)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *buf = t_buffer(region, MIB, 0, 1);
	size_t bytes;

	OK(cow_merge_at(t_map(buf), MIB - 1, &bytes));
	EQUAL(bytes, 0);
	OK(cow_merge_at(t_map(buf), MIB, &bytes));
	EQUAL(bytes, MIB);
	cow_release(buf);
	t_region_done(region);
}

Test(merge, failure_of_any_system_call_loses_no_byte_and_leaks_nothing)
{
	cow_region *region = t_region(64 * MIB);

	for (unsigned nth = 1, left = 0; !left; nth++) {
		cow_buf *block = m_block(region, 5 * MIB), *buf = t_buffer(region, 5 * MIB, 0, 1);

		t_map(buf)[MIB] ^= 1;
		cw_testing_fail(nth);
		m_load(block, 1);
		cow_merge(buf);
		left = cw_testing_fail(0);
		t_map(buf)[MIB] ^= 1;
		CHECK(t_holds(block, 1) && t_holds(buf, 1));
		m_free(block);
		cow_release(buf);
	}
	t_region_done(region);
}

Test(merge, loader_that_is_stopped_inside_the_twin_holds_up_nobody_for_long)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *block = m_block(region, SIZE);
	int status;
	pid_t child;

	IN_CHILD (child) {
		cw_testing_arm("twin.written", 3, SIGSTOP);
		OK(m_load(block, 1));
		CHECK(t_holds(block, 1));
	}
	EQUAL(waitpid(child, &status, WUNTRACED), child);
	cow_set_timeout(20);
	EQUAL(m_load(block, 1), -ETIMEDOUT);
	CHECK(t_holds(block, 1) && cow_merged(block) == MIB);
	OK(kill(child, SIGCONT));
	t_join(child);
	m_free(block);
	t_region_done(region);
}
