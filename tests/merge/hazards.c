/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What could make a merged block show a wrong byte, or a load hang. */
#include <linux/io_uring.h>
#include <setjmp.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "merge/fixture.h"

SUITE(hazards);

/* Have freed memory of the region read as zeros or be used again. */
static void churn_region(void)
{
	OK(cow_region_trim(m_region));
	cow_release(t_buffer(m_region, 2 * SIZE, 0, 99));
	OK(cow_region_trim(m_region));
}

Test(hazards, writer_is_seen_by_nobody_and_the_last_exit_frees_all)
{
	int fd = m_file(SIZE, 1), *step = t_shared(sizeof(*step));
	pid_t children[4];

	for (int i = 0; i < 4; i++) {
		IN_CHILD (children[i]) {
			char *data;

			t_post(step);
			t_await(step, 4);
			data = m_read(fd, SIZE);
			t_post(step);
			t_await(step, 9);
			t_fill(data + SIZE - MIB, MIB, 2 + i);
			t_post(step);
			t_await(step, 13);
			CHECK(t_filled(data, SIZE - MIB, 1) &&
			      t_filled(data + SIZE - MIB, MIB, 2 + i));
		}
	}
	t_await(step, 8);
	CHECK(t_stat(m_region, COW_STAT_USED) < SIZE + 5 * MIB);
	t_post(step);
	for (int i = 0; i < 4; i++)
		t_join(children[i]);
	m_check_empty();
}

Test(hazards, loader_that_is_killed_at_any_moment_harms_no_other)
{
	int fd = m_file(SIZE, 1), *step = t_shared(sizeof(*step));
	uint64_t state = 1;

	for (int round = 0; round < 30; round++) {
		pid_t victim, fellow;

		IN_CHILD (victim) {
			t_post(step);
			m_read(fd, SIZE);
			pause();
		}
		IN_CHILD (fellow) {
			char *data;

			t_post(step);
			data = m_read(fd, SIZE);
			t_await(step, 3 * round + 3);
			churn_region();
			CHECK(t_filled(data, SIZE, 1) && m_merged(data) == SIZE);
		}
		t_await(step, 3 * round + 2);
		usleep(t_random(&state) % 4000);
		t_kill(victim);
		t_post(step);
		t_join(fellow);
	}
	m_check_empty();
}

static size_t stop_filling(void *to, size_t size, void *arg)
{
	raise(SIGSTOP);
	return m_copy(to, size, arg);
}

Test(hazards, stopped_loader_is_waited_for_once_and_then_the_program_runs_unshared)
{
	int fd = m_file(SIZE, 1), status;
	time_t began = time(NULL);
	pid_t child;

	IN_CHILD (child) {
		cow_buf *block = m_block(m_region, SIZE);
		char *from = m_pages(SIZE, 1);

		OK(cow_merge_write(block, &(struct cow_write){ SIZE, 0, 64 * KIB, m_copy, &from }));
		cow_merge_write(block,
				&(struct cow_write){ SIZE, 64 * KIB, MIB, stop_filling, &from });
	}
	EQUAL(waitpid(child, &status, WUNTRACED), child);
	for (int i = 0; i < 20; i++)
		CHECK(t_filled(m_read(fd, SIZE), SIZE, 1));
	CHECK(time(NULL) < began + 15);
	EQUAL(m_why(), COW_UNMERGED_BUSY);
	t_kill(child);
}

static size_t fill_slowly(void *to, size_t size, void *arg)
{
	usleep(20000);
	return m_copy(to, size, arg);
}

Test(hazards, loader_on_a_slow_disk_is_followed_and_not_given_up_on)
{
	int fd = m_file(SIZE, 1), *step = t_shared(sizeof(*step));
	pid_t child;

	IN_CHILD (child) {
		cow_buf *block = m_block(m_region, SIZE);
		char *from = m_pages(SIZE, 1);

		for (size_t at = 0; at < SIZE; at += 128 * KIB) {
			OK(cow_merge_write(block, &(struct cow_write){ SIZE, at, 128 * KIB,
								       fill_slowly, &from }));
			t_post(step);
		}
	}
	while (!cw_load(step))
		usleep(1000);
	EQUAL(m_merged(m_read(fd, SIZE)), SIZE);
	t_join(child);
}

