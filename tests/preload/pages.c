/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* madvise(), mprotect() and mlock() on diverted blocks. */
#include <pthread.h>
#include <signal.h>

#include "os/limits.h"
#include "os/util.h"
#include "preload/fixture.h"

SUITE(pages);

#define SIZE (16 * MIB)

static size_t locked(void)
{
	return t_memory("/proc/self/status", "VmLck");
}

Test(pages, dontneed_zeroes_only_its_pages_and_gives_memory_back)
{
	char *data = p_block(SIZE, 1);

	OK(madvise(data + PAGE, 12 * MIB - 1, MADV_DONTNEED));
	CHECK(p_backed() < 8 * MIB);
	CHECK(t_filled(data, PAGE, 1) && p_zero(data + PAGE, 12 * MIB));
	CHECK(!p_zero(data + PAGE + 12 * MIB, 8) && p_shares(data, SIZE));
	free(data);
}

Test(pages, dontneed_shows_no_page_of_a_snapshot_and_spoils_none)
{
	char *data = p_block(SIZE, 1);
	cow_buf *snapshot;

	OK(cow_slice_at(data, SIZE, &snapshot));
	for (int round = 0; round < 2; round++) {
		t_fill(data, MIB, 2);
		OK(madvise(data, SIZE, MADV_DONTNEED));
		CHECK(p_zero(data, SIZE) && p_shares(data, SIZE) && t_holds(snapshot, 1));
	}
	cow_release(snapshot);
	free(data);
}

Test(pages, dontneed_of_every_other_page_stays_within_the_mapping_limit)
{
	char *data = p_block(64 * MIB, 1);

	for (size_t at = 0; at < 64 * MIB; at += 2 * PAGE)
		OK(madvise(data + at, PAGE, MADV_DONTNEED));
	for (size_t at = 0; at < 64 * MIB; at += PAGE)
		EQUAL(p_zero(data + at, PAGE), at % (2 * PAGE) == 0);
	CHECK(t_mappings() <= 1000 + cw_os_mapping_limit() / 8);
	free(data);
}

Test(pages, bad_advice_is_refused_as_on_anonymous_memory)
{
	char *data = p_block(SIZE, 1);

	REFUSED(madvise(data + 1, PAGE, MADV_DONTNEED), EINVAL);
	REFUSED(madvise(data, SIZE_MAX, MADV_DONTNEED), EINVAL);
	REFUSED(madvise(data, PAGE, MADV_REMOVE), EINVAL);
	REFUSED(madvise(data, PAGE, 12345), EINVAL);
	REFUSED(mprotect(data + 1, PAGE, PROT_NONE), EINVAL);
	OK(madvise(data, 0, MADV_DONTNEED));
	CHECK(t_filled(data, SIZE, 1));
	free(data);
}

Test(pages, compacting_a_block_is_not_taken_for_dontneed)
{
	char *data = p_block(SIZE, 1);

	CHECK(p_shares(data, SIZE));
	t_fill(data, MIB, 1);
	OK(cow_compact(cow_mapped_at(data)));
	CHECK(t_filled(data, SIZE, 1));
	free(data);
}

Test(pages, protection_outlasts_sharing_forking_and_discarding_but_not_free)
{
	char *data = p_block(SIZE, 1);

	OK(mprotect(data + MIB, PAGE, PROT_READ));
	CHECK(p_shares(data, SIZE) && p_faults(data + MIB) && !p_faults(data + MIB + PAGE));
	OK(madvise(data, 2 * MIB, MADV_DONTNEED));
	CHECK(p_zero(data, 2 * MIB) && p_faults(data + MIB) && !p_faults(data));
	free(data);
	free(p_block(SIZE, 2));
}

static void unprotect(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE);
}

Test(pages, signal_handler_may_lift_protection)
{
	struct sigaction action = { .sa_sigaction = unprotect, .sa_flags = SA_SIGINFO };
	char *data = p_block(2 * MIB, 1);

	OK(sigaction(SIGSEGV, &action, NULL));
	OK(mprotect(data, 2 * MIB, PROT_READ));
	t_fill(data, 2 * MIB, 2);
	CHECK(t_filled(data, 2 * MIB, 2));
	free(data);
}

