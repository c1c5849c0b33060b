/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Publishing to a topic. Publishers share a lock, which no subscriber ever takes.
 *
 * As in a queue, one store decides, to the owner of the item's hold. Before it the hold is reaped
 * with its publisher. After it, anybody who knows of the publisher's death shows the item.
 *
 * A thread that has to block fork does so before it takes the lock.
 */
#include "sync/topic.h"

/* What the subscribers are like at one moment. */
struct audience {
	struct cw_topic_user *slowest; /* of those that are waited for, or NULL */
	uint64_t state;		       /* its */
	uint64_t limit;		       /* there is room before this position */
	bool drops;
};

static struct audience audience_of(const struct cw_backlog *backlog)
{
	struct cw_topic_user *user = backlog->topic->users, *end = cw_users_end(backlog);
	struct audience audience = { .limit = UINT64_MAX };

	for (; user < end; user++) {
		uint64_t state = cw_acquire(&user->state), limit;

		audience.drops |= cw_use_of(state) == CW_DROPPING;
		if (cw_use_of(state) != CW_WAITED_FOR)
			continue;
		/* Pairs with the swap in advance(): it has done with the items before. */
		limit = cw_acquire(&user->cursor) + cw_load(&user->depth);
		if (limit < audience.limit)
			audience = (struct audience){ user, state, limit, audience.drops };
	}
	return audience;
}

/* It needs no lock. */
static bool may_publish(const void *arg)
{
	const struct cw_backlog *backlog = arg;

	return cw_backlog_end(backlog) < audience_of(backlog).limit;
}

/* Nothing wakes a waiter when a subscriber dies. */
static void look_for_deaths(struct cw_topic_handle *handle)
{
	struct audience audience;

	if (!cw_topic_look_due(handle))
		return;
	do
		audience = audience_of(&handle->backlog);
	while (audience.limit <= cw_backlog_end(&handle->backlog) &&
	       cw_topic_bury(handle, audience.slowest, audience.state));
}

static int wait_failed(const struct cw_topic_handle *handle, int err)
{
	struct audience audience = audience_of(&handle->backlog);

	if (!audience.slowest)
		return cw_object_fail(&handle->object, -err, "%s waiting for room",
				      err == -EINTR ? "interrupted" : "timed out");
	cw_fork_block();
	cw_blame(handle->backlog.r, err, cw_user_member(audience.state),
		 "subscribes, and is as far behind as its depth");
	return cw_end(
		cw_object_fail(&handle->object, -err, "waiting for room: %s", cow_last_error()));
}

/* With fork allowed, and within the call's timeout: wait until another try is worthwhile. */
static int await(struct cw_topic_handle *handle, int timeout_ms)
{
	const struct cw_backlog *backlog = &handle->backlog;
	int err = 0;

	if (timeout_ms && cw_object_spin(&handle->object, may_publish, backlog))
		return 0;
	while (!err) {
		uint32_t armed;

		look_for_deaths(handle);
		armed = timeout_ms ? cw_event_arm(&backlog->topic->room) : 0;
		if (may_publish(backlog))
			return 0;
		err = cw_sleep(handle->object.region, &backlog->topic->room, armed);
		if (!err && may_publish(backlog))
			return 0;
	}
	return wait_failed(handle, err);
}

static inline bool try_lock(const struct cw_backlog *backlog)
{
	bool locked = cw_mutex_try(backlog->r, &backlog->topic->lock);

	CW_POINT("topic.locked");
	return locked;
}

static int lock(const struct cw_topic_handle *handle)
{
	const struct cw_backlog *backlog = &handle->backlog;
	int err = cw_mutex_lock(backlog->r, &backlog->topic->lock, CW_PATIENTLY);

	if (err < 0) {
		cw_object_blame(&handle->object);
		return err;
	}
	if (err == CW_ORPHANED) {
		cw_backlog_mend(backlog);
		cw_release(&backlog->topic->tail, cw_backlog_end(backlog));
		CW_POINT("topic.taken_over");
	}
	return 0;
}

/* Locked. The subscribers' cache lines are read only when there seems to be no room. */
static inline bool has_room(cow_topic *topic, uint64_t position)
{
	const struct cw_backlog *backlog = &topic->handle.backlog;
	uint64_t changes = cw_acquire(&backlog->topic->changes);
	struct audience audience;

	if (cw_likely(changes == topic->changes && position < topic->limit))
		return true;
	audience = audience_of(backlog);
	topic->changes = changes;
	topic->limit = audience.limit;
	topic->lossless = audience.slowest && !audience.drops;
	return position < topic->limit;
}

/* Whether the slot of @position may still have the item of the lap before. */
static inline bool slot_in_use(const struct cw_backlog *backlog, uint64_t position)
{
	return position >= cw_acquire(&backlog->topic->oldest) + backlog->slots;
}

/* Locked: take that item. Gives its hold, or 0. */
static uint32_t empty_slot(const struct cw_backlog *backlog, uint64_t position)
{
	uint64_t before = position - backlog->slots;
	uint32_t hold = cw_backlog_hold(backlog, before);

	return hold && cw_backlog_take(backlog, before, hold) ? hold : 0;
}

