/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Gathering the report on a region, or on one name in it, as a JSON object. The budget comes from
 * the region's own counters, who holds what from the survey, and what is really in memory from the
 * kernel (regions/sharing.c).
 */
#include "reports/report.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "regions/pages.h"
#include "regions/sharing.h"
#include "reports/listing.h"

/* Of a set's nodes that are not completed, a report lists no more. */
#define NODES_LISTED 1000

const struct figure region_figures[] = {
	{ "limit", "the budget", true },
	{ "committed", "taken from the system, out of the budget", true },
	{ "resident", "in the region's file, as the kernel counts it", true },
	{ "used", "taken up by buffers", true },
	{ "shared", "of that, in buffers with several holders", true },
	{ "private", "written over shared buffers by processes, outside the budget", true },
	{ "saved", "what a copy for each process of the pages that it uses would take more", true },
	{ "warm", "free, and kept for reuse", true },
	{ "spare", "released, and kept by a process for reuse", true },
	{ "fragmented", "free, in blocks that are partly in use", true },
	{ "largest_free", "the largest buffer that committed memory has room for", true },
	{ "pinned", "committed to the pinned pool", true },
	{ "copied", "copied so far to keep holders apart", true, true },
	{ "buffers", "buffers and snapshots" },
	{ "clones", "their holders beyond the first" },
	{ "names", "published names" },
	{ "tickets", "tickets not yet redeemed" },
	{ "members", "living processes" },
	{ "reaped", "processes so far that ended without detaching, and were cleaned up after",
	  false, true },
	{ "repairs", "times so far that one died inside the lock", false, true },
	{ 0 },
};

/* What one process holds. */
struct holdings {
	uint64_t buffers, held, exclusive;
	const struct cow_object *counted;
};

/* Add @object to the holdings of the processes that hold @through: itself, or a snapshot of it. */
static size_t add_to_holders(const struct inspection *inspection, struct holdings *by_member,
			     const struct cow_object *object, const struct cow_object *through,
			     struct holdings **last)
{
	const struct cow_holder *holder;
	size_t holders = 0;

	for (size_t i = 0; (holder = cow_survey_holder(inspection->survey, through, i)); i++) {
		struct holdings *holdings =
			holder->member ? &by_member[holder->member->index] : NULL;

		if (holder->kind == COW_HOLDER_SNAPSHOT && through == object) {
			holders +=
				add_to_holders(inspection, by_member, object, holder->object, last);
		} else if (!holdings) {
			holders++;
		} else if (holdings->counted != object) {
			holdings->counted = object;
			holdings->buffers++;
			holdings->held += object->memory;
			*last = holdings;
			holders++;
		}
	}
	return holders;
}

static json_t *add_process(json_t *rows, const struct process *process)
{
	json_t *row = process_json(process);

	json_array_append_new(rows, row);
	return row;
}

static void set_known(json_t *row, const char *key, uint64_t value)
{
	json_object_set_new(row, key, value == UNKNOWN ? json_null() : or_die(json_integer(value)));
}

static json_t *report_processes(const struct inspection *inspection, const struct sharing *sharing)
{
	struct holdings *by_member =
		or_die(calloc(inspection->totals->members + 1, sizeof(*by_member)));
	const struct cow_object *object;
	json_t *rows = or_die(json_array());

	for (size_t i = 0; (object = cow_survey_object(inspection->survey, i)); i++) {
		struct holdings *last = NULL;

		if (object->kind <= COW_OBJECT_SNAPSHOT &&
		    add_to_holders(inspection, by_member, object, object, &last) == 1 && last)
			last->exclusive += object->memory;
	}
	for (size_t i = 0; i < inspection->totals->members; i++) {
		const struct process *process = &inspection->processes[i];
		json_t *row = add_process(rows, process);

		set_number(row, "joined", process->member->joined);
		json_object_set_new(row, "has_lock", json_boolean(process->member->has_lock));
		set_number(row, "buffers", by_member[i].buffers);
		set_number(row, "held", by_member[i].held);
		set_number(row, "exclusive", by_member[i].exclusive);
		set_known(row, "shared", sharing->processes[i].shared);
		set_known(row, "private", sharing->processes[i].private);
	}
	sort_rows(rows, "held", false);
	free(by_member);
	return rows;
}

