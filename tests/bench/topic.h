/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The parts of the benchmark of topics. */
#ifndef TESTS_BENCH_TOPIC_H
#define TESTS_BENCH_TOPIC_H

#include "bench/queue.h"

#define FRAME_SIZE ((size_t)1920 * 1080 * 3)
#define SUBSCRIBERS 4
/* Frames that may wait for a subscriber. */
#define DEPTH 4

/* A way from one publisher to several subscribers, which loses no frame. */
struct fan {
	/* In the parent, around each run. */
	void (*prepare)(void);
	void (*clear)(void);
	/* In a child. */
	void (*open)(bool publisher);
	void (*publish)(void (*fill)(void *data, int number), int number);
	/* The frame stays in place @slot, below DEPTH, until that is released. */
	const void *(*receive)(int slot);
	void (*release)(int slot);
};

/* topic_zeromq.c: over ipc. It waits, since polling would take a core from its own threads. */

extern const struct transport zeromq_transport;
extern const struct fan zeromq_fan;

/* topic_frames.c */

void compare_frames(void);

#endif
