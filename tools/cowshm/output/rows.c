/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Small tables. A row is a JSON object, so that --json prints it as it is, and a table for people
 * is a list of columns that picks and formats some of its fields.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "output/output.h"

#define MAX_COLUMNS 12

void set_number(json_t *row, const char *key, uint64_t value)
{
	json_object_set_new(row, key, or_die(json_integer(MIN(value, INT64_MAX))));
}

void set_text(json_t *row, const char *key, const char *text)
{
	json_object_set_new(row, key, json_text(text));
}

void set_layout(json_t *row, const struct cow_layout *layout)
{
	set_text(row, "dtype", cow_dtype_name(layout->dtype));
	json_object_set_new(row, "shape", json_shape(layout->shape, layout->ndim));
}

int64_t number_at(const json_t *row, const char *key)
{
	return json_integer_value(json_object_get(row, key));
}

const char *text_at(const json_t *row, const char *key)
{
	const char *text = json_string_value(json_object_get(row, key));

	return text ? text : "";
}

json_t *add_row(json_t *rows)
{
	json_t *row = or_die(json_object());

	json_array_append_new(rows, row);
	return row;
}

static int by_field(const void *left, const void *right, void *key)
{
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

	if (number_at(a, key) != number_at(b, key))
		return number_at(a, key) > number_at(b, key) ? -1 : 1;
	return strverscmp(text_at(a, key), text_at(b, key));
}

void sort_rows(json_t *rows, const char *key, bool reverse)
{
	size_t count = json_array_size(rows);
	json_t **sorted = or_die(calloc(count + 1, sizeof(void *)));

	for (size_t i = 0; i < count; i++)
		sorted[i] = json_incref(json_array_get(rows, i));
	qsort_r(sorted, count, sizeof(void *), by_field, (void *)key);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, sorted[reverse ? count - 1 - i : i]);
	free(sorted);
}

static const char *cell_text(const json_t *row, const struct column *column, struct text *room)
{
	const json_t *value = json_object_get(row, column->key);

	if (!value || json_is_string(value))
		return json_string_value(value);
	if (json_is_null(value))
		return "?";
	*room = (struct text){ "" };
	if (column->cell == CELL_SIZE)
		*room = size_text(json_integer_value(value));
	else if (column->cell == CELL_AGE)
		*room = age_text(time(NULL) - json_integer_value(value));
	else
		json_dumpb(value, room->text, sizeof(room->text) - 1,
			   JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
	return room->text;
}

static bool is_shown(const struct column *column, const json_t *rows)
{
	bool shown = column->cell != CELL_IF_ANY;

	for (size_t row = 0; !shown && row < json_array_size(rows); row++)
		shown = json_object_get(json_array_get(rows, row), column->key);
	return shown;
}

void print_rows(FILE *stream, const json_t *rows, const struct column *all)
{
	struct column columns[MAX_COLUMNS + 1] = { 0 }, *next = columns;
	const char *cells[MAX_COLUMNS + 1] = { NULL };
	struct text room[MAX_COLUMNS];
	struct libscols_table *table;

	for (; all->key; all++)
		if (is_shown(all, rows))
			*next++ = *all;
	for (size_t i = 0; columns[i].key; i++)
		cells[i] = columns[i].heading;
	table = table_new(cells);
	scols_table_set_stream(table, stream);
	for (size_t row = 0; row < json_array_size(rows); row++) {
		for (size_t i = 0; columns[i].key; i++)
			cells[i] = cell_text(json_array_get(rows, row), &columns[i], &room[i]);
		table_add(table, cells);
	}
	table_print(table);
}
