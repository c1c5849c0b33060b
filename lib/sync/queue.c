/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Creating, opening and closing queues, and keeping track of who has which role.
 *
 * A consumer must learn that the producers have gone even if they were killed. So a role is a hold,
 * on one of two empty contexts that the queue holds: the context's count says how many handles have
 * the role, and falls when a dead member is reaped, as every count does. Producers are also
 * numbered as they come, and as they finish. With no producer left, the difference is how many
 * died.
 *
 * None of this takes the region's lock. tests/model/ends.pml is a model of it.
 */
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
	return sizeof(struct cw_ring) + slots_for(capacity) * sizeof(struct cw_ring_slot);
}

static int add_role(cow_queue *queue, enum cw_role role)
{
	struct cw_region *r = &queue->object.region->core;
	uint32_t hold;
	int err = cw_allocate(r, &(struct cw_request){ 0, CW_QUEUE }, &hold);

	if (err)
		return err;
	cw_ring_of(queue)->roles[role] = r->holds[hold].context;
	err = cw_context_adopt(r, queue->object.context, r->holds[hold].context);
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

/* Fill in the handle's copies. A member does it in a section, which keeps a repair away. */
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

static int examine(cow_queue *queue)
{
	struct cw_region *r = &queue->object.region->core;
	int err = r->inspecting ? 0 : cw_section_begin(r);

	if (err)
		return cw_object_fail(&queue->object, -err, "%s", cow_last_error());
	err = check_ring(queue);
	if (!r->inspecting)
		cw_section_end(r);
	return err;
}

static int take_role(cow_queue *queue, enum cw_role role)
{
	struct cw_region *r = &queue->object.region->core;
	uint32_t hold;
	int err = cw_hold_share(r, queue->roles[role], r->self.id, CW_PAST_BUDGET, &hold);

	if (!err)
		queue->role_holds[role] = hold;
	return err;
}

/*
 * A producer has its hold from before it is numbered until after it is finished. So once no hold is
 * left, those that are numbered and not finished have died, wherever that happened.
 */
static int take_roles(cow_queue *queue, unsigned roles)
{
	struct cw_ring *ring = cw_ring_of(queue);
	int err = examine(queue);

	if (!err && roles & COW_CONSUMER)
		err = take_role(queue, CW_CONSUMING);
	if (!err && roles & COW_PRODUCER && !(err = take_role(queue, CW_PRODUCING))) {
		cw_store(&ring->excused, cw_load(&ring->reported));
		cw_add(&ring->opened, 1);
		CW_POINT("queue.opened");
		cw_store(&ring->witness, queue->object.member);
		CW_POINT("queue.witnessed");
	}
	if (!err)
		queue->end_died = queue->end_excused = cw_load(&ring->excused);
	return err;
}

static void drop_roles(cow_queue *queue, bool finished)
{
	struct cw_ring *ring = cw_ring_of(queue);
	bool producer = queue->role_holds[CW_PRODUCING];

	if (producer) {
		cw_add(&ring->finished, finished);
		CW_POINT("queue.finished");
	}
	for (int role = 0; role < CW_ROLES; role++) {
		cw_drop(&queue->object.region->core, queue->role_holds[role]);
		queue->role_holds[role] = 0;
	}
	if (producer) {
		cw_cas(&ring->witness, &(uint64_t){ queue->object.member }, 0);
		cw_event_signal(&queue->object.region->core, &ring->wake[CW_CONSUMING]);
	}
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
		drop_roles(queue, true);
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

static void close_handle(cow_queue *queue, bool finished)
{
	if (!queue)
		return;
	cw_fork_block();
	if (cw_object_mine(&queue->object))
		drop_roles(queue, finished);
	cw_object_free(&queue->object);
	cw_fork_unblock();
}

void cow_queue_close(cow_queue *queue)
{
	close_handle(queue, true);
}

void cow_queue_abort(cow_queue *queue)
{
	close_handle(queue, false);
}

int cow_queue_unlink(cow_region *region, const char *name)
{
	return cw_object_unlink(region, name, COW_NAME_QUEUE);
}

/* The queue's own hold does not count. */
uint32_t cw_queue_holders(const cow_queue *queue, enum cw_role role)
{
	return MAX(cw_count(&queue->object.region->core.contexts[queue->roles[role]]), 1) - 1;
}

static uint64_t producer_at(const cow_queue *queue, uint32_t index)
{
	const struct cw_hold *hold = &queue->object.region->core.holds[index];
	uint64_t owner = cw_acquire(&hold->owner);

	if (cw_owner_tag(owner) != CW_OWNER_MEMBER ||
	    cw_load(&hold->context) != queue->roles[CW_PRODUCING])
		return 0;
	return cw_owner_value(owner);
}

/* Asking after one member is cheap, and reaping asks after all. */
void cw_queue_notice_producers(cow_queue *queue)
{
	struct cw_region *r = &queue->object.region->core;
	struct cw_ring *ring = cw_ring_of(queue);
	uint64_t witness = cw_load(&ring->witness), found = 0;
	uint32_t hold = cw_table_top(r, CW_HOLDS);

	if (!cw_queue_holders(queue, CW_PRODUCING) || witness == r->self.id ||
	    (witness && cw_member_alive(r, witness)))
		return;
	cw_reap(r, CW_BRIEFLY);
	while (!found && --hold)
		found = producer_at(queue, hold);
	/* It may have closed meanwhile, and found no witness to clear. */
	if (cw_cas(&ring->witness, &witness, found) && found && producer_at(queue, hold) != found)
		cw_cas(&ring->witness, &found, 0);
	CW_POINT("queue.witnessed");
}

uint64_t cw_queue_deserted(cow_queue *queue)
{
	uint64_t opened = cw_acquire(&cw_ring_of(queue)->opened);

	return opened && !cw_queue_holders(queue, CW_PRODUCING) ? opened : 0;
}

/*
 * A death belongs to the stream that it cut short. Each handle learns of it at the next end that it
 * sees, and for as long as that end lasts, but not at a later one.
 */
int cw_queue_end(cow_queue *queue, uint64_t opened, uint64_t finished)
{
	uint32_t died = opened - MIN(finished, opened), lost;

	cw_spin_lock(&queue->end_lock);
	if (opened > queue->end_opened) {
		queue->end_opened = opened;
		queue->end_excused = MIN(queue->end_died, died);
		queue->end_died = died;
		cw_store(&cw_ring_of(queue)->reported, died);
		CW_POINT("queue.reported");
	}
	lost = queue->end_died - queue->end_excused;
	cw_spin_unlock(&queue->end_lock);
	if (lost)
		return cw_object_fail(
			&queue->object, EPIPE,
			"it is empty, and its producers have gone, %u without finishing", lost);
	return cw_object_fail(&queue->object, EPIPE, "it is empty, and its producers have gone");
}

/* In this order, a producer that comes or goes meanwhile is never taken for dead. */
static void read_info(const cow_queue *queue, struct cow_queue_info *info)
{
	const struct cw_ring *ring = cw_ring_of(queue);
	uint64_t tail = cw_acquire(&ring->sides[CW_PRODUCING].position);
	uint64_t head = cw_acquire(&ring->sides[CW_CONSUMING].position);
	uint64_t opened = cw_acquire(&ring->opened);

	*info = (struct cow_queue_info){
		.capacity = queue->capacity,
		.depth = tail - MIN(head, tail),
		.pushed = tail,
		.producers = cw_queue_holders(queue, CW_PRODUCING),
		.consumers = cw_queue_holders(queue, CW_CONSUMING),
	};
	info->finished = cw_acquire(&ring->finished);
	info->died = opened - MIN(info->finished + info->producers, opened);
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
	int err = examine(&queue);

	if (err)
		return err;
	if (!r->inspecting) {
		cw_reap(r, CW_BRIEFLY);
		cw_ring_mend(&queue);
	}
	read_info(&queue, info);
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
	cw_fork_block();
	err = report(&queue->object, out);
	cw_spin_lock(&queue->end_lock);
	if (!err)
		out->lost = queue->end_died - queue->end_excused;
	cw_spin_unlock(&queue->end_lock);
	return cw_end(err);
}

int cow_queue_inspect(cow_region *region, const char *name, struct cow_queue_info *out)
{
	return out ? cw_object_inspect(region, name, COW_NAME_QUEUE, report, out) : nowhere();
}
