/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "regions/look.h"

#include <stdlib.h>
#include <string.h>

static void introduce(struct process *process)
{
	const struct cow_member *member = process->member;
	char *command = printable(member->command);
	const char *remark;
	json_t *json;

	process_find(process);
	remark = strcmp(process->state, "running") != 0 ? process->state : NULL;
	if (member->alive && !process->pid)
		remark = member->pid ? "other pid namespace" : "forking";
	process->text = formatted("%d (%s%s%s)", process->pid ? process->pid : member->pid, command,
				  remark && *command ? ", " : "", remark ? remark : "");
	json = need(json_pack("{s:s, s:I, s:i, s:o, s:s}", "kind", "process", "member",
			      (json_int_t)member->id, "pid",
			      process->pid ? process->pid : member->pid, "command",
			      json_text(member->command), "state", process->state));
	if (process->stop)
		set_text(json, "stopped_by", process->stop->key);
	process->json = need(json_dumps(json, JSON_ENSURE_ASCII));
	json_decref(json);
	free(command);
}

static int survey(struct look *look)
{
	if (report(cow_survey_take(look->region, &look->survey)))
		return STATUS_FAILED;
	look->totals = cow_survey_totals(look->survey);
	look->processes = need(calloc(look->totals->members + 1, sizeof(*look->processes)));
	for (size_t i = 0; i < look->totals->members; i++) {
		look->processes[i].member = cow_survey_member(look->survey, i);
		introduce(&look->processes[i]);
		if (look->processes[i].member->has_lock)
			look->locker = &look->processes[i];
	}
	return STATUS_OK;
}

int look_open(struct look *look, const char *name)
{
	*look = (struct look){ 0 };
	return report(cow_region_open(name, 0, COW_INSPECT, &look->region)) ? STATUS_FAILED :
									      survey(look);
}

int look_at_lock(struct look *look, cow_region *region)
{
	*look = (struct look){ region };
	return region_figure(region, COW_STAT_LOCKER) ? survey(look) : STATUS_OK;
}

void look_close(struct look *look)
{
	for (size_t i = 0; look->processes && i < look->totals->members; i++) {
		free(look->processes[i].text);
		free(look->processes[i].json);
	}
	free(look->processes);
	cow_survey_free(look->survey);
	cow_region_close(look->region);
}

int look_find(const struct look *look, const char *name, const struct cow_object **object,
	      const struct cow_binding **binding)
{
	char *end = NULL;
	unsigned long id = *name == '@' ? strtoul(name + 1, &end, 10) : 0;

	for (size_t i = 0; (*binding = cow_survey_binding(look->survey, i)); i++) {
		*object = (*binding)->object;
		if (!strcmp((*binding)->name, name))
			return STATUS_OK;
	}
	for (size_t i = 0; id && !*end && (*object = cow_survey_object(look->survey, i)); i++)
		if ((*object)->id == id)
			return STATUS_OK;
	return complain("region '%s': nothing is %s '%s'", cow_region_name(look->region),
			id ? "numbered or named" : "published as", name);
}

int look_damage(const struct look *look)
{
	if (!look->totals->damaged)
		return report(region_damage(look->region));
	return complain("region '%s': damaged: %zu entries were left out; see cowshm check",
			cow_region_name(look->region), look->totals->damaged);
}

json_t *process_json(const struct process *process)
{
	json_t *json = need(json_loads(process->json, 0, NULL));

	json_object_del(json, "kind");
	return json;
}

json_t *lock_json(const struct look *look)
{
	return look->locker ? process_json(look->locker) : json_null();
}

char *lock_warning(const struct look *look)
{
	const struct process *locker = look->locker;
	char *raw, *warning;

	if (locker && locker->stop)
		raw = formatted(
			"Process %d is stopped inside the region's lock by %s, and holds up "
			"'%s'. %s, or kill %d (%s).",
			locker->pid, locker->stop->cause, cow_region_name(look->region),
			locker->stop->remedy, locker->pid, locker->member->command);
	else if (locker && locker->member->alive && !locker->pid)
		raw = formatted(
			"Process %s is inside the lock of '%s'. Whether it is stopped cannot "
			"be seen from here.",
			locker->text, cow_region_name(look->region));
	else
		return NULL;
	warning = printable(raw);
	free(raw);
	return warning;
}

enum state state_of(const struct look *look, const struct cow_object *object)
{
	const struct cow_holder *holder;
	size_t living = 0, waiting = 0;

	/* Holders of one kind are together, and two that are at work settle it. */
	for (size_t i = 0;
	     living - waiting < 2 && (holder = cow_survey_holder(look->survey, object, i)); i++) {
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
