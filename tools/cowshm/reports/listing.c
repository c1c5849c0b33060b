/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The rows of cowshm ls REGION. There may be millions, so they are written as they are made, and
 * neither Jansson nor libsmartcols is given more than it can do at once.
 */
#include "reports/listing.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "output/line.h"
#include "output/order.h"
#include "reports/report.h"

/* Longer tables are streamed, in columns as wide as this many rows need. */
#define TABLE_ROWS 5000
#define HOLDERS_SHOWN 6
#define REMEMBERED 1024
/* Sorted rows are scattered over the survey, so they are prefetched this far ahead. */
#define AHEAD 8

/* Rows that are alike mostly share one. */
struct description {
	struct description *previous;
	const char *kind, *dtype, *count_key;
	uint64_t count;
	char shape[];
};

struct row {
	const char *name; /* NULL without a binding */
	const struct cow_object *object;
	const struct cow_binding *binding;
	const struct description *description;
};

struct listing {
	const struct inspection *inspection;
	struct row *rows; /* those with a name first */
	uint32_t *order;
	size_t count;
	struct description *latest;
	struct remembered {
		struct cow_summary summary;
		const struct description *description;
	} * remembered; /* by hash */
	int status;
	time_t now;
};

static bool alike(const struct cow_summary *a, const struct cow_summary *b)
{
	return a->kind == b->kind && a->count == b->count && a->layout.dtype == b->layout.dtype &&
	       a->layout.ndim == b->layout.ndim &&
	       !memcmp(a->layout.shape, b->layout.shape, a->layout.ndim * sizeof(int64_t));
}

static const struct description *describe(struct listing *listing, const struct row *row)
{
	static const char *const kinds[][2] = {
		[COW_KIND_UNKNOWN] = { "unknown" },
		[COW_KIND_BYTES] = { "bytes" },
		[COW_KIND_TENSOR] = { "tensor", "levels" },
		[COW_KIND_CHECKPOINT] = { "checkpoint", "tensors" },
		[COW_KIND_BUNDLE] = { "bundle", "items" },
	};
	static const struct description queue = { .kind = "queue" }, counts = { .kind = "counts" };
	static const struct description topic = { .kind = "topic" };
	const struct inspection *inspection = listing->inspection;
	struct remembered *known;
	struct description *made;
	uint64_t hash;
	struct cow_summary summary;
	struct text shape;

	if (row->object->kind == COW_OBJECT_TOPIC)
		return &topic;
	if (row->object->kind > COW_OBJECT_SNAPSHOT)
		return row->object->kind == COW_OBJECT_QUEUE ? &queue : &counts;
	if (cow_survey_describe(inspection->survey, row->object, row->binding, &summary)) {
		summary = (struct cow_summary){ COW_KIND_UNKNOWN };
		/* Without a member that could have changed it since, it is damaged. */
		if (inspection->totals->still && !inspection->totals->members)
			listing->status = complain("%s: %s", row->name ? row->name : "a buffer",
						   cow_last_error());
	}
	hash = summary.kind + 8 * (summary.count + summary.layout.dtype);
	for (int axis = 0; axis < summary.layout.ndim; axis++)
		hash = 31 * hash + summary.layout.shape[axis];
	known = listing->remembered ? &listing->remembered[hash % REMEMBERED] : NULL;
	if (known && known->description && alike(&summary, &known->summary))
		return known->description;
	shape = summary.kind == COW_KIND_TENSOR ? shape_text(&summary.layout) : (struct text){ "" };
	made = or_die(malloc(sizeof(*made) + strlen(shape.text) + 1));
	*made = (struct description){ listing->latest, kinds[summary.kind][0],
				      cow_dtype_name(summary.layout.dtype), kinds[summary.kind][1],
				      summary.count };
	memcpy(made->shape, shape.text, strlen(shape.text) + 1);
	if (known)
		*known = (struct remembered){ summary, made };
	return listing->latest = made;
}

static void forget_descriptions(struct listing *listing)
{
	for (struct description *at = listing->latest, *previous; at; at = previous) {
		previous = at->previous;
		free(at);
	}
}

/* In the sorted order. */
static const struct row *row_at(const struct listing *listing, size_t index)
{
	if (index + 3 * AHEAD < listing->count) {
		const struct row *soon = &listing->rows[listing->order[index + AHEAD]];
		const struct row *later = &listing->rows[listing->order[index + 2 * AHEAD]];

		__builtin_prefetch(&listing->rows[listing->order[index + 3 * AHEAD]]);
		__builtin_prefetch(later->name);
		__builtin_prefetch(later->binding);
		__builtin_prefetch(later->object);
		__builtin_prefetch(later->object + 1);
		__builtin_prefetch(cow_survey_holder(listing->inspection->survey, soon->object, 0));
	}
	return &listing->rows[listing->order[index]];
}

