/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What all watches have in common. Each sort of thing to wait for gives an event and a test. */
#ifndef CW_SHARE_WATCH_H
#define CW_SHARE_WATCH_H

#include "share/share.h"

/* Why a watch's condition is being tested. */
enum cw_look {
	CW_LOOK_ARMING,	  /* by the watch's user */
	CW_LOOK_RELAYED,  /* by the relay thread, after a signal */
	CW_LOOK_FOR_DEAD, /* by the relay thread, now and then: worth system calls */
};

/* The first member of a watch. Private to the process. */
struct cow_watch {
	/* These are the maker's to fill in. */
	struct cw_event *events;
	unsigned event_count; /* with more than one it gets no channel */
	/* Whether the descriptor should be readable. Two threads may call it at once. */
	bool (*due)(cow_watch *watch, enum cw_look look);
	void *handle; /* that it needs, or NULL */

	cow_region *region;
	uint64_t member;
	struct cw_socket socket;
	uint32_t bit; /* in the events' words */
	bool ended;   /* its handle has been closed */
	/* It is waiting while these differ. Its user writes the first, and the relay the second. */
	uint32_t armings, answered;
	cow_watch *next, **link;
};

static inline void cw_watch_mark(const cow_watch *watch)
{
	for (unsigned i = 0; i < watch->event_count; i++)
		cw_event_mark(&watch->events[i], watch->bit);
}

/* watch.c */

/* With fork allowed: arm a new watch, which is from malloc(), and is freed if this fails. */
int cw_watch_start(cow_region *region, cow_watch *watch, cow_watch **out);

/* relay.c: with fork blocked, unless it says otherwise. */

/* How often a relay thread looks unasked. Only tests change it. */
extern int cw_relay_look_ms;

/* Give @watch its address, and have the region's relay thread look after it. */
int cw_relay_add(cow_watch *watch);
/* With fork allowed. The thread ends with the last watch. */
void cw_relay_remove(cow_watch *watch);
/* @handle is about to be closed. */
void cw_watches_end(cow_region *region, const void *handle);
/* In a forked child. */
void cw_watches_disown(cow_region *region);

#endif
