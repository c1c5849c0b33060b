/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* fork(), and the other ways to start a process. */
#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>

#include "os/util.h"
#include "preload/fixture.h"

SUITE(forking);

/* A library whose handlers were registered first, and so run inside all others. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static bool library_busy;
static char *library_block, *earliest;
static void (*prepare_hook)(void);

static void library_work(void)
{
	if (!library_busy)
		return;
	CHECK(t_filled(library_block, 2 * MIB, 7));
	library_block = realloc(library_block, 5 * MIB);
	CHECK(library_block && t_filled(library_block, 2 * MIB, 7));
	free(calloc(3, MIB));
}

static void library_prepare(void)
{
	if (prepare_hook)
		prepare_hook();
	pthread_mutex_lock(&library_lock);
	library_work();
}

static void library_resume(void)
{
	library_work();
	pthread_mutex_unlock(&library_lock);
}

__attribute__((unused)) static void before_constructors(void)
{
	earliest = malloc(3 * MIB);
	pthread_atfork(library_prepare, library_resume, library_resume);
}

#ifndef SANITIZED
__attribute__((used,
	       section(".preinit_array"))) static void (*const first)(void) = before_constructors;
#endif

Test(forking, block_from_before_the_constructors_is_good)
{
	CHECK(earliest);
	t_fill(earliest, 3 * MIB, 1);
	earliest = realloc(earliest, 6 * MIB);
	CHECK(earliest && t_filled(earliest, 3 * MIB, 1));
	free(earliest);
}

Test(forking, neither_side_sees_the_others_writes_and_nothing_is_copied)
{
	char *data = p_block(32 * MIB, 1), *zeroed = calloc(32, MIB);
	size_t before = t_memory("/proc/self/smaps_rollup", "Anonymous");
	int *step = t_shared(sizeof(*step));
	pid_t child;

	CHECK(zeroed);
	IN_CHILD (child) {
		CHECK(t_memory("/proc/self/smaps_rollup", "Anonymous") < before + MIB);
		t_await(step, 1);
		CHECK(t_filled(data, 32 * MIB, 1) && p_zero(zeroed, MIB));
		t_fill(data, 32 * MIB, 3);
		CHECK(p_shares(data, 32 * MIB) && p_shares(zeroed, MIB));
		free(data);
		free(p_block(32 * MIB, 4));
	}
	CHECK(p_backed() < 34 * MIB);
	t_fill(data, 16 * MIB, 2);
	zeroed[0] = 1;
	t_post(step);
	t_join(child);
	CHECK(t_filled(data, 16 * MIB, 2));
	t_fill(data, 16 * MIB, 1);
	CHECK(t_filled(data, 32 * MIB, 1));
	free(data);
	free(zeroed);
}

Test(forking, warm_block_is_not_given_to_both_sides)
{
	int *step = t_shared(sizeof(*step));
	pid_t child;
	char *data;

	free(p_block(8 * MIB, 1));
	child = t_fork();
	data = p_block(8 * MIB, child ? 2 : 3);
	t_post(step);
	t_await(step, 2);
	CHECK(t_filled(data, 8 * MIB, child ? 2 : 3));
	free(data);
	if (!child)
		t_exit();
	t_join(child);
}

Test(forking, hidden_pages_go_back_at_the_next_large_call_after_the_child)
{
	char *data = p_block(64 * MIB, 1);
	pid_t child;

	NEED_SCAN();
	IN_CHILD (child)
		pause();
	t_fill(data, 64 * MIB, 2);
	free(p_block(2 * MIB, 0));
	CHECK(p_backed() >= 64 * MIB);
	t_kill(child);
	free(p_block(2 * MIB, 0));
	CHECK(p_backed() < 6 * MIB);
	CHECK(t_filled(data, 64 * MIB, 2) && p_shares(data, 64 * MIB));
	free(data);
}

Test(forking, other_handlers_may_allocate_and_free)
{
	pid_t child;

	p_region();
	library_block = p_block(2 * MIB, 7);
	library_busy = true;
	IN_CHILD (child)
		EQUAL(!cow_mapped_at(library_block), true);
	t_join(child);
	EQUAL(t_stat(p_region(), COW_STAT_BUFFERS), 0);
}

static int ceding_step;

static void protect_library_block(void)
{
	prepare_hook = NULL;
	OK(mprotect(library_block, PAGE, PROT_READ));
}

static void check_protection_lasts(void)
{
	pid_t child;

	IN_CHILD (child)
		CHECK(p_faults(library_block) && t_filled(library_block, 2 * MIB, 7));
	t_join(child);
	CHECK(p_shares(library_block, 2 * MIB) && p_faults(library_block));
	OK(madvise(library_block + MIB, MIB, MADV_DONTNEED));
	CHECK(p_zero(library_block + MIB, MIB) && p_shares(library_block, 2 * MIB));
}

Test(forking, other_handlers_may_cede_a_block)
{
	library_block = p_block(2 * MIB, 7);
	CHECK(p_shares(library_block, 2 * MIB) && p_shares(library_block, 2 * MIB));
	prepare_hook = protect_library_block;
	check_protection_lasts();
}

static void announce_fork(void)
{
	t_post(&ceding_step);
}

static void *cede_under_the_lock(void *unused)
{
	pthread_mutex_lock(&library_lock);
	t_post(&ceding_step);
	t_await(&ceding_step, 2);
	protect_library_block();
	pthread_mutex_unlock(&library_lock);
	return unused;
}

Test(forking, thread_may_cede_a_block_under_a_lock_that_a_handler_is_waiting_for)
{
	pthread_t thread;

	library_block = p_block(2 * MIB, 7);
	prepare_hook = announce_fork;
	OK(pthread_create(&thread, NULL, cede_under_the_lock, NULL));
	t_await(&ceding_step, 1);
	check_protection_lasts();
	OK(pthread_join(thread, NULL));
}

static bool stop;

/* Under the library's lock half of the time, which its prepare handler is then waiting for. */
static void *churn(void *arg)
{
	uint64_t state = (uintptr_t)arg;

	while (!cw_load(&stop)) {
		uint64_t draw = t_random(&state);
		size_t size = 2 * MIB + draw % (2 * MIB);
		char *data;

		if (draw >> 40 & 1)
			pthread_mutex_lock(&library_lock);
		CHECK(data = draw >> 41 & 1 ? malloc(size) : calloc(size, 1));
		CHECK(draw >> 41 & 1 || p_zero(data, size));
		/* One that fell back during a fork is not aligned. */
		if (draw >> 43 & 1 && (uintptr_t)data % PAGE == 0)
			CHECK(!madvise(data, MIB, MADV_DONTNEED) && p_zero(data, MIB));
		t_fill(data, size, draw);
		if (draw >> 42 & 1)
			CHECK(data = realloc(data, 2 * size));
		CHECK(t_filled(data, size, draw));
		free(data);
		if (draw >> 40 & 1)
			pthread_mutex_unlock(&library_lock);
		sched_yield();
	}
	return NULL;
}

