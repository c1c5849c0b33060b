/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The threads that help with large copies. They do one job at a time. Its caller marks it open,
 * wakes the helpers and starts on the items itself. When none is left it closes the job, and waits
 * only for the helpers that joined. So a helper that is slow to wake costs nothing, and neither
 * does one that could not be started.
 *
 * There are no fork handlers, since those of the layers above copy too, and may run first. The
 * state is marked with the process id instead, and a child that finds its parent's starts afresh.
 */
#include "copy/pool.h"

#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "copy/kernels.h"
#include "os/error.h"
#include "os/limits.h"
#include "os/thread.h"
#include "os/wait.h"

#define MOST_THREADS 256
/* More than these seldom add memory bandwidth. */
#define MOST_BY_DEFAULT 16
#define JOB_OPEN (UINT32_C(1) << 31)

struct job {
	cw_task *task;
	void *arg;
	int64_t count, next;
	int threads, taken;
	fenv_t mode; /* the caller's: how to round, and whether to flush subnormals */
};

static struct {
	pid_t user;  /* the process in which a thread is running a job; 0 for none */
	pid_t owner; /* the process in which the helpers live */
	int helpers;
	uint32_t calls;	     /* helpers sleep on it */
	uint32_t attendance; /* JOB_OPEN, and how many helpers are inside */
	struct job *job;
} pool;

static int chosen_threads;
static uint64_t default_threads; /* the process that worked it out, above the number */

static int find_default(void)
{
	const char *text = getenv("COWSHM_THREADS");
	unsigned cpus;

	if (text && *text) {
		char *end;
		long count = strtol(text, &end, 10);

		if (!*end && count >= 0 && count <= MOST_THREADS) {
			if (count)
				return (int)count;
		} else {
			cw_log("ignoring COWSHM_THREADS=%s: not a number from 0 to %d", text,
			       MOST_THREADS);
		}
	}
	cpus = cw_os_cpu_limit();
	return (int)MIN(cpus, MOST_BY_DEFAULT);
}

int cow_threads(void)
{
	int chosen = cw_load(&chosen_threads), saved = errno;
	uint64_t known = cw_load(&default_threads), process;

	if (chosen)
		return chosen;
	process = getpid();
	if (known >> 32 != process) {
		known = process << 32 | find_default();
		cw_store(&default_threads, known);
		errno = saved;
	}
	return (int)(uint32_t)known;
}

int cow_set_threads(int count)
{
	if (count < 0 || count > MOST_THREADS)
		return cw_fail(EINVAL, "set threads: %d is outside 0 to %d", count, MOST_THREADS);
	cw_store(&default_threads, 0);
	cw_store(&chosen_threads, count);
	return 0;
}

int cw_pool_threads(int64_t bytes)
{
	int64_t shares = bytes / cw_tuning()->share;
	int allowed = shares < 2 ? 1 : cow_threads();

	return (int)MIN(allowed, MAX(shares, 1));
}

/* Long runs first, which suit the memory; short ones last, so that all finish together. */
static void work(struct job *job, int thread)
{
	int64_t first = cw_load(&job->next), least = job->count / (job->threads * 32) + 1;

	while (first < job->count) {
		int64_t size = MAX((job->count - first) / (job->threads * 2), least);
		int64_t end = MIN(first + size, job->count);

		if (cw_cas(&job->next, &first, end)) {
			job->task(job->arg, thread, first, end);
			first = cw_load(&job->next);
		}
	}
}

static void join_job(void)
{
	uint32_t attendance = cw_load(&pool.attendance);
	int thread;

	/* Pairs with the release that opens the job. */
	do {
		if (!(attendance & JOB_OPEN))
			return;
	} while (!cw_cas(&pool.attendance, &attendance, attendance + 1));
	thread = cw_add(&pool.job->taken, 1);
	if (thread < pool.job->threads) {
		fesetenv(&pool.job->mode);
		work(pool.job, thread);
	}
	if (!cw_sub(&pool.attendance, 1))
		cw_os_futex_wake(&pool.attendance, 1);
}

static bool await_call(uint32_t calls)
{
	uint64_t deadline = cw_os_deadline(cw_tuning()->idle_ms);

	while (cw_load(&pool.calls) == calls)
		if (cw_os_futex_wait(&pool.calls, calls, UINT_MAX, deadline) == -ETIMEDOUT)
			return false;
	return true;
}

/* An idle helper ends, or it would keep alive a process whose own threads all have. */
static void *help(void *unused)
{
	uint32_t calls;

	pthread_setname_np(pthread_self(), "cowshm-copy");
	do {
		calls = cw_acquire(&pool.calls);
		join_job();
	} while (await_call(calls));
	cw_sub(&pool.helpers, 1);
	return unused;
}

static void start_helpers(int count)
{
	for (pthread_t thread; count && !cw_os_thread_start(&thread, help, NULL); count--) {
		pthread_detach(thread);
		cw_add(&pool.helpers, 1);
	}
}

static bool take_pool(void)
{
	pid_t process = getpid(), user = cw_load(&pool.user);

	/* Pairs with the release at the end of cw_pool_run(). */
	if (user == process || !cw_cas(&pool.user, &user, process))
		return false;
	if (pool.owner != process) {
		pool.owner = process;
		cw_store(&pool.helpers, 0);
		cw_store(&pool.attendance, 0);
	}
	return true;
}

/* With the pool taken no helper starts, and one that ends is uncounted before it has gone. */
bool cw_pool_caller_is_alone(void)
{
	unsigned threads;
	bool alone;

	if (!take_pool())
		return false;
	threads = cw_os_threads();
	alone = threads == 1U + cw_acquire(&pool.helpers);
	cw_release(&pool.user, 0);
	return alone;
}

static void await_helpers(void)
{
	uint32_t inside = cw_sub(&pool.attendance, JOB_OPEN);

	/* The last items are short: usually they are done before a sleep would have begun. */
	for (int turns = 0; inside; turns++) {
		if (turns < 2000)
			cw_relax();
		else
			cw_os_futex_wait(&pool.attendance, inside, UINT_MAX, UINT64_MAX);
		/* Pairs with the subtraction in join_job(). */
		inside = cw_acquire(&pool.attendance);
	}
}

void cw_pool_run(cw_task *task, void *arg, int64_t count, int threads)
{
	struct job job = {
		.task = task, .arg = arg, .count = count, .threads = MIN(threads, count)
	};
	int saved, missing;

	if (job.threads < 2 || !take_pool()) {
		task(arg, 0, 0, count);
		return;
	}
	saved = errno;
	fegetenv(&job.mode);
	pool.job = &job;
	cw_release(&pool.attendance, JOB_OPEN);
	cw_add(&pool.calls, 1);
	cw_os_futex_wake(&pool.calls, job.threads - 1);
	missing = job.threads - 1 - cw_load(&pool.helpers);
	if (missing > 0)
		start_helpers(missing);
	work(&job, 0);
	await_helpers();
	pool.job = NULL;
	cw_release(&pool.user, 0);
	errno = saved;
}
