/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The allocator and the budget. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/util.h"
#include "support/support.h"

TestSuite(alloc, .timeout = 60);

static bool all_zero(const cow_buf *buf)
{
	const char *data = cow_data(buf);

	return !data[0] && !memcmp(data, data + 1, cow_size(buf) - 1);
}

Test(alloc, every_size_is_aligned_and_wastes_little)
{
	cow_region *region = t_region(0);

	for (size_t size = 0; size < 5 * MIB; size += size / 16 + 1) {
		cow_buf *buf = t_buffer(region, size, 0, size);

		EQUAL(cow_size(buf), size);
		EQUAL((uintptr_t)cow_data(buf) % (size > 16 * KIB ? PAGE : 64), 0);
		CHECK(t_stat(region, COW_STAT_USED) <=
		      size + (size > 16 * KIB ? PAGE - 1 : size / 4 + 64));
		cow_release(buf);
	}
	t_region_done(region);
}

static void zeroes_after_reuse(void)
{
	static const size_t sizes[] = { 100, 16 * KIB, 100 * KIB, 3 * MIB, 5 * MIB, 9 * MIB };
	cow_region *region = t_region(0);

	for (size_t i = 0; i < 4 * CW_COUNT(sizes); i++) {
		size_t size = sizes[i / 2 % CW_COUNT(sizes)];
		cow_buf *buf;

		OK(cow_alloc(region, size, COW_ZERO | (i % 5 ? 0 : COW_SPARSE), &buf));
		CHECK(all_zero(buf));
		memset(t_mutable(buf), 0xff, size);
		cow_release(buf);
		if (i % 7 == 6)
			OK(cow_region_trim(region));
	}
	t_region_done(region);
}

Test(alloc, zeroed_buffers_are_zero_also_when_reused)
{
	zeroes_after_reuse();
}

Test(alloc, without_huge_pages_or_hole_punching_it_is_still_right)
{
	setenv("COWSHM_DISABLE", "huge,punch", 1);
	zeroes_after_reuse();
}

Test(alloc, a_zeroed_buffer_is_zero_also_after_a_first_refusal)
{
	cow_region *region = t_region(4 * MIB);
	cow_buf *bufs[] = { t_buffer(region, 2 * MIB, 0, 1), t_buffer(region, MIB, 0, 1),
			    t_buffer(region, 64, 0, 1) };

	OK(cow_region_set(region, COW_SET_WARM_BYTES, 4 * MIB));
	cow_release(bufs[0]);
	OK(cow_region_trim(region));
	cow_release(t_buffer(region, 5 * MIB / 2, 0, 1));
	cow_release(bufs[1]);
	cow_release(bufs[2]);
	/* At first this would take cold memory, past the budget. Without the spare, warm fits. */
	OK(cow_alloc(region, 3 * MIB, COW_ZERO, &bufs[0]));
	CHECK(all_zero(bufs[0]));
	cow_release(bufs[0]);
	t_region_done(region);
}

Test(alloc, a_full_budget_is_an_error_that_names_the_limit)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *bufs[4], *extra;

	for (int i = 0; i < 4; i++)
		bufs[i] = t_buffer(region, 16 * MIB, 0, i);
	FAILS(cow_alloc(region, 16 * MIB, 0, &extra), ENOSPC, "67108864");
	FAILS(cow_alloc(region, 1, 0, &extra), ENOSPC, "64 MiB");
	FAILS(cow_alloc(region, SIZE_MAX, 0, &extra), ENOSPC, "limit");
	for (int i = 0; i < 4; i++) {
		CHECK(t_holds(bufs[i], i));
		cow_release(bufs[i]);
	}
	t_region_done(region);
}

static size_t fill_budget(cow_region *region, size_t size)
{
	static cow_buf *bufs[140000];
	size_t count = 0;

	while (!cow_alloc(region, size, 0, &bufs[count]))
		count++;
	CHECK(t_error_says("limit"));
	for (size_t i = 0; i < count; i++)
		cow_release(bufs[i]);
	return count;
}

Test(alloc, the_whole_budget_comes_back_after_any_use)
{
	cow_region *region = t_region(16 * MIB), *tiny = t_region(MIB);

	CHECK(fill_budget(region, 64) > 110000);
	CHECK(t_stat(region, COW_STAT_COMMITTED) <= 16 * MIB);
	EQUAL(fill_budget(region, 16 * MIB), 1);
	EQUAL(fill_budget(region, 2 * MIB + 4096), 7);
	CHECK(fill_budget(region, 16 * KIB) > 880);
	EQUAL(fill_budget(tiny, 64 * KIB), 16);
	t_region_done(region);
	t_region_done(tiny);
}

