/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What blocks cost: sparse, warm, and on huge pages. */
#include <sys/resource.h>

#include "preload/fixture.h"

SUITE(policy);

static long faults(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt;
}

static size_t resident(void)
{
	return t_memory("/proc/self/smaps_rollup", "Anonymous") + p_backed();
}

static size_t on_huge_pages(void)
{
	return t_memory("/proc/self/smaps_rollup", "ShmemPmdMapped");
}

static void need_huge_pages(void)
{
	cow_buf *buf = t_buffer(p_region(), 8 * MIB, 0, 1);
	size_t huge = on_huge_pages();

	cow_release(buf);
	OK(cow_region_trim(p_region()));
	if (huge < 8 * MIB)
		cr_skip_test("this host gives a region no huge pages");
}

Test(policy, barely_touched_block_costs_what_is_touched)
{
	size_t before = resident();

	for (int round = 0; round < 3; round++) {
		char *data = p_block(256 * MIB, 0);

		for (size_t at = 0; at < 256 * MIB; at += 4 * MIB)
			data[at] = 1;
		CHECK(resident() < before + 512 * PAGE);
		free(data);
	}
}

Test(policy, barely_touched_block_stays_so_when_it_is_moved)
{
	size_t before = resident();
	char *data = p_block(16 * MIB, 0);

	data[5 * MIB] = 1;
	data = realloc(data, 40 * MIB);
	CHECK(data && data[5 * MIB] == 1 && resident() < before + 2 * MIB);
	free(data);
}

Test(policy, padding_for_a_large_alignment_costs_nothing)
{
	size_t before = resident();

	for (int round = 0; round < 3; round++) {
		char *data = aligned_alloc(64 * MIB, 2 * MIB);

		t_fill(data, 2 * MIB, 1);
		CHECK(resident() < before + 4 * MIB);
		free(data);
	}
}

Test(policy, huge_calloc_costs_nothing_to_read_and_can_be_shared)
{
	size_t before = resident();
	char *data = calloc(64, MIB);
	cow_buf *snapshot;

	CHECK(data && p_zero(data, 64 * MIB) && resident() < before + 2 * MIB);
	t_fill(data + MIB, 8 * MIB, 1);
	OK(cow_slice_at(data + MIB, 8 * MIB, &snapshot));
	t_fill(data + MIB, 8 * MIB, 2);
	CHECK(p_shares(data, 64 * MIB));
	free(data);
	CHECK(t_holds(snapshot, 1));
	cow_release(snapshot);
}

Test(policy, huge_calloc_is_copied_once_and_then_only_where_it_has_changed)
{
	char *data = calloc(64, MIB);
	cow_buf *snapshots[5];

	t_fill(data, 32 * MIB, 1);
	for (int i = 0; i < 5; i++) {
		t_fill(data + 40 * MIB, PAGE, 2 + i);
		OK(cow_slice_at(data, 64 * MIB, &snapshots[i]));
	}
	CHECK(p_shares(data + 100, 50 * MIB));
	EQUAL(t_stat(p_region(), COW_STAT_COPIED), 64 * MIB + 4 * PAGE);
	OK(madvise(data, MIB, MADV_DONTNEED) || mprotect(data + 63 * MIB, MIB, PROT_NONE));
	CHECK(p_shares(data, 63 * MIB));
	for (int i = 0; i < 5; i++) {
		CHECK(t_filled(cow_data(snapshots[i]), 32 * MIB, 1));
		CHECK(t_filled((const char *)cow_data(snapshots[i]) + 40 * MIB, PAGE, 2 + i));
		cow_release(snapshots[i]);
	}
	OK(cow_region_trim(p_region()));
	CHECK(p_backed() < 4 * MIB);
	free(data);
}

Test(policy, filled_block_is_reused_without_page_faults)
{
	long before;
	char *data;

	free(p_block(16 * MIB, 1));
#if !defined(__x86_64__)
	/* An Arm kernel may mark pages dirty by faults, so there it holds from the third use. */
	free(p_block(16 * MIB, 1));
#endif
	data = p_block(16 * MIB, 0);
	before = faults();
	t_fill(data, 16 * MIB, 2);
	CHECK(faults() - before < 64);
	free(data);
}

Test(policy, filled_block_earns_its_size_huge_pages_once)
{
	char *data[3];

	need_huge_pages();
	free(p_block(16 * MIB, 1));
	for (int i = 0; i < 3; i++)
		data[i] = p_block(16 * MIB, i < 2);
	/* The warm one and the one that was earned. The third has to prove itself. */
	CHECK(on_huge_pages() >= 24 * MIB);
	CHECK(p_backed() < 36 * MIB);
	for (int i = 0; i < 3; i++)
		free(data[i]);
}