Test(pages, lock_outlasts_sharing_and_forking_but_not_free)
{
	char *data = p_block(SIZE, 1);
	size_t before = locked();

	if (mlock(data + 1, PAGE))
		cr_skip_test("this process may not lock memory");
	CHECK(p_shares(data, SIZE) && !p_faults(data));
	EQUAL(locked(), before + 2 * PAGE);
	REFUSED(madvise(data, PAGE, MADV_DONTNEED), EINVAL);
	CHECK(t_filled(data, SIZE, 1));
	free(data);
	EQUAL(locked(), before);
}

Test(pages, mlockall_locks_blocks_and_leaves_the_window_empty)
{
	char *data, *later;

	OK(setenv("COWSHM_REGION", cow_region_name(t_region(2 * GIB)), 1));
	data = p_block(SIZE, 1);
	p_region();
	if (mlockall(MCL_CURRENT | MCL_FUTURE))
		cr_skip_test("this process may not lock all its memory");
	CHECK(t_memory("/proc/self/status", "VmRSS") < 128 * MIB);
	CHECK(p_backed() < SIZE + 4 * MIB && p_shares(data, MIB));
	REFUSED(madvise(data, PAGE, MADV_DONTNEED), EINVAL);
	later = malloc(SIZE);
	CHECK(later && locked() > 2 * SIZE && t_filled(data, SIZE, 1));
	free(later);
	free(data);
}

Test(pages, child_gets_no_dontfork_page_and_zeros_for_wipeonfork)
{
	char *data = p_block(SIZE, 1);
	pid_t child;

	OK(madvise(data + 2 * MIB, MIB, MADV_WIPEONFORK));
	OK(madvise(data + 2 * MIB, PAGE, MADV_KEEPONFORK));
	IN_CHILD (child)
		CHECK(t_filled(data, 2 * MIB + PAGE, 1) &&
		      p_zero(data + 2 * MIB + PAGE, MIB - PAGE));
	t_join(child);
	CHECK(t_filled(data, SIZE, 1));
	OK(madvise(data, MIB, MADV_DONTFORK));
	OK(madvise(data, MIB, MADV_DONTNEED));
	IN_CHILD (child)
		CHECK(p_faults(data + MIB - PAGE) && !msync(data, MIB, MS_ASYNC));
	t_join(child);
	free(data);
}

Test(pages, random_calls_do_what_they_do_to_anonymous_memory)
{
	uint64_t state = 1;

	for (int round = 1; round <= 12; round++) {
		char *data = p_block(8 * MIB, round);
		char *twin = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		t_fill(twin, 8 * MIB, round);
		for (int step = 0; step < 20; step++) {
			size_t at = t_random(&state) % (8 * MIB / PAGE) * PAGE;
			size_t size = 1 + t_random(&state) % (8 * MIB - at);
			uint64_t what = t_random(&state) % 6;

			if (what < 2) {
				t_fill(data + at, size, state);
				t_fill(twin + at, size, state);
			} else if (what == 2) {
				EQUAL(madvise(data + at, size, MADV_DONTNEED),
				      madvise(twin + at, size, MADV_DONTNEED));
			} else if (what == 3) {
				CHECK(p_shares(data + at, size));
			} else if (what == 4) {
				CHECK(!p_faults(data + at));
			} else {
				OK(cow_region_trim(p_region()));
			}
			CHECK(!memcmp(data, twin, 8 * MIB));
		}
		munmap(twin, 8 * MIB);
		free(data);
	}
	OK(cow_region_check(p_region()));
}

static bool stop;

/* Counts in every page of the first half, and checks that no count is lost. */
static void *count(void *data)
{
	for (uint64_t turn = 0; !cw_load(&stop); turn++)
		for (size_t at = 0; at < 2 * MIB; at += PAGE)
			EQUAL((*(volatile uint64_t *)((char *)data + at))++, turn);
	return NULL;
}

Test(pages, another_threads_writes_to_the_block_are_not_lost)
{
	for (int round = 0; round < 30; round++) {
		char *data = calloc(4, MIB);
		pthread_t thread;

		CHECK(data);
		stop = false;
		OK(pthread_create(&thread, NULL, count, data));
		t_await((int *)data, 3);
		OK(round % 2 ? madvise(data + 2 * MIB, 2 * MIB, MADV_DONTNEED) :
			       mprotect(data + 2 * MIB, PAGE, PROT_NONE));
		t_await((int *)data, cw_load((int *)data) + 3);
		cw_store(&stop, true);
		OK(pthread_join(thread, NULL));
		free(data);
	}
}
