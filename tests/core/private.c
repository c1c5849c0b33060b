/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A writer's private pages: dropping them unasked, and copying them ahead. */
#include <criterion/criterion.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "os/util.h"
#include "support/support.h"

#define PAGES 4096
#define SIZE (PAGES * PAGE)
#define WORDS (CW_PAGE / sizeof(uint64_t))

TestSuite(private, .timeout = 60);

static uint64_t *words;
/* Of the second words of every eighth page, which a thread or a signal handler adds to. */
static uint64_t bumps;
static bool done;

static void bump(int unused)
{
	(void)unused;
	cw_add(&words[cw_add(&bumps, 1) * 61 * 8 % PAGES * WORDS + 1], 1);
}

static void *keep_bumping(void *unused)
{
	while (!cw_load(&done)) {
		bump(0);
		usleep(20);
	}
	return unused;
}

static uint64_t sum(const uint64_t *data, size_t word)
{
	uint64_t total = 0;

	for (size_t page = 0; page < PAGES; page++)
		total += data[page * WORDS + word];
	return total;
}

/* Write every page, a fortieth between snapshots. Gives how much stays private. */
static uint64_t private_after_snapshots(void (*begin)(void), void (*end)(void))
{
	cow_region *region = t_region(0);
	uint64_t before, after;
	cow_buf *buf;

	OK(cow_alloc(region, SIZE, COW_ZERO, &buf));
	words = (uint64_t *)t_map(buf);
	begin();
	before = t_memory("/proc/self/smaps_rollup", "Anonymous");
	for (size_t generation = 0, written = 0; generation < 40; generation++) {
		cow_buf *snapshot;

		for (size_t page = generation; page < PAGES; page += 40, written++)
			words[page * WORDS]++;
		snapshot = t_clone(buf);
		EQUAL(sum(cow_data(snapshot), 0), written);
		cow_release(snapshot);
	}
	after = t_memory("/proc/self/smaps_rollup", "Anonymous");
	end();
	EQUAL(sum(words, 0), PAGES);
	EQUAL(sum(words, 1), bumps);
	cow_release(buf);
	t_region_done(region);
	return after - MIN(before, after);
}

static void start_timer(void)
{
	signal(SIGALRM, bump);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL));
}

static void stop_timer(void)
{
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	signal(SIGALRM, SIG_IGN);
}

static pthread_t other;

static void start_thread(void)
{
	OK(pthread_create(&other, NULL, keep_bumping, NULL));
}

static void stop_thread(void)
{
	cw_store(&done, true);
	OK(pthread_join(other, NULL));
}

static void nothing(void)
{
}

/* Each is in a child, since Criterion has threads. */
Test(private, a_lone_thread_drops_what_it_has_shared_and_loses_no_write_of_a_signal_handler)
{
	pid_t pid;

	IN_CHILD (pid) {
		CHECK(private_after_snapshots(start_timer, stop_timer) < SIZE / 2);
		CHECK(bumps);
	}
	t_join(pid);
}

Test(private, beside_another_thread_no_page_is_dropped)
{
	pid_t pid;

	IN_CHILD (pid)
		CHECK(private_after_snapshots(start_thread, stop_thread) > SIZE * 3 / 4);
	t_join(pid);
}

Test(private, with_an_io_uring_no_page_is_dropped)
{
	pid_t pid;

	if (syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 }) < 0)
		cr_skip_test("io_uring is not allowed here");
	IN_CHILD (pid)
		CHECK(private_after_snapshots(nothing, nothing) > SIZE * 3 / 4);
	t_join(pid);
}

static long faults_of_clearing(char *data, size_t size)
{
	struct rusage before, after;

	OK(getrusage(RUSAGE_THREAD, &before));
	for (size_t at = 0; at < size; at += CW_PAGE)
		*(volatile char *)(data + at) = 0;
	OK(getrusage(RUSAGE_THREAD, &after));
	return after.ru_minflt - before.ru_minflt;
}

Test(private, copying_all_ahead_keeps_address_and_bytes_and_parts_from_other_holders)
{
	static const size_t sizes[] = { 0, 100, 70000, 3 * MIB + 5, 33 * MIB };
	cow_region *region = t_region(256 * MIB);

	for (size_t i = 0; i < CW_COUNT(sizes); i++) {
		size_t size = sizes[i];
		cow_buf *whole = t_buffer(region, size + 5000, 0, 1), *buf, *before, *after;
		char *data;

		OK(cow_slice(whole, 5000, size, &buf));
		data = t_map(buf);
		t_fill(data, size / 3, 2);
		before = t_clone(buf);
		OK(cow_copy_ahead(buf, 0, size));
		CHECK(t_map(buf) == data && !memcmp(data, cow_data(before), size));
		CHECK(size < 64 * KIB || !cow_is_lazy(buf));
		t_fill(data, size, 3);
		after = t_clone(buf);
		t_fill(data, size, 4);
		CHECK(t_holds(whole, 1) && t_filled(cow_data(before), size / 3, 2));
		CHECK(t_holds(after, 3) && t_holds(buf, 4));
		cow_release(whole);
		cow_release(buf);
		cow_release(before);
		cow_release(after);
	}
	t_region_done(region);
}

Test(private, a_part_or_a_buffer_in_a_full_region_is_copied_ahead_to_private_pages)
{
	cow_region *region = t_region(SIZE + SIZE / 2);
	cow_buf *buf = t_buffer(region, SIZE, 0, 1), *clone = t_clone(buf);
	char *data = t_map(clone), message[40];

	snprintf(message, sizeof(message), "the buffer has %zu", SIZE);
	FAILS(cow_copy_ahead(clone, 1, SIZE), ERANGE, message);
	OK(cow_copy_ahead(clone, MIB + 1, SIZE / 4));
	CHECK(t_holds(clone, 1));
	CHECK(faults_of_clearing(data + MIB, SIZE / 4) < 256);
	CHECK(faults_of_clearing(data + SIZE / 2, SIZE / 4) >= 1024);
	OK(cow_copy_ahead(clone, 0, SIZE));
	CHECK(faults_of_clearing(data, SIZE) < 1024 && cow_is_lazy(clone) && t_holds(buf, 1));
	cow_release(buf);
	cow_release(clone);
	t_region_done(region);
}