static uint64_t size_of(const struct row *row)
{
	return row->binding ? row->binding->size : row->object->size;
}

/*
 * Holder *@index of a row, and step on. A name's row leaves out the names, or many names of one
 * buffer would each list all the others.
 */
static const struct cow_holder *next_holder(const struct inspection *inspection,
					    const struct row *row, size_t *index)
{
	const struct cow_holder *holder =
		cow_survey_holder(inspection->survey, row->object, *index);

	if (holder && holder->name && row->binding) {
		*index = row->object->holders;
		while (!cow_survey_holder(inspection->survey, row->object, *index - 1)->name)
			--*index;
		holder = cow_survey_holder(inspection->survey, row->object, *index);
	}
	++*index;
	return holder;
}

static const char *holder_kind(const struct cow_holder *holder)
{
	static const char *const kinds[] = { "process", "name", "ticket", "queue", "snapshot" };

	if (holder->kind == COW_HOLDER_QUEUE && holder->object->kind == COW_OBJECT_TOPIC)
		return "topic";
	return kinds[holder->kind];
}

static void add_holder_json(struct line *line, const struct inspection *inspection,
			    const struct cow_holder *holder)
{
	if (holder->member) {
		add(line, inspection->processes[holder->member->index].json);
		return;
	}
	add_string(line, "{\"kind\": ", holder_kind(holder));
	if (holder->object)
		add_number(line, ", \"id\": ", holder->object->id);
	if (holder->name || (holder->object && holder->object->name))
		add_string(line,
			   ", \"name\": ", holder->name ? holder->name : holder->object->name);
	if (holder->kind == COW_HOLDER_TICKET || holder->kind == COW_HOLDER_QUEUE)
		add_number(line, ", \"count\": ", holder->count);
	add(line, "}");
}

static void add_json(struct line *line, const struct inspection *inspection, const struct row *row)
{
	const struct description *description = row->description;
	const struct cow_object *object = row->object;
	const struct cow_holder *holder;

	if (row->binding) {
		add_string(line, "{\"name\": ", row->name);
		add_number(line, ", \"version\": ", row->binding->version);
	}
	add_number(line, row->binding ? ", \"id\": " : "{\"id\": ", object->id);
	add_string(line, ", \"kind\": ", description->kind);
	if (description->dtype) {
		add_string(line, ", \"dtype\": ", description->dtype);
		add(line, ", \"shape\": ");
		add(line, description->shape);
	}
	if (description->count_key) {
		add_string(line, ", ", description->count_key);
		add_number(line, ": ", description->count);
	}
	if (object->base)
		add_number(line, ", \"base\": ", object->base->id);
	add_number(line, ", \"size\": ", MIN(size_of(row), INT64_MAX));
	add_number(line, ", \"memory\": ", object->memory);
	add_number(line, ", \"created\": ", object->born);
	add_string(line, ", \"state\": ", state_name(state_of(inspection, object)));
	add(line, object->flags & COW_PINNED ? ", \"pinned\": true" : ", \"pinned\": false");
	add(line, object->locked ? ", \"locked\": true" : ", \"locked\": false");
	add(line, ", \"holders\": [");
	for (size_t index = 0, shown = 0; (holder = next_holder(inspection, row, &index));
	     shown++) {
		if (shown)
			add(line, ", ");
		add_holder_json(line, inspection, holder);
	}
	add(line, "]}");
}

static void add_name(struct line *line, const char *name, const struct cow_object *object)
{
	if (name)
		add_printable(line, name);
	else
		add_number(line, "@", object->id);
}

static void add_holder_text(struct line *line, const struct inspection *inspection,
			    const struct cow_holder *holder)
{
	if (holder->member) {
		add(line, inspection->processes[holder->member->index].text);
	} else if (holder->kind == COW_HOLDER_TICKET) {
		add_number(line, "", holder->count);
		add(line, holder->count > 1 ? " tickets" : " ticket");
	} else if (holder->name) {
		add(line, "name ");
		add_printable(line, holder->name);
	} else {
		add(line, holder_kind(holder));
		add(line, " ");
		add_name(line, holder->object->name, holder->object);
		if (holder->count > 1)
			add_number(line, " x", holder->count);
	}
}

static void add_holders_text(struct line *line, const struct inspection *inspection,
			     const struct row *row)
{
	const struct cow_holder *holder;
	size_t count = 0;

	for (size_t index = 0; (holder = next_holder(inspection, row, &index)); count++) {
		if (count >= HOLDERS_SHOWN)
			continue;
		add(line, count ? ", " : "");
		add_holder_text(line, inspection, holder);
	}
	if (!count && row->binding)
		add(line, row->object->holders > 1 ? "its names" : "its name");
	if (count > HOLDERS_SHOWN) {
		add_number(line, ", and ", count - HOLDERS_SHOWN);
		add(line, " more");
	}
}

