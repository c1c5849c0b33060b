/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Topics beside iceoryx and ZeroMQ: round trips, a stream, and frames to four subscribers. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/topic.h"

#define CAPACITY 1024

static const char *const channels[] = { "there", "back" };
static cow_region *region;
static cow_topic *sending;
static cow_subscription *receiving;

static void topic_prepare(void)
{
	BENCH_OK(cow_region_open(NULL, BENCH_GIB, 0, &region));
}

static void topic_clear(void)
{
	cow_region_close(region);
}

static void topic_open(int end)
{
	cow_topic *other;

	BENCH_OK(cow_topic_open(region, channels[end], CAPACITY, COW_PUBLISHER, &sending));
	BENCH_OK(cow_topic_open(region, channels[!end], CAPACITY, 0, &other));
	BENCH_OK(cow_subscribe(other, CAPACITY, COW_WAIT, 0, &receiving));
}

static void topic_send(size_t size, uint64_t value)
{
	cow_buf *buf;
	void *data;

	BENCH_OK(cow_alloc(region, size, 0, &buf));
	BENCH_OK(cow_mutable_data(buf, &data));
	fill_message(data, size, value);
	BENCH_OK(cow_topic_publish(sending, buf, 0, -1));
}

static uint64_t receive_within(int timeout_ms, size_t size)
{
	uint64_t value;
	cow_buf *buf;
	int err;

	while ((err = cow_subscription_receive(receiving, timeout_ms, &buf, NULL)) == -ETIMEDOUT)
		;
	BENCH_OK(err);
	value = read_message(cow_data(buf), size);
	cow_release(buf);
	return value;
}

static uint64_t topic_poll(size_t size)
{
	return receive_within(0, size);
}

static uint64_t topic_wait(size_t size)
{
	return receive_within(-1, size);
}

static const struct transport polling = { topic_prepare, topic_clear, topic_open, topic_send,
					  topic_poll };
static const struct transport waiting = { topic_prepare, topic_clear, topic_open, topic_send,
					  topic_wait };

enum {
	SMALL,
	SMALL_WAITING,
	SMALL_ICEORYX,
	SMALL_ZEROMQ,
	LARGE,
	LARGE_ICEORYX,
	LARGE_ZEROMQ,
	STREAM,
	STREAM_ZEROMQ,
	WORKS
};

int main(void)
{
	static struct work works[WORKS] = {
		{ "round trip, 4 KiB, polling", &polling, 4 * BENCH_KIB, true, 1, 50000 },
		{ "  waiting", &waiting, 4 * BENCH_KIB, true, 1, 50000 },
		{ "  iceoryx, polling", &iceoryx_transport, 4 * BENCH_KIB, true, 1, 30000 },
		{ "  ZeroMQ", &zeromq_transport, 4 * BENCH_KIB, true, 1, 500 },
		{ "round trip, 64 MiB, polling", &polling, 64 * BENCH_MIB, true, 1, 50000 },
		{ "  iceoryx, polling", &iceoryx_transport, 64 * BENCH_MIB, true, 1, 30000 },
		{ "  ZeroMQ", &zeromq_transport, 64 * BENCH_MIB, true, 1, 4 },
		{ "stream of 64 B", &waiting, 64, false, 1, 500000 },
		{ "  ZeroMQ", &zeromq_transport, 64, false, 1, 100000 },
	};
	pid_t daemon = iceoryx_start();
	double ns[WORKS];

	unsetenv("COWSHM_REGION");
	/* So that ZeroMQ's large messages do not get fresh pages each time. */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, BENCH_GIB);
	compare_works("Topics", works, WORKS, ns);
	kill(daemon, SIGTERM);
	waitpid(daemon, NULL, 0);
	bench_at_least("4 KiB: the best peer's time over ours",
		       MIN(ns[SMALL_ICEORYX], ns[SMALL_ZEROMQ]) / ns[SMALL], 1);
	bench_at_least("64 MiB: the best peer's time over ours",
		       MIN(ns[LARGE_ICEORYX], ns[LARGE_ZEROMQ]) / ns[LARGE], 1);
	compare_frames();
	return 0;
}
