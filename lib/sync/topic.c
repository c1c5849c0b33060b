/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Creating, opening and closing topics, and reporting on them. Each publisher and subscription is a
 * user, with an entry in the topic; region/backlog.c works out from those which items stay.
 */
#include "sync/topic.h"

_Static_assert(COW_TOPIC_USERS_MAX == CW_TOPIC_USERS, "the header states the format's limit");

void cw_topic_drop(const struct cw_topic_handle *handle, uint32_t hold)
{
	cw_fork_block();
	cw_spare_or_drop(cw_my_shard(handle->object.region), hold);
	cw_fork_unblock();
}

static void take_and_drop(const struct cw_backlog *backlog, uint64_t position, uint32_t hold,
			  void *handle)
{
	if (cw_backlog_take(backlog, position, hold))
		cw_topic_drop(handle, hold);
}

void cw_topic_trim(const struct cw_topic_handle *handle)
{
	cw_backlog_trim(&handle->backlog, take_and_drop, (void *)handle);
}

bool cw_topic_look_due(struct cw_topic_handle *handle)
{
	uint64_t now_ms = cw_os_wall_ms();

	if (cw_load(&handle->looked_ms) == now_ms)
		return false;
	cw_store(&handle->looked_ms, now_ms);
	return true;
}

bool cw_topic_bury(const struct cw_topic_handle *handle, struct cw_topic_user *user, uint64_t state)
{
	bool dead;

	if (cw_user_member(state) == handle->object.member)
		return false;
	/* Asking after a member opens files, where a thread must not be cancelled. */
	cw_fork_block();
	dead = !cw_member_alive(handle->backlog.r, cw_user_member(state));
	if (dead) {
		cw_backlog_mend(&handle->backlog);
		cw_user_end(&handle->backlog, user, state, false);
		cw_topic_trim(handle);
	}
	cw_fork_unblock();
	return dead;
}

/* Its own hold on the topic is how a reaper comes to end it. */
int cw_topic_attach(struct cw_topic_handle *handle, const struct cw_topic_handle *other)
{
	struct cw_region *r = other->backlog.r;
	uint32_t hold;
	int err = cw_hold_share(r, other->object.context, r->self.id, CW_PAST_BUDGET, &hold);

	handle->backlog = other->backlog;
	return err ?: cw_object_take(&handle->object, hold);
}

int cw_topic_join(struct cw_topic_handle *handle)
{
	handle->user = cw_user_claim(&handle->backlog);
	if (!handle->user && !cw_reap(handle->backlog.r, CW_BRIEFLY))
		handle->user = cw_user_claim(&handle->backlog);
	if (!handle->user)
		return cw_object_fail(&handle->object, EUSERS,
				      "it has %d publishers and subscriptions, the limit",
				      COW_TOPIC_USERS_MAX);
	return 0;
}

void cw_topic_leave(struct cw_topic_handle *handle, bool finished)
{
	if (!handle)
		return;
	cw_fork_block();
	if (handle->user && cw_object_mine(&handle->object)) {
		cw_user_end(&handle->backlog, handle->user, cw_load(&handle->user->state),
			    finished);
		cw_topic_trim(handle);
	}
	cw_object_free(&handle->object);
	cw_fork_unblock();
}

static int find(const struct cw_object *object, struct cw_backlog *backlog)
{
	if (!cw_backlog_find(&object->region->core, object->context, backlog))
		return cw_object_fail(object, EUCLEAN, "damaged: its capacity and size disagree");
	return 0;
}

static int examine(const struct cw_object *object, struct cw_backlog *backlog)
{
	int err = find(object, backlog);

	if (!err && !cw_backlog_sound(backlog))
		return cw_object_fail(object, EUCLEAN, "damaged: its positions are impossible");
	return err;
}

/* A publisher has its entry from before it is numbered, so no stream seems to end in between. */
static int take_role(struct cw_topic_handle *handle, unsigned flags)
{
	int err = flags & COW_PUBLISHER ? cw_topic_join(handle) : 0;

	if (!handle->user)
		return err;
	cw_user_begin(&handle->backlog, handle->user, CW_PUBLISHING);
	cw_add(&handle->backlog.topic->opened, 1);
	CW_POINT("topic.opened");
	return 0;
}

/* It is a buffer until it is whole, since the checker reads topics. */
static int create(struct cw_topic_handle *handle, uint32_t capacity)
{
	struct cw_region *r = &handle->object.region->core;
	struct cw_request request = { cw_topic_size(capacity), CW_BUFFER, COW_ZERO };
	uint32_t hold;
	int err = cw_allocate(r, &request, &hold);

	if (err)
		return err;
	((struct cw_topic *)cw_bytes(r, cw_held(r, hold)))->capacity = capacity;
	cw_release(&cw_held(r, hold)->kind, CW_TOPIC);
	CW_POINT("topic.made");
	return cw_object_take(&handle->object, hold) ?: find(&handle->object, &handle->backlog);
}

/* A new topic gets its publisher before its name, so that a failure leaves nothing behind. */
static int open_or_create(struct cw_topic_handle *handle, uint32_t capacity, unsigned flags)
{
	struct cw_object *object = &handle->object;

	for (;;) {
		int err = cw_object_open(object);

		if (!err && !(err = examine(object, &handle->backlog)) &&
		    !(err = cw_object_check_lock(object, &handle->backlog.topic->lock)))
			return take_role(handle, flags);
		if (err != -ENOENT || !capacity || (err = create(handle, capacity)) ||
		    (err = take_role(handle, flags)))
			return err;
		err = cw_object_publish(object);
		if (err != -EEXIST)
			return err;
		handle->user = NULL;
		cw_object_drop(object);
	}
}

