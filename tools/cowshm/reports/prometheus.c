/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A region's report in Prometheus's text format. Each number of the JSON is a metric, and the rows
 * of a list are its samples, told apart by labels.
 */
#include <stdlib.h>

#include "reports/report.h"

static const struct figure process_figures[] = {
	{ "buffers", "buffers and snapshots that the process holds" },
	{ "held", "their memory", true },
	{ "exclusive", "memory that nothing but the process holds", true },
	{ "shared", "shared pages that the process has mapped", true },
	{ "private", "pages that the process has written over shared buffers", true },
	{ 0 },
};
static const struct figure queue_figures[] = {
	{ "depth", "items in the queue" },
	{ "capacity", "items that the queue has room for" },
	{ "pushed", "items pushed so far", false, true },
	{ "producers", "producers' handles" },
	{ "consumers", "consumers' handles" },
	{ "finished", "producers so far that closed their handle", false, true },
	{ "died", "producers so far that ended without closing it", false, true },
	{ 0 },
};
static const struct figure topic_figures[] = {
	{ "published", "items published so far", false, true },
	{ "kept", "items that the topic holds" },
	{ "history", "items that it keeps for late subscribers" },
	{ "capacity", "its greatest depth and history" },
	{ "publishers", "publishers' handles" },
	{ "subscribers", "subscriptions" },
	{ 0 },
};
static const struct figure subscription_figures[] = {
	{ "depth", "items that may wait for the subscriber" },
	{ "lag", "items that wait for it" },
	{ "dropped", "items so far that it has lost by falling behind", false, true },
	{ 0 },
};
static const struct figure counts_figures[] = {
	{ "nodes", "nodes in the set" },
	{ "pending", "inputs that they wait for" },
	{ "dead", "inputs that came dead" },
	{ "not_ready", "nodes that wait for an input" },
	{ "ready", "nodes that are ready" },
	{ "started", "nodes that are started" },
	{ "completed", "nodes that are completed" },
	{ 0 },
};

static void print_label(char before, const char *key, const json_t *value)
{
	char *text = json_is_string(value) ? printable(json_string_value(value)) :
					     formatted("%lld", json_integer_value(value));

	printf("%c%s=\"", before, key);
	for (const char *at = text; *at; at++) {
		if (*at == '"' || *at == '\\')
			putchar('\\');
		putchar(*at);
	}
	putchar('"');
	free(text);
}

/* One metric for each figure, with a sample for each row. @labels end with NULL. */
static void print_family(const json_t *report, const json_t *rows, const char *prefix,
			 const struct figure *figure, const char *const *labels)
{
	for (; json_array_size(rows) && figure->key; figure++) {
		char *name = formatted("cowshm_%s%s%s%s", prefix, figure->key,
				       figure->is_size ? "_bytes" : "",
				       figure->only_grows ? "_total" : "");

		printf("# HELP %s %s\n# TYPE %s %s\n", name, figure->meaning, name,
		       figure->only_grows ? "counter" : "gauge");
		for (size_t i = 0; i < json_array_size(rows); i++) {
			const json_t *row = json_array_get(rows, i);

			if (!json_is_integer(json_object_get(row, figure->key)))
				continue;
			fputs(name, stdout);
			print_label('{', "region", json_object_get(report, "region"));
			for (const char *const *label = labels; *label; label++)
				print_label(',', *label, json_object_get(row, *label));
			printf("} %lld\n", (long long)number_at(row, figure->key));
		}
		free(name);
	}
}

void print_prometheus(const json_t *report)
{
	static const struct figure lock_figures[] = {
		{ "stalled", "1 while a process is stopped inside the region's lock" },
		{ 0 },
	};
	static const char *const by_process[] = { "member", "pid", "command", NULL };
	static const char *const by_name[] = { "name", NULL };
	static const char *const by_subscriber[] = { "topic", "member",	 "number",
						     "pid",   "command", NULL };
	json_t *whole = or_die(json_pack("[O]", report));
	json_t *lock =
		or_die(json_pack("[{s:i}]", "stalled",
				 !!json_object_get(json_object_get(report, "lock"), "stopped_by")));

	print_family(report, whole, "", region_figures, (const char *[]){ NULL });
	print_family(report, lock, "lock_", lock_figures, (const char *[]){ NULL });
	print_family(report, json_object_get(report, "processes"), "process_", process_figures,
		     by_process);
	print_family(report, json_object_get(report, "queues"), "queue_", queue_figures, by_name);
	print_family(report, json_object_get(report, "topics"), "topic_", topic_figures, by_name);
	print_family(report, json_object_get(report, "subscriptions"), "subscription_",
		     subscription_figures, by_subscriber);
	print_family(report, json_object_get(report, "counts"), "counts_", counts_figures, by_name);
	json_decref(lock);
	json_decref(whole);
}
