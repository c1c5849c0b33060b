/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Waking through epoll, beside a bare pipe. Two processes answer each other, each asleep in
 * epoll_wait() in between: one reads and writes a byte, or pops, pushes and arms its watch.
 */
#include <errno.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"

#define BATCHES 41
#define ROUNDS 200
#define IDLE_SECONDS 2

enum way {
	PIPE,
	WATCH,
	WAYS
};

struct side {
	int epoll[WAYS], in, out;
	cow_queue *from, *to;
	cow_watch *watch;
	cow_buf *buf;
};

/* Shared by the two processes. */
struct timing {
	double sent_ns;
	double wake_ns[WAYS][BATCHES * ROUNDS];
	double hop_ns[WAYS][BATCHES];
};

static cow_region *region;
static struct timing *timing;

static int epoll_on(int fd)
{
	int epoll = epoll_create1(0);

	BENCH_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
	return epoll;
}

static void send_by(struct side *side, enum way way)
{
	timing->sent_ns = bench_ns();
	if (way == PIPE)
		BENCH_NEED(write(side->out, "x", 1) == 1);
	else
		BENCH_OK(cow_queue_push(side->to, side->buf, 0, 0));
}

/* Gives the time from the start of the sender's call until the item was in hand. */
static double receive_by(struct side *side, enum way way)
{
	for (char byte;;) {
		int err = 0;

		BENCH_NEED(epoll_wait(side->epoll[way], &(struct epoll_event){ 0 }, 1, -1) == 1);
		if (way == PIPE)
			BENCH_NEED(read(side->in, &byte, 1) == 1);
		else
			err = cow_queue_pop(side->from, 0, &side->buf, NULL);
		if (!err)
			return bench_ns() - timing->sent_ns;
		BENCH_NEED(err == -ETIMEDOUT);
		BENCH_OK(cow_watch_arm(side->watch));
	}
}

static void rally(struct side *side, bool serves, enum way way, int batch)
{
	double start = bench_ns();

	if (serves)
		send_by(side, way);
	for (int round = 0; round < ROUNDS; round++) {
		double wake_ns = receive_by(side, way);

		if (!serves || round + 1 < ROUNDS)
			send_by(side, way);
		if (way == WATCH)
			BENCH_OK(cow_watch_arm(side->watch));
		if (!serves)
			timing->wake_ns[way][batch * ROUNDS + round] = wake_ns;
	}
	if (serves)
		timing->hop_ns[way][batch] = (bench_ns() - start) / ROUNDS / 2;
}

static void play(bool serves, int cpu, int in, int out)
{
	struct side side = { .in = in, .out = out };
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	BENCH_OK(sched_setaffinity(0, sizeof(cpus), &cpus));
	BENCH_OK(cow_queue_open(region, serves ? "back" : "there", 1, COW_CONSUMER, &side.from));
	BENCH_OK(cow_queue_open(region, serves ? "there" : "back", 1, COW_PRODUCER, &side.to));
	BENCH_OK(cow_queue_watch(side.from, COW_CONSUMER, &side.watch));
	BENCH_OK(cow_alloc(region, 4 * BENCH_KIB, 0, &side.buf));
	side.epoll[PIPE] = epoll_on(in);
	side.epoll[WATCH] = epoll_on(cow_watch_fd(side.watch));
	for (int batch = 0; batch < BATCHES; batch++)
		for (int way = 0; way < WAYS; way++)
			rally(&side, serves, way, batch);
	_exit(0);
}

static bool succeeded(pid_t pid)
{
	int status;

	return waitpid(pid, &status, 0) == pid && !status;
}

static void report(const char *what, double *pipe_ns, double *watch_ns, size_t count)
{
	double pipe = bench_median(pipe_ns, count), watch = bench_median(watch_ns, count);
	char line[80];

	snprintf(line, sizeof(line), "%s: %.1f us, a pipe's %.1f", what, watch / 1e3, pipe / 1e3);
	bench_at_most(line, watch / pipe, 1.2);
}

static void compare(const char *where, const int cpus[2], bool apart)
{
	int pipes[2][2];
	pid_t pids[2];

	printf("%s\n", where);
	fflush(stdout);
	BENCH_OK(cow_region_open(NULL, 64 * BENCH_MIB, 0, &region));
	BENCH_OK(pipe(pipes[0]) | pipe(pipes[1]));
	for (int i = 0; i < 2; i++) {
		if ((pids[i] = fork()))
			continue;
		BENCH_NEED(!apart || !i || !unshare(CLONE_NEWUSER | CLONE_NEWNET));
		play(i, cpus[i], pipes[i][0], pipes[!i][1]);
	}
	for (int i = 0; i < 2; i++)
		BENCH_NEED(succeeded(pids[i]));
	report("wake-up", timing->wake_ns[PIPE], timing->wake_ns[WATCH], BATCHES * ROUNDS);
	report("half a round trip", timing->hop_ns[PIPE], timing->hop_ns[WATCH], BATCHES);
	cow_region_close(region);
}

static double cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (double)used.tv_sec * 1e9 + (double)used.tv_nsec;
}

static void idle(void)
{
	cow_queue *queue;
	cow_watch *watch;
	double before;
	int epoll;

	BENCH_OK(cow_region_open(NULL, 64 * BENCH_MIB, 0, &region));
	BENCH_OK(cow_queue_open(region, "idle", 1, COW_CONSUMER, &queue));
	BENCH_OK(cow_queue_watch(queue, COW_CONSUMER, &watch));
	epoll = epoll_on(cow_watch_fd(watch));
	before = cpu_ns();
	BENCH_OK(epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, IDLE_SECONDS * 1000));
	printf("an idle waiter uses %.3f%% of a core\n", (cpu_ns() - before) / IDLE_SECONDS / 1e7);
}

int main(void)
{
	int cpus[2], found = 0;
	cpu_set_t allowed;
	pid_t pid;

	timing = mmap(NULL, sizeof(*timing), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	BENCH_NEED(timing != MAP_FAILED && !sched_getaffinity(0, sizeof(allowed), &allowed));
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[found++] = cpu;
	BENCH_NEED(found == 2);
	compare("on two cores", cpus, false);
	compare("on one core", (int[]){ cpus[0], cpus[0] }, false);
	if (!(pid = fork()))
		_exit(unshare(CLONE_NEWUSER | CLONE_NEWNET));
	if (succeeded(pid))
		compare("on two cores, in two network namespaces", cpus, true);
	else
		printf("skipped two network namespaces: they are not allowed\n");
	idle();
	return 0;
}