/* A queue or a set that has gone since the survey has no row. */
static void add_queue(const struct inspection *inspection, const char *name, json_t *rows)
{
	struct cow_queue_info info;
	json_t *row;

	if (cow_queue_inspect(inspection->region, name, &info))
		return;
	row = add_row(rows);
	set_text(row, "name", name);
	set_number(row, "depth", info.depth);
	set_number(row, "capacity", info.capacity);
	set_number(row, "pushed", info.pushed);
	set_number(row, "producers", info.producers);
	set_number(row, "consumers", info.consumers);
	set_number(row, "finished", info.finished);
	set_number(row, "died", info.died);
}

static const char *const node_states[] = { "not_ready", "ready", "started", "completed" };

struct tally {
	uint64_t nodes, pending, dead, states[COUNT(node_states)];
	json_t *unfinished; /* NULL if they are not wanted */
};

static int tally_node(cow_node node, const struct cow_counts *counts, void *arg)
{
	struct tally *tally = arg;
	json_t *row;

	tally->nodes++;
	tally->pending += counts->pending;
	tally->dead += counts->dead;
	tally->states[counts->state]++;
	if (!tally->unfinished || counts->state == COW_NODE_COMPLETED ||
	    json_array_size(tally->unfinished) == NODES_LISTED)
		return 0;
	row = add_row(tally->unfinished);
	set_number(row, "node", node);
	set_text(row, "state", node_states[counts->state]);
	set_number(row, "pending", counts->pending);
	set_number(row, "dead", counts->dead);
	return 0;
}

static void add_counts(const struct inspection *inspection, const char *name, json_t *rows,
		       json_t *unfinished)
{
	struct tally tally = { .unfinished = unfinished };
	json_t *row;

	if (cow_pending_inspect(inspection->region, name, tally_node, &tally))
		return;
	row = add_row(rows);
	set_text(row, "name", name);
	set_number(row, "nodes", tally.nodes);
	set_number(row, "pending", tally.pending);
	set_number(row, "dead", tally.dead);
	for (size_t i = 0; i < COUNT(node_states); i++)
		set_number(row, node_states[i], tally.states[i]);
}

static json_t *add_list(json_t *report, const char *key)
{
	json_t *list = or_die(json_array());

	json_object_set_new(report, key, list);
	return list;
}

static int add_extent(const struct cow_extent *extent, void *bytes)
{
	((uint64_t *)bytes)[extent->use] += extent->size;
	return 0;
}

static void set_space(json_t *report, const struct inspection *inspection)
{
	uint64_t bytes[COW_EXTENT_RECORDS + 1] = { 0 }, taken = number_at(report, "warm");
	struct stat status;

	cow_survey_extents(inspection->survey, add_extent, bytes);
	for (size_t use = COW_EXTENT_EXCLUSIVE; use < COUNT(bytes); use++)
		taken += bytes[use];
	set_number(report, "shared", bytes[COW_EXTENT_SHARED]);
	set_number(report, "spare", bytes[COW_EXTENT_SPARE]);
	set_number(report, "fragmented",
		   bytes[COW_EXTENT_COMMITTED] - MIN(taken, bytes[COW_EXTENT_COMMITTED]));
	if (!fstat(cow_region_fd(inspection->region), &status))
		set_number(report, "resident", status.st_blocks * UINT64_C(512));
}

static void set_region(json_t *report, const struct inspection *inspection)
{
	set_text(report, "region", cow_region_name(inspection->region));
	set_loaded_file(report, inspection->region);
	json_object_set_new(report, "lock", lock_json(inspection));
}

