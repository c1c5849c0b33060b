/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm ls: regions, a region's names, or a checkpoint's tensors. It joins and locks nothing. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

/* Rows are gathered as JSON objects. A table shows some of their fields. */
struct column {
	const char *heading, *key;
	bool is_size;
};

#define MAX_COLUMNS 8

static const struct column region_columns[] = {
	{ "REGION", "name" },	   { ">NAMES", "names" },	{ ">MEMBERS", "members" },
	{ ">USED", "used", true }, { ">LIMIT", "limit", true }, { 0 },
};
static const struct column name_columns[] = {
	{ "NAME", "name" },	   { "KIND", "kind" },
	{ "DTYPE", "dtype" },	   { "SHAPE", "shape" },
	{ ">TENSORS", "tensors" }, { ">SIZE", "size", true },
	{ ">VERSION", "version" }, { 0 },
};
static const struct column tensor_columns[] = {
	{ "TENSOR", "name" },
	{ "DTYPE", "dtype" },
	{ "SHAPE", "shape" },
	{ ">SIZE", "size", true },
	{ 0 },
};

struct listing {
	cow_region *region;
	json_t *rows;
	int status;
};

static void set_number(json_t *row, const char *key, uint64_t value)
{
	json_object_set_new(row, key, need(json_integer(value)));
}

static void set_layout(json_t *row, const struct cow_layout *layout)
{
	json_object_set_new(row, "dtype", json_text(cow_dtype_name(layout->dtype)));
	json_object_set_new(row, "shape", json_shape(layout->shape, layout->ndim));
}

static json_t *add_row(struct listing *listing, const char *name)
{
	json_t *row = need(json_pack("{s:o}", "name", json_text(name)));

	json_array_append_new(listing->rows, row);
	return row;
}

/* What went away since it was listed is left out. What is damaged does not hide the rest. */
static int skip(struct listing *listing, const char *name, int error)
{
	if (error != -ENOENT)
		listing->status = complain("%s: %s", name, cow_last_error());
	return 0;
}

static int add_region(const char *name, void *arg)
{
	cow_region *region;
	int error = cow_region_open(name, 0, COW_INSPECT, &region);
	json_t *row;

	if (error)
		return skip(arg, name, error);
	row = add_row(arg, name);
	set_number(row, "names", region_figure(region, COW_STAT_NAMES));
	set_number(row, "members", region_figure(region, COW_STAT_MEMBERS));
	set_number(row, "used", region_figure(region, COW_STAT_USED));
	set_number(row, "limit", region_figure(region, COW_STAT_LIMIT));
	cow_region_close(region);
	return 0;
}

static const char *kind_name(enum cow_name_kind name, enum cow_kind buffer)
{
	static const char *const buffers[] = {
		[COW_KIND_UNKNOWN] = "unknown", [COW_KIND_BYTES] = "bytes",
		[COW_KIND_TENSOR] = "tensor",	[COW_KIND_CHECKPOINT] = "checkpoint",
		[COW_KIND_BUNDLE] = "bundle",
	};

	if (name == COW_NAME_QUEUE)
		return "queue";
	if (name == COW_NAME_COUNTS)
		return "counts";
	return buffers[buffer < COUNT(buffers) ? buffer : COW_KIND_UNKNOWN];
}

static int add_name(const struct cow_name_info *info, void *arg)
{
	struct listing *listing = arg;
	struct cow_summary summary = { COW_KIND_UNKNOWN };
	json_t *row;

	if (info->kind == COW_NAME_BUFFER) {
		int error = cow_peek(listing->region, info->name, &summary, NULL, NULL);

		if (error)
			return skip(listing, info->name, error);
	}
	row = add_row(listing, info->name);
	json_object_set_new(row, "kind", json_text(kind_name(info->kind, summary.kind)));
	set_number(row, "size", info->size);
	set_number(row, "version", info->version);
	if (summary.kind == COW_KIND_TENSOR) {
		set_layout(row, &summary.layout);
		set_number(row, "levels", summary.count);
	} else if (summary.kind == COW_KIND_CHECKPOINT) {
		set_number(row, "tensors", summary.count);
	} else if (summary.kind == COW_KIND_BUNDLE) {
		set_number(row, "items", summary.count);
	}
	return 0;
}

