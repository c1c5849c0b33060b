/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Timing round trips and streams between processes, over any transport. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/queue.h"

void share_barrier(pthread_barrier_t *barrier, int processes)
{
	pthread_barrierattr_t between_processes;

	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	BENCH_OK(pthread_barrier_init(barrier, &between_processes, processes));
}

static struct {
	pthread_barrier_t barrier;
	uint64_t sum;
	double starts[CHILDREN_MAX], stops[CHILDREN_MAX];
} * shared;

static void exchange(const struct work *work, int end, uint64_t count)
{
	const struct transport *transport = work->transport;
	uint64_t sum = 0;

	for (uint64_t i = 0; i < count; i++) {
		if (!end)
			transport->send(work->size, i);
		if (end || work->there_and_back)
			sum += transport->receive(work->size);
		if (end && work->there_and_back)
			transport->send(work->size, i);
	}
	__atomic_add_fetch(&shared->sum, sum, __ATOMIC_RELAXED);
}

/* The time runs from the first to start after a warm-up to the last to finish. */
static _Noreturn void child(const struct work *work, int end, double *start, double *stop)
{
	work->transport->open(end);
	pthread_barrier_wait(&shared->barrier);
	exchange(work, end, work->count / 4);
	pthread_barrier_wait(&shared->barrier);
	*start = bench_ns();
	exchange(work, end, work->count);
	*stop = bench_ns();
	pthread_barrier_wait(&shared->barrier);
	exit(0);
}

static uint64_t sum_below(uint64_t count)
{
	return count * (count - 1) / 2;
}

/* Gives nanoseconds for each message or round trip. */
static double run(const struct work *work)
{
	const int children = 2 * work->pairs;
	pid_t pids[CHILDREN_MAX];
	int status;

	share_barrier(&shared->barrier, children);
	shared->sum = 0;
	if (work->transport->prepare)
		work->transport->prepare();
	for (int i = 0; i < children; i++) {
		BENCH_NEED((pids[i] = fork()) >= 0);
		if (!pids[i])
			child(work, i % 2, &shared->starts[i], &shared->stops[i]);
	}
	for (int i = 0; i < children; i++)
		BENCH_NEED(waitpid(pids[i], &status, 0) == pids[i] && !status);
	if (work->transport->clear)
		work->transport->clear();
	BENCH_NEED(work->there_and_back ||
		   shared->sum ==
			   work->pairs * (sum_below(work->count / 4) + sum_below(work->count)));
	qsort(shared->starts, children, sizeof(double), bench_order);
	qsort(shared->stops, children, sizeof(double), bench_order);
	return (shared->stops[children - 1] - shared->starts[0]) / (work->count * work->pairs);
}

void compare_works(const char *title, struct work *works, int count, double *ns)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	BENCH_NEED(shared != MAP_FAILED);
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < count; i++)
			works[i].ns[round] = run(&works[i]);
	printf("%s on %ld cores, ns each: median (least to most)\n", title,
	       sysconf(_SC_NPROCESSORS_ONLN));
	for (int i = 0; i < count; i++) {
		ns[i] = bench_median(works[i].ns, ROUNDS);
		printf("  %-58s %9.1f  (%.1f to %.1f)\n", works[i].what, ns[i], works[i].ns[0],
		       works[i].ns[ROUNDS - 1]);
	}
}
