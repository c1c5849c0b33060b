/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Subscribing and receiving. A subscription is a cursor in its topic's ring, and takes no lock that
 * another process does. If nobody else wants an item, it takes over the topic's hold, and may then
 * write in place. Otherwise it makes one of its own.
 */
#include "sync/topic.h"

/* Not an errno: unpacking can fail with any of those. */
#define NO_ITEM 1

/* Move the cursor to @position, past @lost items that it did not get. */
static void advance(cow_subscription *sub, uint64_t position, uint64_t lost)
{
	struct cw_topic_user *user = sub->handle.user;

	/* Pairs with the acquires of those who drop items and reuse slots. A full barrier. */
	(void)cw_swap(&user->cursor, position);
	CW_POINT("topic.passed");
	if (cw_unlikely(lost))
		cw_release(&user->dropped, user->dropped + lost);
	cw_store(&sub->cursor, position);
	if (!sub->drops)
		cw_event_signal(sub->handle.backlog.r, &sub->handle.backlog.topic->room);
}

/* A publisher, or NULL. With @living, those that have died are ended on the way. */
static const struct cw_topic_user *any_publisher(const struct cw_topic_handle *handle, bool living)
{
	for (struct cw_topic_user *user = handle->backlog.topic->users;
	     user < cw_users_end(&handle->backlog); user++) {
		uint64_t state = cw_acquire(&user->state);

		if (cw_use_of(state) == CW_PUBLISHING &&
		    !(living && cw_topic_bury(handle, user, state)))
			return user;
	}
	return NULL;
}

static void start(cow_subscription *sub, uint64_t last)
{
	const struct cw_backlog *backlog = &sub->handle.backlog;
	struct cw_topic_user *user = sub->handle.user;
	uint64_t opened = cw_acquire(&backlog->topic->opened), first;

	sub->ended = opened - (opened && any_publisher(&sub->handle, true));
	last = MIN(last, cw_load(&backlog->topic->history));
	sub->cursor = cw_last_from(cw_backlog_end(backlog), last);
	cw_store(&user->cursor, sub->cursor);
	cw_store(&user->depth, sub->depth);
	cw_store(&user->dropped, 0);
	cw_user_begin(backlog, user, sub->drops ? CW_DROPPING : CW_WAITED_FOR);

	sub->joined = cw_backlog_end(backlog);
	first = cw_last_from(sub->joined, last);
	while (first < sub->joined && !cw_backlog_hold(backlog, first))
		first++;
	advance(sub, first, 0);
	cw_topic_trim(&sub->handle);
}

static int check_request(const struct cw_topic_handle *topic, size_t depth,
			 enum cow_overflow overflow, size_t last)
{
	if (overflow != COW_WAIT && overflow != COW_DROP_OLDEST)
		return cw_object_fail(&topic->object, EINVAL, "%d is no kind of overflow",
				      overflow);
	if (!depth || depth > topic->backlog.capacity)
		return cw_object_fail(&topic->object, ERANGE,
				      "a depth of %zu is not from 1 to its capacity, %u", depth,
				      topic->backlog.capacity);
	if (last > depth)
		return cw_object_fail(&topic->object, ERANGE,
				      "the last %zu items do not fit a depth of %zu", last, depth);
	return 0;
}

int cow_subscribe(cow_topic *topic, size_t depth, enum cow_overflow overflow, size_t last,
		  cow_subscription **out)
{
	const struct cw_object *object = (const struct cw_object *)topic;
	cow_subscription *sub;
	int err = out ? cw_object_check(object) : cw_fail(EINVAL, "subscribe: nowhere to put it");

	if (err || (err = check_request(&topic->handle, depth, overflow, last)))
		return err;
	cw_fork_block();
	sub = cw_object_new(object->region, COW_NAME_TOPIC, object->name, sizeof(*sub));
	err = sub ? cw_topic_attach(&sub->handle, &topic->handle) : -ENOMEM;
	if (err || (err = cw_topic_join(&sub->handle))) {
		cow_subscription_close(sub);
		return cw_end(err);
	}
	sub->depth = depth;
	sub->drops = overflow == COW_DROP_OLDEST;
	start(sub, last);
	*out = sub;
	return cw_end(0);
}

void cow_subscription_close(cow_subscription *subscription)
{
	if (subscription && subscription->hold && cw_object_mine(&subscription->handle.object))
		cw_topic_drop(&subscription->handle, subscription->hold);
	cw_topic_leave((struct cw_topic_handle *)subscription, true);
}

static __attribute__((noinline)) int share(const struct cw_topic_handle *handle, uint64_t position,
					   uint32_t *hold)
{
	int err;

	cw_fork_block();
	err = cw_backlog_share(&handle->backlog, position, *hold, hold);
	if (err && err != -ESTALE)
		cw_object_blame(&handle->object);
	return cw_end(err);
}

/* Locked: pass the item at the cursor, which has been published, and hold it unless it has gone. */
static inline int take_item(cow_subscription *sub)
{
	const struct cw_backlog *backlog = &sub->handle.backlog;
	uint64_t position = sub->cursor;
	/* Read before the hold is checked for the last time, which vouches for it. */
	uint64_t tag = cw_acquire(&cw_backlog_slot(backlog, position)->tag);
	uint32_t hold = cw_backlog_hold(backlog, position);
	bool shared = hold && cw_backlog_wanted(backlog, position, sub->handle.user);
	int err = -ESTALE;

	if (shared)
		err = share(&sub->handle, position, &hold);
	else if (hold && cw_backlog_take(backlog, position, hold))
		err = 0;
	if (err && err != -ESTALE)
		return err;
	cw_store(&sub->hold, err ? 0 : hold);
	sub->tag = tag;
	/* History that was dropped while it was subscribing had not been promised. */
	advance(sub, position + 1, err && position >= sub->joined);
	if (shared)
		cw_topic_trim(&sub->handle);
	return 0;
}

