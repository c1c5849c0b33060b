/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The ways of sending messages between processes that the benchmarks compare. */
#ifndef TESTS_BENCH_QUEUE_H
#define TESTS_BENCH_QUEUE_H

#include <pthread.h>
#include <sys/types.h>

#include "bench/bench.h"

#define ROUNDS 5
#define CHILDREN_MAX 16
/* Messages of up to this size are filled and read; the bytes of larger ones are left alone. */
#define FILLED_MAX 64

/* Two channels, one each way. End 0 sends on the one that end 1 receives from. */
struct transport {
	/* In the parent, around each run. Either may be NULL. */
	void (*prepare)(void);
	void (*clear)(void);
	/* In a child. */
	void (*open)(int end);
	void (*send)(size_t size, uint64_t value);
	/* Gives the value of a filled message. */
	uint64_t (*receive)(size_t size);
};

struct work {
	const char *what;
	const struct transport *transport;
	size_t size;
	bool there_and_back;
	int pairs;	/* of processes */
	uint64_t count; /* for each pair */
	double ns[ROUNDS];
};

/* exchange.c */

void share_barrier(pthread_barrier_t *barrier, int processes);
/* Run them in turn, and print and give the median nanoseconds for each message or round trip. */
void compare_works(const char *title, struct work *works, int count, double *ns);

/* queue_peers.c */

extern const struct transport socket_transport, iceoryx_transport;

/* Start iceoryx's daemon, which ends with the caller at the latest. */
pid_t iceoryx_start(void);

static inline void fill_message(void *data, size_t size, uint64_t value)
{
	for (size_t i = 0; size <= FILLED_MAX && i < size / sizeof(value); i++)
		((uint64_t *)data)[i] = value;
}

static inline uint64_t read_message(const void *data, size_t size)
{
	return size <= FILLED_MAX ? ((const uint64_t *)data)[size / sizeof(uint64_t) - 1] : 0;
}

#endif
