/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Pushing and popping. Producers share one lock and consumers another, so the two sides meet only
 * in the slots, and neither takes the region's lock.
 *
 * Each operation has one store that decides it, to the owner of the item's hold. Before that store
 * a push has not happened, and the hold is reaped with its producer; after it, whoever takes over
 * the lock finishes the push. Likewise a slot whose hold is no longer the queue's has been popped.
 * An owner names its position, so a hold entry that has been reused since is never mistaken.
 *
 * A thread that has to block fork does so before it takes a side's lock. tests/model/queue.pml is
 * a model of this file.
 */
#include "sync/queue.h"

static struct cw_region *core_of(const cow_queue *queue)
{
	return &queue->object.region->core;
}

static struct cw_side *side_of(const cow_queue *queue, enum cw_role role)
{
	return &cw_ring_of(queue)->sides[role];
}

static struct cw_ring_slot *slot_at(const cow_queue *queue, uint64_t position)
{
	return &cw_ring_of(queue)->slots[position & queue->mask];
}

static uint64_t item_at(const cow_queue *queue, uint64_t position)
{
	return cw_owner(CW_OWNER_ITEM, position << CW_CONTEXT_BITS | queue->object.context);
}

/* Whether @position has been published. A reader without the lock may be laps behind. */
static bool published(const cow_queue *queue, uint64_t position)
{
	/* Pairs with the release in publish(). */
	return (int32_t)(cw_acquire(&slot_at(queue, position)->turn) - (uint32_t)(position + 1)) >=
	       0;
}

static bool queued(const cow_queue *queue, uint64_t position)
{
	const struct cw_region *r = core_of(queue);
	uint32_t hold = slot_at(queue, position)->hold;

	return hold < cw_table_top(r, CW_HOLDS) &&
	       cw_load(&r->holds[hold].owner) == item_at(queue, position);
}

static void publish(const cow_queue *queue, uint64_t position)
{
	cw_release(&slot_at(queue, position)->turn, (uint32_t)(position + 1));
	CW_POINT("queue.published");
}

static void advance(struct cw_side *side)
{
	/* The consumers' pairs with the acquire in has_room(): they have done with the slot. */
	cw_release(&side->position, side->position + 1);
	CW_POINT("queue.advanced");
}

/* Whoever dies in here leaves the same to do for the next. */
static __attribute__((cold)) void take_over(const cow_queue *queue, enum cw_role role)
{
	struct cw_side *side = side_of(queue, role);
	uint64_t position = side->position;

	if (role == CW_PRODUCING && !published(queue, position) && queued(queue, position))
		publish(queue, position);
	if (published(queue, position) && (role == CW_PRODUCING || !queued(queue, position)))
		advance(side);
}

static __attribute__((noinline)) int contend(const cow_queue *queue, enum cw_role role,
					     enum cw_patience patience)
{
	int err = cw_mutex_contend(core_of(queue), &side_of(queue, role)->lock, patience);

	if (err < 0 && patience == CW_PATIENTLY)
		cw_object_blame(&queue->object);
	if (err == CW_ORPHANED) {
		CW_POINT("queue.taken_over");
		take_over(queue, role);
	}
	return MIN(err, 0);
}

static inline bool try_side(const cow_queue *queue, enum cw_role role)
{
	bool locked = cw_mutex_try(core_of(queue), &side_of(queue, role)->lock);

	CW_POINT("queue.locked");
	return locked;
}

static int lock_side(const cow_queue *queue, enum cw_role role)
{
	return try_side(queue, role) ? 0 : contend(queue, role, CW_PATIENTLY);
}

/* Whatever one side has done, it may let the other go on. */
static inline void unlock_side(const cow_queue *queue, enum cw_role role)
{
	cw_mutex_unlock(&side_of(queue, role)->lock);
	CW_POINT("queue.unlocked");
	cw_event_signal(core_of(queue), &cw_ring_of(queue)->wake[!role]);
}

void cw_ring_mend(cow_queue *queue)
{
	for (int role = 0; role < CW_ROLES; role++) {
		uint64_t owner = cw_load(&side_of(queue, role)->lock) >> 1;

		if (owner && !cw_member_alive(core_of(queue), owner) &&
		    !contend(queue, role, CW_BRIEFLY))
			unlock_side(queue, role);
	}
}

