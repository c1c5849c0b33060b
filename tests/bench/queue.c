/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Round trips and streams between processes: queues beside iceoryx and a Unix socket. */
#include "bench/queue.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 5
#define CAPACITY 1024
#define CHILDREN_MAX 16

static const char *const channels[] = { "there", "back" };
static cow_region *region;
static cow_queue *sending, *receiving;

static void queue_prepare(void)
{
	BENCH_OK(cow_region_open(NULL, BENCH_GIB, 0, &region));
}

static void queue_clear(void)
{
	cow_region_close(region);
}

static void queue_open(int end)
{
	BENCH_OK(cow_queue_open(region, channels[end], CAPACITY, COW_PRODUCER, &sending));
	BENCH_OK(cow_queue_open(region, channels[!end], CAPACITY, COW_CONSUMER, &receiving));
}

static void queue_send(size_t size, uint64_t value)
{
	cow_buf *buf;
	void *data;

	BENCH_OK(cow_alloc(region, size, 0, &buf));
	BENCH_OK(cow_mutable_data(buf, &data));
	fill_message(data, size, value);
	BENCH_OK(cow_queue_push(sending, buf, 0, -1));
}

static uint64_t queue_receive(size_t size)
{
	uint64_t value;
	cow_buf *buf;

	BENCH_OK(cow_queue_pop(receiving, -1, &buf, NULL));
	value = read_message(cow_data(buf), size);
	cow_release(buf);
	return value;
}

static const struct transport queue_transport = { queue_prepare, queue_clear, queue_open,
						  queue_send, queue_receive };

struct work {
	const char *what;
	const struct transport *transport;
	size_t size;
	bool there_and_back;
	int pairs;	/* of processes */
	uint64_t count; /* for each pair */
	double ns[ROUNDS];
};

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
	pthread_barrierattr_t between_processes;
	pid_t pids[CHILDREN_MAX];
	int status;

	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	BENCH_OK(pthread_barrier_init(&shared->barrier, &between_processes, children));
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

enum {
	TRIP,
	TRIP_ICEORYX,
	TRIP_SOCKET,
	TRIP_LARGE,
	STREAM,
	STREAM_SOCKET,
	CROWD,
	WORKS
};

int main(void)
{
	static struct work works[WORKS] = {
		{ "round trip, 4 KiB", &queue_transport, 4 * BENCH_KIB, true, 1, 100000 },
		{ "  iceoryx, polling", &iceoryx_transport, 4 * BENCH_KIB, true, 1, 50000 },
		{ "  Unix socket", &socket_transport, 4 * BENCH_KIB, true, 1, 3000 },
		{ "round trip, 64 MiB", &queue_transport, 64 * BENCH_MIB, true, 1, 100000 },
		{ "stream of 64 B, 1 to 1", &queue_transport, 64, false, 1, 1000000 },
		{ "  Unix socket", &socket_transport, 64, false, 1, 100000 },
		{ "stream of 64 B, 8 to 8", &queue_transport, 64, false, CHILDREN_MAX / 2, 125000 },
	};
	pid_t daemon = iceoryx_start();
	double ns[WORKS];

	unsetenv("COWSHM_REGION");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	BENCH_NEED(shared != MAP_FAILED);
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < WORKS; i++)
			works[i].ns[round] = run(&works[i]);
	kill(daemon, SIGTERM);
	waitpid(daemon, NULL, 0);

	printf("Queues on %ld cores, ns each: median (least to most)\n",
	       sysconf(_SC_NPROCESSORS_ONLN));
	for (int i = 0; i < WORKS; i++) {
		ns[i] = bench_median(works[i].ns, ROUNDS);
		printf("  %-58s %9.1f  (%.1f to %.1f)\n", works[i].what, ns[i], works[i].ns[0],
		       works[i].ns[ROUNDS - 1]);
	}
	bench_at_least("round trip: iceoryx's time over ours", ns[TRIP_ICEORYX] / ns[TRIP], 3);
	bench_at_most("round trip: 64 MiB over 4 KiB", ns[TRIP_LARGE] / ns[TRIP], 1.5);
	bench_at_least("1 to 1: millions a second", 1000 / ns[STREAM], 3);
	bench_at_least("1 to 1: rate over the socket's", ns[STREAM_SOCKET] / ns[STREAM], 5);
	bench_at_least("8 to 8: rate over that of 1 to 1", ns[STREAM] / ns[CROWD], 0.25);
	return 0;
}