Test(forking, threads_allocate_and_write_meanwhile)
{
	char *data = p_block(4 * MIB, 1);
	pthread_t threads[3];
	pid_t child;

	p_region();
	for (uintptr_t i = 0; i < 3; i++)
		OK(pthread_create(&threads[i], NULL, churn, (void *)i));
	for (int round = 0; round < 40; round++) {
		IN_CHILD (child) {
			CHECK(t_filled(data, 4 * MIB, 1));
			t_fill(data, 4 * MIB, 2);
			free(p_block(3 * MIB, 3));
		}
		t_join(child);
	}
	cw_store(&stop, true);
	for (int i = 0; i < 3; i++)
		OK(pthread_join(threads[i], NULL));
	CHECK(t_filled(data, 4 * MIB, 1));
	free(data);
	malloc_trim(0);
	EQUAL(t_stat(p_region(), COW_STAT_BUFFERS), 0);
	OK(cow_region_check(p_region()));
}

Test(forking, spawning_leaves_blocks_as_they_are)
{
	char *data = p_block(8 * MIB, 1), name[] = "true", *args[] = { name, NULL };
	int fd = cow_region_fd(p_region());
	pid_t child;

	OK(system("exit 0"));
	OK(posix_spawnp(&child, name, NULL, NULL, args, environ));
	t_join(child);
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	child = vfork();
	if (!child) {
		/* As Python's subprocess does. */
		dup2(STDERR_FILENO, fd);
		closefrom(STDERR_FILENO + 1);
		execvp(name, args);
		_exit(1);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	t_join(child);
	EQUAL(cow_region_fd(p_region()), fd);
	CHECK(!cow_is_lazy(cow_mapped_at(data)) && t_filled(data, 8 * MIB, 1));
	free(data);
}

Test(forking, daemon_keeps_its_blocks_when_its_parents_have_gone)
{
	int *step = t_shared(sizeof(*step));
	pid_t child;

	IN_CHILD (child) {
		char *data = p_block(8 * MIB, 1);

		OK(daemon(0, 0));
		closefrom(0);
		t_await(step, 1);
		OK(cow_region_trim(p_region()));
		free(p_block(8 * MIB, 2));
		CHECK(t_filled(data, 8 * MIB, 1));
		free(data);
		t_post(step);
	}
	t_join(child);
	t_post(step);
	t_await(step, 2);
}

static void *fork_and_end(void *unused)
{
	pid_t child;

	/* By then the first thread is waiting in pthread_join(). */
	usleep(20000);
	IN_CHILD (child)
		;
	t_join(child);
	return unused;
}

Test(forking, thread_with_its_stack_in_a_block_is_joined)
{
	char *stack = p_block(4 * MIB, 0);
	pthread_attr_t attributes;
	pthread_t thread;

	OK(pthread_attr_init(&attributes));
	OK(pthread_attr_setstack(&attributes, stack, 4 * MIB));
	OK(pthread_create(&thread, &attributes, fork_and_end, NULL));
	OK(pthread_join(thread, NULL));
	free(stack);
}
