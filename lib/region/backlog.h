/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A topic's items and users, as far as the region has to know them. Nothing here takes a lock. */
#ifndef CW_REGION_BACKLOG_H
#define CW_REGION_BACKLOG_H

#include "region/region.h"

/* Private to the process: where a topic is, and checked copies of what is fixed in it. */
struct cw_backlog {
	struct cw_region *r;
	struct cw_topic *topic;
	uint32_t context, capacity, slots;
};

static inline enum cw_use cw_use_of(uint64_t state)
{
	return state % (1 << CW_USE_BITS);
}

static inline uint64_t cw_user_member(uint64_t state)
{
	return state >> CW_USE_BITS;
}

static inline bool cw_subscribed(uint64_t state)
{
	return cw_use_of(state) >= CW_WAITED_FOR;
}

/* The end of the users that may be there. */
static inline struct cw_topic_user *cw_users_end(const struct cw_backlog *backlog)
{
	return backlog->topic->users + MIN(cw_acquire(&backlog->topic->top), CW_TOPIC_USERS);
}

static inline struct cw_topic_slot *cw_backlog_slot(const struct cw_backlog *backlog,
						    uint64_t position)
{
	return &backlog->topic->slots[position & (backlog->slots - 1)];
}

static inline uint64_t cw_backlog_owner(const struct cw_backlog *backlog, uint64_t position)
{
	return cw_owner(CW_OWNER_ITEM, position << CW_CONTEXT_BITS | backlog->context);
}

static inline bool cw_backlog_published(const struct cw_backlog *backlog, uint64_t position)
{
	/* Pairs with the publisher's release. */
	return cw_acquire(&cw_backlog_slot(backlog, position)->turn) > position;
}

/* How many items have been published. */
static inline uint64_t cw_backlog_end(const struct cw_backlog *backlog)
{
	uint64_t tail = cw_acquire(&backlog->topic->tail);

	return tail + cw_backlog_published(backlog, tail);
}

/* The first position of the last @count before @end. */
static inline uint64_t cw_last_from(uint64_t end, uint64_t count)
{
	return end - MIN(count, end);
}

size_t cw_topic_size(uint32_t capacity);
/* False if the context is no topic of a possible size. */
bool cw_backlog_find(struct cw_region *r, uint32_t context, struct cw_backlog *backlog);
/* Whether its positions are possible. Others may be using it. */
bool cw_backlog_sound(const struct cw_backlog *backlog);

/* The topic's hold on the item at @position, or 0 if it has none. */
uint32_t cw_backlog_hold(const struct cw_backlog *backlog, uint64_t position);
/* Make that hold this member's, unless another has been quicker. */
bool cw_backlog_take(const struct cw_backlog *backlog, uint64_t position, uint32_t hold);
/* A hold of this member's beside it. -ESTALE if the topic's has gone. */
int cw_backlog_share(const struct cw_backlog *backlog, uint64_t position, uint32_t hold,
		     uint32_t *out);
/* Whether anybody but @user wants the item at @position, which has been published. */
bool cw_backlog_wanted(const struct cw_backlog *backlog, uint64_t position,
		       const struct cw_topic_user *user);
/* After a full barrier: have @drop take and drop the items that nobody wants. */
void cw_backlog_trim(const struct cw_backlog *backlog,
		     void (*drop)(const struct cw_backlog *backlog, uint64_t position,
				  uint32_t hold, void *arg),
		     void *arg);
/* Show an item that its publisher has given to the topic, and may have died before showing. */
void cw_backlog_mend(const struct cw_backlog *backlog);

/* An entry for this member, as CW_JOINING, or NULL if none is free. */
struct cw_topic_user *cw_user_claim(const struct cw_backlog *backlog);
/* Say what it is, once it is filled in. */
void cw_user_begin(const struct cw_backlog *backlog, struct cw_topic_user *user, enum cw_use use);
/* Free the entry, if it still has @state. The caller then trims. */
void cw_user_end(const struct cw_backlog *backlog, struct cw_topic_user *user, uint64_t state,
		 bool finished);

/* Locked, before the hold of dead member @id on a topic is dropped: do what it has left undone. */
void cw_backlog_reap(struct cw_region *r, uint32_t context, uint64_t id);

#endif