static const char *const headings[] = { "NAME", "KIND",	 "DTYPE",   "SHAPE",   ">SIZE", ">MEMORY",
					">AGE", "STATE", "PINNING", "HOLDERS", NULL };

#define COLUMNS (COUNT(headings) - 1)

static void make_cells(const struct listing *listing, const struct row *row, struct line *cells)
{
	static const char *const pinnings[] = { "", "pool", "locked", "pool+locked" };
	const struct description *description = row->description;
	const struct cow_object *object = row->object;

	for (size_t i = 0; i < COLUMNS; i++) {
		cells[i].length = 0;
		add(&cells[i], "");
	}
	add_name(cells++, row->name, object);
	add(cells++, description->kind);
	add(cells++, description->dtype ? description->dtype : "");
	if (description->dtype) {
		add(cells, description->shape);
	} else if (description->count_key) {
		add_number(cells, "", description->count);
		add(cells, " ");
		add(cells, description->count_key);
	}
	add(++cells, size_text(size_of(row)).text);
	add(++cells, size_text(object->memory).text);
	add(++cells, age_text(listing->now - object->born).text);
	add(++cells, state_name(state_of(listing->inspection, object)));
	add(++cells, pinnings[!!(object->flags & COW_PINNED) + 2 * object->locked]);
	add_holders_text(++cells, listing->inspection, row);
}

static void print_aligned(const struct line *cells, const size_t *widths, struct line *line)
{
	size_t gap = 0;

	line->length = 0;
	for (size_t i = 0; i < COLUMNS; i++) {
		size_t slack = widths[i] - MIN(widths[i], cells[i].length);
		bool right = *headings[i] == '>';

		for (gap += right ? slack : 0; cells[i].length && gap; gap -= MIN(gap, 16))
			add_bytes(line, "                ", MIN(gap, 16));
		add_bytes(line, cells[i].text, cells[i].length);
		gap += 2 + (right ? 0 : slack);
	}
	add(line, "\n");
	fwrite_unlocked(line->text, 1, line->length, stdout);
}

static void stream_table(const struct listing *listing, struct line *cells)
{
	size_t widths[COLUMNS] = { 0 };
	struct line line = { 0 };

	for (size_t row = 0; row < listing->count; row += listing->count / TABLE_ROWS) {
		make_cells(listing, row_at(listing, row), cells);
		for (size_t i = 0; i < COLUMNS; i++)
			widths[i] = MAX(widths[i], cells[i].length);
	}
	for (size_t i = 0; i < COLUMNS; i++) {
		cells[i].length = 0;
		add(&cells[i], headings[i] + (*headings[i] == '>'));
		widths[i] = MAX(widths[i], cells[i].length);
	}
	print_aligned(cells, widths, &line);
	for (size_t row = 0; row < listing->count; row++) {
		make_cells(listing, row_at(listing, row), cells);
		print_aligned(cells, widths, &line);
	}
	free(line.text);
}

static void print_table(const struct listing *listing)
{
	struct line cells[COLUMNS] = { 0 };

	if (listing->count > TABLE_ROWS) {
		stream_table(listing, cells);
	} else {
		struct libscols_table *table = table_new(headings);
		const char *texts[COLUMNS];

		for (size_t row = 0; row < listing->count; row++) {
			make_cells(listing, row_at(listing, row), cells);
			for (size_t i = 0; i < COLUMNS; i++)
				texts[i] = cells[i].text;
			table_add(table, texts);
		}
		table_print(table);
	}
	for (size_t i = 0; i < COLUMNS; i++)
		free(cells[i].text);
}

/* The rows with a name, or those without, as a JSON list or else by their names alone. */
static void print_lines(const struct listing *listing, bool named, bool json)
{
	struct line line = { 0 };
	bool first = true;

	for (size_t i = 0; i < listing->count; i++) {
		const struct row *row;

		if ((listing->order[i] < listing->inspection->totals->names) != named)
			continue;
		row = row_at(listing, i);
		line.length = 0;
		if (json) {
			add(&line, first ? "\n    " : ",\n    ");
			add_json(&line, listing->inspection, row);
		} else {
			add_printable(&line, row->name);
			add(&line, "\n");
		}
		fwrite_unlocked(line.text, 1, line.length, stdout);
		first = false;
	}
	if (json)
		fputs(first ? "]" : "\n  ]", stdout);
	free(line.text);
}

enum key {
	KEY_NAME,
	KEY_SIZE,
	KEY_MEMORY,
	KEY_AGE,
	KEY_STATE,
	KEY_HOLDERS,
	KEY_PID,
};

int listing_key(const char *name)
{
	static const char *const names[] = { "name",  "size",	 "memory", "age",
					     "state", "holders", "pid" };

	for (size_t key = 0; key < COUNT(names); key++)
		if (!strcasecmp(name, names[key]))
			return key;
	return -1;
}