/* Locked. */
static inline void give(const struct cw_backlog *backlog, uint64_t position, uint32_t hold,
			uint64_t tag)
{
	struct cw_topic_slot *slot = cw_backlog_slot(backlog, position);
	struct cw_hold *entry = &backlog->r->holds[hold];

	cw_allow_lookups(backlog->r, entry->context);
	/* A subscriber that reads either of these finds that the earlier item has gone. */
	cw_release(&slot->hold, hold);
	cw_release(&slot->tag, tag);
	CW_POINT("topic.written");
	cw_release(&entry->owner, cw_backlog_owner(backlog, position));
	CW_POINT("topic.given");
	cw_release(&slot->turn, position + 1);
	CW_POINT("topic.published");
	cw_release(&backlog->topic->tail, position + 1);
	CW_POINT("topic.advanced");
}

/*
 * With the lock, which it gives up. False if there is no room. Otherwise @end disposes of @buf
 * before the item shows, so that a subscriber finds no other holder, and a fork copies no hold that
 * has gone.
 */
static inline bool append(cow_topic *topic, cow_buf *buf, void (*end)(cow_buf *buf), uint32_t hold,
			  uint64_t tag)
{
	const struct cw_backlog *backlog = &topic->handle.backlog;
	struct cw_topic *shared = backlog->topic;
	uint64_t position = shared->tail, changes;
	uint32_t displaced;
	bool lossless;

	if (cw_unlikely(!has_room(topic, position))) {
		cw_mutex_unlock(&shared->lock);
		return false;
	}
	displaced = slot_in_use(backlog, position) ? empty_slot(backlog, position) : 0;
	end(buf);
	give(backlog, position, hold, tag);
	changes = topic->changes;
	lossless = topic->lossless;
	cw_mutex_unlock(&shared->lock);
	CW_POINT("topic.unlocked");
	cw_event_signal(backlog->r, &shared->item);
	if (displaced)
		cw_topic_drop(&topic->handle, displaced);
	/* Subscribers that get every item free them too. Trimming then only clears the way ahead.
	 */
	if (!lossless || cw_acquire(&shared->changes) != changes || cw_load(&shared->history) ||
	    slot_in_use(backlog, position + 1))
		cw_topic_trim(&topic->handle);
	return true;
}

/* A tensor, a slice, a clone or a mapped buffer needs a hold made for it. */
static int publish_packed(cow_topic *topic, cow_buf *buf, uint64_t tag, int timeout_ms)
{
	struct cw_topic_handle *handle = &topic->handle;
	uint32_t hold = 0;
	bool done = false;
	int err = may_publish(&handle->backlog) ? 0 : await(handle, timeout_ms);

	while (!err && !done) {
		cw_fork_block();
		if (!hold && (err = cw_pack(handle->object.region, buf, true, &hold)))
			return cw_end(err);
		err = lock(handle);
		done = !err && append(topic, buf, cow_release, hold, tag);
		cw_fork_unblock();
		if (!err && !done)
			err = await(handle, timeout_ms);
	}
	if (err && hold)
		cw_topic_drop(handle, hold);
	return err;
}

/* @hold is the buffer's own, if that is all there is to it. */
static __attribute__((noinline)) int publish_slowly(cow_topic *topic, cow_buf *buf, uint32_t hold,
						    uint64_t tag, int timeout_ms)
{
	int err = hold ? 0 : publish_packed(topic, buf, tag, timeout_ms);

	while (hold && !err && !(err = lock(&topic->handle)) &&
	       !append(topic, buf, cw_forget, hold, tag))
		err = await(&topic->handle, timeout_ms);
	return err;
}

int cow_topic_publish(cow_topic *topic, cow_buf *buf, uint64_t tag, int timeout_ms)
{
	struct cw_timeout outer;
	uint32_t hold;
	int err = cw_handle_check(buf, topic, "publish");

	if (err || (err = cw_object_check(&topic->handle.object)))
		return err;
	if (cw_unlikely(!topic->handle.user))
		return cw_object_fail(&topic->handle.object, EPERM,
				      "it was not opened as a publisher");
	hold = cw_region_of(buf) == topic->handle.object.region ? cw_movable_hold(buf) : 0;
	outer = cw_timeout_begin(timeout_ms);
	if (!hold || !try_lock(&topic->handle.backlog) || !append(topic, buf, cw_forget, hold, tag))
		err = publish_slowly(topic, buf, hold, tag, timeout_ms);
	cw_timeout_end(outer);
	return err;
}

static bool publish_due(cow_watch *watch, enum cw_look look)
{
	struct cw_topic_handle *handle = watch->handle;

	if (look == CW_LOOK_FOR_DEAD)
		look_for_deaths(handle);
	return may_publish(&handle->backlog);
}

int cow_topic_watch(cow_topic *topic, cow_watch **out)
{
	struct cw_object *object = (struct cw_object *)topic;
	int err = cw_object_check(object);

	if (!err && !topic->handle.user)
		return cw_object_fail(object, EPERM, "it was not opened as a publisher");
	return err   ?:
		       cw_object_watch(object, &topic->handle.backlog.topic->room, publish_due,
				       sizeof(cow_watch), out);
}
