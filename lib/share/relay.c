/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The thread that looks after a process's watches in one region. It makes one readable when its
 * condition holds and no waker has reached it: because the waker is in another network namespace,
 * or the watch has no channel, or the waker was killed or stopped, or the news is a death.
 *
 * A timer in the descriptor would serve for the last two, but would wake the program for nothing.
 */
#include <pthread.h>
#include <stdlib.h>

#include "os/memory.h"
#include "os/thread.h"
#include "share/watch.h"

/* Deaths are promised to be noticed within 100 ms. */
int cw_relay_look_ms = 90;

struct cw_relay {
	cow_region *region;
	pthread_t thread;
	cow_watch *watches; /* it ends when there is none */
	uint32_t groups;    /* that it has ever had a watch in */
};

/* For all relays and their lists. It is taken with fork blocked, so a child finds it free. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void enter(void)
{
	cw_fork_block();
	pthread_mutex_lock(&lock);
}

static void leave(void)
{
	pthread_mutex_unlock(&lock);
	cw_fork_unblock();
}

/* Gives true if the descriptor is readable, and false if the bit is set for the next waker. */
static bool answer(cow_watch *watch, enum cw_look look)
{
	bool marked = true;

	for (unsigned i = 0; i < watch->event_count; i++)
		marked &=
			!!(__atomic_load_n(&watch->events[i].word, __ATOMIC_SEQ_CST) & watch->bit);
	if (!watch->due(watch, look)) {
		if (marked)
			return false;
		if (cw_os_socket_readable(watch->socket))
			return true;
		/* The signal was for somebody else, or another consumer was quicker. */
		cw_watch_mark(watch);
		if (!watch->due(watch, look))
			return false;
	}
	cw_os_socket_poke_self(watch->socket);
	return true;
}

static void look_after(struct cw_relay *relay, enum cw_look look)
{
	if (look == CW_LOOK_FOR_DEAD && relay->watches)
		cw_tick(&relay->region->core);
	for (cow_watch *watch = relay->watches; watch; watch = watch->next) {
		/* Pairs with the release in arm(). */
		uint32_t armings = cw_acquire(&watch->armings);

		if (!watch->ended && armings != watch->answered && answer(watch, look))
			watch->answered = armings;
	}
}

static void *run(void *arg)
{
	struct cw_relay *relay = arg;
	uint32_t *relayed = &relay->region->core.header->relayed;
	uint64_t next = cw_os_deadline(cw_relay_look_ms);

	pthread_setname_np(pthread_self(), "cowshm-relay");
	cow_set_timeout(0);
	for (;;) {
		uint32_t seen = __atomic_load_n(relayed, __ATOMIC_SEQ_CST), groups;
		bool late = cw_os_now_ns() >= next;

		enter();
		look_after(relay, late ? CW_LOOK_FOR_DEAD : CW_LOOK_RELAYED);
		groups = relay->watches ? relay->groups : 0;
		leave();
		if (!groups)
			return NULL;
		if (late)
			next = cw_os_deadline(cw_relay_look_ms);
		cw_os_futex_wait_groups(relayed, seen, groups, next);
	}
}

static int start(cow_region *region)
{
	struct cw_relay *relay = cw_os_calloc(1, sizeof(*relay));
	int err;

	if (!relay)
		return -ENOMEM;
	relay->region = region;
	err = cw_os_thread_start(&relay->thread, run, relay);
	if (err) {
		free(relay);
		errno = -err;
		return cw_fail_errno("start a thread for its watches");
	}
	cw_store(&region->relay, relay);
	return 0;
}

/* Other processes' threads that share a group wake too, and find nothing to do. */
static void rouse(struct cw_relay *relay)
{
	cw_relays_wake(&relay->region->core, relay->groups);
}

static void enlist(struct cw_relay *relay, cow_watch *watch)
{
	uint32_t groups = relay->groups;

	for (unsigned i = 0; i < watch->event_count; i++)
		groups |= cw_event_group(&relay->region->core, &watch->events[i]);
	watch->link = &relay->watches;
	watch->next = relay->watches;
	if (watch->next)
		watch->next->link = &watch->next;
	relay->watches = watch;
	if (relay->groups && relay->groups != groups)
		rouse(relay);
	relay->groups = groups;
}

int cw_relay_add(cow_watch *watch)
{
	cow_region *region = watch->region;
	int err;

	enter();
	err = cw_event_bind(&region->core, watch->event_count == 1 ? watch->events : NULL,
			    watch->socket, &watch->bit);
	if (!err && !region->relay)
		err = start(region);
	if (!err)
		enlist(region->relay, watch);
	leave();
	return err;
}

/* While the socket still has the channel. The relay bit may be others' too. */
static void unmark(cow_watch *watch)
{
	if (!watch->ended && watch->bit != CW_EVENT_RELAY && cw_os_socket_kept(watch->socket))
		__atomic_and_fetch(&watch->events->word, ~watch->bit, __ATOMIC_SEQ_CST);
}

void cw_relay_remove(cow_watch *watch)
{
	struct cw_relay *relay;
	int cancel_state;

	enter();
	relay = watch->region->relay;
	*watch->link = watch->next;
	if (watch->next)
		watch->next->link = watch->link;
	unmark(watch);
	cw_os_socket_close(&watch->socket);
	if (relay->watches)
		relay = NULL;
	else
		cw_store(&watch->region->relay, NULL);
	leave();
	if (!relay)
		return;
	rouse(relay);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_join(relay->thread, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	free(relay);
}

void cw_watches_end(cow_region *region, const void *handle)
{
	if (!cw_load(&region->relay))
		return;
	enter();
	for (cow_watch *watch = region->relay ? region->relay->watches : NULL; watch;
	     watch = watch->next) {
		if (watch->handle != handle || watch->ended)
			continue;
		unmark(watch);
		cw_store(&watch->ended, true);
		cw_os_socket_poke_self(watch->socket);
	}
	leave();
}

/* A child's copy of a socket would keep its channel, and its place in the parent's epoll. */
void cw_watches_disown(cow_region *region)
{
	if (!region->relay)
		return;
	for (cow_watch *watch = region->relay->watches; watch; watch = watch->next)
		cw_os_socket_close(&watch->socket);
	free(region->relay);
	region->relay = NULL;
}