static int add_tensor(const struct cow_entry *entry, void *arg)
{
	json_t *row = add_row(arg, entry->name);

	set_layout(row, &entry->layout);
	set_number(row, "size",
		   cow_layout_count(&entry->layout) * cow_dtype_size(entry->layout.dtype));
	return 0;
}

static int add_tensors(struct listing *listing, const char *name)
{
	struct cow_summary summary;
	int error = cow_peek(listing->region, name, &summary, add_tensor, listing);

	if (!error && summary.kind == COW_KIND_TENSOR)
		add_tensor(&(struct cow_entry){ name, summary.layout }, listing);
	return error;
}

static const char *name_of(const void *row)
{
	return json_string_value(json_object_get(*(json_t *const *)row, "name"));
}

static int by_name(const void *a, const void *b)
{
	return strverscmp(name_of(a), name_of(b));
}

static void sort_rows(json_t *rows)
{
	size_t count = json_array_size(rows);
	json_t **sorted = need(calloc(count + 1, sizeof(void *)));

	for (size_t i = 0; i < count; i++)
		sorted[i] = json_incref(json_array_get(rows, i));
	qsort(sorted, count, sizeof(void *), by_name);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, sorted[i]);
	free(sorted);
}

static const char *cell_text(const json_t *row, const struct column *column, struct text *room)
{
	const json_t *value = json_object_get(row, column->key);

	if (!value || json_is_string(value))
		return json_string_value(value);
	*room = column->is_size ? size_text(json_integer_value(value)) : (struct text){ "" };
	if (!column->is_size)
		json_dumpb(value, room->text, sizeof(room->text) - 1, JSON_ENCODE_ANY);
	return room->text;
}

static void print_rows(const json_t *rows, const struct column *columns)
{
	const char *cells[MAX_COLUMNS + 1] = { NULL };
	struct text room[MAX_COLUMNS];
	struct libscols_table *table;

	for (size_t i = 0; columns[i].key; i++)
		cells[i] = columns[i].heading;
	table = table_new(cells);
	for (size_t row = 0; row < json_array_size(rows); row++) {
		for (size_t i = 0; columns[i].key; i++)
			cells[i] = cell_text(json_array_get(rows, row), &columns[i], &room[i]);
		table_add(table, cells);
	}
	table_print(table);
}

static int run(int argc, char **argv)
{
	static const struct column *const columns[] = { region_columns, name_columns,
							tensor_columns };
	static const char *const keys[] = { "regions", "names", "tensors" };
	struct listing listing = { 0 };
	bool json = false;
	int depth, error;
	char **args;

	while (next_option(argc, argv) != -1)
		json = true;
	args = operands(argc, argv, 0, 2);
	depth = argc - optind;
	listing.rows = need(json_array());
	error = depth ? cow_region_open(args[0], 0, COW_INSPECT, &listing.region) :
			cow_region_list(add_region, &listing);
	if (!error && depth == 1)
		error = cow_list(listing.region, add_name, &listing);
	if (!error && depth == 2)
		error = add_tensors(&listing, args[1]);
	sort_rows(listing.rows);
	if (error)
		listing.status = report(error);
	else if (json)
		print_json(json_pack("{s:O}", keys[depth], listing.rows));
	else
		print_rows(listing.rows, columns[depth]);
	json_decref(listing.rows);
	cow_region_close(listing.region);
	return listing.status;
}

const struct command ls_command = {
	.name = "ls",
	.usage = "[REGION [NAME]] [--json]",
	.summary = "List regions, a region's names, or a checkpoint's tensors",
	.help = "Without REGION it lists this user's regions that have a plain name.\n"
		"It only looks, so it works while a member is stopped.\n\n"
		"      --json  print JSON, with sizes in bytes\n\n"
		"Examples:\n"
		"  cowshm ls /dev/shm/models\n"
		"  cowshm ls /dev/shm/models gpt2 --json\n",
	.options =
		(const struct option[]){ { "json", no_argument, NULL, 'j' }, HELP_OPTION, { 0 } },
	.run = run,
};
