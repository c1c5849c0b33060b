/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Output. A name can hold anything, and must stay text on a terminal, in a table and in JSON. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "tool.h"

#define UNICODE_MAX 0x10ffff

void *need(void *pointer)
{
	if (pointer)
		return pointer;
	fputs("cowshm: out of memory\n", stderr);
	exit(STATUS_USAGE); /* never 1, which from diff is a result */
}

static bool is_unicode(wchar_t c)
{
	return c <= UNICODE_MAX;
}

/* The marks that turn text around count as printable in the C library. */
static bool is_visible(wchar_t c)
{
	return iswprint(c) && !(c >= 0x202a && c <= 0x202e) && !(c >= 0x2066 && c <= 0x2069);
}

static char *escape(const char *text, bool (*keep)(wchar_t c))
{
	size_t left = strlen(text);
	char *out = need(malloc(strlen("\\xNN") * left + 1)), *to = out;

	while (left) {
		wchar_t c;
		size_t size = mbrtowc(&c, text, left, &(mbstate_t){ 0 });

		if (size <= left && keep(c)) {
			to = mempcpy(to, text, size);
		} else {
			to += sprintf(to, "\\x%02x", (unsigned char)*text);
			size = 1;
		}
		text += size;
		left -= size;
	}
	*to = '\0';
	return out;
}

char *printable(const char *text)
{
	return escape(text, is_visible);
}

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
							     const char *format, va_list args)
{
	char *line, *safe;

	line = need(vasprintf(&line, format, args) < 0 ? NULL : line);
	safe = printable(line);
	fprintf(stream, "%s%s\n", prefix, safe);
	free(safe);
	free(line);
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_line(stdout, "", format, args);
	va_end(args);
}

int complain(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	va_start(args, format);
	print_line(stderr, "cowshm: ", format, args);
	va_end(args);
	return STATUS_FAILED;
}

int report(int error)
{
	return error ? complain("%s", cow_last_error()) : STATUS_OK;
}

struct text size_text(uint64_t bytes)
{
	const char *prefix = "KMGTPE";
	double value = bytes / 1024.0;
	struct text out;

	for (; value >= 1023.95; prefix++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 " B", bytes);
	else
		snprintf(out.text, sizeof(out.text), "%.1f %ciB", value, *prefix);
	return out;
}

struct text shape_text(const struct cow_layout *layout)
{
	struct text out = { "[" };
	char *to = out.text + 1;

	for (int i = 0; i < layout->ndim; i++)
		to += sprintf(to, "%s%" PRId64, i ? ", " : "", layout->shape[i]);
	*to = ']';
	return out;
}

json_t *json_text(const char *text)
{
	char *valid = escape(text, is_unicode);
	json_t *json = need(json_string(valid));

	free(valid);
	return json;
}

json_t *json_shape(const int64_t *shape, int ndim)
{
	json_t *json = need(json_array());

	for (int i = 0; i < ndim; i++)
		json_array_append_new(json, need(json_integer(shape[i])));
	return json;
}

void print_json(json_t *json)
{
	json_dumpf(need(json), stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(json);
}

struct libscols_table *table_new(const char *const *headings)
{
	struct libscols_table *table = need(scols_new_table());

	scols_table_enable_noencoding(table, true);
	for (; *headings; headings++) {
		bool right = **headings == '>';

		need(scols_table_new_column(table, *headings + right, 0,
					    right ? SCOLS_FL_RIGHT : 0));
	}
	scols_table_set_column_separator(table, "  ");
	return table;
}

void table_add(struct libscols_table *table, const char *const *cells)
{
	struct libscols_line *line = need(scols_table_new_line(table, NULL));

	for (size_t i = 0; i < scols_table_get_ncols(table); i++) {
		if (cells[i])
			scols_line_refer_data(line, i, printable(cells[i]));
	}
}

void table_print(struct libscols_table *table)
{
	scols_print_table(table);
	scols_unref_table(table);
}