/* These two need no lock. They are right when they say no. */
static bool may_push(const void *arg)
{
	const cow_queue *queue = arg;
	uint64_t tail = cw_acquire(&side_of(queue, CW_PRODUCING)->position);

	return tail < cw_acquire(&side_of(queue, CW_CONSUMING)->position) + queue->capacity;
}

static bool may_pop(const void *arg)
{
	return published(arg, cw_acquire(&side_of(arg, CW_CONSUMING)->position));
}

/* Nothing wakes a waiter when a peer dies. It asks, at most once in a tick of the coarse clock. */
static void look_for_deaths(cow_queue *queue, enum cw_role role)
{
	uint64_t now_ms = cw_os_wall_ms();

	if (cw_load(&queue->looked_ms) == now_ms)
		return;
	cw_store(&queue->looked_ms, now_ms);
	/* Reaping gives memory back, and a thread must not be cancelled halfway through that. */
	cw_fork_block();
	if (role == CW_CONSUMING)
		cw_queue_notice_producers(queue);
	cw_ring_mend(queue);
	cw_fork_unblock();
}

/* -EPIPE, or 0 if the stream has not ended. */
static int check_end(cow_queue *queue)
{
	const struct cw_ring *ring = cw_ring_of(queue);
	uint64_t opened = cw_queue_deserted(queue), finished = cw_acquire(&ring->finished);

	if (!opened)
		return 0;
	cw_ring_mend(queue);
	/* Another consumer may be finishing a dead producer's push. */
	if (cw_acquire(&side_of(queue, CW_PRODUCING)->lock) || may_pop(queue) ||
	    cw_acquire(&ring->opened) != opened)
		return 0;
	return cw_queue_end(queue, opened, finished);
}

static int wait_failed(cow_queue *queue, enum cw_role role, int err)
{
	uint64_t other = cw_load(&side_of(queue, !role)->lock) >> 1;
	const char *what = role == CW_PRODUCING ? "room" : "an item";

	if (!other)
		return cw_object_fail(&queue->object, -err, "%s waiting for %s",
				      err == -EINTR ? "interrupted" : "timed out", what);
	cw_fork_block();
	cw_blame(core_of(queue), err, other, role == CW_PRODUCING ? "is popping" : "is pushing");
	return cw_end(
		cw_object_fail(&queue->object, -err, "waiting for %s: %s", what, cow_last_error()));
}

/* With fork allowed, and within the call's timeout: wait until another try is worthwhile. */
static int await(cow_queue *queue, enum cw_role role, int timeout_ms)
{
	bool (*may_go)(const void *) = role == CW_PRODUCING ? may_push : may_pop;
	struct cw_event *event = &cw_ring_of(queue)->wake[role];
	int err = 0;

	if (timeout_ms && cw_object_spin(&queue->object, may_go, queue))
		return 0;
	while (!err) {
		uint32_t armed;

		look_for_deaths(queue, role);
		armed = timeout_ms ? cw_event_arm(event) : 0;
		if (may_go(queue))
			return 0;
		if (role == CW_CONSUMING && (err = check_end(queue)))
			return err;
		err = cw_sleep(queue->object.region, event, armed);
		if (!err && may_go(queue))
			return 0;
	}
	return wait_failed(queue, role, err);
}

/* With the producers' lock. The consumers' cache line is read only when the queue seems full. */
static bool has_room(const cow_queue *queue, struct cw_side *tail)
{
	if (cw_likely(tail->position < tail->passed + queue->capacity))
		return true;
	/* Pairs with the release in advance(). */
	cw_release(&tail->passed, cw_acquire(&side_of(queue, CW_CONSUMING)->position));
	return tail->position < tail->passed + queue->capacity;
}

/*
 * With the producers' lock, which it gives up. False if the queue is full. Otherwise @end disposes
 * of @buf before the item shows, so that its consumer finds no other holder, and a fork copies no
 * hold that has gone.
 */