Test(policy, hint_gives_huge_pages_at_first_use)
{
	char *data;

	need_huge_pages();
	data = p_block(16 * MIB, 0);
	t_fill(data, 3 * PAGE, 1);
	/* As NumPy asks. */
	OK(madvise(data + PAGE, 16 * MIB - PAGE, MADV_HUGEPAGE));
	CHECK(t_filled(data, 3 * PAGE, 1));
	t_fill(data, 16 * MIB, 2);
	CHECK(on_huge_pages() >= 12 * MIB);
	free(data);
}

Test(policy, hints_are_believed_for_an_eighth_of_the_budget)
{
	char *data;

	OK(setenv("COWSHM_REGION", cow_region_name(t_region(256 * MIB)), 1));
	data = p_block(64 * MIB, 0);
	OK(madvise(data, 64 * MIB, MADV_HUGEPAGE));
	CHECK(p_backed() < 2 * MIB);
	free(data);
}

Test(policy, warm_blocks_stay_within_their_cap_and_go_on_malloc_trim)
{
	char *data[10];

	for (int i = 0; i < 10; i++)
		data[i] = p_block(32 * MIB, 1);
	for (int i = 0; i < 10; i++)
		free(data[i]);
	EQUAL(t_stat(p_region(), COW_STAT_USED), 256 * MIB);
	EQUAL(malloc_trim(0), 1);
	CHECK(p_backed() < 2 * MIB);
}

Test(policy, cap_on_warm_blocks_is_for_all_processes_of_the_region_together)
{
	int *step = t_shared(sizeof(*step));
	pid_t children[3];

	p_region();
	for (int i = 0; i < 3; i++) {
		IN_CHILD (children[i]) {
			free(p_block(100 * MIB, 1));
			t_post(step);
			pause();
		}
		t_await(step, i + 1);
	}
	EQUAL(t_stat(p_region(), COW_STAT_USED), 200 * MIB);
	t_kill(children[0]);
	EQUAL(t_stat(p_region(), COW_STAT_USED), 100 * MIB);
	free(p_block(100 * MIB, 1));
	EQUAL(t_stat(p_region(), COW_STAT_USED), 200 * MIB);
	t_kill(children[1]);
	t_kill(children[2]);
}

Test(policy, warm_block_of_another_size_does_not_raise_the_peak)
{
	char *data;

	free(p_block(32 * MIB, 1));
	data = p_block(64 * MIB, 1);
	CHECK(p_backed() < 68 * MIB);
	free(data);
}

Test(policy, blocks_of_ever_new_sizes_take_little_more_than_is_live_at_once)
{
	for (size_t round = 0; round < 40; round++) {
		char *a = p_block((8 + round * 5 % 7) * MIB, 1);
		char *b = p_block((22 - round * 3 % 7) * MIB, 2);

		CHECK(p_backed() < 44 * MIB);
		free(a);
		free(b);
	}
}

Test(policy, cow_merge_all_merges_the_blocks_that_are_filled_and_not_ceded)
{
	char *a = p_block(8 * MIB, 1), *b = p_block(8 * MIB, 1), *ceded = p_block(2 * MIB, 1);
	char *untouched = p_block(64 * MIB, 0);
	size_t merged;

	OK(mprotect(ceded, PAGE, PROT_NONE));
	OK(cow_merge_all(&merged));
	CHECK(merged == 16 * MIB && p_backed() < 14 * MIB);
	t_fill(a, 8 * MIB, 2);
	CHECK(t_filled(b, 8 * MIB, 1) && p_shares(a, 8 * MIB) && p_faults(ceded));
	free(untouched);
	free(ceded);
	free(b);
	free(a);
}

Test(policy, shared_block_is_not_kept_warm)
{
	char *data = p_block(8 * MIB, 1);

	CHECK(p_shares(data, 8 * MIB));
	free(data);
	EQUAL(t_stat(p_region(), COW_STAT_BUFFERS), 0);
}

Test(policy, growing_by_small_steps_seldom_moves)
{
	uintptr_t last = 0;
	char *data = NULL;
	int moves = 0;

	for (size_t size = 2 * MIB; size < 60 * MIB; size += 10000) {
		CHECK(data = realloc(data, size));
		data[size - 1] = 1;
		moves += (uintptr_t)data != last;
		last = (uintptr_t)data;
	}
	CHECK(moves <= 7 && p_in_region(data));
	free(data);
}

Test(policy, huge_block_is_not_in_memory_twice_while_it_moves)
{
	char *data = p_block(192 * MIB, 1);

	data = realloc(data, 300 * MIB);
	CHECK(data && t_filled(data, 192 * MIB, 1));
	CHECK(t_memory("/proc/self/status", "VmHWM") < 256 * MIB);
	free(data);
}