Test(hazards, file_that_changes_gives_each_reader_what_it_has_at_the_time)
{
	int fd = m_file(SIZE, 1);
	size_t before = m_memory();
	char *old = m_read(fd, SIZE), *little, *much[2], byte = (char)~old[5 * MIB];

	EQUAL(pwrite(fd, &byte, 1, 5 * MIB), 1);
	little = m_read(fd, SIZE);
	EQUAL(m_merged(little), SIZE - PAGE);
	EQUAL(pwrite(fd, m_pages(4 * MIB, 2), 4 * MIB, 2 * MIB), 4 * MIB);
	for (int i = 0; i < 2; i++)
		much[i] = m_read(fd, SIZE);
	OK(ftruncate(fd, 0));
	little[5 * MIB] = (char)~little[5 * MIB];
	CHECK(t_filled(old, SIZE, 1) && t_filled(little, SIZE, 1) && !memcmp(*much, much[1], SIZE));
	CHECK(t_filled(*much, 2 * MIB, 1) && t_filled(*much + 2 * MIB, 4 * MIB, 2) &&
	      !memcmp(*much + 6 * MIB, old + 6 * MIB, 2 * MIB));
	EQUAL(m_merged(much[1]), SIZE);
	CHECK(m_memory() < before + 5 * SIZE / 2);
}

static struct neighbour {
	volatile uint64_t *before, *after;
	uint64_t count;
	bool started, stop;
} neighbour;

static void count_once(void)
{
	CHECK(*neighbour.before == neighbour.count && *neighbour.after == neighbour.count);
	*neighbour.before = *neighbour.after = ++neighbour.count;
	cw_store(&neighbour.started, true);
}

static void *keep_counting(void *unused)
{
	while (!cw_acquire(&neighbour.stop))
		count_once();
	return unused;
}

/* The words on either side of the range that is read. */
static char *block_with_neighbour(void)
{
	char *data = calloc(MIB, 1);

	neighbour = (struct neighbour){ (uint64_t *)(data + 96), (uint64_t *)(data + MIB - 104) };
	return data;
}

static void read_between(int fd, char *data)
{
	EQUAL(pread(fd, data + 104, MIB - 208, 0), MIB - 208);
	CHECK(t_filled(data + 104, MIB - 208, 1) && m_merged(data) >= MIB - 2 * PAGE);
}

Test(hazards, thread_that_writes_next_to_the_range_loses_nothing)
{
	int fd = m_file(MIB, 1);

	for (int round = 0; round < 100; round++) {
		char *data = block_with_neighbour();
		pthread_t thread;

		OK(pthread_create(&thread, NULL, keep_counting, NULL));
		while (!cw_load(&neighbour.started))
			sched_yield();
		read_between(fd, data);
		cw_release(&neighbour.stop, true);
		OK(pthread_join(thread, NULL));
		count_once();
	}
}

static void on_timer(void (*handler)(int), long microseconds)
{
	struct timeval period = { 0, microseconds };

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
}

static void count_in_handler(int number)
{
	(void)number;
	count_once();
}

ALONE(handler_next_to_the_range)
{
	int fd = m_file(MIB, 1);

	for (int round = 0; round < 300; round++) {
		char *data = block_with_neighbour();

		on_timer(count_in_handler, 40);
		read_between(fd, data);
		on_timer(SIG_IGN, 0);
		count_once();
	}
}

Test(hazards, signal_handler_that_writes_next_to_the_range_loses_nothing)
{
	m_alone("handler_next_to_the_range");
}

static char *waiting[100];
static volatile sig_atomic_t loaded;
static int handlers_file;

static void load_in_handler(int number)
{
	(void)number;
	if (loaded < (int)CW_COUNT(waiting))
		EQUAL(pread(handlers_file, waiting[loaded++], 288 * KIB, 0), 288 * KIB);
	ualarm(300, 0);
}

