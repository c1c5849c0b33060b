/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Giving a buffer a second holder: in this process by a clone, in another by a ticket, a name or a
 * fork. Whichever it is, the new holder gets a snapshot, and both handles are lazy from then on.
 *
 * All that is declared here runs with fork blocked, unless it says otherwise.
 */
#ifndef CW_SHARE_SHARE_H
#define CW_SHARE_SHARE_H

#include "mapping/mapping.h"
#include "share/description.h"

/* clone.c */

/* Let go of all that the handle refers to. */
void cw_handle_empty(cow_buf *buf);

/* description.c */

struct cw_description *cw_description_new(const void *bytes, size_t size, size_t count);
/* Put @buf in its next place. */
void cw_description_attach(struct cw_description *description, cow_buf *buf);
void cw_description_put(struct cw_description *description);

/* pack.c: between handles and holds. */

/*
 * A hold of this member's on one context that stands for @buf, description and all. The hold may be
 * on @buf's own bytes, so nobody may write to those in place while it lasts. Before its own call
 * returns, the caller therefore drops the hold, or else marks @buf lazy or, with @giving, releases
 * it. Until then no other thread can write through @buf, since that needs it exclusively.
 */
int cw_pack(cow_region *region, cow_buf *buf, bool giving, uint32_t *hold);
/* From anywhere: the hold of a handle that is all there is to it, or 0 if it needs cw_pack(). */
uint32_t cw_movable_hold(const cow_buf *buf);
/* From anywhere: end such a handle, whose hold is now the caller's. */
void cw_forget(cow_buf *buf);
/* From anywhere: a handle that takes over @hold, if this succeeds. */
int cw_unpack(cow_region *region, uint32_t hold, bool named, cow_buf **out);
/* A copy of a view's head, if it agrees with the size of its context. */
bool cw_view_read(const struct cw_region *r, const struct cw_context *context,
		  struct cw_view_record *view);
/* Set the detail for a context that makes no sense, and give -EUCLEAN. */
int cw_damaged(const struct cw_region *r, uint32_t context);
/* Bytes of @buf and of all that is attached to it. */
uint64_t cw_packed_size(const cow_buf *buf);

/* ticket.c */

/* With fork allowed: block it, to send @buf somewhere. */
int cw_begin_sending(cow_buf *buf, const void *to, const char *operation);

/* fork.c */

int cw_fork_watch(void);

#endif
