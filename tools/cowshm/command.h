/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a command of the tool is, and how it reads its arguments. */
#ifndef COWSHM_TOOL_COMMAND_H
#define COWSHM_TOOL_COMMAND_H

#include <getopt.h>

#include "output/output.h"
#include "regions/calls.h"

/* To add a command, define one of these in commands/, and list it here and in main.c. */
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
#define JSON_OPTION { "json", no_argument, NULL, 'j' }
/* clang-format on */

extern const struct command check_command;
extern const struct command demo_command;
extern const struct command diff_command;
extern const struct command doctor_command;
extern const struct command gc_command;
extern const struct command get_command;
extern const struct command ls_command;
extern const struct command map_command;
extern const struct command put_command;
extern const struct command rm_command;
extern const struct command run_command;
extern const struct command show_command;
extern const struct command stat_command;
extern const struct command top_command;
extern const struct command watch_command;

/* main.c */

/* getopt_long() for the running command. It deals with --help and bad options, and exits. */
int next_option(int argc, char **argv);
/* Read the options of a command whose only one is --json. */
bool wants_json(int argc, char **argv);
/* What follows the options, ended by NULL. It exits unless there are from @least to @most. */
char **operands(int argc, char **argv, int least, int most);
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* parse.c: each exits with a usage error that names @option. */

uint64_t parse_size(const char *option, const char *text);
long parse_integer(const char *option, const char *text, long least, long most);
/* A number that is not negative. */
double parse_number(const char *option, const char *text);

#endif