ALONE(handler_loads)
{
	pthread_t thread;
	size_t merged = 0;

	/* So that malloc() takes its locks. Signals go to the first thread while that can have
	 * them. */
	OK(pthread_create(&thread, NULL, (void *(*)(void *))(void (*)(void))pause, NULL));
	handlers_file = m_file(288 * KIB, 1);
	for (size_t i = 0; i < CW_COUNT(waiting); i++)
		waiting[i] = malloc(288 * KIB);
	on_timer(load_in_handler, 0);
	ualarm(300, 0);
	for (size_t turn = 0; loaded < (int)CW_COUNT(waiting); turn++) {
		free(malloc(turn % 64 ? 5000 : MIB));
		cow_release(t_buffer(m_region, 8, 0, 1));
	}
	on_timer(SIG_IGN, 0);
	for (size_t i = 0; i < CW_COUNT(waiting); i++) {
		CHECK(t_filled(waiting[i], 288 * KIB, 1));
		merged += m_merged(waiting[i]);
	}
	CHECK(merged);
}

Test(hazards, signal_handler_may_load_while_the_thread_is_in_malloc_or_the_library)
{
	m_alone("handler_loads");
}

static sigjmp_buf escape;

static void jump_out(int number)
{
	siglongjmp(escape, number);
}

ALONE(handler_jumps)
{
	int fd = m_file(SIZE, 1), cut = m_file(SIZE, 1);
	char *mapped = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, cut, 0), *data = malloc(SIZE);

	signal(SIGBUS, jump_out);
	OK(ftruncate(cut, SIZE * 3 / 4));
	if (!sigsetjmp(escape, 1)) {
		memcpy(data, mapped, SIZE);
		CHECK(false);
	}
	CHECK(t_filled(data, SIZE / 2, 1) && m_merged(data) >= SIZE / 2);
	if (!sigsetjmp(escape, 1)) {
		data = malloc(SIZE);
		on_timer(jump_out, 300);
		EQUAL(pread(fd, data, SIZE, 0), SIZE);
		pause();
	}
	on_timer(SIG_IGN, 0);
	EQUAL(m_merged(m_read(fd, SIZE)), SIZE);
}

Test(hazards, signal_handler_may_jump_out_of_a_load)
{
	m_alone("handler_jumps");
}

static void merge_all(void)
{
	OK(cow_merge_all(NULL));
}

ALONE(handler_writes_during_merge_all)
{
	for (int round = 0; round < 20; round++) {
		char *data = block_with_neighbour();

		t_fill(data + PAGE, MIB - 2 * PAGE, round + 1);
		on_timer(count_in_handler, 40);
		merge_all();
		on_timer(SIG_IGN, 0);
		count_once();
		CHECK(m_merged(data));
		free(data);
	}
}

Test(hazards, signal_handler_that_writes_during_cow_merge_all_loses_nothing)
{
	m_alone("handler_writes_during_merge_all");
}

Test(hazards, cow_merge_all_leaves_the_stack_that_it_runs_on)
{
	char *stack = memset(malloc(MIB), 1, MIB), *other = memset(malloc(MIB), 1, MIB);
	ucontext_t caller, coroutine;

	OK(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = MIB };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, merge_all, 0);
	OK(swapcontext(&caller, &coroutine));
	CHECK(!m_merged(stack) && m_merged(other) == MIB);
	free(stack);
	free(other);
}

static void child_outlives_the_parents_block(bool starved)
{
	int *step = t_shared(sizeof(*step)), fd = m_file(SIZE, 1);
	char *data = m_read(fd, SIZE);
	struct rlimit limit;
	pid_t child;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (starved)
		OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	child = t_fork();
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	if (!child) {
		t_await(step, 1);
		CHECK(t_filled(data, SIZE, 1) && t_filled(m_read(fd, SIZE), SIZE, 1));
		OK(cow_merge_all(NULL));
		CHECK(t_filled(data, SIZE, 1) && m_merged(data) == SIZE);
		free(data);
		t_exit();
	}
	t_fill(data, MIB, 2);
	free(data);
	churn_region();
	t_post(step);
	t_join(child);
}

Test(hazards, forked_child_keeps_its_bytes_when_the_parent_frees_them)
{
	child_outlives_the_parents_block(false);
}

Test(hazards, so_does_a_child_that_could_not_join_the_region)
{
	child_outlives_the_parents_block(true);
}

