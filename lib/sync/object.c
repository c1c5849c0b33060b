/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "sync/object.h"

#include <stdlib.h>
#include <string.h>

#include "os/memory.h"

/* Longer than waking a peer takes, or two that answer each other would never stop sleeping. */
#define SPIN_NS 50000
/* Then one wait in 64 spins, which costs the others under 1 us each. */
#define MISSES_MAX 6
#define LOOKS_PER_CLOCK 32
/* A name that never holds still gets an answer that may be of its previous object. */
#define INSPECT_TRIES 100

static const struct {
	const char *what;
	enum cw_kind context;
} kinds[] = {
	[COW_NAME_QUEUE] = { "queue", CW_QUEUE },
	[COW_NAME_COUNTS] = { "set of pending counts", CW_COUNTS },
	[COW_NAME_TOPIC] = { "topic", CW_TOPIC },
};

void cw_object_blame(const struct cw_object *object)
{
	cw_set_error("region '%s': %s '%s': %s", object->region->core.name,
		     kinds[object->kind].what, object->name, cow_last_error());
}

void *cw_object_new(cow_region *region, enum cow_name_kind kind, const char *name, size_t size)
{
	/* One byte too many is enough to be refused as too long. */
	size_t length = name ? strnlen(name, COW_NAME_MAX + 1) : 0;
	struct cw_object *object = cw_os_calloc(1, size + length + 1);

	if (!object)
		return NULL;
	object->region = region;
	object->member = region->core.self.id;
	object->kind = kind;
	object->name = memcpy((char *)object + size, name ? name : "", length);
	cw_region_retain(region);
	return object;
}

static bool locate(struct cw_object *object, uint32_t index)
{
	const struct cw_region *r = &object->region->core;
	const struct cw_context *context = &r->contexts[index];

	if (context->kind != kinds[object->kind].context || !cw_context_in_bounds(r, context))
		return false;
	object->context = index;
	object->bytes = cw_bytes(r, context);
	object->size = context->size;
	return true;
}

int cw_object_take(struct cw_object *object, uint32_t hold)
{
	object->hold = hold;
	if (!locate(object, object->region->core.holds[hold].context))
		return cw_object_fail(object, EUCLEAN, "damaged: its name holds something else");
	return 0;
}

int cw_object_create(struct cw_object *object, size_t size)
{
	struct cw_request request = { size, kinds[object->kind].context, COW_ZERO };
	uint32_t hold;
	int err = cw_allocate(&object->region->core, &request, &hold);

	return err ? err : cw_object_take(object, hold);
}

int cw_object_publish(struct cw_object *object)
{
	struct cw_binding binding = { object->kind, object->context, object->size, true };

	return cw_name_bind(&object->region->core, object->name, &binding);
}

static int hold_name(struct cw_region *r, const char *name, enum cow_name_kind kind, uint32_t *hold)
{
	int err = cw_name_get(r, name, kind, &(uint64_t){ 0 }, hold);

	return err == -ENOENT ? cw_name_missing(r, name) : err;
}

int cw_object_open(struct cw_object *object)
{
	uint32_t hold;
	int err = hold_name(&object->region->core, object->name, object->kind, &hold);

	return err ? err : cw_object_take(object, hold);
}

/* Whoever takes a lock in the object holds the object. */
static bool may_have_locked(const struct cw_object *object, uint64_t id)
{
	struct cw_region *r = &object->region->core;

	for (uint32_t hold = cw_table_top(r, CW_HOLDS); --hold;)
		if (cw_load(&r->holds[hold].owner) == cw_owner(CW_OWNER_MEMBER, id) &&
		    cw_load(&r->holds[hold].context) == object->context && hold != object->hold)
			return true;
	return id <= cw_last_member(r) && !cw_member_alive(r, id);
}

