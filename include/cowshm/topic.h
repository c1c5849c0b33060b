/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Topics: named streams of buffers, which every subscriber gets. An item is stored once, and each
 * subscriber gets a lazy clone that it may write to. All see the items in one order, which keeps
 * each publisher's. Include <cowshm.h>.
 *
 * Any threads may publish, or receive, through one handle at once. A forked child inherits neither
 * handles nor subscriptions: it may close them, and any other call gives -EBADF.
 */
#ifndef COWSHM_TOPIC_H
#define COWSHM_TOPIC_H

#include <cowshm/base.h>

typedef struct cow_topic cow_topic;
typedef struct cow_subscription cow_subscription;

enum cow_topic_flags {
	COW_PUBLISHER = 1 << 0,
};

/* The largest capacity. */
#define COW_TOPIC_MAX (1 << 20)
/* The most publishers and subscriptions, together, that a topic has at one time. */
#define COW_TOPIC_USERS_MAX 4096

/**
 * cow_topic_open() - Open a topic, creating it if need be.
 * @capacity: the greatest depth and history, if this call creates it. With 0 it is not created.
 * @flags: COW_PUBLISHER, or 0 for a handle that only subscribes and reports.
 *
 * The topic lasts until it is unlinked and its last handle and subscription are closed. Each of
 * those keeps the region attached.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE if the name is not a topic's, -ERANGE past COW_TOPIC_MAX, -EUSERS
 * past COW_TOPIC_USERS_MAX, -EUCLEAN if it is damaged, or as cow_alloc().
 */
COW_API int cow_topic_open(cow_region *region, const char *name, size_t capacity, unsigned flags,
			   cow_topic **out);

/**
 * cow_topic_reopen() - Make another handle, with its own @flags, whatever has become of the name.
 *
 * Return: 0, -EUSERS past COW_TOPIC_USERS_MAX, or -ENOMEM.
 */
COW_API int cow_topic_reopen(cow_topic *topic, unsigned flags, cow_topic **out);

/**
 * cow_topic_close() - Give up a handle, which no thread is using. NULL is ignored.
 *
 * A publisher thereby says that it has finished. Subscriptions made through the handle go on.
 */
COW_API void cow_topic_close(cow_topic *topic);

/**
 * cow_topic_abort() - cow_topic_close() for a publisher that has failed: it counts as having died.
 */
COW_API void cow_topic_abort(cow_topic *topic);

/**
 * cow_topic_unlink() - Take away a topic's name. Open handles and subscriptions go on working.
 *
 * Return: 0, -ENOENT, or -EPROTOTYPE if the name is not a topic's.
 */
COW_API int cow_topic_unlink(cow_region *region, const char *name);

/**
 * cow_topic_set_history() - Keep the last @count items for late subscribers. At first none is kept.
 *
 * It holds for the topic, until any handle sets another.
 *
 * Return: 0, or -ERANGE past the topic's capacity.
 */
COW_API int cow_topic_set_history(cow_topic *topic, size_t count);

/**
 * cow_topic_publish() - Send @buf, with its description, to all subscribers, and release it.
 * @tag: any number, which they get with it.
 * @timeout_ms: how long to wait for a subscriber that is as far behind as its depth, and does not
 * drop: 0 only tries; < 0 is for ever.
 *
 * The item outlives its publisher, and is published to all or to none. It is freed once nobody is
 * left to receive it. To keep a buffer, publish a clone. Wrapped memory and buffers of another
 * region are copied.
 *
 * Return: 0, -ETIMEDOUT, -EINTR on a signal, -EPERM without COW_PUBLISHER, or as cow_alloc().
 * After an error @buf is still the caller's.
 */
COW_API int cow_topic_publish(cow_topic *topic, cow_buf *buf, uint64_t tag, int timeout_ms);

/* What happens when an item is published, and a subscriber is as far behind as its depth. */
enum cow_overflow {
	COW_WAIT,	 /* the publisher waits */
	COW_DROP_OLDEST, /* the subscriber loses its oldest item, which is counted */
};

/**
 * cow_subscribe() - Get every item that is published from now on.
 * @depth: how many items may wait for this subscriber, from 1 to the topic's capacity. With
 * COW_DROP_OLDEST, 1 means always the latest.
 * @last: begin with up to so many items of the topic's history. At most @depth.
 *
 * Return: 0, -EINVAL, -ERANGE, -EUSERS past COW_TOPIC_USERS_MAX, or -ENOMEM.
 */
COW_API int cow_subscribe(cow_topic *topic, size_t depth, enum cow_overflow overflow, size_t last,
			  cow_subscription **out);

/**
 * cow_subscription_close() - End a subscription, which no thread is using. NULL is ignored.
 *
 * The items that it has received stay good.
 */
COW_API void cow_subscription_close(cow_subscription *subscription);

/**
 * cow_subscription_receive() - Take the subscription's oldest item, which the caller releases.
 * @timeout_ms: how long to wait for one: 0 only tries; < 0 is for ever.
 * @tag: may be NULL.
 *
 * Return: 0, -ETIMEDOUT, -EINTR on a signal, -ENOMEM, or -EPIPE if no item is left and the last
 * publisher has gone. The field cut_short of cow_subscription_stat() then tells whether one died.
 * Each such end is reported once, and the next call waits for a new publisher; an end from before
 * the subscription is not reported. No error loses an item.
 */
COW_API int cow_subscription_receive(cow_subscription *subscription, int timeout_ms, cow_buf **out,
				     uint64_t *tag);

struct cow_subscription_info {
	uint64_t member; /* the id of its process in the region */
	uint64_t depth;
	uint64_t lag;	   /* items that wait for it now */
	uint64_t dropped;  /* items so far that it has lost by falling behind */
	uint64_t position; /* the topic's items up to the last that it has received */
	enum cow_overflow overflow;
	bool cut_short; /* a publisher died or aborted before the end that it last got -EPIPE for */
	uint64_t reserved[4];
};

/**
 * cow_subscription_stat() - Report on a subscription. It makes no system call.
 */
COW_API int cow_subscription_stat(cow_subscription *subscription,
				  struct cow_subscription_info *out);

struct cow_topic_info {
	uint64_t capacity;
	uint64_t history;
	uint64_t published; /* items so far */
	uint64_t kept;	    /* items that it holds now, for subscribers or as history */
	uint64_t publishers, subscribers;
	uint64_t reserved[4];
};

/**
 * cow_topic_stat() - Report on a topic. Dead members are reaped first.
 * @subscribers: gets the first @room of its subscriptions. It may be NULL if @room is 0.
 */
COW_API int cow_topic_stat(cow_topic *topic, struct cow_topic_info *out,
			   struct cow_subscription_info *subscribers, size_t room);

/**
 * cow_topic_inspect() - cow_topic_stat() by name, which also works with COW_INSPECT.
 *
 * An inspector reaps nobody, so it sees a death once a member has noticed it.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE, or -EUCLEAN.
 */
COW_API int cow_topic_inspect(cow_region *region, const char *name, struct cow_topic_info *out,
			      struct cow_subscription_info *subscribers, size_t room);

#endif
