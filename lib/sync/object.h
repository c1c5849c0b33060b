/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What queues, topics and sets of counts share: a named context, and a process's handle on it. */
#ifndef CW_SYNC_OBJECT_H
#define CW_SYNC_OBJECT_H

#include "share/watch.h"
#include "sync/format.h"

/* The first member of a handle. Private to the process. */
struct cw_object {
	cow_region *region;
	uint64_t member; /* the id of the member that has the hold */
	enum cow_name_kind kind;
	uint32_t hold; /* 0 until it is created or opened */
	uint32_t context;
	void *bytes;
	size_t size;
	const char *name; /* "" if it has none */
	/* Hints: spins that came to nothing in a row, and waits to go before the next. */
	uint32_t misses, rest;
};

/* Set the detail to "region, object: cause" and give -@code. */
#define cw_object_fail(object, code, ...) \
	(cw_set_error(__VA_ARGS__), cw_object_blame(object), -(code))

void cw_object_blame(const struct cw_object *object);

static inline bool cw_object_mine(const struct cw_object *object)
{
	return object->member == object->region->core.self.id;
}

static inline int cw_object_check(const struct cw_object *object)
{
	if (cw_unlikely(!object))
		return cw_fail(EINVAL, "no handle was given");
	if (cw_unlikely(!cw_object_mine(object)))
		return cw_object_fail(object, EBADF, "a forked child has to open it itself");
	return 0;
}

/* The next five run with fork blocked. A zeroed handle of @size bytes, or NULL. */
void *cw_object_new(cow_region *region, enum cow_name_kind kind, const char *name, size_t size);
/* Give it @size zeroed bytes, which nobody else can reach yet. */
int cw_object_create(struct cw_object *object, size_t size);
/* Give it a hold of this member's instead, also if this fails. */
int cw_object_take(struct cw_object *object, uint32_t hold);
/* -EEXIST if the name is taken. */
int cw_object_publish(struct cw_object *object);
int cw_object_open(struct cw_object *object);

/*
 * While opening: -EUCLEAN if a lock in the object names a member that cannot have taken it. Unlike
 * a dead one, such a member would be waited for.
 */
int cw_object_check_lock(const struct cw_object *object, const uint64_t *word);

/* Let go of the context, and keep the handle. */
void cw_object_drop(struct cw_object *object);
void cw_object_free(struct cw_object *object);
int cw_object_unlink(cow_region *region, const char *name, enum cow_name_kind kind);

/*
 * Call @read with what a name holds. An inspector cannot hold it, so @read must check all that it
 * reads, and runs again if the name has moved on by the end.
 */
int cw_object_inspect(cow_region *region, const char *name, enum cow_name_kind kind,
		      int (*read)(const struct cw_object *object, void *arg), void *arg);

/* With fork allowed: a watch of @size zeroed bytes, on one event of the object. */
int cw_object_watch(struct cw_object *object, struct cw_event *event,
		    bool (*due)(cow_watch *watch, enum cw_look look), size_t size, cow_watch **out);

/* Spin briefly, unless that has not paid of late. Gives whether @done came true. */
bool cw_object_spin(struct cw_object *object, bool (*done)(const void *arg), const void *arg);

#endif