int cw_object_check_lock(const struct cw_object *object, const uint64_t *word)
{
	uint64_t id = cw_load(word) >> 1;

	/* One that has let go of the object meanwhile has let go of the lock before. */
	if (!id || may_have_locked(object, id) || cw_load(word) >> 1 != id ||
	    may_have_locked(object, id))
		return 0;
	return cw_object_fail(object, EUCLEAN, "damaged: a stranger has its lock");
}

void cw_object_drop(struct cw_object *object)
{
	if (object->hold && cw_object_mine(object))
		cw_drop(&object->region->core, object->hold);
	object->hold = 0;
}

void cw_object_free(struct cw_object *object)
{
	cw_fork_block();
	cw_watches_end(object->region, object);
	cw_object_drop(object);
	cow_region_close(object->region);
	free(object);
	cw_fork_unblock();
}

int cw_object_unlink(cow_region *region, const char *name, enum cow_name_kind kind)
{
	uint32_t hold;
	int err = cw_begin(region);

	if (err)
		return err;
	err = hold_name(&region->core, name, kind, &hold);
	if (err)
		return cw_end(err);
	err = cw_name_remove(&region->core, name);
	cw_drop(&region->core, hold);
	return cw_end(err);
}

static int peek(struct cw_object *object)
{
	struct cw_region *r = &object->region->core;
	uint64_t token = cw_observe(r);
	uint32_t index = cw_name_value(r, object->name);
	bool found = index && locate(object, index);

	cw_observed(r, token);
	if (!index)
		return cw_name_missing(r, object->name);
	if (!found)
		return cw_fail(EPROTOTYPE, "region '%s': '%s' is not a %s", r->name, object->name,
			       kinds[object->kind].what);
	return 0;
}

int cw_object_inspect(cow_region *region, const char *name, enum cow_name_kind kind,
		      int (*read)(const struct cw_object *object, void *arg), void *arg)
{
	struct cw_object object = { .region = region, .kind = kind, .name = name }, after = object;
	int err;

	if (!region || !name)
		return cw_fail(EINVAL, "inspect a %s: an argument is NULL", kinds[kind].what);
	if (!region->core.inspecting) {
		err = cw_begin(region);
		if (err)
			return err;
		object.member = region->core.self.id;
		err = cw_object_open(&object);
		if (!err)
			err = read(&object, arg);
		cw_object_drop(&object);
		return cw_end(err);
	}
	for (int tries = 1; !(err = peek(&object)); tries++) {
		err = read(&object, arg);
		if (tries == INSPECT_TRIES ||
		    (!peek(&after) && after.bytes == object.bytes && after.size == object.size))
			break;
	}
	return err;
}

int cw_object_watch(struct cw_object *object, struct cw_event *event,
		    bool (*due)(cow_watch *watch, enum cw_look look), size_t size, cow_watch **out)
{
	cow_watch *watch = cw_os_calloc(1, size);

	if (!watch)
		return -ENOMEM;
	*watch = (cow_watch){ .events = event, .event_count = 1, .due = due, .handle = object };
	return cw_watch_start(object->region, watch, out);
}

static bool spin(bool (*done)(const void *arg), const void *arg)
{
	for (uint64_t end = 0;;) {
		for (int look = 0; look < LOOKS_PER_CLOCK; look++) {
			cw_relax();
			if (done(arg))
				return true;
		}
		if (!end)
			end = cw_os_now_ns() + SPIN_NS;
		else if (cw_os_now_ns() >= end)
			return false;
	}
}

/* A spin is wasted if the peer is slow, and is in its way if the two share a core. */
bool cw_object_spin(struct cw_object *object, bool (*done)(const void *arg), const void *arg)
{
	uint32_t misses = cw_load(&object->misses), rest = cw_load(&object->rest);

	if (rest) {
		cw_store(&object->rest, rest - 1);
		return false;
	}
	if (spin(done, arg)) {
		if (misses)
			cw_store(&object->misses, 0);
		return true;
	}
	cw_store(&object->rest, (1U << misses) - 1);
	cw_store(&object->misses, MIN(misses + 1, MISSES_MAX));
	return false;
}
