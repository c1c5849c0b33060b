/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Creating, opening and closing queues, and keeping track of who has which role. */
#include "sync/queue.h"

static uint32_t slots_for(uint32_t capacity)
{
	uint32_t slots = 1;

	while (slots < capacity)
		slots *= 2;
	return slots;
}

static size_t size_for(uint32_t capacity)
{
	return sizeof(struct cw_ring) + slots_for(capacity) * sizeof(struct cw_slot);
}

static int add_role(cow_queue *queue, enum cw_role role)
{
	struct cw_region *r = &queue->object.region->core;
	uint32_t hold;
	int err = cw_allocate(r, &(struct cw_request){ 0, CW_QUEUE }, &hold);

	if (err)
		return err;
	err = cw_enter(r, 0, 1, CW_WITHIN_BUDGET);
	if (!err) {
		cw_ring_of(queue)->roles[role] = r->holds[hold].context;
		cw_hold_adopt(r, queue->object.context, r->holds[hold].context);
		cw_unlock(r);
	}
	cw_drop(r, hold);
	return err;
}

/* Not yet published. */
static int create(cow_queue *queue, uint32_t capacity)
{
	int err = cw_object_create(&queue->object, size_for(capacity));

	if (!err)
		cw_ring_of(queue)->capacity = capacity;
	for (int role = 0; role < CW_ROLES && !err; role++)
		err = add_role(queue, role);
	return err;
}

/* While observing. */
static bool is_role(const struct cw_object *object, uint32_t context)
{
	const struct cw_region *r = &object->region->core;
	uint32_t child = r->contexts[object->context].children;

	for (int role = 0; role < CW_ROLES && child && child < cw_table_top(r, CW_HOLDS); role++) {
		if (r->holds[child].context == context)
			return context < cw_table_top(r, CW_CONTEXTS);
		child = r->holds[child].link;
	}
	return false;
}

/* A pop can overtake the push that is still advancing its position. Each order bounds one way. */
static bool positions_agree(const struct cw_ring *ring, uint32_t capacity)
{
	uint64_t passed = cw_acquire(&ring->sides[CW_PRODUCING].passed);
	uint64_t head = cw_acquire(&ring->sides[CW_CONSUMING].position);
	uint64_t tail = cw_acquire(&ring->sides[CW_PRODUCING].position);

	return tail < INT64_MAX && passed <= head && head <= tail + 1 &&
	       tail <= cw_acquire(&ring->sides[CW_CONSUMING].position) + capacity;
}

/* While observing: fill in the handle's copies. */
static int check_ring(cow_queue *queue)
{
	const struct cw_object *object = &queue->object;
	const struct cw_ring *ring = object->bytes;

	queue->capacity = object->size >= sizeof(*ring) ? ring->capacity : 0;
	if (!queue->capacity || queue->capacity > COW_QUEUE_MAX ||
	    size_for(queue->capacity) != object->size)
		return cw_object_fail(object, EUCLEAN, "damaged: its capacity and size disagree");
	queue->mask = slots_for(queue->capacity) - 1;
	for (int role = 0; role < CW_ROLES; role++) {
		queue->roles[role] = ring->roles[role];
		if (!is_role(object, queue->roles[role]) || ring->roles[0] == ring->roles[1])
			return cw_object_fail(object, EUCLEAN,
					      "damaged: its roles are not its own");
	}
	if (!positions_agree(ring, queue->capacity))
		return cw_object_fail(object, EUCLEAN, "damaged: its positions are impossible");
	return 0;
}

/*
 * A producer is numbered before it has its hold, and finished after it has dropped it. So those
 * that are neither finished nor holding have died, wherever that happened.
 */
static int take_roles(cow_queue *queue, unsigned roles)
{
	struct cw_region *r = &queue->object.region->core;
	struct cw_ring *ring = cw_ring_of(queue);
	int err = cw_enter(r, 0, CW_ROLES, CW_PAST_BUDGET);

	if (err)
		return err;
	err = check_ring(queue);
	if (!err && roles & COW_PRODUCER) {
		cw_store(&ring->opened, ring->opened + 1);
		CW_POINT("queue.opened");
		queue->role_holds[CW_PRODUCING] =
			cw_hold_add(r, queue->roles[CW_PRODUCING], cw_self(r));
		cw_store(&ring->witness, r->seat.id);
		CW_POINT("queue.witnessed");
	}
	if (!err && roles & COW_CONSUMER)
		queue->role_holds[CW_CONSUMING] =
			cw_hold_add(r, queue->roles[CW_CONSUMING], cw_self(r));
	cw_unlock(r);
	return err;
}

static void drop_roles(cow_queue *queue)
{
	struct cw_region *r = &queue->object.region->core;
	struct cw_ring *ring = cw_ring_of(queue);

	cw_lock(r);
	if (queue->role_holds[CW_CONSUMING])
		cw_hold_drop(r, queue->role_holds[CW_CONSUMING]);
	if (queue->role_holds[CW_PRODUCING]) {
		if (ring->witness == r->seat.id)
			cw_store(&ring->witness, 0);
		cw_hold_drop(r, queue->role_holds[CW_PRODUCING]);
		cw_store(&ring->finished, ring->finished + 1);
		CW_POINT("queue.finished");
	}
	cw_unlock(r);
	if (queue->role_holds[CW_PRODUCING])
		cw_event_signal(&ring->wake[CW_CONSUMING]);
	queue->role_holds[CW_PRODUCING] = queue->role_holds[CW_CONSUMING] = 0;
}

/* A ring that is too small for its locks is left to check_ring(). */
static int check_locks(const cow_queue *queue)
{
	int err = 0;

	for (int role = 0; role < CW_ROLES && !err; role++)
		if (queue->object.size >= sizeof(struct cw_ring))
			err = cw_object_check_lock(&queue->object,
						   &cw_ring_of(queue)->sides[role].lock);
	return err;
}

