/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Between processes: tickets, scopes and names. Include <cowshm.h>. */
#ifndef COWSHM_SHARE_H
#define COWSHM_SHARE_H

#include <cowshm/base.h>

/* Plain bytes for any channel. A ticket holds its buffer, outlives its sender, and is good once. */
typedef struct cow_ticket {
	unsigned char bytes[64];
} cow_ticket;

/**
 * cow_scope_open() - Open a scope: an id that any member may issue tickets in.
 *
 * Closing it, or its opener's end, cancels those not yet redeemed. Scope 0 is the region's own,
 * and is always open.
 */
COW_API int cow_scope_open(cow_region *region, uint64_t *scope);

/**
 * cow_scope_close() - Close a scope. Any member may.
 *
 * Return: 0, -ESTALE if it is not open, -EINVAL for scope 0.
 */
COW_API int cow_scope_close(cow_region *region, uint64_t scope);

/**
 * cow_export() - Make a ticket for a snapshot of @buf, which stays the caller's.
 *
 * Return: 0, -ESTALE if @scope is not open, or as cow_alloc().
 */
COW_API int cow_export(cow_buf *buf, uint64_t scope, cow_ticket *out);

/**
 * cow_give() - cow_export() and, on success, release: the receiver can be the sole holder.
 */
COW_API int cow_give(cow_buf *buf, uint64_t scope, cow_ticket *out);

/**
 * cow_import() - Redeem a ticket for a handle, which the caller releases.
 *
 * Any thread of any member may call it; of several, exactly one succeeds.
 *
 * Return: 0, -ESTALE if already redeemed or cancelled, -EXDEV if the ticket is another region's,
 * -EINVAL if it is no ticket. After any other error the ticket is still good.
 */
COW_API int cow_import(cow_region *region, const cow_ticket *ticket, cow_buf **out);

/**
 * cow_cancel() - Void a ticket, and let go of its buffer.
 *
 * Return: as cow_import().
 */
COW_API int cow_cancel(cow_region *region, const cow_ticket *ticket);

/* The longest name, in bytes. A name is any text but the empty one. */
#define COW_NAME_MAX 1023

/**
 * cow_publish() - Let @name hold a snapshot of @buf, replacing atomically what it held.
 *
 * Each publication has a version, greater than any that the name has had.
 *
 * Return: 0, -ENAMETOOLONG, -EPROTOTYPE if the name is not a buffer's, or as cow_alloc().
 */
COW_API int cow_publish(cow_buf *buf, const char *name);

/**
 * cow_lookup() - Get a handle on what @name holds, which the caller releases.
 *
 * Return: 0, -ENOENT, or -EPROTOTYPE if the name is not a buffer's.
 */
COW_API int cow_lookup(cow_region *region, const char *name, cow_buf **out);

/**
 * cow_lookup_newer() - Look up @name once its version is greater than *@version.
 * @version: the last one seen, 0 for none. On success it becomes that of *@out.
 * @timeout_ms: how long to wait: 0 only checks, which makes no system call; < 0 is for ever.
 *
 * Return: 0, -ETIMEDOUT if there is none newer, -EINTR on a signal, or -EPROTOTYPE.
 */
COW_API int cow_lookup_newer(cow_region *region, const char *name, uint64_t *version,
			     int timeout_ms, cow_buf **out);

/**
 * cow_lookup_or_create() - Look up @name; if it is missing, exactly one caller creates it.
 * @create: stores a handle in *out and returns 0, or returns a negative errno. The handle is then
 *          published and released.
 * @timeout_ms: how long to wait for another creator; < 0 is for ever.
 *
 * If the creator fails, dies, throws or is cancelled, a waiter takes over. Nobody sees an
 * unfinished buffer. The timeout does not run during @create. Publishing then waits for a stopped
 * member that long again, or as long as @create took if that is longer, up to a second.
 *
 * Return: 0, what @create returned, -ETIMEDOUT, or -EINTR on a signal.
 */
COW_API int cow_lookup_or_create(cow_region *region, const char *name,
				 int (*create)(cow_region *region, void *arg, cow_buf **out),
				 void *arg, int timeout_ms, cow_buf **out);

/**
 * cow_unpublish() - Remove a name of any kind. Handles that came from it stay good.
 *
 * Return: 0 or -ENOENT.
 */
COW_API int cow_unpublish(cow_region *region, const char *name);

enum cow_name_kind {
	COW_NAME_BUFFER, /* plain bytes, a tensor or a checkpoint */
	COW_NAME_QUEUE,
	COW_NAME_COUNTS,
	COW_NAME_TOPIC,
};

/* The library makes these, and later releases may add fields at the end. */
struct cow_name_info {
	const char *name;
	enum cow_name_kind kind;
	uint64_t version;
	uint64_t size; /* in bytes, with all that is attached */
};

/**
 * cow_list() - Call @each for every published name, in no order. @each may call the library.
 *
 * Return: 0, a negative errno, or the first value other than 0 that @each returned.
 */
COW_API int cow_list(cow_region *region, int (*each)(const struct cow_name_info *info, void *arg),
		     void *arg);

#endif
