/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Threads of one process at the same buffers. A plain program, so that it runs under TSan. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/util.h"
#include "support/support.h"

#define THREADS 4
#define SIZE (256 * KIB)
#define WORDS (SIZE / sizeof(uint64_t))

static cow_region *region;
static cow_buf *common;
static uint64_t *words;
static int stop;

static void in_threads(void *(*work)(void *index), void (*meanwhile)(void))
{
	pthread_t threads[THREADS];

	cw_store(&stop, 0);
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, work, (void *)i));
	if (meanwhile)
		meanwhile();
	cw_store(&stop, 1);
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

static void *clone_and_write(void *index)
{
	for (int round = 0; round < 1500; round++) {
		cow_ticket ticket;
		cow_buf *buf;

		if (round % 3) {
			buf = round % 3 == 1 ? t_clone(common) : t_lookup(region, "common");
		} else {
			OK(cow_export(common, 0, &ticket));
			buf = t_import(region, &ticket);
		}
		CHECK(t_holds(buf, 0));
		t_fill(round % 2 ? t_mutable(buf) : t_map(buf), cow_size(buf),
		       (uintptr_t)index + 1);
		CHECK(t_holds(buf, (uintptr_t)index + 1));
		cow_release(buf);
	}
	return NULL;
}

static void clones_of_one_handle_are_isolated(void)
{
	common = t_buffer(region, 500, 0, 0);
	OK(cow_publish(common, "common"));
	in_threads(clone_and_write, NULL);
	OK(cow_unpublish(region, "common"));
	cow_release(common);
}

static cow_ticket *passed;

/* Each writes to its own handle while another imports the ticket of it. */
static void *race_to_be_sole(void *index)
{
	static cow_ticket tickets[THREADS][4000];

	for (int round = 0; round < 4000; round++) {
		cow_ticket *mine = &tickets[(uintptr_t)index][round], *theirs;
		cow_buf *buf = t_buffer(region, 200, 0, 1), *got = NULL;

		OK(cow_export(buf, 0, mine));
		theirs = cw_swap(&passed, mine);
		if (theirs)
			got = t_import(region, theirs);
		t_fill(t_mutable(buf), 200, 2);
		if (got) {
			CHECK(t_holds(got, 1));
			t_fill(t_mutable(got), 200, 3);
		}
		CHECK(t_holds(buf, 2));
		cow_release(got);
		cow_release(buf);
	}
	return NULL;
}

static void taking_over_in_place_never_disturbs_an_importer(void)
{
	in_threads(race_to_be_sole, NULL);
	OK(cow_cancel(region, passed));
}

static void *churn(void *index)
{
	uint64_t state = (uintptr_t)index;

	while (!cw_load(&stop)) {
		size_t size = 8 << t_random(&state) % 15;
		cow_buf *buf = t_buffer(region, size, 0, size);

		if (t_random(&state) % 8 == 0)
			CHECK(cow_mapped_at(t_map(buf) + size - 1) == buf);
		buf = cw_swap(&common, buf);
		CHECK(!buf || t_holds(buf, cow_size(buf)));
		cow_release(buf);
	}
	return NULL;
}

static void trim_often(void)
{
	for (int round = 0; round < 100; round++) {
		OK(cow_region_trim(region));
		usleep(500);
	}
}

static void handles_pass_between_threads_while_spares_are_stolen(void)
{
	common = NULL;
	in_threads(churn, trim_often);
	cow_release(common);
}

/* Counts in its own words of every fifth page. The race with the snapshot's reads is meant. */
__attribute__((no_sanitize("thread"))) static void *count_up(void *index)
{
	volatile uint64_t *mine = words + (uintptr_t)index;

	for (uint64_t count = mine[0]; !cw_load(&stop); count++) {
		for (size_t word = 0; word < WORDS; word += 512 * 5) {
			EQUAL(mine[word], count);
			mine[word] = count + 1;
		}
		cow_release(t_buffer(region, 100, 0, 1));
	}
	return NULL;
}

static void snapshot_often(void)
{
	for (int round = 0; round < 100; round++) {
		cow_buf *snapshot = t_clone(common);
		uint64_t seen = *(const uint64_t *)cow_data(snapshot);

		OK(cow_tidy(common));
		usleep(100);
		EQUAL(*(const volatile uint64_t *)cow_data(snapshot), seen);
		cow_release(snapshot);
	}
}

static void fork_often(void)
{
	for (int round = 0; round < 30; round++) {
		pid_t pid;

		IN_CHILD (pid) {
			uint64_t seen = *(volatile uint64_t *)words;

			cow_release(t_clone(common));
			cow_release(t_buffer(region, SIZE, 0, 1));
			EQUAL(*(volatile uint64_t *)words, seen);
			memset(words, 0xff, SIZE);
		}
		t_join(pid);
	}
}

static void no_write_is_lost_to(void (*sharing)(void))
{
	cow_buf *last;

	OK(cow_alloc(region, SIZE, COW_ZERO, &common));
	words = (uint64_t *)t_map(common);
	in_threads(count_up, sharing);
	last = t_clone(common);
	OK(memcmp(cow_data(last), words, SIZE));
	cow_release(last);
	cow_release(common);
}

static void *allocate_large(void *index)
{
	for (int round = 0; round < 20000; round++) {
		cow_buf *buf;

		OK(cow_alloc(region, MIB + (uintptr_t)index % 2 * 4096, 0, &buf));
		cow_release(buf);
	}
	return NULL;
}

static void no_large_spare_is_lost(void)
{
	uint64_t warm;
	OK(cow_region_trim(region));
	in_threads(allocate_large, NULL);
	warm = t_stat(region, COW_STAT_WARM);
	EQUAL(t_stat(region, COW_STAT_COMMITTED), warm);
}

static void *take_cold_memory(void *unused)
{
	for (;; pthread_testcancel()) {
		cow_release(t_buffer(region, 4 * MIB, 0, 1));
		OK(cow_region_trim(region));
	}
	return unused;
}

static void a_cancelled_thread_leaves_no_lock_held(void)
{
	for (int round = 0; round < 10; round++) {
		pthread_t thread;
		pid_t pid;

		OK(pthread_create(&thread, NULL, take_cold_memory, NULL));
		usleep(300 * round);
		OK(pthread_cancel(thread));
		OK(pthread_join(thread, NULL));
		IN_CHILD (pid)
			OK(cow_region_check(region));
		t_join(pid);
	}
}

int main(void)
{
	/* A hang fails the run. */
	alarm(200);
	region = t_region(0);
	clones_of_one_handle_are_isolated();
	taking_over_in_place_never_disturbs_an_importer();
	handles_pass_between_threads_while_spares_are_stolen();
	no_write_is_lost_to(snapshot_often);
	no_write_is_lost_to(fork_often);
	no_large_spare_is_lost();
	a_cancelled_thread_leaves_no_lock_held();
	t_region_done(region);
	puts("7 passed, 0 failed");
	return 0;
}
