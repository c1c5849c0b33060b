/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* fork() as a clone of every handle. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/testing.h"
#include "os/util.h"
#include "support/support.h"

#define SIZE (300 * KIB)
#define KINDS 7

TestSuite(fork, .timeout = 60);

/* One handle in each state that a handle can be in, with the bytes of seed 1. */
static void make_kinds(cow_region *region, cow_buf **bufs)
{
	char *data;

	for (int i = 0; i < KINDS - 1; i++)
		bufs[i] = t_buffer(region, i < 2 ? 100 : SIZE, 0, 1);
	t_map(bufs[1]);
	t_map(bufs[3]);
	OK(cow_publish(bufs[4], "guarded"));
	cow_release(t_lookup(region, "guarded"));
	OK(cow_unpublish(region, "guarded"));
	data = t_map(bufs[5]);
	data[0] ^= 1;
	cow_release(t_clone(bufs[5]));
	data[0] ^= 1;
	bufs[6] = t_clone(bufs[5]);
}

static void expect_then_write(cow_buf **bufs, uint64_t before, uint64_t after)
{
	for (int i = 0; i < KINDS; i++) {
		CHECK(t_holds(bufs[i], before));
		t_fill(t_mutable(bufs[i]), cow_size(bufs[i]), after);
	}
}

static void release_kinds(cow_buf **bufs)
{
	for (int i = 0; i < KINDS; i++)
		cow_release(bufs[i]);
}

/* @hinder runs before the fork and @relent after it, on both sides. */
static void isolated_both_ways(void (*hinder)(void), void (*relent)(void))
{
	cow_region *region = t_region(0);
	int *step = t_shared(sizeof(*step));
	cow_buf *bufs[KINDS];
	const void *pointers[KINDS];
	pid_t pid;

	make_kinds(region, bufs);
	for (int i = 0; i < KINDS; i++)
		pointers[i] = cow_data(bufs[i]);
	hinder();
	IN_CHILD (pid) {
		relent();
		t_await(step, 1);
		for (int i = 0; i < KINDS; i++)
			CHECK(cow_data(bufs[i]) == pointers[i]);
		expect_then_write(bufs, 1, 3);
		OK(cow_publish(bufs[3], "from the child"));
		release_kinds(bufs);
	}
	relent();
	expect_then_write(bufs, 1, 2);
	OK(cow_region_trim(region));
	t_post(step);
	t_join(pid);
	expect_then_write(bufs, 2, 4);
	release_kinds(bufs);
	CHECK(t_holds(bufs[0] = t_lookup(region, "from the child"), 3));
	cow_release(bufs[0]);
	OK(cow_unpublish(region, "from the child"));
	t_region_done(region);
}

static void fail_no_call(void)
{
	cw_testing_fail(0);
}

Test(fork, neither_side_sees_the_other_s_writes)
{
	isolated_both_ways(fail_no_call, fail_no_call);
}

static struct rlimit files;

static void allow_no_descriptors(void)
{
	OK(getrlimit(RLIMIT_NOFILE, &files));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, files.rlim_max }));
}

static void allow_descriptors(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &files));
}

Test(fork, a_child_that_gets_no_seat_has_private_copies)
{
	pid_t pid;

	IN_CHILD (pid)
		isolated_both_ways(allow_no_descriptors, allow_descriptors);
	t_join(pid);
}

static volatile uint64_t *counters[2];

/* The first never trails the second. */
static void *count_in_step(void *unused)
{
	for (;;) {
		++*counters[0];
		++*counters[1];
	}
	return unused;
}

Test(fork, a_child_that_gets_no_seat_has_every_write_made_before_the_fork)
{
	static uint64_t ordinary;
	pthread_t thread;
	pid_t parent, pid;
	cow_buf *buf;

	IN_CHILD (parent) {
		OK(cow_alloc(t_region(0), 4 * MIB, COW_ZERO, &buf));
		counters[0] = (uint64_t *)t_map(buf);
		counters[1] = &ordinary;
		OK(pthread_create(&thread, NULL, count_in_step, NULL));
		allow_no_descriptors();
		for (int round = 0; round < 10; round++) {
			IN_CHILD (pid)
				CHECK(*counters[0] >= *counters[1]);
			t_join(pid);
		}
	}
	t_join(parent);
}

static unsigned failing_call;

static void fail_a_call(void)
{
	cw_testing_fail(failing_call);
}

Test(fork, any_system_call_of_the_handlers_may_fail)
{
	for (failing_call = 1; failing_call <= 4; failing_call++)
		isolated_both_ways(fail_a_call, fail_no_call);
}

