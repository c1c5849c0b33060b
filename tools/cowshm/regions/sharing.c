/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Adding up the pages of a region's processes, so that no page of memory counts twice.
 *
 * A process's shared memory is the pages of the file that it has mapped, at however many addresses.
 * It *uses* those of them that belong to its buffers. Without sharing it would need a copy of each,
 * so what is saved is the sum of what the processes use, less the one copy that there is. Names,
 * tickets and queues keep a buffer alive but map nothing, and so save nothing.
 */
#include "regions/sharing.h"

#include <stdlib.h>
#include <unistd.h>

#include "regions/pages.h"

/* Memory is given back in blocks of this size. */
#define BLOCK (2 << 20)

struct totals {
	struct ranges mapped, used; /* by any process */
	uint64_t used_sum;
	uint64_t proportional;
	uint64_t own, inherited_sum, inherited_most; /* private pages */
};

/* The parts of the file where a process can have pages. The rest is a hole, and often vast. */
static struct ranges find_occupied(const struct inspection *inspection)
{
	int fd = cow_region_fd(inspection->region);
	const struct cow_object *object;
	struct ranges occupied = { 0 };

	for (off_t start, end = 0; (start = lseek(fd, end, SEEK_DATA)) >= 0 &&
				   (end = lseek(fd, start, SEEK_HOLE)) > start;)
		ranges_add(&occupied, start, end);
	/* Private pages can lie over a hole. */
	for (size_t i = 0; (object = cow_survey_object(inspection->survey, i)); i++)
		if (object->size >= BLOCK || object->flags & COW_SPARSE)
			ranges_add(&occupied, object->offset,
				   object->offset + roundup(object->size, PAGE));
	ranges_merge(&occupied);
	return occupied;
}

/*
 * For each member, the buffers that it holds and that another process may use. Holders come in the
 * order of their kinds, with members first and snapshots last.
 */
static struct ranges *find_held(const struct inspection *inspection)
{
	struct ranges *held = or_die(calloc(inspection->totals->members + 1, sizeof(*held)));
	const struct cow_object *object;
	const struct cow_holder *holder;

	for (size_t i = 0; (object = cow_survey_object(inspection->survey, i)); i++) {
		if (object->kind != COW_OBJECT_BUFFER || object->holders < 2 ||
		    (!cow_survey_holder(inspection->survey, object, 1)->member &&
		     cow_survey_holder(inspection->survey, object, object->holders - 1)->kind !=
			     COW_HOLDER_SNAPSHOT))
			continue;
		for (size_t j = 0;
		     (holder = cow_survey_holder(inspection->survey, object, j)) && holder->member;
		     j++)
			ranges_add(&held[holder->member->index], object->offset,
				   object->offset + object->size);
	}
	return held;
}

/* It gives the size of @ranges without repeats. */
static uint64_t add_distinct(struct ranges *all, struct ranges *ranges)
{
	ranges_merge(ranges);
	ranges_add_all(all, ranges);
	ranges_merge(all);
	return ranges_size(ranges);
}

/* It gives the process's shared bytes. */
static uint64_t add_pages(struct totals *totals, struct pages *pages, struct ranges *held)
{
	struct ranges mapped = { 0 }, *used = &pages->in_shared;
	uint64_t shared;

	ranges_add_all(&mapped, &pages->in_shared);
	ranges_add_all(&mapped, &pages->in_private);
	shared = add_distinct(&totals->mapped, &mapped);
	free(mapped.at);
	/*
	 * A private mapping ends with its buffer. In the shared mapping of the whole file, pages
	 * stay after the process has released them, or has written over them at another address.
	 */
	ranges_intersect(used, held);
	ranges_subtract(used, &pages->written);
	ranges_add_all(used, &pages->in_private);
	totals->used_sum += add_distinct(&totals->used, used);
	return shared;
}

static void add_private(struct totals *totals, const struct pages *pages)
{
	uint64_t inherited = MIN(pages->inherited, pages->anonymous);

	totals->proportional += pages->proportional;
	totals->own += pages->anonymous - inherited;
	totals->inherited_sum += inherited;
	totals->inherited_most = MAX(totals->inherited_most, inherited);
}

/*
 * After a fork, parent and child have the same private pages until one writes again. Only root may
 * see which those are. But Pss divides each page among those that map it, so its sum is all the
 * distinct pages. It falls short where a process that is no member maps some, hence the bounds.
 */
static uint64_t distinct_private(const struct totals *totals)
{
	uint64_t others = ranges_size(&totals->mapped) + totals->own;
	uint64_t inherited =
		roundup(totals->proportional - MIN(totals->proportional, others), PAGE);

	return totals->own + MIN(MAX(inherited, totals->inherited_most), totals->inherited_sum);
}

struct sharing sharing_measure(const struct inspection *inspection)
{
	struct ranges occupied = find_occupied(inspection), *held = find_held(inspection);
	struct sharing sharing = { 0 };
	struct totals totals = { 0 };

	sharing.processes =
		or_die(calloc(inspection->totals->members + 1, sizeof(*sharing.processes)));
	for (size_t i = 0; i < inspection->totals->members; i++) {
		struct pages pages =
			pages_read(inspection->region, inspection->processes[i].pid, &occupied);

		add_private(&totals, &pages);
		sharing.processes[i] = (struct process_sharing){
			pages.has_ranges ? add_pages(&totals, &pages, &held[i]) : UNKNOWN,
			pages.has_sums ? pages.anonymous : UNKNOWN,
		};
		pages_free(&pages);
		free(held[i].at);
	}
	sharing.saved = totals.used_sum - ranges_size(&totals.used);
	sharing.private = distinct_private(&totals);
	free(totals.mapped.at);
	free(totals.used.at);
	free(occupied.at);
	free(held);
	return sharing;
}
