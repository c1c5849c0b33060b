/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rows of topics and of their subscriptions, which ls, stat and top all show. */
#include <stdlib.h>

#include "reports/report.h"

static const struct process *process_with(const struct inspection *inspection, uint64_t member)
{
	for (size_t i = 0; i < inspection->totals->members; i++)
		if (inspection->processes[i].member->id == member)
			return &inspection->processes[i];
	return NULL;
}

/* One whose process has joined since the survey has no row. */
static void add_subscription(const struct inspection *inspection, const char *topic,
			     const struct cow_subscription_info *all, size_t index, json_t *rows)
{
	const struct cow_subscription_info *info = &all[index];
	const struct process *process = process_with(inspection, info->member);
	uint64_t number = 0;
	json_t *row;

	if (!process)
		return;
	for (size_t i = 0; i < index; i++)
		number += all[i].member == info->member;
	row = add_row(rows);
	set_text(row, "topic", topic);
	json_object_update_new(row, process_json(process));
	set_number(row, "number", number);
	set_text(row, "overflow", info->overflow == COW_WAIT ? "wait" : "drop");
	set_number(row, "depth", info->depth);
	set_number(row, "lag", info->lag);
	set_number(row, "dropped", info->dropped);
}

/* A topic that has gone since the survey has no row. */
static void add_topic(const struct inspection *inspection, const char *name, json_t *report)
{
	static struct cow_subscription_info subscribers[COW_TOPIC_USERS_MAX];
	struct cow_topic_info info;
	json_t *row;

	if (cow_topic_inspect(inspection->region, name, &info, subscribers, COUNT(subscribers)))
		return;
	row = add_row(json_object_get(report, "topics"));
	set_text(row, "name", name);
	set_number(row, "published", info.published);
	set_number(row, "kept", info.kept);
	set_number(row, "history", info.history);
	set_number(row, "capacity", info.capacity);
	set_number(row, "publishers", info.publishers);
	set_number(row, "subscribers", info.subscribers);
	for (size_t i = 0; i < info.subscribers; i++)
		add_subscription(inspection, name, subscribers, i,
				 json_object_get(report, "subscriptions"));
}

void report_topics(const struct inspection *inspection, const struct cow_object *only,
		   json_t *report)
{
	const struct cow_binding *binding;

	json_object_set_new(report, "topics", or_die(json_array()));
	json_object_set_new(report, "subscriptions", or_die(json_array()));
	for (size_t i = 0; (binding = cow_survey_binding(inspection->survey, i)); i++)
		if (binding->object->kind == COW_OBJECT_TOPIC && (!only || binding->object == only))
			add_topic(inspection, binding->name, report);
	sort_rows(json_object_get(report, "topics"), "name", false);
	sort_rows(json_object_get(report, "subscriptions"), "topic", false);
}
