/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The stated limits: many members, buffers and names, and one very large buffer. */
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "support/support.h"

TestSuite(scale, .timeout = 200);

Test(scale, a_thousand_processes_share_one_buffer_and_are_all_reaped)
{
	static pid_t pids[1000];
	cow_region *region;
	int *ready;

#ifdef __SANITIZE_ADDRESS__
	cr_skip_test("a thousand processes are too slow under AddressSanitizer");
#endif
	region = t_region(0);
	ready = t_shared(sizeof(*ready));
	t_publish(region, "x", 64 * KIB, 1);
	for (size_t p = 0; p < CW_COUNT(pids); p++) {
		IN_CHILD (pids[p]) {
			CHECK(t_holds(t_lookup(region, "x"), 1));
			t_buffer(region, 100, 0, p);
			t_post(ready);
			pause();
		}
	}
	t_await(ready, CW_COUNT(pids));
	EQUAL(t_stat(region, COW_STAT_MEMBERS), CW_COUNT(pids) + 1);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), CW_COUNT(pids) + 1);
	for (size_t p = 0; p < CW_COUNT(pids); p++)
		t_kill(pids[p]);
	OK(cow_unpublish(region, "x"));
	t_region_done(region);
}

Test(scale, past_the_member_limit_joining_is_refused_and_a_fork_still_works)
{
	static struct cw_membership seats[CW_MEMBERS_MAX];
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, MIB, 0, 1), *shared = t_buffer(region, 1, COW_SHARED, 1);
	int *step = t_shared(sizeof(*step));
	pid_t pid;

	for (int i = 1; i < CW_MEMBERS_MAX; i++)
		OK(cw_member_join(&region->core, &seats[i]));
	FAILS(cw_member_join(&region->core, &seats[0]), EUSERS, "4096");
	IN_CHILD (pid) {
		t_await(step, 1);
		CHECK(t_holds(buf, 1) && !cow_data(shared));
		FAILS(cow_publish(buf, "x"), EUSERS, "4096");
	}
	t_fill(t_mutable(buf), MIB, 2);
	t_post(step);
	t_join(pid);
	for (int i = 1; i < CW_MEMBERS_MAX; i++)
		cw_member_leave(&region->core, &seats[i]);
	cow_release(shared);
	cow_release(buf);
	t_region_done(region);
}

Test(scale, a_million_buffers_come_back_from_a_killed_holder)
{
	cow_region *region = t_region(GIB);
	int *ready = t_shared(sizeof(*ready));
	pid_t pid;

	IN_CHILD (pid) {
		for (int i = 0; i < 1000000; i++)
			t_buffer(region, 64, 0, i);
		t_post(ready);
		pause();
	}
	t_await(ready, 1);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 1000000);
	OK(cow_region_check(region));
	t_kill(pid);
	t_region_done(region);
}

Test(scale, a_hundred_thousand_names_each_hold_their_own)
{
	cow_region *region = t_region(GIB);
	char name[32];

	for (int i = 0; i < 100000; i++) {
		snprintf(name, sizeof(name), "layer.%d.weight", i);
		t_publish(region, name, 64, i);
	}
	EQUAL(t_stat(region, COW_STAT_NAMES), 100000);
	OK(cow_region_check(region));
	for (int i = 0; i < 100000; i++) {
		cow_buf *buf;

		snprintf(name, sizeof(name), "layer.%d.weight", i);
		CHECK(t_holds(buf = t_lookup(region, name), i));
		cow_release(buf);
		OK(cow_unpublish(region, name));
	}
	t_region_done(region);
}

/* Sparse, so that it needs no such memory, unless $SCALE_DENSE is set. */
Test(scale, a_buffer_of_8_gib_is_shared_and_shared_again)
{
	const size_t size = 8 * GIB, places[] = { 0, 2 * GIB, 4 * GIB + 1, size - 1 };
	cow_region *region = t_region(9 * GIB);
	cow_buf *buf, *first, *second;
	char *data;

	OK(cow_alloc(region, size, COW_ZERO | (getenv("SCALE_DENSE") ? 0 : COW_SPARSE), &buf));
	data = t_map(buf);
	first = t_clone(buf);
	for (size_t i = 0; i < CW_COUNT(places); i++)
		data[places[i]] = 1;
	OK(cow_publish(buf, "x"));
	cow_release(buf);
	second = t_lookup(region, "x");
	for (size_t i = 0; i < CW_COUNT(places); i++) {
		EQUAL(((const char *)cow_data(first))[places[i]], 0);
		EQUAL(t_map(second)[places[i]], 1);
	}
	OK(cow_unpublish(region, "x"));
	cow_release(first);
	cow_release(second);
	t_region_done(region);
}
