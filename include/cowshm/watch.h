/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Watches: descriptors for poll(), epoll and event loops. Include <cowshm.h>.
 *
 * A watch's descriptor becomes readable when a call that would have waited is worth making. Make
 * that call with a timeout of 0, once or until it gives -ETIMEDOUT, and then cow_watch_arm().
 * Nothing is missed in between. The descriptor may also become readable for nothing, as when
 * another consumer was quicker.
 *
 * While a process has watches in a region, it has one thread there, which takes no signals. That
 * notices a death within 100 ms, and passes on what is sent from another network namespace.
 *
 * One thread at a time may use a watch. A forked child inherits neither a watch nor its descriptor:
 * it may close the watch, and any other call gives -EBADF.
 */
#ifndef COWSHM_WATCH_H
#define COWSHM_WATCH_H

#include <cowshm/pending.h>
#include <cowshm/queue.h>
#include <cowshm/topic.h>

typedef struct cow_watch cow_watch;

/**
 * cow_queue_watch() - Make an armed watch on a queue, which the caller closes.
 * @role: COW_CONSUMER to wait for an item or the end of the stream; COW_PRODUCER to wait for room.
 *
 * A producer's watch also fires, within half a second, when the last consumer has died or closed.
 * cow_queue_stat() tells that from room.
 *
 * Return: 0, -EPERM if the handle lacks @role, -EMFILE, -ENOMEM, or -EAGAIN if there can be no
 * thread.
 */
COW_API int cow_queue_watch(cow_queue *queue, unsigned role, cow_watch **out);

/**
 * cow_subscription_watch() - Make an armed watch for an item or an end, which the caller closes.
 *
 * Return: 0, -EMFILE, -ENOMEM, or -EAGAIN if there can be no thread.
 */
COW_API int cow_subscription_watch(cow_subscription *subscription, cow_watch **out);

/**
 * cow_topic_watch() - Make an armed watch for room to publish, which the caller closes.
 *
 * Return: as cow_subscription_watch(), or -EPERM without COW_PUBLISHER.
 */
COW_API int cow_topic_watch(cow_topic *topic, cow_watch **out);

/**
 * cow_name_watch() - Make an armed watch on a name's next version, which the caller closes.
 * @version: the variable that the caller gives to cow_lookup_newer(). This call and each
 *           cow_watch_arm() read it.
 *
 * The name need not exist yet. The watch keeps the region attached.
 *
 * Return: 0, -ENAMETOOLONG, -EMFILE, -ENOMEM, or -EAGAIN if there can be no thread.
 */
COW_API int cow_name_watch(cow_region *region, const char *name, const uint64_t *version,
			   cow_watch **out);

/**
 * cow_pending_watch() - Make an armed watch on some nodes of a set, which the caller closes.
 * @nodes: it fires when any of these @count is in @state or a later one. They are copied.
 *
 * A watch for COW_NODE_READY also fires when a claimer has died, and cow_pending_wait() then counts
 * that. One on a single node wakes soonest.
 *
 * Return: 0, -ERANGE, -EMFILE, -ENOMEM, or -EAGAIN if there can be no thread.
 */
COW_API int cow_pending_watch(cow_pending *set, const cow_node *nodes, size_t count,
			      enum cow_node_state state, cow_watch **out);

/**
 * cow_watch_fd() - The descriptor, to wait on for POLLIN, by level or by edge.
 *
 * It stays the watch's: do not read or close it.
 *
 * Return: the descriptor, or -EBADF.
 */
COW_API int cow_watch_fd(const cow_watch *watch);

/**
 * cow_watch_arm() - Wait anew: the descriptor is readable only if, or once, there is more to do.
 *
 * It never waits. A watch that has fired and is not armed again costs senders nothing.
 *
 * Return: 0, or -EBADF if the watched handle or the descriptor has been closed.
 */
COW_API int cow_watch_arm(cow_watch *watch);

/**
 * cow_watch_close() - Give up a watch, and close its descriptor. NULL is ignored.
 *
 * If the watched handle is closed first, the watch fires, and is good only for this call.
 */
COW_API void cow_watch_close(cow_watch *watch);

#endif