Test(hazards, realloc_keeps_the_bytes_and_shows_nothing_of_the_region)
{
	char *data = m_read(m_file(MIB, 1), MIB), *next = m_read(m_file(MIB, 2), MIB), last;

	CHECK(data = realloc(data, 3 * MIB));
	last = data[MIB + 5];
	free(next);
	churn_region();
	CHECK(t_filled(data, MIB, 1) && data[MIB + 5] == last && !last);
	free(data);
	CHECK(data = realloc(m_read(m_file(SIZE, 1), SIZE), SIZE - 5000));
	CHECK(t_filled(data, SIZE - 5000, 1) && m_merged(data));
	CHECK((data = realloc(data, 100)) && t_filled(data, 100, 1));
	free(data);
}

Test(hazards, discarded_pages_are_zero_and_wiped_ones_are_in_a_child)
{
	char *data = m_read(m_file(SIZE, 1), SIZE), *zeros = m_pages(MIB, 0);
	pid_t child;

	OK(madvise(data + 7 * MIB, MIB, MADV_DONTNEED));
	OK(madvise(data + 6 * MIB, MIB, MADV_FREE));
	OK(madvise(data + 5 * MIB, MIB, MADV_WIPEONFORK));
	IN_CHILD (child)
		CHECK(t_filled(data, 5 * MIB, 1) && !memcmp(data + 5 * MIB, zeros, MIB));
	t_join(child);
	CHECK(t_filled(data, 6 * MIB, 1) && !memcmp(data + 7 * MIB, zeros, MIB));
	for (size_t page = 0; page < SIZE / 2 / PAGE; page += 2)
		OK(madvise(data + page * PAGE, PAGE, MADV_DONTNEED));
	CHECK(!memcmp(data + SIZE / 2 - 2 * PAGE, zeros, PAGE) && m_mappings(data, SIZE) < 600);
	free(data);
}

Test(hazards, protection_outlasts_loading_and_cow_merge_all)
{
	char *data = malloc(SIZE);
	size_t bytes;
	pid_t child;

	OK(mprotect(data + SIZE - PAGE, PAGE, PROT_NONE));
	EQUAL(read(m_file(SIZE, 1), data, SIZE), SIZE - PAGE);
	OK(cow_merge_all(&bytes));
	CHECK(!bytes && t_filled(data, SIZE - PAGE, 1) && m_why() == COW_UNMERGED_CEDED);
	IN_CHILD (child) {
		signal(SIGSEGV, SIG_DFL);
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
		*(volatile char *)(data + SIZE - 1) = 1;
	}
	EQUAL(t_wait(child), SIGSEGV);
	free(data);
}

Test(hazards, pages_that_io_uring_has_locked_are_not_replaced)
{
	int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });
	char *data = malloc(MIB);
	size_t bytes;

	if (syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS,
		    &(struct iovec){ data, MIB }, 1))
		cr_skip_test("io_uring registers no buffers here");
	EQUAL(read(m_file(MIB, 1), data, MIB), MIB);
	OK(cow_merge_all(&bytes));
	CHECK(!bytes && !m_merged(data) && t_filled(data, MIB, 1));
	EQUAL(m_why(), COW_UNMERGED_PINNED);
	EQUAL(m_merged(m_read(m_file(SIZE, 1), SIZE)), SIZE);
	free(data);
}

Test(hazards, with_a_device_open_only_untouched_pages_are_replaced_unasked)
{
	int fd = m_file(MIB, 1);
	char *data = memset(malloc(MIB), 1, MIB);
	size_t bytes;

	if (open("/dev/fuse", O_PATH) < 0 && open("/dev/net/tun", O_PATH) < 0)
		cr_skip_test("there is no device to stand in for a GPU");
	EQUAL(read(fd, data, MIB), MIB);
	CHECK(!m_merged(data) && m_why() == COW_UNMERGED_PINNED);
	EQUAL(m_merged(m_read(fd, MIB)), MIB);
	OK(cow_merge_at(data, MIB, &bytes));
	EQUAL(bytes, MIB);
	free(data);
}

Test(hazards, full_region_leaves_the_program_unshared)
{
	char *data;

	m_use_region(4 * MIB);
	data = m_read(m_file(SIZE, 1), SIZE);
	OK(cow_merge_all(NULL));
	CHECK(t_filled(data, SIZE, 1) && !m_merged(data) && m_why() == COW_UNMERGED_FULL);
	free(data);
}