json_t *report_region(const struct inspection *inspection)
{
	static const char *const keys[] = {
		[COW_STAT_BUFFERS] = "buffers",
		[COW_STAT_USED] = "used",
		[COW_STAT_COMMITTED] = "committed",
		[COW_STAT_MEMBERS] = "members",
		[COW_STAT_LIMIT] = "limit",
		[COW_STAT_WARM] = "warm",
		[COW_STAT_NAMES] = "names",
		[COW_STAT_TICKETS] = "tickets",
		[COW_STAT_PINNED] = "pinned",
		[COW_STAT_COPIED] = "copied",
		[COW_STAT_REAPED] = "reaped",
		[COW_STAT_REPAIRS] = "repairs",
		[COW_STAT_LARGEST_FREE] = "largest_free",
	};
	json_t *report = or_die(json_object()), *queues, *counts;
	struct sharing sharing = sharing_measure(inspection);
	const struct cow_binding *binding;

	set_region(report, inspection);
	for (const struct figure *figure = region_figures; figure->key; figure++)
		set_number(report, figure->key, 0);
	for (size_t which = 0; which < COUNT(keys); which++)
		set_number(report, keys[which], region_figure(inspection->region, which));
	set_space(report, inspection);
	set_number(report, "saved", sharing.saved);
	set_number(report, "clones", inspection->totals->clones);
	json_object_set_new(report, "processes", report_processes(inspection, &sharing));
	json_object_set_new(report, "unmerged", report_unmerged(inspection));
	set_number(report, "private", sharing.private);
	free(sharing.processes);
	queues = add_list(report, "queues");
	counts = add_list(report, "counts");
	for (size_t i = 0; (binding = cow_survey_binding(inspection->survey, i)); i++) {
		if (binding->object->kind == COW_OBJECT_QUEUE)
			add_queue(inspection, binding->name, queues);
		else if (binding->object->kind == COW_OBJECT_COUNTS)
			add_counts(inspection, binding->name, counts, NULL);
	}
	sort_rows(queues, "name", false);
	sort_rows(counts, "name", false);
	report_topics(inspection, NULL, report);
	return report;
}

static int add_change(size_t offset, size_t size, void *total)
{
	(void)offset;
	*(uint64_t *)total += size;
	return 0;
}

static void add_version(const struct inspection *inspection, const struct cow_object *object,
			bool for_people, json_t *rows)
{
	json_t *row = listing_row(inspection, object, NULL, for_people);
	uint64_t changed = 0;
	bool known = !cow_survey_changes(inspection->survey, object, add_change, &changed);

	set_known(row, "changed", known ? changed : UNKNOWN);
	json_array_append_new(rows, row);
}

/* Where a buffer and the changed pages of its snapshots are in the file. */
struct family {
	const struct cow_object *base;
	struct ranges ranges;
};

static int add_if_related(const struct cow_extent *extent, void *arg)
{
	struct family *family = arg;

	if (extent->buffer == family->base)
		ranges_add(&family->ranges, extent->file_offset,
			   extent->file_offset + extent->size);
	return 0;
}

/* The base and all its snapshots, and the processes that hold any of them. */
static void add_family(const struct inspection *inspection, const struct cow_object *object,
		       bool for_people, json_t *report)
{
	struct holdings *by_member =
				or_die(calloc(inspection->totals->members + 1, sizeof(*by_member))),
			*last;
	const struct cow_object *base = object->base ? object->base : object;
	json_t *versions = add_list(report, "versions"), *processes = add_list(report, "processes");
	struct family family = { base };
	const struct cow_holder *holder;

	cow_survey_extents(inspection->survey, add_if_related, &family);
	ranges_merge(&family.ranges);
	add_version(inspection, base, for_people, versions);
	for (size_t i = 0; (holder = cow_survey_holder(inspection->survey, base, i)); i++)
		if (holder->kind == COW_HOLDER_SNAPSHOT)
			add_version(inspection, holder->object, for_people, versions);
	add_to_holders(inspection, by_member, base, base, &last);
	for (size_t i = 0; i < inspection->totals->members; i++) {
		const struct process *process = &inspection->processes[i];
		struct pages pages;

		if (!by_member[i].buffers)
			continue;
		pages = pages_read(inspection->region, process->pid, &family.ranges);
		set_known(add_process(processes, process), "private",
			  pages.has_ranges ? ranges_size(&pages.written) : UNKNOWN);
		pages_free(&pages);
	}
	free(family.ranges.at);
	free(by_member);
}

json_t *report_object(const struct inspection *inspection, const struct cow_object *object,
		      const struct cow_binding *binding, bool for_people)
{
	json_t *report = listing_row(inspection, object, binding, for_people), *counts;

	set_region(report, inspection);
	if (object->kind <= COW_OBJECT_SNAPSHOT) {
		add_family(inspection, object, for_people, report);
	} else if (object->name && object->kind == COW_OBJECT_QUEUE) {
		add_queue(inspection, object->name, add_list(report, "queues"));
	} else if (object->name && object->kind == COW_OBJECT_TOPIC) {
		report_topics(inspection, object, report);
	} else if (object->name) {
		counts = add_list(report, "counts");
		add_counts(inspection, object->name, counts, add_list(report, "unfinished"));
	}
	return report;
}
