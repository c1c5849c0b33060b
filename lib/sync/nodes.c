/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Layouts. Neighbouring nodes with the same limits make a stretch, and a set stores only its
 * stretches before its counters. Whoever opens it works out from those where each node's counter
 * is.
 */
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "sync/counts.h"

#define PACKED_MAX ((1U << CW_PACKED_BITS) - 1)

static const uint32_t most[CW_NODE_KINDS] = { PACKED_MAX, COW_PENDING_MAX, COW_INPUTS_MAX };

uint32_t cw_stretch_stride(const struct cw_stretch *stretch)
{
	if (stretch->kind == CW_NODE_CLAIMABLE)
		return sizeof(struct cw_claims) + stretch->max_pending * sizeof(uint64_t);
	return stretch->kind == CW_NODE_PACKED ? sizeof(uint8_t) : sizeof(uint64_t);
}

static bool fits(const struct cw_stretch *stretch)
{
	return stretch->kind < CW_NODE_KINDS &&
	       MAX(stretch->max_pending, stretch->max_dead) <= most[stretch->kind];
}

int cow_pending_layout_new(cow_pending_layout **out)
{
	cow_pending_layout *layout;

	if (!out)
		return cw_fail(EINVAL, "make a layout: nowhere to put it");
	layout = cw_os_calloc(1, sizeof(*layout));
	if (!layout)
		return -ENOMEM;
	*out = layout;
	return 0;
}

void cow_pending_layout_free(cow_pending_layout *layout)
{
	if (layout)
		free(layout->stretches);
	free(layout);
}

static int begin_stretch(cow_pending_layout *layout, const struct cw_stretch *empty)
{
	if (layout->stretch_count == layout->room) {
		uint32_t room = 2 * layout->room + 8;
		struct cw_stretch *stretches = cw_os_calloc(room, sizeof(*stretches));

		if (!stretches)
			return -ENOMEM;
		if (layout->room)
			memcpy(stretches, layout->stretches, layout->room * sizeof(*stretches));
		free(layout->stretches);
		layout->stretches = stretches;
		layout->room = room;
	}
	layout->stretches[layout->stretch_count++] = *empty;
	return 0;
}

static bool continues(const cow_pending_layout *layout, const struct cw_stretch *like)
{
	const struct cw_stretch *last;

	if (!layout->stretch_count)
		return false;
	last = &layout->stretches[layout->stretch_count - 1];
	return last->kind == like->kind && last->max_pending == like->max_pending &&
	       last->max_dead == like->max_dead;
}

static int add(cow_pending_layout *layout, const struct cw_stretch *like, cow_node *out)
{
	int err;

	if (!layout)
		return cw_fail(EINVAL, "add a node: no layout was given");
	if (!fits(like))
		return cw_fail(ERANGE, "add a node: a count of %u is past the limit, %u",
			       MAX(like->max_pending, like->max_dead), most[like->kind]);
	if (layout->nodes == COW_NODES_MAX)
		return cw_fail(ERANGE, "add a node: the layout has %d, the limit", COW_NODES_MAX);
	if (!continues(layout, like) && (err = begin_stretch(layout, like)))
		return err;
	layout->stretches[layout->stretch_count - 1].nodes++;
	layout->counter_bytes += cw_stretch_stride(like);
	if (out)
		*out = layout->nodes;
	layout->nodes++;
	return 0;
}

int cow_pending_layout_add(cow_pending_layout *layout, uint32_t max_pending, uint32_t max_dead,
			   cow_node *out)
{
	uint32_t kind = MAX(max_pending, max_dead) <= PACKED_MAX ? CW_NODE_PACKED : CW_NODE_LARGE;

	return add(layout, &(struct cw_stretch){ 0, kind, max_pending, max_dead }, out);
}

int cow_pending_layout_add_claimable(cow_pending_layout *layout, uint32_t inputs, cow_node *out)
{
	return add(layout, &(struct cw_stretch){ 0, CW_NODE_CLAIMABLE, inputs, inputs }, out);
}

size_t cow_pending_layout_size(const cow_pending_layout *layout)
{
	return layout ? layout->counter_bytes : 0;
}

/* Place the packed stretches, or the others, from *@offset on. False if they pass the end. */
static bool place_counters(cow_pending *set, bool packed, uint64_t *offset)
{
	for (struct cw_place *place = set->places; place < set->places + set->place_count;
	     place++) {
		if ((place->stretch.kind == CW_NODE_PACKED) != packed)
			continue;
		place->origin = (uintptr_t)set->object.bytes + *offset -
				(uintptr_t)place->first * place->stride;
		*offset += (uint64_t)place->stretch.nodes * place->stride;
		if (*offset > set->object.size)
			return false;
	}
	return true;
}

static bool read_stretches(cow_pending *set)
{
	const struct cw_set *shared = set->object.bytes;
	uint64_t offset = sizeof(*shared) + set->place_count * sizeof(struct cw_stretch);
	cow_node next = 0;

	for (uint32_t index = 0; index < set->place_count; index++) {
		struct cw_stretch stretch = shared->stretches[index];

		if (!fits(&stretch) || stretch.nodes > set->nodes - next)
			return false;
		set->places[index] =
			(struct cw_place){ 0, next, cw_stretch_stride(&stretch), stretch };
		/* Zeros are there already, and cost no memory while they are only read. */
		for (uint32_t node = 0; index && node < stretch.nodes; node++)
			set->place_of[next + node] = index;
		next += stretch.nodes;
	}
	return next == set->nodes && place_counters(set, false, &offset) &&
	       place_counters(set, true, &offset) && offset == set->object.size;
}

static int damaged(const cow_pending *set)
{
	return cw_object_fail(&set->object, EUCLEAN, "damaged: its nodes and size disagree");
}

int cw_nodes_find(cow_pending *set)
{
	const struct cw_set *shared = set->object.bytes;

	if (set->object.size < sizeof(*shared))
		return damaged(set);
	set->nodes = shared->nodes;
	set->place_count = shared->stretch_count;
	if (set->nodes > COW_NODES_MAX || set->place_count > set->nodes ||
	    sizeof(*shared) + set->place_count * sizeof(struct cw_stretch) + set->nodes >
		    set->object.size)
		return damaged(set);
	set->places = cw_os_calloc(set->place_count + 1, sizeof(*set->places));
	set->place_of = cw_os_calloc(set->nodes + 1, sizeof(*set->place_of));
	if (!set->places || !set->place_of)
		return -ENOMEM;
	return read_stretches(set) ? 0 : damaged(set);
}

void cw_nodes_forget(cow_pending *set)
{
	free(set->places);
	free(set->place_of);
}
