/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A process's handles on a topic. */
#ifndef CW_SYNC_TOPIC_H
#define CW_SYNC_TOPIC_H

#include "region/backlog.h"
#include "sync/object.h"

/* What both kinds of handle begin with. */
struct cw_topic_handle {
	struct cw_object object;
	struct cw_backlog backlog;
	struct cw_topic_user *user; /* NULL if it neither publishes nor subscribes */
	uint64_t looked_ms;	    /* when a waiter last looked for dead peers */
};

struct cow_topic {
	struct cw_topic_handle handle;
	/* Under the publishers' lock: what it found when cw_topic.changes was @changes. */
	uint64_t changes;
	uint64_t limit; /* there is room before this position */
	bool lossless;	/* there are subscribers, and none of them drops */
};

struct cow_subscription {
	struct cw_topic_handle handle;
	uint64_t depth;
	bool drops;
	uint64_t lock; /* between its threads, for the rest. It is taken with fork allowed */
	uint64_t cursor;
	uint64_t joined; /* the first position that it has been promised */
	uint32_t hold;	 /* on an item that has been taken and is not unpacked yet, or 0 */
	uint64_t tag;
	uint64_t ended; /* cw_topic.opened at the last end that it need not report */
	bool cut_short;
};

/* topic.c */

/* With fork blocked: give a new handle the topic of @other. */
int cw_topic_attach(struct cw_topic_handle *handle, const struct cw_topic_handle *other);
/* With fork blocked: give the handle an entry, as CW_JOINING. */
int cw_topic_join(struct cw_topic_handle *handle);
/* Give up the entry and the handle. */
void cw_topic_leave(struct cw_topic_handle *handle, bool finished);
/* Drop a hold that was an item's, keeping its buffer as a spare. */
void cw_topic_drop(const struct cw_topic_handle *handle, uint32_t hold);
/* After a full barrier: drop the items that nobody wants. */
void cw_topic_trim(const struct cw_topic_handle *handle);
/* Whether to look for dead peers: at most once in a tick of the coarse clock. */
bool cw_topic_look_due(struct cw_topic_handle *handle);
/* End a user if its member has died, which needs no reaping. Gives whether it has. */
bool cw_topic_bury(const struct cw_topic_handle *handle, struct cw_topic_user *user,
		   uint64_t state);
void cw_subscriber_read(const struct cw_backlog *backlog, const struct cw_topic_user *user,
			uint64_t state, struct cow_subscription_info *info);

#endif