Test(alloc, an_idle_member_s_spares_do_not_cause_a_refusal)
{
	cow_region *region = t_region(8 * MIB);
	int *step = t_shared(sizeof(*step));
	cow_buf *buf;
	pid_t pid;

	IN_CHILD (pid) {
		cow_release(t_buffer(region, 100, 0, 1));
		cow_release(t_buffer(region, 3 * MIB, 0, 1));
		t_post(step);
		t_await(step, 2);
		buf = t_buffer(region, 100, 0, 2);
		CHECK(t_holds(t_buffer(region, 3 * MIB, 0, 3), 3) && t_holds(buf, 2));
	}
	t_await(step, 1);
	cow_release(t_buffer(region, 8 * MIB, 0, 1));
	t_post(step);
	t_join(pid);
	t_region_done(region);
}

static pid_t hog(cow_region *region, size_t size)
{
	int *step = t_shared(sizeof(*step));
	pid_t pid;

	IN_CHILD (pid) {
		t_buffer(region, size, 0, 1);
		t_post(step);
		pause();
	}
	t_await(step, 1);
	return pid;
}

Test(alloc, a_dead_member_s_memory_is_back_before_a_refusal)
{
	cow_region *region = t_region(8 * MIB);

	for (int round = 0; round < 20; round++) {
		t_kill(hog(region, 8 * MIB));
		cow_release(t_buffer(region, 8 * MIB, 0, 1));
	}
	t_region_done(region);
}

/* Keep the region in use, as a member that asks for nothing, until an inspector sees @value. */
static void stay_active_until(cow_region *region, enum cow_stat which, uint64_t value)
{
	cow_region *looker;

	OK(cow_region_open(cow_region_name(region), 0, COW_INSPECT, &looker));
	while (t_stat(looker, which) != value) {
		cow_release(t_buffer(region, 64, 0, 1));
		usleep(5000);
	}
	cow_region_close(looker);
}

Test(alloc, a_dead_member_s_memory_comes_back_while_others_are_active)
{
	cow_region *region = t_region(0);

	cow_release(t_buffer(region, 64, 0, 1));
	t_kill(hog(region, 4 * MIB));
	stay_active_until(region, COW_STAT_USED, 0);
	EQUAL(t_stat(region, COW_STAT_REAPED), 1);
	t_region_done(region);
}

Test(alloc, freed_memory_stays_warm_within_a_cap_and_decays)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, 16 * MIB, 0, 1);
	const void *first = cow_data(buf);

	cow_release(buf);
	EQUAL(t_stat(region, COW_STAT_WARM), 16 * MIB);
	buf = t_buffer(region, 15 * MIB, 0, 1);
	CHECK(cow_data(buf) == first);
	OK(cow_region_set(region, COW_SET_WARM_BYTES, 6 * MIB));
	cow_release(buf);
	EQUAL(t_stat(region, COW_STAT_COMMITTED), 6 * MIB);
	OK(cow_region_set(region, COW_SET_WARM_MS, 10));
	stay_active_until(region, COW_STAT_COMMITTED, 2 * MIB);
	t_region_done(region);
}

Test(alloc, a_sparse_buffer_costs_only_what_is_touched)
{
	cow_region *region = t_region(2 * GIB);
	uint64_t before = t_memory("/proc/self/status", "RssShmem");
	cow_buf *buf;

	OK(cow_alloc(region, GIB, COW_SPARSE | COW_ZERO, &buf));
	t_map(buf)[GIB / 2] = 1;
	CHECK(t_memory("/proc/self/status", "RssShmem") < before + 4 * MIB);
	cow_release(buf);
	EQUAL(t_stat(region, COW_STAT_COMMITTED), 0);
	t_region_done(region);
}

Test(alloc, mixed_sizes_churn_without_growing)
{
	static cow_buf *bufs[6000];
	cow_region *region = t_region(GIB);
	uint64_t state = 1, live = 0;

	OK(cow_region_set(region, COW_SET_WARM_BYTES, 8 * MIB));
	for (int step = 0; step < 200000; step++) {
		size_t slot = t_random(&state) % CW_COUNT(bufs), size = 64 << t_random(&state) % 14;

		size += t_random(&state) % size;
		if (PAGE > 4 * KIB && size > 16 * KIB)
			size = cw_round_up(size, PAGE);
		if (bufs[slot])
			EQUAL(*(const size_t *)cow_data(bufs[slot]), slot);
		live += size - cow_size(bufs[slot]);
		cow_release(bufs[slot]);
		OK(cow_alloc(region, size, 0, &bufs[slot]));
		*(size_t *)t_mutable(bufs[slot]) = slot;
		if (step % 20000 == 19999) {
			OK(cow_region_check(region));
			CHECK(t_stat(region, COW_STAT_COMMITTED) <= live + live / 4 + 8 * MIB);
		}
	}
	for (size_t slot = 0; slot < CW_COUNT(bufs); slot++)
		cow_release(bufs[slot]);
	t_region_done(region);
}
