/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Opening a region with COW_INSPECT and surveying it. That joins nothing and takes no lock, so it
 * works whatever state the members are in. Each member's description is made once here, since a
 * listing may repeat it a million times.
 */
#include "regions/inspection.h"

#include <stdlib.h>
#include <string.h>

static void describe_process(struct process *process)
{
	const struct cow_member *member = process->member;
	char *command = printable(member->command), *script, *shown;
	const char *remark;
	json_t *json;

	process_find(process);
	script = process->pid ? process_script(process->pid) : NULL;
	shown = printable(script ? basename(script) : "");
	remark = strcmp(process->state, "running") != 0 ? process->state : NULL;
	if (member->alive && !process->pid)
		remark = member->pid ? "other pid namespace" : "forking";
	process->text = formatted("%d (%s%s%s)%s%s", process->pid ? process->pid : member->pid,
				  command, remark && *command ? ", " : "", remark ? remark : "",
				  *shown ? " " : "", shown);
	json = or_die(json_pack("{s:s, s:I, s:i, s:o, s:s}", "kind", "process", "member",
				(json_int_t)member->id, "pid",
				process->pid ? process->pid : member->pid, "command",
				json_text(member->command), "state", process->state));
	if (script)
		set_text(json, "script", script);
	if (process->stop)
		set_text(json, "stopped_by", process->stop->key);
	process->json = or_die(json_dumps(json, JSON_ENSURE_ASCII));
	json_decref(json);
	free(shown);
	free(script);
	free(command);
}

static int survey(struct inspection *inspection)
{
	if (status_of(cow_survey_take(inspection->region, &inspection->survey)))
		return STATUS_FAILED;
	inspection->totals = cow_survey_totals(inspection->survey);
	inspection->processes =
		or_die(calloc(inspection->totals->members + 1, sizeof(*inspection->processes)));
	for (size_t i = 0; i < inspection->totals->members; i++) {
		inspection->processes[i].member = cow_survey_member(inspection->survey, i);
		describe_process(&inspection->processes[i]);
		if (inspection->processes[i].member->has_lock)
			inspection->locker = &inspection->processes[i];
	}
	return STATUS_OK;
}

int inspection_open(struct inspection *inspection, const char *name)
{
	*inspection = (struct inspection){ 0 };
	return status_of(cow_region_open(name, 0, COW_INSPECT, &inspection->region)) ?
		       STATUS_FAILED :
		       survey(inspection);
}

int inspection_of_lock(struct inspection *inspection, cow_region *region)
{
	*inspection = (struct inspection){ region };
	return region_figure(region, COW_STAT_LOCKER) ? survey(inspection) : STATUS_OK;
}

void inspection_close(struct inspection *inspection)
{
	for (size_t i = 0; inspection->processes && i < inspection->totals->members; i++) {
		free(inspection->processes[i].text);
		free(inspection->processes[i].json);
	}
	free(inspection->processes);
	cow_survey_free(inspection->survey);
	cow_region_close(inspection->region);
}

int inspection_find(const struct inspection *inspection, const char *name,
		    const struct cow_object **object, const struct cow_binding **binding)
{
	char *end = NULL;
	unsigned long id = *name == '@' ? strtoul(name + 1, &end, 10) : 0;

	for (size_t i = 0; (*binding = cow_survey_binding(inspection->survey, i)); i++) {
		*object = (*binding)->object;
		if (!strcmp((*binding)->name, name))
			return STATUS_OK;
	}
	for (size_t i = 0; id && !*end && (*object = cow_survey_object(inspection->survey, i)); i++)
		if ((*object)->id == id)
			return STATUS_OK;
	return complain("region '%s': nothing is %s '%s'", cow_region_name(inspection->region),
			id ? "numbered or named" : "published as", name);
}

int complain_of_damage(const struct inspection *inspection)
{
	if (!inspection->totals->damaged)
		return status_of(region_damage(inspection->region));
	return complain("region '%s': damaged: %zu entries were left out; see cowshm check",
			cow_region_name(inspection->region), inspection->totals->damaged);
}

json_t *process_json(const struct process *process)
{
	json_t *json = or_die(json_loads(process->json, 0, NULL));

	json_object_del(json, "kind");
	return json;
}

json_t *lock_json(const struct inspection *inspection)
{
	return inspection->locker ? process_json(inspection->locker) : json_null();
}

char *lock_warning(const struct inspection *inspection)
{
	const struct process *locker = inspection->locker;
	char *raw, *warning;

	if (locker && locker->stop)
		raw = formatted(
			"Process %d is stopped inside the region's lock by %s, and holds up "
			"'%s'. %s, or kill %d (%s).",
			locker->pid, locker->stop->cause, cow_region_name(inspection->region),
			locker->stop->remedy, locker->pid, locker->member->command);
	else if (locker && locker->member->alive && !locker->pid)
		raw = formatted(
			"Process %s is inside the lock of '%s'. Whether it is stopped cannot "
			"be seen from here.",
			locker->text, cow_region_name(inspection->region));
	else
		return NULL;
	warning = printable(raw);
	free(raw);
	return warning;
}

enum state state_of(const struct inspection *inspection, const struct cow_object *object)
{
	const struct cow_holder *holder;
	size_t living = 0, waiting = 0;

	/* Holders of one kind are together, and two that are at work settle it. */
	for (size_t i = 0;
	     living - waiting < 2 && (holder = cow_survey_holder(inspection->survey, object, i));
	     i++) {
		if (!holder->member || holder->member->alive)
			living += holder->count;
		if (holder->kind == COW_HOLDER_TICKET || holder->kind == COW_HOLDER_QUEUE)
			waiting += holder->count;
	}
	if (!living)
		return STATE_ABANDONED;
	if (object->filling)
		return STATE_FILLING;
	if (living == waiting)
		return STATE_IN_FLIGHT;
	if (object->flags & COW_SHARED)
		return STATE_WRITE_THROUGH;
	return living > 1 ? STATE_SHARED : STATE_EXCLUSIVE;
}

const char *state_name(enum state state)
{
	static const char *const names[] = { "abandoned", "filling", "in-flight",
					     "exclusive", "shared",  "write-through" };

	return names[state];
}
