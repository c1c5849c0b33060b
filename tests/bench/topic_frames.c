/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* 1080p frames from one publisher, which fills each, to four subscribers, which check each. */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/topic.h"

static cow_region *region;
static cow_topic *topic;
static cow_subscription *subscription;
static cow_buf *frames[DEPTH];

static void prepare(void)
{
	BENCH_OK(cow_region_open(NULL, BENCH_GIB, 0, &region));
}

static void clear(void)
{
	cow_region_close(region);
	region = NULL;
}

static void open_topic(bool publisher)
{
	BENCH_OK(cow_topic_open(region, "frames", DEPTH, publisher ? COW_PUBLISHER : 0, &topic));
	if (!publisher)
		BENCH_OK(cow_subscribe(topic, DEPTH, COW_WAIT, 0, &subscription));
}

static void publish(void (*fill)(void *data, int number), int number)
{
	cow_buf *frame;
	void *data;

	BENCH_OK(cow_alloc(region, FRAME_SIZE, 0, &frame));
	BENCH_OK(cow_mutable_data(frame, &data));
	fill(data, number);
	BENCH_OK(cow_topic_publish(topic, frame, 0, -1));
}

static const void *receive(int slot)
{
	BENCH_OK(cow_subscription_receive(subscription, -1, &frames[slot], NULL));
	return cow_data(frames[slot]);
}

static void release(int slot)
{
	cow_release(frames[slot]);
}

static const struct fan topic_fan = { prepare, clear, open_topic, publish, receive, release };

static void fill(void *data, int number)
{
	memset(data, number, FRAME_SIZE);
}

/* A byte in every @step. */
static void check(const uint8_t *frame, int number, size_t step)
{
	uint8_t wrong = 0;

	for (size_t at = 0; at < FRAME_SIZE; at += step)
		wrong |= frame[at] ^ (uint8_t)number;
	BENCH_NEED(!wrong);
}

static double private_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	char line[128];

	BENCH_NEED(file);
	do
		BENCH_NEED(fgets(line, sizeof(line), file));
	while (strncmp(line, "Anonymous:", 10) != 0);
	fclose(file);
	return strtod(line + 10, NULL) * BENCH_KIB;
}

/* All of the region, if there is one, as the kernel counts it. */
static double region_bytes(void)
{
	struct stat status = { 0 };

	BENCH_OK(region ? fstat(cow_region_fd(region), &status) : 0);
	return 512.0 * status.st_blocks;
}

struct run {
	const char *what;
	const struct fan *fan;
	size_t step;
	int count;
	double rates[ROUNDS], copies[ROUNDS];
};

static struct {
	pthread_barrier_t barrier;
	double seconds, grown[SUBSCRIBERS + 1];
} * shared;

static void pass_frames(const struct run *run, bool publisher, int count, bool keep)
{
	for (int number = 0; number < count; number++) {
		if (publisher) {
			run->fan->publish(fill, number);
			continue;
		}
		check(run->fan->receive(number % DEPTH), number, run->step);
		if (!keep)
			run->fan->release(number % DEPTH);
	}
	pthread_barrier_wait(&shared->barrier);
}

/* First all hold the same few frames, for the memory. The time is taken after a warm-up. */
static _Noreturn void child(const struct run *run, int index)
{
	double before, start;

	run->fan->open(!index);
	pthread_barrier_wait(&shared->barrier);
	before = private_bytes();
	pthread_barrier_wait(&shared->barrier);
	pass_frames(run, !index, DEPTH, true);
	shared->grown[index] = private_bytes() - before + (index ? 0 : region_bytes());
	pthread_barrier_wait(&shared->barrier);
	for (int slot = 0; index && slot < DEPTH; slot++)
		run->fan->release(slot);
	pass_frames(run, !index, 4 * DEPTH, false);
	start = bench_ns();
	pass_frames(run, !index, run->count, false);
	if (!index)
		shared->seconds = (bench_ns() - start) * 1e-9;
	_exit(0);
}

static void measure(struct run *run, int round)
{
	pid_t pids[SUBSCRIBERS + 1];
	int status;

	share_barrier(&shared->barrier, SUBSCRIBERS + 1);
	run->fan->prepare();
	for (int i = 0; i <= SUBSCRIBERS; i++) {
		BENCH_NEED((pids[i] = fork()) >= 0);
		if (!pids[i])
			child(run, i);
	}
	for (int i = 0; i <= SUBSCRIBERS; i++) {
		BENCH_NEED(waitpid(pids[i], &status, 0) == pids[i] && !status);
		run->copies[round] += shared->grown[i] / (DEPTH * FRAME_SIZE);
	}
	run->fan->clear();
	run->rates[round] = run->count / shared->seconds;
}

void compare_frames(void)
{
	static struct run runs[] = {
		{ "each reads every cache line", &topic_fan, 64, 300 },
		{ "  ZeroMQ", &zeromq_fan, 64, 40 },
		{ "each reads a byte of every page", &topic_fan, 4096, 300 },
		{ "  ZeroMQ", &zeromq_fan, 4096, 40 },
	};
	enum {
		RUNS = sizeof(runs) / sizeof(*runs)
	};
	double rates[RUNS], copies[RUNS];

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	BENCH_NEED(shared != MAP_FAILED);
	fflush(stdout);
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < RUNS; i++)
			measure(&runs[i], round);
	printf("1080p frames to %d subscribers, a second: median (least to most); memory in "
	       "frames\n",
	       SUBSCRIBERS);
	for (int i = 0; i < RUNS; i++) {
		rates[i] = bench_median(runs[i].rates, ROUNDS);
		copies[i] = bench_median(runs[i].copies, ROUNDS);
		printf("  %-58s %9.1f  (%.1f to %.1f); %.2f\n", runs[i].what, rates[i],
		       runs[i].rates[0], runs[i].rates[ROUNDS - 1], copies[i]);
	}
	bench_at_most("memory for each frame in flight, in frames", copies[0], 1.05);
	bench_at_least("every cache line: our rate over ZeroMQ's", rates[0] / rates[1], 10);
	bench_at_least("every page: our rate over ZeroMQ's", rates[2] / rates[3], 10);
}
