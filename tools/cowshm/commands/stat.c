/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm stat: the figures of a region, or of one thing in it. */
#include <stdlib.h>

#include "command.h"
#include "reports/report.h"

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

static void print_figures(const json_t *report)
{
	const char *file = text_at(report, "file");

	say("Region %s%s%s", text_at(report, "region"), *file ? ", a copy of " : "", file);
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

static void print_text(const struct inspection *inspection, json_t *report, bool of_region)
{
	json_t *rows = or_die(json_pack("[O]", report));
	char *warning = lock_warning(inspection);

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
	struct inspection inspection;
	json_t *report;
	char **args;

	for (int option; (option = next_option(argc, argv)) != -1; format = option)
		if (format && format != option)
			usage_error("--json and --prometheus exclude each other");
	args = operands(argc, argv, 1, 2);
	if (args[1] && format == 'p')
		usage_error("--prometheus reports on a whole region, not on \"%s\"", args[1]);
	status = inspection_open(&inspection, args[0]);
	if (!status && args[1])
		status = inspection_find(&inspection, args[1], &object, &binding);
	if (!status) {
		report = object ? report_object(&inspection, object, binding, !format) :
				  report_region(&inspection);
		if (format == 'j')
			print_json(json_incref(report));
		else if (format == 'p')
			print_prometheus(report);
		else
			print_text(&inspection, report, !object);
		json_decref(report);
		status = complain_of_damage(&inspection);
	}
	inspection_close(&inspection);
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
