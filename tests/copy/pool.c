/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The thread pool: when it starts, how it rests, and that callers and forks do not disturb it. */
#include <cowshm.h>
#include <dirent.h>
#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "copy/kernels.h"
#include "copy/pool.h"

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#define CHECK(condition) check(condition, #condition, __LINE__)
#define SIDE 200

static void check(bool holds, const char *what, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: %s\n", __FILE__, line, what);
	_exit(1);
}

static void transpose_and_compare(int salt)
{
	const int64_t shape[] = { SIDE, SIDE }, rows[] = { SIDE, 1 }, columns[] = { 1, SIDE };
	int32_t *src = calloc(2, sizeof(*src) * SIDE * SIDE), *dst = src + SIDE * SIDE;
	struct cow_comparison result;

	for (int i = 0; i < SIDE * SIDE; i++)
		src[i] = i + salt;
	CHECK(!cow_copy_strided(dst, columns, src, rows, shape, 2, 4));
	dst[salt] = -1;
	CHECK(!cow_compare_strided(dst, columns, src, rows, shape, 2, COW_INT32, 0, 0, &result));
	CHECK(result.failures == 1 && result.worst[0].index == (uint64_t)salt * SIDE);
	free(src);
}

struct helpers {
	int count, asleep, deaf;
};

static struct helpers find_helpers(void)
{
	DIR *tasks = opendir("/proc/self/task");
	struct helpers found = { 0 };

	for (struct dirent *task; (task = readdir(tasks));) {
		char path[320], text[4096] = "";
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/status", task->d_name);
		file = fopen(path, "r");
		if (!file)
			continue;
		if (fread(text, 1, sizeof(text) - 1, file) && strstr(text, "cowshm-copy")) {
			uint64_t blocked = strtoull(strstr(text, "SigBlk:") + 7, NULL, 16);

			found.count++;
			found.asleep += strstr(text, "(sleeping)") != NULL;
			found.deaf += (blocked >> (SIGINT - 1) & blocked >> (SIGALRM - 1) & 1) != 0;
		}
		fclose(file);
	}
	closedir(tasks);
	return found;
}

static void await_sleeping_helpers(int count)
{
	while (find_helpers().asleep < count)
		usleep(1000);
	CHECK(find_helpers().count == count && find_helpers().deaf == count);
}

static void size_comes_from_the_call_the_environment_or_the_affinity(void)
{
	cpu_set_t all, one;

	CHECK(!setenv("COWSHM_THREADS", "5", 1) && cow_threads() == 5);
	CHECK(!cow_set_threads(3) && cow_threads() == 3);
	CHECK(cow_set_threads(-1) && cow_set_threads(257) && cow_threads() == 3);
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_getaffinity(0, sizeof(all), &all) && !sched_setaffinity(0, sizeof(one), &one));
	CHECK(!setenv("COWSHM_THREADS", "5x", 1) && !cow_set_threads(0) && cow_threads() == 1);
	CHECK(!sched_setaffinity(0, sizeof(all), &all));
}

static void helpers_start_at_first_need_and_sleep_with_signals_blocked(void)
{
	sigset_t mine;

	CHECK(!cow_set_threads(3));
	transpose_and_compare(0);
	CHECK(find_helpers().count == 0);
	cw_tuned.share = 4096;
	cw_tuned.idle_ms = INT_MAX;
	cw_tuned.lookahead_from = cw_tuned.stream_from = 0;
	transpose_and_compare(1);
	await_sleeping_helpers(2);
	CHECK(!pthread_sigmask(SIG_SETMASK, NULL, &mine) && !sigismember(&mine, SIGINT));
}

static void *call_often(void *unused)
{
	for (int i = 0; i < 40; i++)
		transpose_and_compare(i);
	return unused;
}

static void callers_may_run_at_once(void)
{
	pthread_t callers[4];

	for (size_t i = 0; i < CW_COUNT(callers); i++)
		CHECK(!pthread_create(&callers[i], NULL, call_often, NULL));
	for (size_t i = 0; i < CW_COUNT(callers); i++)
		CHECK(!pthread_join(callers[i], NULL));
}

static int stalled, resume;

static void stall(void *arg, int thread, int64_t first, int64_t end)
{
	(void)arg, (void)thread;
	cw_add(&stalled, (int)(end - first));
	while (!cw_acquire(&resume))
		usleep(1000);
}

static void *occupy_pool(void *unused)
{
	cw_pool_run(stall, NULL, 3, 3);
	return unused;
}

static void in_child(void (*run)(void))
{
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
	(void)run;
	puts("fork is skipped: ThreadSanitizer cannot start threads in a child of several");
#else
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(60);
		run();
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
}

static void child_starts_helpers_of_its_own(void)
{
	transpose_and_compare(2);
	await_sleeping_helpers(2);
}

static void busy_pool_holds_up_neither_callers_nor_children(void)
{
	pthread_t occupant;

	CHECK(!pthread_create(&occupant, NULL, occupy_pool, NULL));
	while (cw_acquire(&stalled) < 3)
		usleep(1000);
	transpose_and_compare(3);
	in_child(child_starts_helpers_of_its_own);
	cw_release(&resume, 1);
	CHECK(!pthread_join(occupant, NULL));
}

struct errand {
	void (*run)(void);
	int done;
};

static void run_unless_caller(void *arg, int thread, int64_t first, int64_t end)
{
	struct errand *errand = arg;

	(void)first, (void)end;
	if (thread) {
		errand->run();
		cw_release(&errand->done, 1);
	}
	while (!cw_acquire(&errand->done))
		usleep(1000);
}

static void on_helper(void (*run)(void))
{
	cw_pool_run(run_unless_caller, &(struct errand){ run, 0 }, 2, 2);
}

static int rounding;

static void note_rounding(void)
{
	rounding = fegetround();
}

static void helpers_calculate_in_the_mode_of_each_caller(void)
{
	CHECK(!fesetround(FE_UPWARD));
	on_helper(note_rounding);
	CHECK(!fesetround(FE_TONEAREST) && rounding == FE_UPWARD);
	on_helper(note_rounding);
	CHECK(rounding == FE_TONEAREST);
}

static char *barred;

static void lift_bar(int number)
{
	(void)number;
	mprotect(barred, CW_PAGE, PROT_READ | PROT_WRITE);
}

static void write_barred(void)
{
	*barred = 1;
}

static void fault_on_a_helper_reaches_the_program_s_handler(void)
{
	barred = mmap(NULL, CW_PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(barred != MAP_FAILED);
	CHECK(!sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = lift_bar }, NULL));
	on_helper(write_barred);
	CHECK(*barred == 1);
}

/* Or they would keep a process alive, and deaf, after its own threads have all ended. */
static void idle_helpers_end_and_others_start_at_need(void)
{
	cw_tuned.idle_ms = 1;
	for (int round = 0; round < 2; round++) {
		on_helper(note_rounding);
		while (find_helpers().count)
			usleep(1000);
	}
}

int main(void)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	alarm(120);
	size_comes_from_the_call_the_environment_or_the_affinity();
	helpers_start_at_first_need_and_sleep_with_signals_blocked();
	callers_may_run_at_once();
	busy_pool_holds_up_neither_callers_nor_children();
	helpers_calculate_in_the_mode_of_each_caller();
	in_child(fault_on_a_helper_reaches_the_program_s_handler);
	in_child(idle_helpers_end_and_others_start_at_need);
	return 0;
}