static inline bool append(const cow_queue *queue, cow_buf *buf, void (*end)(cow_buf *buf),
			  uint32_t hold, uint64_t tag)
{
	struct cw_side *tail = side_of(queue, CW_PRODUCING);
	struct cw_ring_slot *slot = slot_at(queue, tail->position);
	bool room = has_room(queue, tail);

	if (cw_likely(room)) {
		end(buf);
		slot->hold = hold;
		slot->tag = tag;
		CW_POINT("queue.written");
		cw_release(&core_of(queue)->holds[hold].owner, item_at(queue, tail->position));
		CW_POINT("queue.pushed");
		publish(queue, tail->position);
		advance(tail);
	}
	unlock_side(queue, CW_PRODUCING);
	return room;
}

/* A tensor, a slice, a clone or a mapped buffer needs a hold made for it. */
static int push_packed(cow_queue *queue, cow_buf *buf, uint64_t tag, int timeout_ms)
{
	uint32_t hold = 0;
	bool done = false;
	int err = may_push(queue) ? 0 : await(queue, CW_PRODUCING, timeout_ms);

	while (!err && !done) {
		cw_fork_block();
		if (!hold && (err = cw_pack(queue->object.region, buf, true, &hold)))
			return cw_end(err);
		err = lock_side(queue, CW_PRODUCING);
		done = !err && append(queue, buf, cow_release, hold, tag);
		cw_fork_unblock();
		if (!err && !done)
			err = await(queue, CW_PRODUCING, timeout_ms);
	}
	if (err && hold) {
		cw_fork_block();
		cw_drop(core_of(queue), hold);
		cw_fork_unblock();
	}
	return err;
}

/* @hold is the buffer's own, if that is all there is to it. */
static __attribute__((noinline)) int push_slowly(cow_queue *queue, cow_buf *buf, uint32_t hold,
						 uint64_t tag, int timeout_ms)
{
	struct cw_timeout outer = cw_timeout_begin(timeout_ms);
	int err = hold ? 0 : push_packed(queue, buf, tag, timeout_ms);

	while (hold && !err && !(err = lock_side(queue, CW_PRODUCING)) &&
	       !append(queue, buf, cw_forget, hold, tag))
		err = await(queue, CW_PRODUCING, timeout_ms);
	cw_timeout_end(outer);
	return err;
}

static inline int check_role(const cow_queue *queue, enum cw_role role)
{
	int err = cw_object_check((const struct cw_object *)queue);

	if (cw_unlikely(!err && !queue->role_holds[role]))
		return cw_object_fail(&queue->object, EPERM, "it was not opened as a %s",
				      role == CW_PRODUCING ? "producer" : "consumer");
	return err;
}

int cow_queue_push(cow_queue *queue, cow_buf *buf, uint64_t tag, int timeout_ms)
{
	uint32_t hold;
	int err = cw_handle_check(buf, queue, "push");

	if (err || (err = check_role(queue, CW_PRODUCING)))
		return err;
	hold = cw_region_of(buf) == queue->object.region ? cw_movable_hold(buf) : 0;
	if (hold && try_side(queue, CW_PRODUCING) && append(queue, buf, cw_forget, hold, tag))
		return 0;
	return push_slowly(queue, buf, hold, tag, timeout_ms);
}

/* With the consumers' lock. The position moves last, so that a failure can put the item back. */
static inline int take_item(const cow_queue *queue, struct cw_side *head, cow_buf **out,
			    uint64_t *tag)
{
	struct cw_region *r = core_of(queue);
	const struct cw_ring_slot *slot = slot_at(queue, head->position);
	uint64_t *owner = &r->holds[slot->hold].owner;
	int err;

	cw_store(owner, cw_self(r));
	CW_POINT("queue.popped");
	err = cw_unpack(queue->object.region, slot->hold, false, out);
	if (cw_unlikely(err)) {
		cw_store(owner, item_at(queue, head->position));
		CW_POINT("queue.restored");
		return err;
	}
	if (tag)
		*tag = slot->tag;
	advance(head);
	return 0;
}

