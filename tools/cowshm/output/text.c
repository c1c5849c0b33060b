/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Output. A name can hold anything, and must stay text on a terminal, in a table and in JSON. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "output/output.h"

#define UNICODE_MAX 0x10ffff

void *or_die(void *pointer)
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
	char *out = or_die(malloc(strlen("\\xNN") * left + 1)), *to = out;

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

bool is_plain(const char *text)
{
	while (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\')
		text++;
	return !*text;
}

char *printable(const char *text)
{
	return escape(text, is_visible);
}

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
							     const char *format, va_list args)
{
	char *line, *safe;

	line = or_die(vasprintf(&line, format, args) < 0 ? NULL : line);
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

int status_of(int error)
{
	return error ? complain("%s", cow_last_error()) : STATUS_OK;
}

/* By hand, because snprintf() would take a third of the time of a long listing. */
static char *put_digits(char *to, uint64_t number)
{
	if (number > 9)
		to = put_digits(to, number / 10);
	*to = '0' + number % 10;
	return to + 1;
}

struct text size_text(uint64_t bytes)
{
	const char *prefix = "KMGTPE";
	double value = bytes / 1024.0;
	struct text out;
	uint64_t tenths;

	for (; value >= 1023.95; prefix++)
		value /= 1024;
	tenths = lrint(value * 10);
	if (bytes < 1024)
		memcpy(put_digits(out.text, bytes), " B", sizeof(" B"));
	else
		memcpy(put_digits(out.text, tenths / 10),
		       (char[]){ '.', '0' + tenths % 10, ' ', *prefix, 'i', 'B', '\0' },
		       sizeof(".0 KiB"));
	return out;
}

struct text age_text(int64_t seconds)
{
	static const struct {
		int seconds;
		char letter;
	} units[] = { { 86400, 'd' }, { 3600, 'h' }, { 60, 'm' }, { 1, 's' } };
	struct text out;
	size_t unit = 0;

	while (unit < COUNT(units) - 1 && seconds < 2 * units[unit].seconds)
		unit++;
	memcpy(put_digits(out.text, MAX(seconds, 0) / units[unit].seconds),
	       (char[]){ units[unit].letter, '\0' }, 2);
	return out;
}

char *formatted(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = or_die(vasprintf(&text, format, args) < 0 ? NULL : text);
	va_end(args);
	return text;
}

bool use_colour(void)
{
	const char *refused = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(refused && *refused) && terminal &&
	       strcmp(terminal, "dumb") != 0;
}

void print_coloured(const char *attributes, const char *text)
{
	if (use_colour())
		printf("\033[%sm%s\033[0m", attributes, text);
	else
		fputs(text, stdout);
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

struct text value_text(enum cow_dtype dtype, union cow_value value)
{
	struct text out;

	if (cow_dtype_kind(dtype) == 'c')
		snprintf(out.text, sizeof(out.text), "%g%+gj", value.c[0], value.c[1]);
	else if (cow_dtype_kind(dtype) == 'f')
		snprintf(out.text, sizeof(out.text), "%g", isnan(value.f) ? NAN : value.f);
	else if (dtype == COW_UINT64)
		snprintf(out.text, sizeof(out.text), "%" PRIu64, value.u);
	else
		snprintf(out.text, sizeof(out.text), "%" PRId64, value.i);
	return out;
}

json_t *json_text(const char *text)
{
	char *valid = escape(text, is_unicode);
	json_t *json = or_die(json_string(valid));

	free(valid);
	return json;
}

json_t *json_shape(const int64_t *shape, int ndim)
{
	json_t *json = or_die(json_array());

	for (int i = 0; i < ndim; i++)
		json_array_append_new(json, or_die(json_integer(shape[i])));
	return json;
}

json_t *json_double(double value)
{
	if (isfinite(value))
		return json_real(value);
	return json_string(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
}

json_t *json_value(enum cow_dtype dtype, union cow_value value)
{
	if (cow_dtype_kind(dtype) == 'c')
		return json_pack("[o,o]", json_double(value.c[0]), json_double(value.c[1]));
	if (cow_dtype_kind(dtype) == 'f')
		return json_double(value.f);
	if (dtype == COW_UINT64 && value.u > INT64_MAX)
		return json_sprintf("%" PRIu64, value.u);
	return json_integer(value.i);
}

void print_json(json_t *json)
{
	json_dumpf(or_die(json), stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(json);
}

struct libscols_table *table_new(const char *const *headings)
{
	struct libscols_table *table = or_die(scols_new_table());

	scols_table_enable_noencoding(table, true);
	for (; *headings; headings++) {
		bool right = **headings == '>';

		or_die(scols_table_new_column(table, *headings + right, 0,
					      right ? SCOLS_FL_RIGHT : 0));
	}
	scols_table_set_column_separator(table, "  ");
	return table;
}

void table_add(struct libscols_table *table, const char *const *cells)
{
	struct libscols_line *line = or_die(scols_table_new_line(table, NULL));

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
