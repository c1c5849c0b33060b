/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each system call and allocation of an operation fails in turn. A failed call changes nothing. */
#include <criterion/criterion.h>
#include <string.h>

#include "os/testing.h"
#include "support/support.h"

#define SIZE (256 * KIB)

struct world {
	cow_region *region;
	cow_buf *shared, *twin, *fresh, *dirty, *tensor, *out;
	cow_queue *queue;
	cow_ticket ticket;
	char *data; /* of the dirty one */
};

static void build(struct world *w)
{
	cow_buf *layered, *parts[2];

	*w = (struct world){ .region = t_region(64 * MIB) };
	w->shared = t_buffer(w->region, 3 * MIB, 0, 1);
	w->twin = t_clone(w->shared);
	w->fresh = t_buffer(w->region, SIZE, 0, 1);
	t_map(w->fresh);
	w->dirty = t_buffer(w->region, SIZE, 0, 1);
	w->data = t_map(w->dirty);
	w->data[0]++;
	cow_release(t_clone(w->dirty));
	w->data[0]--;
	w->data[SIZE - 1]++;
	parts[0] = layered = t_clone(w->dirty);
	parts[1] = w->shared;
	w->data[SIZE - 1]--;
	OK(cow_bundle_create(w->region, "note", 4, parts, 2, &w->tensor));
	cow_release(layered);
	OK(cow_publish(w->tensor, "name"));
	OK(cow_export(w->tensor, 0, &w->ticket));
	OK(cow_queue_open(w->region, "queue", 4, COW_PRODUCER | COW_CONSUMER, &w->queue));
	OK(cow_queue_push(w->queue, t_clone(w->tensor), 1, 0));
}

static void tear_down(struct world *w)
{
	CHECK(t_holds(w->shared, 1) && t_holds(w->twin, 1) && t_holds(w->fresh, 1));
	CHECK(t_holds(w->dirty, 1) && cow_data(w->dirty) == w->data);
	cow_release(w->out);
	CHECK(t_holds(w->out = t_clone(w->dirty), 1));
	cow_release(w->out);
	cow_release(w->shared);
	cow_release(w->twin);
	cow_release(w->fresh);
	cow_release(w->dirty);
	cow_release(w->tensor);
	cow_queue_close(w->queue);
	cow_cancel(w->region, &w->ticket);
	cow_unpublish(w->region, "new");
	OK(cow_unpublish(w->region, "name"));
	OK(cow_unpublish(w->region, "queue"));
	t_region_done(w->region);
}

static int open_and_close(struct world *w, const char *name)
{
	cow_region *region;
	int err = cow_region_open(name, 0, 0, &region);

	(void)w;
	if (!err) {
		cw_testing_fail(0);
		cow_region_close(region);
	}
	return err;
}

enum operation {
	CREATE,
	ATTACH,
	ALLOCATE,
	MATERIALIZE,
	MAP,
	FIRST_SNAPSHOT,
	LATER_SNAPSHOT,
	COPY,
	PUBLISH,
	LOOK_UP,
	EXPORT,
	IMPORT,
	PUSH,
	POP,
	COMPACT,
	WATCH,
	WRAP,
	OPERATIONS
};

static bool on_dirty(enum operation operation)
{
	return operation == LATER_SNAPSHOT || operation == PUBLISH || operation == EXPORT;
}

static int operate(struct world *w, enum operation operation)
{
	cow_ticket ticket;
	cow_watch *watch = NULL;
	uint64_t tag;
	void *data;
	int err;

	switch (operation) {
	case CREATE:
		return open_and_close(w, NULL);
	case ATTACH:
		return open_and_close(w, cow_region_name(w->region));
	case ALLOCATE:
		return cow_alloc(w->region, 5 * MIB, COW_ZERO, &w->out);
	case MATERIALIZE:
		return cow_mutable_data(w->shared, &data);
	case MAP:
		return cow_map(w->shared, &data);
	case FIRST_SNAPSHOT:
		return cow_clone(w->fresh, &w->out);
	case LATER_SNAPSHOT:
		return cow_clone(w->dirty, &w->out);
	case COPY:
		return cow_copy(w->shared, &w->out);
	case PUBLISH:
		return cow_publish(w->dirty, "new");
	case LOOK_UP:
		return cow_lookup(w->region, "name", &w->out);
	case EXPORT:
		err = cow_export(w->dirty, 0, &ticket);
		return err ? err : cow_cancel(w->region, &ticket);
	case IMPORT:
		return cow_import(w->region, &w->ticket, &w->out);
	case PUSH:
		err = cow_queue_push(w->queue, w->tensor, 2, 0);
		w->tensor = err ? w->tensor : NULL;
		return err;
	case POP:
		return cow_queue_pop(w->queue, 0, &w->out, &tag);
	case COMPACT:
		return cow_compact(w->dirty);
	case WATCH:
		err = cow_queue_watch(w->queue, COW_CONSUMER, &watch);
		cow_watch_close(watch);
		return err;
	default:
		return cow_wrap(w->region, w, 1, NULL, NULL, &w->out);
	}
}

Test(faults, a_call_that_fails_changes_nothing_and_works_when_tried_again, .timeout = 200)
{
	unsigned failures = 0;

	for (int operation = 0; operation < OPERATIONS; operation++) {
		for (unsigned nth = 1, left = 0; !left && nth < 40; nth++) {
			unsigned descriptors;
			struct world w;
			uint64_t used;
			int err;

			build(&w);
			descriptors = t_descriptors();
			used = t_stat(w.region, COW_STAT_USED);
			cw_testing_fail(nth);
			err = operate(&w, operation);
			left = cw_testing_fail(0);
			OK(cow_region_check(w.region));
			EQUAL(t_descriptors(), descriptors);
			if (err) {
				failures++;
				CHECK(!left && !w.out);
				/*
				 * The dirty mapping may keep its two changed pages, for next time.
				 */
				CHECK(t_stat(w.region, COW_STAT_USED) <=
				      used + (on_dirty(operation) ? 2 * PAGE + 2 * KIB : 0));
				CHECK(err == -ENOMEM || err == -ENOSPC || err == -EMFILE);
				EQUAL(t_stat(w.region, COW_STAT_NAMES), 2);
				EQUAL(t_stat(w.region, COW_STAT_TICKETS), 1);
				OK(operate(&w, operation));
			}
			tear_down(&w);
		}
	}
	cr_assert_gt(failures, 30);
}
