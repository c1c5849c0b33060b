/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the commands of the cowshm tool share. The tool uses the library's public API only. */
#ifndef COWSHM_TOOL_H
#define COWSHM_TOOL_H

#include <cowshm.h>
#include <getopt.h>
#include <jansson.h>
#include <libsmartcols.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum status {
	STATUS_OK = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
};

/* To add a command, define one of these in a file of its own, and list it here and in main.c. */
struct command {
	const char *name;
	const char *usage;   /* what follows the name */
	const char *summary; /* one line */
	const char *help;    /* options and examples */
	const char *short_options;
	const struct option *options; /* has HELP_OPTION */
	int (*run)(int argc, char **argv);
};

/* clang-format off */
#define HELP_OPTION { "help", no_argument, NULL, 'h' }
/* clang-format on */

extern const struct command demo_command;
extern const struct command diff_command;
extern const struct command get_command;
extern const struct command ls_command;
extern const struct command put_command;
extern const struct command rm_command;
extern const struct command run_command;

/* main.c */

/* getopt_long() for the running command. It deals with --help and bad options, and exits. */
int next_option(int argc, char **argv);
/* What follows the options, ended by NULL. It exits unless there are from @least to @most. */
char **operands(int argc, char **argv, int least, int most);
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* parse.c: each exits with a usage error that names @option. */

uint64_t parse_size(const char *option, const char *text);
long parse_integer(const char *option, const char *text, long least, long most);
/* A number that is not negative. */
double parse_number(const char *option, const char *text);

/* text.c. Whatever may hold a user's text is printed through these. */

/* @pointer, unless it is NULL: then memory has run out, and the tool exits. */
void *need(void *pointer) __attribute__((returns_nonnull));
/* A copy, to free, with control characters and bytes that are not UTF-8 written as \xNN. */
char *printable(const char *text);
/* One printable line on standard output. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* One on standard error. It returns STATUS_FAILED. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* STATUS_OK for 0; else complain of cow_last_error(). */
int report(int error);

struct text {
	char text[COW_MAX_DIMS * 22 + 4];
};

/* "522.7 MiB" */
struct text size_text(uint64_t bytes);
/* "[2, 3]" */
struct text shape_text(const struct cow_layout *layout);

/* A JSON string, with bytes that are not UTF-8 written as \xNN. */
json_t *json_text(const char *text);
json_t *json_shape(const int64_t *shape, int ndim);
/* Print @json, and let go of it. */
void print_json(json_t *json);

/* @headings end with NULL. One that starts with '>' is of a column aligned to the right. */
struct libscols_table *table_new(const char *const *headings);
/* @cells has one for each column. NULL is an empty one. */
void table_add(struct libscols_table *table, const char *const *cells);
/* Print @table, and let go of it. */
void table_print(struct libscols_table *table);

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

/* regions.c: each returns 0 or a negative errno, and cow_last_error() has the cause. */

/* Look up NAME, or NAME/TENSOR. *@tensor is then what follows the slash, or all of @name. */
int lookup_path(cow_region *region, const char *name, const char **tensor, cow_buf **out);
/* Create a region that nobody else knows of. */
int open_scratch_region(const char *purpose, cow_region **out);
/* One figure of a region, or 0 if it cannot be read. */
uint64_t region_figure(cow_region *region, enum cow_stat which);

#endif
