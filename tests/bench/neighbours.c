/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What other members, and what they hold, cost a call. */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"

#define SAMPLES 101
#define BUFFERS 300000
#define MEMBERS 2000

static cow_region *region;
static cow_buf *shared;

static pid_t child(void)
{
	pid_t pid = fork();

	BENCH_NEED(pid >= 0);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static void end(pid_t pid)
{
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}

/* With a pause before each, so that nothing that is done once in a while is left out. */
static double median_us(void (*work)(void))
{
	double ns[SAMPLES];

	for (int sample = 0; sample < SAMPLES; sample++) {
		double start;

		usleep(5000);
		start = bench_ns();
		work();
		ns[sample] = bench_ns() - start;
	}
	return bench_median(ns, SAMPLES) / 1e3;
}

static void be_refused(void)
{
	cow_buf *buf;

	BENCH_OK(cow_alloc(region, 64, 0, &buf));
	cow_release(buf);
	BENCH_NEED(cow_alloc(region, 200 * BENCH_MIB, 0, &buf) == -ENOSPC);
}

static void hold(int buffers)
{
	cow_buf *buf;

	for (int i = 0; i < buffers; i++)
		BENCH_OK(cow_alloc(region, 64, 0, &buf));
}

static void refusal_row(void)
{
	double few, many;

	BENCH_OK(cow_alloc(region, 100 * BENCH_MIB, 0, &shared));
	hold(BUFFERS / 100);
	few = median_us(be_refused);
	hold(BUFFERS - BUFFERS / 100);
	many = median_us(be_refused);
	printf("a refused allocation: %.1f us among %d buffers, %.1f us among %d\n", few,
	       BUFFERS / 100, many, BUFFERS);
	bench_at_most("many over few", many / few, 2);
}

static void map_named(void)
{
	void *data;

	BENCH_OK(cow_lookup(region, "model", &shared));
	BENCH_OK(cow_map(shared, &data));
	cow_release(shared);
}

static void members_row(void)
{
	static pid_t pids[MEMBERS];
	double alone, among;

	BENCH_OK(cow_alloc(region, 64 * BENCH_MIB, 0, &shared));
	BENCH_OK(cow_publish(shared, "model"));
	cow_release(shared);
	alone = median_us(map_named);
	for (int i = 0; i < MEMBERS; i++)
		if (!(pids[i] = child()))
			for (;;)
				pause();
	among = median_us(map_named);
	for (int i = 0; i < MEMBERS; i++)
		end(pids[i]);
	printf("look up and map a shared buffer: %.1f us alone, %.1f us among %d members\n", alone,
	       among, MEMBERS);
	bench_at_most("among many over alone", among / alone, 2);
}

static bool lock_is_held(void)
{
	int outer = cow_set_timeout(0), err = cow_region_check(region);

	cow_set_timeout(outer);
	return err == -ETIMEDOUT;
}

/* A peer with that many buffers. */
static pid_t stop_in_the_lock(int buffers)
{
	int ready[2];
	pid_t pid;

	BENCH_OK(pipe(ready));
	pid = child();
	if (!pid) {
		hold(buffers);
		for (close(ready[1]);;)
			BENCH_OK(cow_region_check(region));
	}
	close(ready[1]);
	BENCH_OK(read(ready[0], &(char){ 0 }, 1));
	close(ready[0]);
	do {
		kill(pid, SIGCONT);
		usleep(1000);
		kill(pid, SIGSTOP);
		waitpid(pid, NULL, WUNTRACED);
	} while (!lock_is_held());
	return pid;
}

static double late_ms(void)
{
	double start = bench_ns();
	cow_buf *buf;

	if (!cow_alloc_wait(region, 5 * BENCH_MIB, 0, 10, &buf))
		cow_release(buf);
	return (bench_ns() - start) / 1e6 - 10;
}

static void timeout_rows(void)
{
	pid_t pid = stop_in_the_lock(BUFFERS);
	double worst = 0;

	for (int i = 0; i < 20; i++) {
		double late = late_ms();

		worst = late > worst ? late : worst;
	}
	puts("a timeout of 10 ms, late by at worst");
	bench_at_most("while a peer is stopped in the lock: ms", worst, 50);
	end(pid);
	bench_at_most("once it has died there, with 300,000 buffers: ms", late_ms(), 50);
}

static double tensor_ns(cow_queue *queue)
{
	double start = bench_ns();
	struct cow_layout layout;
	cow_buf *buf;

	BENCH_OK(cow_layout_init(&layout, COW_FLOAT32, (int64_t[]){ 256, 1024 }, 2));
	for (int i = 0; i < 100000; i++) {
		BENCH_OK(cow_alloc(region, BENCH_MIB, 0, &buf));
		BENCH_OK(cow_tensor_describe(buf, &layout));
		BENCH_OK(cow_queue_push(queue, buf, 0, -1));
		BENCH_OK(cow_queue_pop(queue, -1, &buf, NULL));
		cow_release(buf);
	}
	return (bench_ns() - start) / 100000;
}

static void steady_row(void)
{
	cow_queue *queue;
	double usual, stalled;
	pid_t pid;

	BENCH_OK(cow_queue_open(region, "queue", 16, COW_PRODUCER | COW_CONSUMER, &queue));
	usual = tensor_ns(queue);
	printf("allocate, push, pop and release a tensor: %.0f ns\n", usual);
	pid = stop_in_the_lock(0);
	stalled = tensor_ns(queue);
	end(pid);
	bench_at_most("while a peer is stopped in the lock, over that", stalled / usual, 2);
}

int main(void)
{
	void (*const rows[])(void) = { refusal_row, members_row, timeout_rows, steady_row };

	unsetenv("COWSHM_REGION");
	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
		pid_t pid = child();
		int status;

		if (!pid) {
			BENCH_OK(cow_region_open(NULL, 256 * BENCH_MIB, 0, &region));
			rows[i]();
			exit(0);
		}
		BENCH_NEED(waitpid(pid, &status, 0) == pid && !status);
	}
	return 0;
}