/* A new queue gets its roles before its name, so that a failure leaves nothing behind. */
static int open_or_create(cow_queue *queue, uint32_t capacity, unsigned roles)
{
	for (;;) {
		int err = cw_object_open(&queue->object);

		if (!err && !(err = check_locks(queue)))
			return take_roles(queue, roles);
		if (err != -ENOENT || !capacity || (err = create(queue, capacity)) ||
		    (err = take_roles(queue, roles)))
			return err;
		err = cw_object_publish(&queue->object);
		if (err != -EEXIST)
			return err;
		drop_roles(queue);
		cw_object_drop(&queue->object);
	}
}

int cow_queue_open(cow_region *region, const char *name, size_t capacity, unsigned roles,
		   cow_queue **out)
{
	cow_queue *queue;
	int err;

	if (!out || roles & ~(COW_PRODUCER | COW_CONSUMER))
		return cw_fail(EINVAL, "open a queue: %s",
			       out ? "unknown roles" : "nowhere to put it");
	if (capacity > COW_QUEUE_MAX)
		return cw_fail(ERANGE, "open a queue: a capacity of %zu is past the limit, %d",
			       capacity, COW_QUEUE_MAX);
	err = cw_begin(region);
	if (err)
		return err;
	queue = cw_object_new(region, COW_NAME_QUEUE, name, sizeof(*queue));
	err = queue ? open_or_create(queue, capacity, roles) : -ENOMEM;
	if (err)
		cow_queue_close(queue);
	else
		*out = queue;
	return cw_end(err);
}

void cow_queue_close(cow_queue *queue)
{
	if (!queue)
		return;
	if (cw_object_mine(&queue->object))
		drop_roles(queue);
	cw_object_free(&queue->object);
}

int cow_queue_unlink(cow_region *region, const char *name)
{
	return cw_object_unlink(region, name, COW_NAME_QUEUE);
}

/* The queue's own hold does not count. */
static uint32_t holders(const cow_queue *queue, enum cw_role role)
{
	return MAX(cw_acquire(&queue->object.region->core.contexts[queue->roles[role]].count), 1) -
	       1;
}

/* Asking after one member is cheap, and reaping asks after all. */
void cw_queue_notice_producers(cow_queue *queue)
{
	struct cw_region *r = &queue->object.region->core;
	struct cw_ring *ring = cw_ring_of(queue);
	uint64_t witness = cw_load(&ring->witness);

	if (!holders(queue, CW_PRODUCING) || witness == r->seat.id ||
	    (witness && cw_member_alive(r, witness)))
		return;
	cw_reap(r);
	cw_lock(r);
	witness = 0;
	for (uint32_t hold = cw_table_top(r, CW_HOLDS); !witness && --hold;) {
		uint64_t owner = cw_load(&r->holds[hold].owner);

		if (cw_owner_tag(owner) == CW_OWNER_MEMBER &&
		    r->holds[hold].context == queue->roles[CW_PRODUCING])
			witness = cw_owner_value(owner);
	}
	cw_store(&ring->witness, witness);
	CW_POINT("queue.witnessed");
	cw_unlock(r);
}

uint64_t cw_queue_deserted(cow_queue *queue)
{
	struct cw_region *r = &queue->object.region->core;
	uint64_t opened;

	if (!cw_load(&cw_ring_of(queue)->opened) || holders(queue, CW_PRODUCING))
		return 0;
	/* Without the lock, a producer that is just opening looks like one that has gone. */
	cw_lock(r);
	opened = holders(queue, CW_PRODUCING) ? 0 : cw_ring_of(queue)->opened;
	cw_unlock(r);
	return opened;
}

/* While observing. */
static void read_info(const cow_queue *queue, struct cow_queue_info *info)
{
	const struct cw_ring *ring = cw_ring_of(queue);
	uint64_t tail = cw_acquire(&ring->sides[CW_PRODUCING].position);
	uint64_t head = cw_acquire(&ring->sides[CW_CONSUMING].position);

	*info = (struct cow_queue_info){
		.capacity = queue->capacity,
		.depth = tail - MIN(head, tail),
		.pushed = tail,
		.producers = holders(queue, CW_PRODUCING),
		.consumers = holders(queue, CW_CONSUMING),
		.finished = ring->finished,
	};
	info->died = ring->opened - MIN(info->finished + info->producers, ring->opened);
}

static int report(const struct cw_object *object, void *info)
{
	struct cw_region *r = &object->region->core;
	/* Not all of it: other threads may be changing the hints. */
	cow_queue queue = { .object = { .region = object->region,
					.kind = object->kind,
					.context = object->context,
					.bytes = object->bytes,
					.size = object->size,
					.name = object->name } };
	uint64_t token = cw_observe(r);
	int err = check_ring(&queue);

	cw_observed(r, token);
	if (err)
		return err;
	if (!r->inspecting) {
		cw_reap(r);
		cw_ring_mend(&queue);
	}
	token = cw_observe(r);
	read_info(&queue, info);
	cw_observed(r, token);
	return 0;
}

static int nowhere(void)
{
	return cw_fail(EINVAL, "report on a queue: nowhere to put it");
}

int cow_queue_stat(cow_queue *queue, struct cow_queue_info *out)
{
	int err = out ? cw_object_check((struct cw_object *)queue) : nowhere();

	if (err)
		return err;
	cw_gate_enter();
	return cw_end(report(&queue->object, out));
}

int cow_queue_inspect(cow_region *region, const char *name, struct cow_queue_info *out)
{
	return out ? cw_object_inspect(region, name, COW_NAME_QUEUE, report, out) : nowhere();
}