Test(fork, a_parent_that_exits_at_once_takes_nothing_from_the_child)
{
	cow_region *region = t_region(0);
	int *step = t_shared(sizeof(*step));
	pid_t parent;

	IN_CHILD (parent) {
		cow_buf *bufs[KINDS];

		make_kinds(region, bufs);
		if (fork()) {
			release_kinds(bufs);
			t_exit();
		}
		t_await(step, 1);
		expect_then_write(bufs, 1, 2);
		t_post(step);
	}
	t_join(parent);
	OK(cow_region_trim(region));
	cow_release(t_buffer(region, 4 * MIB, 0, 9));
	t_post(step);
	t_await(step, 2);
	while (t_stat(region, COW_STAT_MEMBERS) > 1)
		usleep(1000);
	t_region_done(region);
}

Test(fork, a_child_that_execs_is_no_holder)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1);
	const void *before = cow_data(buf);
	pid_t pid;

	IN_CHILD (pid)
		execlp("sleep", "sleep", "60", NULL);
	while (t_stat(region, COW_STAT_MEMBERS) > 1)
		usleep(1000);
	CHECK(t_mutable(buf) == before);
	t_kill(pid);
	cow_release(buf);
	t_region_done(region);
}

Test(fork, a_failed_fork_leaks_nothing)
{
	pid_t pid;

	IN_CHILD (pid) {
		cow_region *region;
		cow_buf *bufs[KINDS];
		struct rlimit processes;

		/* Root is exempt from the limit. */
		CHECK(geteuid() || !setresuid(65534, 65534, 65534));
		region = t_region(0);
		make_kinds(region, bufs);
		OK(getrlimit(RLIMIT_NPROC, &processes));
		OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){ 0, processes.rlim_max }));
		EQUAL(fork(), -1);
		EQUAL(errno, EAGAIN);
		expect_then_write(bufs, 1, 2);
		release_kinds(bufs);
		EQUAL(t_stat(region, COW_STAT_MEMBERS), 1);
		t_region_done(region);
	}
	t_join(pid);
}

Test(fork, it_works_in_a_full_region)
{
	static cow_buf *bufs[40000];
	cow_region *region = t_region(4 * MIB);
	size_t count = 0;
	pid_t pid;

	for (; !cow_alloc(region, 64, 0, &bufs[count]); count++)
		t_fill(t_mutable(bufs[count]), 64, count);
	IN_CHILD (pid) {
		for (size_t i = 0; i < count; i++)
			CHECK(t_holds(bufs[i], i));
		memset(t_map(bufs[0]), 0, 64);
	}
	t_join(pid);
	for (size_t i = 0; i < count; i++) {
		CHECK(t_holds(bufs[i], i));
		cow_release(bufs[i]);
	}
	t_region_done(region);
}

/* The child's own pinned buffers lie in the same block, or even page. */
Test(fork, pointer_to_a_pinned_buffer_faults_in_the_child)
{
	cow_region *region = t_region(0);
	int *step = t_shared(sizeof(*step));

	for (int i = 0; i < 4; i++) {
		size_t size = i & 1 ? 100 : 3 * MIB;
		cow_buf *buf = t_buffer(region, size, COW_PINNED, 1);
		cow_buf *beside = t_buffer(region, size, COW_PINNED, 2);
		volatile char *map = t_map(buf);
		pid_t pid;

		*step = 0;
		IN_CHILD (pid) {
			cow_buf *own = t_buffer(region, size, COW_PINNED, 3);

			t_fill(t_map(own), size, 4);
			CHECK(t_holds(own, 4) && t_holds(beside, 2));
			cow_release(buf);
			signal(SIGSEGV, SIG_DFL);
			t_post(step);
			if (i & 2)
				map[size - 1] = 0;
			else
				(void)*map;
		}
		EQUAL(t_wait(pid), SIGSEGV);
		CHECK(*step == 1 && t_holds(buf, 1));
		cow_release(beside);
		cow_release(buf);
	}
	t_region_done(region);
}

Test(fork, nofork_and_mapped_pinned_handles_stay_with_the_parent)
{
	cow_region *region = t_region(0);
	cow_buf *bufs[] = { t_buffer(region, SIZE, COW_NOFORK, 1),
			    t_buffer(region, SIZE, COW_NOFORK, 1),
			    t_buffer(region, SIZE, COW_PINNED, 1) };
	int *step = t_shared(sizeof(*step));
	pid_t pid;

	t_map(bufs[1]);
	t_map(bufs[2]);
	IN_CHILD (pid) {
		for (int i = 0; i < 3; i++) {
			cow_buf *clone;

			FAILS(cow_clone(bufs[i], &clone), EBADF, "did not inherit");
			CHECK(!cow_data(bufs[i]) && !cow_size(bufs[i]));
		}
		cow_release(bufs[0]);
		t_await(step, 1);
	}
	for (int i = 0; i < 3; i++) {
		CHECK(!cow_is_lazy(bufs[i]) && t_holds(bufs[i], 1));
		cow_release(bufs[i]);
	}
	EQUAL(t_stat(region, COW_STAT_USED), 0);
	t_post(step);
	t_join(pid);
	t_region_done(region);
}
