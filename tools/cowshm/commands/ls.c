/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm ls: regions, a region's buffers, or a checkpoint's tensors. It joins and locks nothing. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../../../lib/preload/tally.h"
#include "command.h"
#include "reports/listing.h"
#include "reports/report.h"

static const struct column region_columns[] = {
	{ "REGION", "name" },
	{ ">NAMES", "names" },
	{ ">MEMBERS", "members" },
	{ ">USED", "used", CELL_SIZE },
	{ ">LIMIT", "limit", CELL_SIZE },
	{ "FILE", "file", CELL_IF_ANY },
	{ 0 },
};
static const struct column tensor_columns[] = {
	{ "TENSOR", "name" },
	{ "DTYPE", "dtype" },
	{ "SHAPE", "shape" },
	{ ">SIZE", "size", CELL_SIZE },
	{ 0 },
};

struct ls {
	enum format format;
	const char *key;
	bool reverse;
	json_t *rows, *warnings;
	int status;
};

static void add_warning(struct ls *ls, const struct inspection *inspection)
{
	char *warning = lock_warning(inspection);

	if (warning)
		json_array_append_new(ls->warnings, json_text(warning));
	free(warning);
}

/* After a table they are part of the answer. Where a program reads that, they go beside it. */
static void print_warnings(const struct ls *ls)
{
	for (size_t i = 0; i < json_array_size(ls->warnings); i++) {
		const char *warning = json_string_value(json_array_get(ls->warnings, i));

		if (ls->format == FORMAT_TABLE)
			printf("\n%s\n", warning);
		else if (ls->format == FORMAT_NAMES)
			complain("%s", warning);
	}
}

/* What went away since it was listed is left out. What is damaged does not hide the rest. */
static int add_region(const char *name, void *arg)
{
	struct ls *ls = arg;
	cow_region *region;
	int error = cow_region_open(name, 0, COW_INSPECT, &region);
	struct inspection inspection;
	json_t *row;

	if (error && error != -ENOENT)
		ls->status = complain("%s: %s", name, cow_last_error());
	if (error)
		return 0;
	row = add_row(ls->rows);
	set_text(row, "name", name);
	set_number(row, "names", region_figure(region, COW_STAT_NAMES));
	set_number(row, "members", region_figure(region, COW_STAT_MEMBERS));
	set_number(row, "used", region_figure(region, COW_STAT_USED));
	set_number(row, "limit", region_figure(region, COW_STAT_LIMIT));
	set_loaded_file(row, region);
	ls->status |= inspection_of_lock(&inspection, region);
	json_object_set_new(row, "lock", lock_json(&inspection));
	add_warning(ls, &inspection);
	inspection_close(&inspection);
	/* It takes a survey, which would make the listing of all regions slow. */
	if (!strcmp(name, CW_MERGE_REGION)) {
		if (!inspection_open(&inspection, name))
			json_object_set_new(row, "merging", report_merging(&inspection));
		inspection_close(&inspection);
	}
	return 0;
}

static int add_tensor(const struct cow_entry *entry, void *rows)
{
	json_t *row = add_row(rows);

	set_text(row, "name", entry->name);
	set_layout(row, &entry->layout);
	set_number(row, "size",
		   cow_layout_count(&entry->layout) * cow_dtype_size(entry->layout.dtype));
	return 0;
}

static int add_tensors(json_t *rows, const char *region_name, const char *name)
{
	struct cow_summary summary;
	cow_region *region;
	int error = cow_region_open(region_name, 0, COW_INSPECT, &region);

	if (error)
		return error;
	error = region_damage(region);
	if (!error)
		error = cow_peek(region, name, &summary, add_tensor, rows);
	if (!error && summary.kind == COW_KIND_TENSOR)
		add_tensor(&(struct cow_entry){ name, summary.layout }, rows);
	cow_region_close(region);
	return error;
}

