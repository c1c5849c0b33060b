/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Messages, tables, JSON and progress bars: what every command prints with. */
#ifndef COWSHM_TOOL_OUTPUT_H
#define COWSHM_TOOL_OUTPUT_H

#include <cowshm.h>
#include <jansson.h>
#include <libsmartcols.h>
#include <sys/param.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum status {
	STATUS_OK = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
	STATUS_UNDECIDED = 3,
};

/* text.c. Whatever may hold a user's text is printed through these. */

/* @pointer, unless it is NULL: then memory has run out, and the tool exits. */
void *or_die(void *pointer) __attribute__((returns_nonnull));
/* A copy, to free, with control characters and bytes that are not UTF-8 written as \xNN. */
char *printable(const char *text);
/* Whether @text is ASCII that needs no escape in any output. */
bool is_plain(const char *text);
/* A new string, to free. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
/* Whether standard output is a terminal whose user wants colour. */
bool use_colour(void);
/* Print @text, which is the tool's own, with these SGR attributes if use_colour(). */
void print_coloured(const char *attributes, const char *text);
/* One printable line on standard output. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* One on standard error. It returns STATUS_FAILED. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* STATUS_OK for 0; else complain of cow_last_error(). */
int status_of(int error);

struct text {
	char text[COW_MAX_DIMS * 22 + 4];
};

/* "522.7 MiB" */
struct text size_text(uint64_t bytes);
/* "90s", "5m", "3h", "2d" */
struct text age_text(int64_t seconds);
/* "[2, 3]" */
struct text shape_text(const struct cow_layout *layout);
/* "-3", "0.5", "1+2j" */
struct text value_text(enum cow_dtype dtype, union cow_value value);

/* A JSON string, with bytes that are not UTF-8 written as \xNN. */
json_t *json_text(const char *text);
json_t *json_shape(const int64_t *shape, int ndim);
/* JSON has no NaN or infinity, so those are strings. */
json_t *json_double(double value);
json_t *json_value(enum cow_dtype dtype, union cow_value value);
/* Print @json, and let go of it. */
void print_json(json_t *json);

/* @headings end with NULL. One that starts with '>' is of a column aligned to the right. */
struct libscols_table *table_new(const char *const *headings);
/* @cells has one for each column. NULL is an empty one. */
void table_add(struct libscols_table *table, const char *const *cells);
/* Print @table, and let go of it. */
void table_print(struct libscols_table *table);

/* rows.c: reports are gathered as JSON objects, and a table shows some of their fields. */

enum cell {
	CELL_PLAIN,
	CELL_SIZE,
	CELL_AGE,    /* since a time in seconds since 1970 */
	CELL_IF_ANY, /* the column is left out unless a row has the field */
};

struct column {
	const char *heading, *key;
	enum cell cell;
};

void set_number(json_t *row, const char *key, uint64_t value);
void set_text(json_t *row, const char *key, const char *text);
void set_layout(json_t *row, const struct cow_layout *layout);
/* 0 and "" if there is no such field. */
int64_t number_at(const json_t *row, const char *key);
const char *text_at(const json_t *row, const char *key);
/* Append a new row. */
json_t *add_row(json_t *rows);
/* By a field: numbers from the largest down, and text with its digits read as numbers. */
void sort_rows(json_t *rows, const char *key, bool reverse);
/* @columns end with a zeroed one. */
void print_rows(FILE *stream, const json_t *rows, const struct column *columns);

/* progress.c */

double seconds_now(void);

/* From now on SIGINT and SIGTERM stop loads and saves, and are kept for stop_signal(). */
void catch_stop_signals(void);
/* The signal that was caught, or 0. */
int stop_signal(void);

struct progress {
	const char *verb;
	double started, drawn;
};

/* Options that draw a bar on a terminal, if the load or save turns out to be long. */
struct cow_file_options progress_start(struct progress *progress, const char *verb);
void progress_end(struct progress *progress);

#endif