static uint64_t key_of(const struct inspection *inspection, const struct row *row, enum key key)
{
	const struct cow_holder *first;

	switch (key) {
	case KEY_NAME:
		return row->binding ? 0 : ~row->object->size;
	case KEY_SIZE:
		return ~size_of(row);
	case KEY_MEMORY:
		return ~row->object->memory;
	case KEY_AGE:
		return row->object->born;
	case KEY_STATE:
		return state_of(inspection, row->object);
	case KEY_HOLDERS:
		return ~(uint64_t)row->object->holders;
	default:
		first = cow_survey_holder(inspection->survey, row->object, 0);
		return first && first->member ? (uint64_t)first->member->pid : UINT64_MAX;
	}
}

static void gather(struct listing *listing, const struct cow_object *object,
		   const struct cow_binding *binding)
{
	struct row *row = &listing->rows[listing->count++];

	*row = (struct row){ binding ? binding->name : NULL, object, binding };
	row->description = describe(listing, row);
}

static void sort(struct listing *listing, enum key key, bool reverse)
{
	size_t count = listing->count;
	struct sort_entry *entries = or_die(calloc(count + 1, sizeof(*entries)));
	const char **names = or_die(calloc(count + 1, sizeof(*names)));

	for (size_t i = 0; i < count; i++) {
		entries[i] =
			(struct sort_entry){ key_of(listing->inspection, &listing->rows[i], key),
					     i };
		names[i] = listing->rows[i].name;
	}
	sort_entries(entries, count, names);
	free(names);
	listing->order = or_die(calloc(count + 1, sizeof(*listing->order)));
	for (size_t i = 0; i < count; i++)
		listing->order[reverse ? count - 1 - i : i] = entries[i].row;
	free(entries);
}

/* What follows the rows: the topics, and in JSON the lock and the end of the object. */
static void print_rest(const struct inspection *inspection, bool json)
{
	json_t *rest = or_die(json_pack("{s:o}", "lock", lock_json(inspection))), *value;
	const char *key;

	report_topics(inspection, NULL, rest);
	json_object_set_new(rest, "merging", report_merging(inspection));
	if (json) {
		json_object_foreach(rest, key, value)
		{
			printf(",\n  \"%s\": ", key);
			json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
		}
		fputs("\n}\n", stdout);
	} else {
		print_report_tables(stdout, rest);
		print_merging(json_object_get(rest, "merging"),
			      cow_region_name(inspection->region));
	}
	json_decref(rest);
}

int listing_print(const struct inspection *inspection, enum format format, int key, bool reverse)
{
	/* A pipe's worth: its reader is woken for each write. */
	static char output[64 << 10];
	struct listing listing = { .inspection = inspection, .now = time(NULL) };
	const struct cow_binding *binding;
	const struct cow_object *object;

	listing.rows = or_die(calloc(inspection->totals->names + inspection->totals->objects + 1,
				     sizeof(struct row)));
	listing.remembered = or_die(calloc(REMEMBERED, sizeof(*listing.remembered)));
	for (size_t i = 0; (binding = cow_survey_binding(inspection->survey, i)); i++)
		gather(&listing, binding->object, binding);
	for (size_t i = 0; (object = cow_survey_object(inspection->survey, i)); i++)
		if (!object->name && object->holders)
			gather(&listing, object, NULL);
	sort(&listing, key, reverse);
	if (listing.count > TABLE_ROWS)
		setvbuf(stdout, output, _IOFBF, sizeof(output));
	if (format == FORMAT_JSON) {
		fputs("{\n  \"names\": [", stdout);
		print_lines(&listing, true, true);
		fputs(",\n  \"unnamed\": [", stdout);
		print_lines(&listing, false, true);
	} else if (format == FORMAT_NAMES) {
		print_lines(&listing, true, false);
	} else {
		print_table(&listing);
	}
	if (format != FORMAT_NAMES)
		print_rest(inspection, format == FORMAT_JSON);
	free(listing.rows);
	free(listing.order);
	free(listing.remembered);
	forget_descriptions(&listing);
	return listing.status;
}

json_t *listing_row(const struct inspection *inspection, const struct cow_object *object,
		    const struct cow_binding *binding, bool with_text)
{
	struct row row = { binding ? binding->name : NULL, object, binding };
	struct listing listing = { .inspection = inspection };
	struct line line = { 0 };
	json_t *json;

	row.description = describe(&listing, &row);
	add_json(&line, inspection, &row);
	json = or_die(json_loads(line.text, 0, NULL));
	if (with_text) {
		line.length = 0;
		add(&line, "");
		add_holders_text(&line, inspection, &row);
		set_text(json, "holders", line.text);
	}
	free(line.text);
	forget_descriptions(&listing);
	return json;
}
