/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm stat: the figures of a region, or of one thing in it. */
#include <stdlib.h>

#include "report.h"

static const struct column process_columns[] = {
	{ ">PID", "pid" },
	{ "COMMAND", "command" },
	{ "STATE", "state" },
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
	{ ">PRIVATE", "private", CELL_SIZE },
	{ 0 },
};
static const struct column queue_columns[] = {
	{ "QUEUE", "name" },	     { ">DEPTH", "depth" },	    { ">CAPACITY", "capacity" },
	{ ">PUSHED", "pushed" },     { ">PRODUCERS", "producers" }, { ">CONSUMERS", "consumers" },
	{ ">FINISHED", "finished" }, { ">DIED", "died" },	    { 0 },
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
static const struct column object_columns[] = {
	{ "NAME", "name" },
	{ ">VERSION", "version" },
	{ ">ID", "id" },
	{ "KIND", "kind" },
	{ "DTYPE", "dtype" },
	{ "SHAPE", "shape" },
	{ ">SIZE", "size", CELL_SIZE },
	{ "PINNED", "pinned" },
	{ "LOCKED", "locked" },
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
	print_list(stream, report, "counts", counts_columns);
	print_list(stream, report, "unfinished", node_columns);
	print_list(stream, report, "processes",
		   json_object_get(report, "versions") ? writer_columns : process_columns);
}

static void print_figures(const json_t *report)
{
	say("Region %s", text_at(report, "region"));
	for (const struct figure *figure = region_figures; figure->key; figure++) {
		long long value = number_at(report, figure->key);
		struct text text = size_text(value);

		if (!figure->is_size)
			snprintf(text.text, sizeof(text.text), "%lld", value);
		printf("  %-12s %10s  ", figure->key, text.text);
		print_coloured("2", figure->meaning);
		putchar('\n');
	}
}

static void print_text(const struct look *look, json_t *report, bool of_region)
{
	json_t *rows = need(json_pack("[O]", report));
	char *warning = lock_warning(look);

	if (of_region)
		print_figures(report);
	else
		print_rows(stdout, rows, object_columns);
	if (warning)
		printf("\n%s\n", warning);
	print_report_tables(stdout, report);
	free(warning);
	json_decref(rows);
}

static int run(int argc, char **argv)
{
	const struct cow_binding *binding = NULL;
	const struct cow_object *object = NULL;
	int format = 0, status;
	struct look look;
	json_t *report;
	char **args;

	for (int option; (option = next_option(argc, argv)) != -1; format = option)
		if (format && format != option)
			usage_error("--json and --prometheus exclude each other");
	args = operands(argc, argv, 1, 2);
	if (args[1] && format == 'p')
		usage_error("--prometheus reports on a whole region, not on \"%s\"", args[1]);
	status = look_open(&look, args[0]);
	if (!status && args[1])
		status = look_find(&look, args[1], &object, &binding);
	if (!status) {
		report = object ? report_object(&look, object, binding, !format) :
				  report_region(&look);
		if (format == 'j')
			print_json(json_incref(report));
		else if (format == 'p')
			print_prometheus(report);
		else
			print_text(&look, report, !object);
		json_decref(report);
		status = look_damage(&look);
	}
	look_close(&look);
	return status;
}

const struct command stat_command = {
	.name = "stat",
	.usage = "REGION [NAME] [--json | --prometheus]",
	.summary = "Report on a region's memory, processes and queues, or on one name",
	.help = "For each process, HELD is the memory of its buffers, and EXCLUSIVE the part that "
		"only\n"
		"it holds. SHARED and PRIVATE are the pages that it has mapped and has written, as "
		"in\n"
		"/proc/PID/smaps. NAME may be @ID; a buffer is shown with all its versions.\n\n"
		"      --json        print JSON, with sizes in bytes\n"
		"      --prometheus  print metrics in Prometheus's text format\n\n"
		"Examples:\n"
		"  cowshm stat train\n"
		"  cowshm stat train weights --json\n"
		"  cowshm stat train --prometheus > train.prom\n",
	.options =
		(const struct option[]){
			{ "prometheus", no_argument, NULL, 'p' }, JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
