/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Queues of buffers: named, bounded, first in first out, with any number of producers and
 * consumers. Include <cowshm.h>.
 *
 * Any threads may push and pop through one handle at once. A forked child inherits neither the
 * handle nor its roles: it may close it, and any other call gives -EBADF.
 */
#ifndef COWSHM_QUEUE_H
#define COWSHM_QUEUE_H

#include <cowshm/base.h>

typedef struct cow_queue cow_queue;

enum cow_queue_roles {
	COW_PRODUCER = 1 << 0,
	COW_CONSUMER = 1 << 1,
};

/* The largest capacity. */
#define COW_QUEUE_MAX (1 << 24)

/**
 * cow_queue_open() - Open a queue, creating it if need be.
 * @capacity: how many items it takes, if this call creates it. With 0 it is not created.
 * @roles: what the handle is for. With neither role it only keeps the queue and reports on it.
 *
 * The queue and its items last until it is unlinked and its last handle is closed. The handle keeps
 * the region attached.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE if the name is not a queue's, -ERANGE past COW_QUEUE_MAX,
 * -EUCLEAN if it is damaged, or as cow_alloc().
 */
COW_API int cow_queue_open(cow_region *region, const char *name, size_t capacity, unsigned roles,
			   cow_queue **out);

/**
 * cow_queue_close() - Give up a handle, which no thread is using. NULL is ignored.
 *
 * A producer thereby says that it has finished.
 */
COW_API void cow_queue_close(cow_queue *queue);

/**
 * cow_queue_abort() - cow_queue_close() for a producer that has failed: it counts as having died.
 */
COW_API void cow_queue_abort(cow_queue *queue);

/**
 * cow_queue_unlink() - Take away a queue's name. Open handles go on working.
 *
 * Return: 0, -ENOENT, or -EPROTOTYPE if the name is not a queue's.
 */
COW_API int cow_queue_unlink(cow_region *region, const char *name);

/**
 * cow_queue_push() - Append @buf, with its description, and on success release it.
 * @tag: any number, which the consumer gets with it.
 * @timeout_ms: how long to wait for room: 0 only tries; < 0 is for ever.
 *
 * The item outlives its producer. If @buf was the only holder of its bytes, the consumer is. To
 * keep a buffer, push a clone. Wrapped memory and buffers of another region are copied.
 *
 * Return: 0, -ETIMEDOUT, -EINTR on a signal, -EPERM without COW_PRODUCER, or as cow_alloc().
 * After an error @buf is still the caller's.
 */
COW_API int cow_queue_push(cow_queue *queue, cow_buf *buf, uint64_t tag, int timeout_ms);

/**
 * cow_queue_pop() - Take the oldest item, which the caller releases. Nobody else gets it.
 * @timeout_ms: how long to wait for one: 0 only tries; < 0 is for ever.
 * @tag: may be NULL.
 *
 * Return: 0, -ETIMEDOUT, -EINTR on a signal, -EPERM without COW_CONSUMER, -ENOMEM, or -EPIPE while
 * the queue is empty and its last producer has come and gone. The field lost of cow_queue_stat()
 * then tells whether the stream was cut short. After an error the item is still first in the queue.
 */
COW_API int cow_queue_pop(cow_queue *queue, int timeout_ms, cow_buf **out, uint64_t *tag);

/* Producers and consumers are counted by handle. */
struct cow_queue_info {
	uint64_t capacity;
	uint64_t depth;	 /* items in it now */
	uint64_t pushed; /* items so far */
	uint64_t producers, consumers;
	uint64_t finished; /* producers so far that closed their handle */
	uint64_t died;	   /* producers so far that aborted, or whose process ended without that */
	uint64_t lost;	   /* of those: in the stream whose end this handle last got -EPIPE for */
	uint64_t reserved[4];
};

/**
 * cow_queue_stat() - Report on a queue. Dead members are reaped first.
 */
COW_API int cow_queue_stat(cow_queue *queue, struct cow_queue_info *out);

/**
 * cow_queue_inspect() - cow_queue_stat() by name, which also works with COW_INSPECT.
 *
 * An inspector reaps nobody, so it sees a death once a member has noticed it.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE, or -EUCLEAN.
 */
COW_API int cow_queue_inspect(cow_region *region, const char *name, struct cow_queue_info *out);

#endif
