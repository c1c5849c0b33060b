/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Round trips and streams between processes: queues beside iceoryx and a Unix socket. */
#include "bench/queue.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPACITY 1024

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
	compare_works("Queues", works, WORKS, ns);
	kill(daemon, SIGTERM);
	waitpid(daemon, NULL, 0);
	bench_at_least("round trip: iceoryx's time over ours", ns[TRIP_ICEORYX] / ns[TRIP], 3);
	bench_at_most("round trip: 64 MiB over 4 KiB", ns[TRIP_LARGE] / ns[TRIP], 1.5);
	bench_at_least("1 to 1: millions a second", 1000 / ns[STREAM], 3);
	bench_at_least("1 to 1: rate over the socket's", ns[STREAM_SOCKET] / ns[STREAM], 5);
	bench_at_least("8 to 8: rate over that of 1 to 1", ns[STREAM] / ns[CROWD], 0.25);
	return 0;
}
