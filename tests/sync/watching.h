/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Calls on watches that have to succeed. */
#ifndef TESTS_SYNC_WATCHING_H
#define TESTS_SYNC_WATCHING_H

#include <poll.h>

#include "share/watch.h"
#include "sync/helpers.h"

/* From now on this process's relay threads rescue no wake-up that was lost. */
static inline void t_no_rescue(void)
{
	cw_relay_look_ms = 3600 * 1000;
}

static inline cow_watch *t_watch(cow_queue *queue, unsigned role)
{
	cow_watch *watch;

	OK(cow_queue_watch(queue, role, &watch));
	return watch;
}

static inline bool t_fires_within(const cow_watch *watch, int timeout_ms)
{
	struct pollfd wanted = { .fd = cow_watch_fd(watch), .events = POLLIN };

	CHECK(wanted.fd > 2 && poll(&wanted, 1, timeout_ms) >= 0 && !(wanted.revents & ~POLLIN));
	return wanted.revents;
}

#define FIRES(watch) CHECK(t_fires_within(watch, T_PATIENCE_MS))
#define HAS_FIRED(watch) CHECK(t_fires_within(watch, 0))
#define QUIET(watch) CHECK(!t_fires_within(watch, 0))

/* As an event loop does it: a try for each firing. Gives the result of the last. */
static inline int t_pop_by_watch(cow_queue *queue, cow_watch *watch, uint64_t *tag)
{
	cow_buf *buf;
	int err;

	do {
		FIRES(watch);
		err = cow_queue_pop(queue, 0, &buf, tag);
		OK(cow_watch_arm(watch));
	} while (err == -ETIMEDOUT);
	if (!err) {
		CHECK(t_holds(buf, *tag));
		cow_release(buf);
	}
	return err;
}

/* Bounce an item between two queues, waiting only through a watch. One side @serves. */
static inline void t_rally(cow_region *region, const char *from, const char *to, bool serves,
			   int rounds)
{
	cow_queue *in = t_queue(region, from, 1, COW_CONSUMER);
	cow_queue *out = t_queue(region, to, 1, COW_PRODUCER);
	cow_watch *watch = t_watch(in, COW_CONSUMER);
	uint64_t tag;

	for (int round = 0; round < rounds; round++) {
		if (serves)
			t_push(out, region, 64, round);
		OK(t_pop_by_watch(in, watch, &tag));
		EQUAL(tag, round);
		if (!serves)
			t_push(out, region, 64, round);
	}
	cow_watch_close(watch);
	cow_queue_close(in);
	cow_queue_close(out);
}

#endif