static int sort_key(const struct ls *ls)
{
	int key = listing_key(ls->key);

	if (key < 0)
		usage_error(
			"--sort: \"%s\" is none of name, size, memory, age, state, holders and pid",
			ls->key);
	return key;
}

static int list_buffers(struct ls *ls, const char *region)
{
	int key = sort_key(ls);
	struct inspection inspection;
	int status = inspection_open(&inspection, region);

	if (!status) {
		status = listing_print(&inspection, ls->format, key, ls->reverse);
		add_warning(ls, &inspection);
		status |= complain_of_damage(&inspection);
	}
	inspection_close(&inspection);
	return status;
}

/* Regions, or with @args a checkpoint's tensors. */
static int list_rows(struct ls *ls, char **args)
{
	bool by_size = !strcasecmp(ls->key, "size") || !strcasecmp(ls->key, "memory");

	if (sort_key(ls) && !by_size)
		usage_error("--sort: %s sort by name or size", args ? "tensors" : "regions");
	ls->rows = or_die(json_array());
	if (status_of(args ? add_tensors(ls->rows, args[0], args[1]) :
			     cow_region_list(add_region, ls))) {
		json_decref(ls->rows);
		return STATUS_FAILED;
	}
	sort_rows(ls->rows, !by_size ? "name" : args ? "size" : "used", ls->reverse);
	if (ls->format == FORMAT_JSON)
		print_json(json_pack("{s:O}", args ? "tensors" : "regions", ls->rows));
	else if (ls->format == FORMAT_TABLE)
		print_rows(stdout, ls->rows, args ? tensor_columns : region_columns);
	for (size_t i = 0; ls->format == FORMAT_NAMES && i < json_array_size(ls->rows); i++)
		say("%s", text_at(json_array_get(ls->rows, i), "name"));
	for (size_t i = 0; ls->format == FORMAT_TABLE && i < json_array_size(ls->rows); i++)
		print_merging(json_object_get(json_array_get(ls->rows, i), "merging"),
			      CW_MERGE_REGION);
	json_decref(ls->rows);
	return ls->status;
}

static int run(int argc, char **argv)
{
	struct ls ls = { FORMAT_TABLE, "name" };
	char **args;
	int status;

	for (int option; (option = next_option(argc, argv)) != -1;) {
		if (option == 's')
			ls.key = optarg;
		else if (option == 'r')
			ls.reverse = true;
		else if (ls.format == (option == 'j' ? FORMAT_NAMES : FORMAT_JSON))
			usage_error("--json and --quiet exclude each other");
		else
			ls.format = option == 'j' ? FORMAT_JSON : FORMAT_NAMES;
	}
	args = operands(argc, argv, 0, 2);
	ls.warnings = or_die(json_array());
	if (args[0] && !args[1])
		status = list_buffers(&ls, args[0]);
	else
		status = list_rows(&ls, args[0] ? args : NULL);
	print_warnings(&ls);
	json_decref(ls.warnings);
	return status;
}

const struct command ls_command = {
	.name = "ls",
	.usage = "[REGION [NAME]] [--sort KEY] [--reverse] [--quiet | --json]",
	.summary = "List regions, a region's buffers and holders, or a checkpoint's tensors",
	.help = "Without REGION it lists this user's regions that have a plain name. A buffer "
		"that\n"
		"has no name appears as @ID. It only looks, so it works while a member is "
		"stopped.\n\n"
		"  -s, --sort KEY  name, size, memory, age, state, holders or pid\n"
		"  -r, --reverse   in the opposite order\n"
		"  -q, --quiet     print only names, one a line\n"
		"      --json      print JSON, with sizes in bytes\n\n"
		"Examples:\n"
		"  cowshm ls train --sort memory | head\n"
		"  cowshm ls /dev/shm/models gpt2 --json\n",
	.short_options = "s:rq",
	.options = (const struct option[]){ { "sort", required_argument, NULL, 's' },
					    { "reverse", no_argument, NULL, 'r' },
					    { "quiet", no_argument, NULL, 'q' },
					    JSON_OPTION,
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