/* Locked. */
static inline int try_receive(cow_subscription *sub, cow_buf **out, uint64_t *tag)
{
	const struct cw_backlog *backlog = &sub->handle.backlog;
	int err = 0;

	while (!err && !sub->hold) {
		if (!cw_backlog_published(backlog, sub->cursor))
			return NO_ITEM;
		if (sub->drops && cw_backlog_published(backlog, sub->cursor + sub->depth)) {
			uint64_t first = cw_backlog_end(backlog) - sub->depth;

			advance(sub, first, first - sub->cursor);
		}
		err = take_item(sub);
	}
	if (err || (err = cw_unpack(sub->handle.object.region, sub->hold, false, out)))
		return err;
	cw_store(&sub->hold, 0);
	if (tag)
		*tag = sub->tag;
	return 0;
}

/* These two need no lock. They are right when they say no. */
static bool has_item(const void *arg)
{
	const cow_subscription *sub = arg;

	return cw_backlog_published(&sub->handle.backlog, cw_load(&sub->cursor)) ||
	       cw_load(&sub->hold);
}

/* How many publishers have come, if all have gone and that is news; else 0. */
static uint64_t deserted(const cow_subscription *sub)
{
	const uint64_t *opened = &sub->handle.backlog.topic->opened, seen = cw_acquire(opened);

	if (seen <= cw_load(&sub->ended) || any_publisher(&sub->handle, false))
		return 0;
	return cw_acquire(opened) == seen ? seen : 0;
}

/* Locked: -EPIPE, or NO_ITEM. A publisher's items show before its entry goes. */
static int check_end(cow_subscription *sub)
{
	uint64_t opened = deserted(sub);
	bool cut_short = cw_acquire(&sub->handle.backlog.topic->cut_short) > sub->ended;

	if (!opened || has_item(sub))
		return NO_ITEM;
	cw_store(&sub->cut_short, cut_short);
	cw_store(&sub->ended, opened);
	return cw_object_fail(&sub->handle.object, EPIPE,
			      "no item is left, and its publishers have gone%s",
			      cut_short ? ", one without finishing" : "");
}

static inline int lock_and_try(cow_subscription *sub, cow_buf **out, uint64_t *tag)
{
	int err = cw_mutex_lock(sub->handle.backlog.r, &sub->lock, CW_PATIENTLY);

	if (cw_unlikely(err < 0)) {
		cw_object_blame(&sub->handle.object);
		return err;
	}
	err = try_receive(sub, out, tag);
	if (err == NO_ITEM)
		err = check_end(sub);
	cw_mutex_unlock(&sub->lock);
	return err;
}

/* Nothing wakes a waiter when a publisher dies, perhaps with an item that it has not shown. */
static void look_for_deaths(cow_subscription *sub)
{
	if (!cw_topic_look_due(&sub->handle))
		return;
	cw_backlog_mend(&sub->handle.backlog);
	any_publisher(&sub->handle, true);
}

/* With fork allowed, and within the call's timeout: wait until another try is worthwhile. */
static int await(cow_subscription *sub, int timeout_ms)
{
	struct cw_topic_handle *handle = &sub->handle;
	struct cw_event *event = &handle->backlog.topic->item;
	int err = 0;

	if (timeout_ms && cw_object_spin(&handle->object, has_item, sub))
		return 0;
	while (!err) {
		uint32_t armed;

		look_for_deaths(sub);
		armed = timeout_ms ? cw_event_arm(event) : 0;
		if (has_item(sub) || deserted(sub))
			return 0;
		err = cw_sleep(handle->object.region, event, armed);
		if (!err && has_item(sub))
			return 0;
	}
	return cw_object_fail(&handle->object, -err, "%s waiting for an item",
			      err == -EINTR ? "interrupted" : "timed out");
}

int cow_subscription_receive(cow_subscription *subscription, int timeout_ms, cow_buf **out,
			     uint64_t *tag)
{
	struct cw_timeout outer;
	int err = out ? cw_object_check((struct cw_object *)subscription) :
			cw_fail(EINVAL, "receive: nowhere to put it");

	if (err)
		return err;
	outer = cw_timeout_begin(timeout_ms);
	do
		err = has_item(subscription) ? 0 : await(subscription, timeout_ms);
	while (!err && (err = lock_and_try(subscription, out, tag)) == NO_ITEM);
	cw_timeout_end(outer);
	return err;
}

static bool receive_due(cow_watch *watch, enum cw_look look)
{
	cow_subscription *sub = watch->handle;

	if (look == CW_LOOK_FOR_DEAD)
		look_for_deaths(sub);
	return has_item(sub) || deserted(sub);
}

int cow_subscription_watch(cow_subscription *subscription, cow_watch **out)
{
	struct cw_object *object = (struct cw_object *)subscription;

	return cw_object_check(object) ?:
		       cw_object_watch(object, &subscription->handle.backlog.topic->item,
				       receive_due, sizeof(cow_watch), out);
}

int cow_subscription_stat(cow_subscription *subscription, struct cow_subscription_info *out)
{
	const struct cw_topic_handle *handle = (const struct cw_topic_handle *)subscription;
	int err = out ? cw_object_check((const struct cw_object *)subscription) :
			cw_fail(EINVAL, "report on a subscription: nowhere to put it");

	if (err)
		return err;
	cw_subscriber_read(&handle->backlog, handle->user, cw_load(&handle->user->state), out);
	out->lag += !!cw_load(&subscription->hold);
	out->position -= !!cw_load(&subscription->hold);
	out->cut_short = cw_load(&subscription->cut_short);
	return 0;
}
