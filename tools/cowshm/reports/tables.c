/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The lists in a report as tables for people, which stat and top both print. */
#include "reports/report.h"

static const struct column process_columns[] = {
	{ ">PID", "pid" },
	{ "COMMAND", "command" },
	{ "STATE", "state" },
	{ "SCRIPT", "script", CELL_IF_ANY },
	{ ">AGE", "joined", CELL_AGE },
	{ ">BUFFERS", "buffers" },
	{ ">HELD", "held", CELL_SIZE },
	{ ">EXCLUSIVE", "exclusive", CELL_SIZE },
	{ ">SHARED", "shared", CELL_SIZE },
	{ ">PRIVATE", "private", CELL_SIZE },
	{ 0 },
};
static const struct column writer_columns[] = {
	{ ">PID", "pid" },
	{ "COMMAND", "command" },
	{ "STATE", "state" },
	{ "SCRIPT", "script", CELL_IF_ANY },
	{ ">PRIVATE", "private", CELL_SIZE },
	{ 0 },
};
static const struct column unmerged_columns[] = {
	{ ">PID", "pid" },
	{ "COMMAND", "command" },
	{ ">NOT MERGED", "size", CELL_SIZE },
	{ "MAIN REASON", "reason" },
	{ 0 },
};
static const struct column queue_columns[] = {
	{ "QUEUE", "name" },	     { ">DEPTH", "depth" },	    { ">CAPACITY", "capacity" },
	{ ">PUSHED", "pushed" },     { ">PRODUCERS", "producers" }, { ">CONSUMERS", "consumers" },
	{ ">FINISHED", "finished" }, { ">DIED", "died" },	    { 0 },
};
static const struct column topic_columns[] = {
	{ "TOPIC", "name" },
	{ ">PUBLISHED", "published" },
	{ ">KEPT", "kept" },
	{ ">HISTORY", "history" },
	{ ">CAPACITY", "capacity" },
	{ ">PUBLISHERS", "publishers" },
	{ ">SUBSCRIBERS", "subscribers" },
	{ 0 },
};
static const struct column subscription_columns[] = {
	{ "SUBSCRIBED TO", "topic" },
	{ ">PID", "pid" },
	{ "COMMAND", "command" },
	{ "STATE", "state" },
	{ "OVERFLOW", "overflow" },
	{ ">DEPTH", "depth" },
	{ ">LAG", "lag" },
	{ ">DROPPED", "dropped" },
	{ 0 },
};
static const struct column counts_columns[] = {
	{ "COUNTS", "name" },	   { ">NODES", "nodes" },     { ">NOT READY", "not_ready" },
	{ ">READY", "ready" },	   { ">STARTED", "started" }, { ">COMPLETED", "completed" },
	{ ">PENDING", "pending" }, { ">DEAD", "dead" },	      { 0 },
};
static const struct column node_columns[] = {
	{ ">NODE", "node" },
	{ "STATE", "state" },
	{ ">PENDING", "pending" },
	{ ">DEAD", "dead" },
	{ 0 },
};
static const struct column version_columns[] = {
	{ ">ID", "id" },
	{ ">BASE", "base" },
	{ ">SIZE", "size", CELL_SIZE },
	{ ">CHANGED", "changed", CELL_SIZE },
	{ ">MEMORY", "memory", CELL_SIZE },
	{ ">AGE", "created", CELL_AGE },
	{ "STATE", "state" },
	{ "HOLDERS", "holders" },
	{ 0 },
};

static void print_list(FILE *stream, const json_t *report, const char *key,
		       const struct column *columns)
{
	const json_t *rows = json_object_get(report, key);

	if (!json_array_size(rows))
		return;
	fputc('\n', stream);
	print_rows(stream, rows, columns);
}

void print_report_tables(FILE *stream, const json_t *report)
{
	print_list(stream, report, "versions", version_columns);
	print_list(stream, report, "queues", queue_columns);
	print_list(stream, report, "topics", topic_columns);
	print_list(stream, report, "subscriptions", subscription_columns);
	print_list(stream, report, "counts", counts_columns);
	print_list(stream, report, "unfinished", node_columns);
	print_list(stream, report, "processes",
		   json_object_get(report, "versions") ? writer_columns : process_columns);
	print_list(stream, report, "unmerged", unmerged_columns);
}
