/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Creating, opening, cloning and inspecting sets of pending counts. */
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "sync/counts.h"

/* With fork blocked, and exit it. Publishes a new set if it has a @name. */
static int finish(cow_pending *set, int err, const char *name, cow_pending **out)
{
	if (!err && name)
		err = cw_object_publish(&set->object);
	if (err)
		cow_pending_close(set);
	else
		*out = set;
	return cw_end(err);
}

/* Block fork with a fresh handle. Outside it on failure. */
static int begin(cow_region *region, const char *name, cow_pending **out, cow_pending **set)
{
	int err = out ? cw_begin(region) : cw_fail(EINVAL, "pending counts: nowhere to put them");

	if (err)
		return err;
	*set = cw_object_new(region, COW_NAME_COUNTS, name, sizeof(**set));
	return *set ? 0 : cw_end(-ENOMEM);
}

static int create(cow_pending *set, const cow_pending_layout *layout)
{
	size_t table = layout->stretch_count * sizeof(struct cw_stretch);
	struct cw_set *shared;
	int err = cw_object_create(&set->object, sizeof(*shared) + table + layout->counter_bytes);

	if (err)
		return err;
	shared = set->object.bytes;
	shared->nodes = layout->nodes;
	shared->stretch_count = layout->stretch_count;
	if (table)
		memcpy(shared->stretches, layout->stretches, table);
	err = cw_nodes_find(set);
	for (cow_node node = 0; !err && node < set->nodes; node++) {
		const struct cw_place *place = cw_place_of(set, node);

		if (place->stretch.kind == CW_NODE_PACKED)
			*(uint8_t *)cw_counter_at(place, node) = place->stretch.max_pending;
		else
			*(uint64_t *)cw_counter_at(place, node) = place->stretch.max_pending;
	}
	return err;
}

int cow_pending_create(cow_region *region, const char *name, const cow_pending_layout *layout,
		       cow_pending **out)
{
	cow_pending *set;
	int err = layout ? begin(region, name, out, &set) :
			   cw_fail(EINVAL, "create pending counts: no layout was given");

	return err ? err : finish(set, create(set, layout), name, out);
}

static int check_locks(const cow_pending *set)
{
	int err = 0;

	for (uint32_t index = 0; index < set->place_count; index++) {
		const struct cw_place *place = &set->places[index];

		if (place->stretch.kind != CW_NODE_CLAIMABLE)
			continue;
		for (uint32_t node = 0; node < place->stretch.nodes && !err; node++) {
			const struct cw_claims *claims = cw_counter_at(place, place->first + node);

			err = cw_object_check_lock(&set->object, &claims->lock);
		}
	}
	return err;
}

int cow_pending_open(cow_region *region, const char *name, cow_pending **out)
{
	cow_pending *set;
	int err = begin(region, name, out, &set);

	if (err)
		return err;
	err = cw_object_open(&set->object);
	if (!err)
		err = cw_nodes_find(set);
	return finish(set, err ? err : check_locks(set), NULL, out);
}

/* No counter's word is torn. A context's bytes end on no finer border than this. */
static void copy_words(uint64_t *to, const struct cw_object *from)
{
	for (size_t i = 0; i < cw_div_up(from->size, sizeof(*to)); i++)
		to[i] = cw_acquire((const uint64_t *)from->bytes + i);
}

static int copy(cow_pending *clone, cow_pending *set)
{
	int err = cw_object_create(&clone->object, set->object.size);

	if (err)
		return err;
	copy_words(clone->object.bytes, &set->object);
	for (cow_node node = 0; node < set->nodes && !err; node++) {
		const struct cw_place *place = cw_place_of(set, node);
		size_t offset = (char *)cw_counter_at(place, node) - (char *)set->object.bytes;

		if (place->stretch.kind == CW_NODE_CLAIMABLE)
			err = cw_claims_copy(set, node,
					     (void *)((char *)clone->object.bytes + offset));
	}
	return err ? err : cw_nodes_find(clone);
}

int cow_pending_clone(cow_pending *set, const char *name, cow_pending **out)
{
	cow_pending *clone;
	int err = cw_object_check((struct cw_object *)set);

	if (err || (err = begin(set->object.region, name, out, &clone)))
		return err;
	return finish(clone, copy(clone, set), name, out);
}

void cow_pending_close(cow_pending *set)
{
	if (!set)
		return;
	cw_nodes_forget(set);
	cw_object_free(&set->object);
}

int cow_pending_unlink(cow_region *region, const char *name)
{
	return cw_object_unlink(region, name, COW_NAME_COUNTS);
}

uint32_t cow_pending_nodes(const cow_pending *set)
{
	return set ? set->nodes : 0;
}

/* Make the object at @arg a private copy. */
static int take_copy(const struct cw_object *object, void *arg)
{
	struct cw_object *private = arg;

	free(private->bytes);
	*private = *object;
	private->bytes = cw_os_calloc(object->size / sizeof(uint64_t) + 1, sizeof(uint64_t));
	if (!private->bytes)
		return -ENOMEM;
	copy_words(private->bytes, object);
	return 0;
}

int cow_pending_inspect(cow_region *region, const char *name,
			int (*each)(cow_node node, const struct cow_counts *counts, void *arg),
			void *arg)
{
	cow_pending set = { 0 };
	int err;

	if (!each)
		return cw_fail(EINVAL, "inspect pending counts: no callback was given");
	err = cw_object_inspect(region, name, COW_NAME_COUNTS, take_copy, &set.object);
	if (!err)
		err = cw_nodes_find(&set);
	for (cow_node node = 0; !err && node < set.nodes; node++) {
		struct cow_counts counts = cw_node_read(&set, node);

		err = each(node, &counts, arg);
	}
	cw_nodes_forget(&set);
	free(set.object.bytes);
	return err;
}