static int check_opening(unsigned flags, cow_topic **out)
{
	if (!out || flags & ~COW_PUBLISHER)
		return cw_fail(EINVAL, "open a topic: %s",
			       out ? "unknown flags" : "nowhere to put it");
	return 0;
}

static int end_opening(int err, cow_topic *topic, cow_topic **out)
{
	if (err)
		cow_topic_close(topic);
	else
		*out = topic;
	return cw_end(err);
}

int cow_topic_open(cow_region *region, const char *name, size_t capacity, unsigned flags,
		   cow_topic **out)
{
	cow_topic *topic;
	int err = check_opening(flags, out);

	if (err)
		return err;
	if (capacity > COW_TOPIC_MAX)
		return cw_fail(ERANGE, "open a topic: a capacity of %zu is past the limit, %d",
			       capacity, COW_TOPIC_MAX);
	err = cw_begin(region);
	if (err)
		return err;
	topic = cw_object_new(region, COW_NAME_TOPIC, name, sizeof(*topic));
	err = topic ? open_or_create(&topic->handle, capacity, flags) : -ENOMEM;
	return end_opening(err, topic, out);
}

int cow_topic_reopen(cow_topic *topic, unsigned flags, cow_topic **out)
{
	const struct cw_object *object = (const struct cw_object *)topic;
	cow_topic *other;
	int err = check_opening(flags, out) ?: cw_object_check(object);

	if (err)
		return err;
	cw_fork_block();
	other = cw_object_new(object->region, COW_NAME_TOPIC, object->name, sizeof(*other));
	err = other ? cw_topic_attach(&other->handle, &topic->handle) : -ENOMEM;
	return end_opening(err ?: take_role(&other->handle, flags), other, out);
}

void cow_topic_close(cow_topic *topic)
{
	cw_topic_leave((struct cw_topic_handle *)topic, true);
}

void cow_topic_abort(cow_topic *topic)
{
	cw_topic_leave((struct cw_topic_handle *)topic, false);
}

int cow_topic_unlink(cow_region *region, const char *name)
{
	return cw_object_unlink(region, name, COW_NAME_TOPIC);
}

int cow_topic_set_history(cow_topic *topic, size_t count)
{
	int err = cw_object_check((struct cw_object *)topic);

	if (err)
		return err;
	if (count > topic->handle.backlog.capacity)
		return cw_object_fail(&topic->handle.object, ERANGE,
				      "a history of %zu is past its capacity, %u", count,
				      topic->handle.backlog.capacity);
	(void)cw_swap(&topic->handle.backlog.topic->history, count);
	CW_POINT("topic.history_set");
	cw_topic_trim(&topic->handle);
	return 0;
}

/* A subscriber counts what it has lost only when it next receives. */
void cw_subscriber_read(const struct cw_backlog *backlog, const struct cw_topic_user *user,
			uint64_t state, struct cow_subscription_info *info)
{
	uint64_t dropped = cw_acquire(&user->dropped), cursor = cw_acquire(&user->cursor);
	uint64_t depth = cw_load(&user->depth), end = MAX(cw_backlog_end(backlog), cursor);
	bool drops = cw_use_of(state) == CW_DROPPING;
	uint64_t next = drops ? MAX(cursor, cw_last_from(end, depth)) : cursor;

	*info = (struct cow_subscription_info){
		.member = cw_user_member(state),
		.depth = depth,
		.lag = end - next,
		.dropped = dropped + next - cursor,
		.position = cursor,
		.overflow = drops ? COW_DROP_OLDEST : COW_WAIT,
	};
}

struct report {
	struct cow_topic_info *info;
	struct cow_subscription_info *subscribers;
	size_t room;
};

static int report(const struct cw_object *object, void *arg)
{
	const struct report *to = arg;
	struct cow_topic_info *info = to->info;
	struct cw_backlog backlog;
	uint64_t first;
	int err = examine(object, &backlog);

	if (err)
		return err;
	if (!backlog.r->inspecting)
		cw_reap(backlog.r, CW_BRIEFLY);
	*info = (struct cow_topic_info){ .capacity = backlog.capacity,
					 .history = cw_load(&backlog.topic->history),
					 .published = cw_backlog_end(&backlog) };
	first = MAX(cw_load(&backlog.topic->oldest), cw_last_from(info->published, backlog.slots));
	for (uint64_t position = first; position < info->published; position++)
		info->kept += !!cw_backlog_hold(&backlog, position);
	for (const struct cw_topic_user *user = backlog.topic->users; user < cw_users_end(&backlog);
	     user++) {
		uint64_t state = cw_acquire(&user->state);

		if (cw_subscribed(state) && info->subscribers < to->room)
			cw_subscriber_read(&backlog, user, state,
					   &to->subscribers[info->subscribers]);
		info->subscribers += cw_subscribed(state);
		info->publishers += cw_use_of(state) == CW_PUBLISHING;
	}
	return 0;
}

static int check_report(const struct report *to)
{
	if (!to->info || (to->room && !to->subscribers))
		return cw_fail(EINVAL, "report on a topic: nowhere to put it");
	return 0;
}

int cow_topic_stat(cow_topic *topic, struct cow_topic_info *out,
		   struct cow_subscription_info *subscribers, size_t room)
{
	struct report to = { out, subscribers, room };
	int err = check_report(&to) ?: cw_object_check((struct cw_object *)topic);

	if (err)
		return err;
	cw_fork_block();
	return cw_end(report(&topic->handle.object, &to));
}

int cow_topic_inspect(cow_region *region, const char *name, struct cow_topic_info *out,
		      struct cow_subscription_info *subscribers, size_t room)
{
	struct report to = { out, subscribers, room };

	return check_report(&to) ?: cw_object_inspect(region, name, COW_NAME_TOPIC, report, &to);
}