/* Whether cw_unpack() does without blocking fork. Nobody can add a hold to the only one. */
static bool unpacks_quickly(const cow_queue *queue, uint64_t position)
{
	const struct cw_context *context = cw_held(core_of(queue), slot_at(queue, position)->hold);

	return context->kind == CW_BUFFER && cw_acquire(&context->count) == 1;
}

/* Not errnos: unpacking can fail with any of those. */
enum {
	QUEUE_EMPTY = 1,
	NEEDS_FORK_BLOCKED
};

/* With the consumers' lock, which it gives up. */
static inline int try_pop(const cow_queue *queue, bool fork_blocked, cow_buf **out, uint64_t *tag)
{
	struct cw_side *head = side_of(queue, CW_CONSUMING);
	int err = NEEDS_FORK_BLOCKED;

	if (!published(queue, head->position))
		err = QUEUE_EMPTY;
	else if (cw_unlikely(!queued(queue, head->position)))
		err = cw_object_fail(&queue->object, EUCLEAN,
				     "damaged: its first item is not its own");
	else if (cw_likely(fork_blocked || unpacks_quickly(queue, head->position)))
		err = take_item(queue, head, out, tag);
	unlock_side(queue, CW_CONSUMING);
	return err;
}

/* @err is what the first try gave. */
static __attribute__((noinline)) int pop_slowly(cow_queue *queue, int err, int timeout_ms,
						cow_buf **out, uint64_t *tag)
{
	struct cw_timeout outer = cw_timeout_begin(timeout_ms);

	while (err > 0) {
		bool fork_blocked = err == NEEDS_FORK_BLOCKED;

		if (!fork_blocked && !may_pop(queue) &&
		    (err = await(queue, CW_CONSUMING, timeout_ms)))
			break;
		if (fork_blocked)
			cw_fork_block();
		err = lock_side(queue, CW_CONSUMING) ?: try_pop(queue, fork_blocked, out, tag);
		if (fork_blocked)
			cw_fork_unblock();
	}
	cw_timeout_end(outer);
	return err;
}

int cow_queue_pop(cow_queue *queue, int timeout_ms, cow_buf **out, uint64_t *tag)
{
	int err = out ? check_role(queue, CW_CONSUMING) : cw_fail(EINVAL, "pop: nowhere to put it");

	if (err)
		return err;
	err = may_pop(queue) && try_side(queue, CW_CONSUMING) ? try_pop(queue, false, out, tag) :
								QUEUE_EMPTY;
	return err > 0 ? pop_slowly(queue, err, timeout_ms, out, tag) : err;
}

static bool pop_due(cow_watch *watch, enum cw_look look)
{
	cow_queue *queue = watch->handle;

	if (look == CW_LOOK_FOR_DEAD)
		look_for_deaths(queue, CW_CONSUMING);
	return may_pop(queue) ||
	       (cw_queue_deserted(queue) && !cw_acquire(&side_of(queue, CW_PRODUCING)->lock));
}

struct queue_watch {
	cow_watch watch;
	bool had_consumers;
};

static bool push_due(cow_watch *watch, enum cw_look look)
{
	bool *had_consumers = &((struct queue_watch *)watch)->had_consumers;
	cow_queue *queue = watch->handle;

	if (look == CW_LOOK_FOR_DEAD)
		look_for_deaths(queue, CW_PRODUCING);
	if (cw_queue_holders(queue, CW_CONSUMING))
		cw_store(had_consumers, true);
	/* Only arming forgets them: what the relay has sent may have been drained unseen. */
	else if (look == CW_LOOK_ARMING ? cw_swap(had_consumers, false) : cw_load(had_consumers))
		return true;
	return may_push(queue);
}

int cow_queue_watch(cow_queue *queue, unsigned role, cow_watch **out)
{
	enum cw_role side = role == COW_PRODUCER ? CW_PRODUCING : CW_CONSUMING;
	int err = role == COW_PRODUCER || role == COW_CONSUMER ?
			  check_role(queue, side) :
			  cw_fail(EINVAL, "watch a queue: give COW_PRODUCER or COW_CONSUMER");

	return err   ?:
		       cw_object_watch(&queue->object, &cw_ring_of(queue)->wake[side],
				       side == CW_PRODUCING ? push_due : pop_due,
				       sizeof(struct queue_watch), out);
}
