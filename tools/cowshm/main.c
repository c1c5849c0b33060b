/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The cowshm tool: finding the command that the first argument names, and the reading of options
 * that all commands share. tools/README says how the source is laid out.
 */
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

/* Members keep the lock for microseconds. One that has had it this long is stopped, or stuck. */
#define TIMEOUT_MS 1000

/* In the order of --help. */
/* clang-format off */
static const struct command *const commands[] = {
	&put_command,
	&get_command,
	&ls_command,
	&stat_command,
	&top_command,
	&watch_command,
	&map_command,
	&show_command,
	&rm_command,
	&diff_command,
	&run_command,
	&demo_command,
	&check_command,
	&gc_command,
	&doctor_command,
};
/* clang-format on */

static const struct command *running;

static void print_help(void)
{
	puts("Usage: cowshm COMMAND [ARGUMENTS]\n"
	     "Share tensors and checkpoints between processes, copy-on-write.\n");
	for (size_t i = 0; i < COUNT(commands); i++)
		printf("  %-8s %s\n", commands[i]->name, commands[i]->summary);
	puts("\nA REGION is a plain name, for memory that goes with its last member, or a path "
	     "such as\n"
	     "/dev/shm/models, for memory that stays until it is removed.\n\n"
	     "Exit status: 0 on success, 1 on failure, 2 for wrong usage; diff, check and run\n"
	     "have more in their help.\n\n"
	     "To learn who holds a job's memory: cowshm ls REGION --sort memory\n"
	     "Also: cowshm COMMAND --help, cowshm --version.");
}

void usage_error(const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	complain("%s", message);
	if (running)
		fprintf(stderr, "Usage: cowshm %s %s\n", running->name, running->usage);
	else
		fputs("Try: cowshm --help\n", stderr);
	exit(STATUS_USAGE);
}

int next_option(int argc, char **argv)
{
	const char *letters = running->short_options ? running->short_options : "";
	bool in_order = *letters == '+';
	int before = optind, option;
	char all[64];

	snprintf(all, sizeof(all), "%s:h%s", in_order ? "+" : "", letters + in_order);
	option = getopt_long(argc, argv, all, running->options, NULL);
	if (option == ':')
		usage_error("%s needs a value", argv[optind - 1]);
	if (option == '?' && optopt &&
	    (optind == before || strncmp(argv[optind - 1], "--", 2) != 0))
		usage_error("unknown option -%c", optopt);
	if (option == '?')
		usage_error("unknown option %s", argv[optind - 1]);
	if (option == 'h') {
		printf("Usage: cowshm %s %s\n%s.\n\n%s", running->name, running->usage,
		       running->summary, running->help);
		exit(STATUS_OK);
	}
	return option;
}

bool wants_json(int argc, char **argv)
{
	bool json = false;

	while (next_option(argc, argv) != -1)
		json = true;
	return json;
}

char **operands(int argc, char **argv, int least, int most)
{
	if (argc - optind < least)
		usage_error("an argument is missing");
	if (argc - optind > most)
		usage_error("unexpected argument \"%s\"", argv[optind + most]);
	return argv + optind;
}

static int dispatch(int argc, char **argv)
{
	if (!argc)
		usage_error("a command is missing");
	if (!strcmp(*argv, "--version") || !strcmp(*argv, "-V")) {
		printf("cowshm %s\n", cow_version());
		return STATUS_OK;
	}
	if (!strcmp(*argv, "--help") || !strcmp(*argv, "-h") || !strcmp(*argv, "help")) {
		print_help();
		return STATUS_OK;
	}
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (!strcmp(*argv, commands[i]->name)) {
			running = commands[i];
			return running->run(argc, argv);
		}
	}
	usage_error("unknown command \"%s\"", *argv);
}

int main(int argc, char **argv)
{
	int status;

	/* Names are UTF-8 whatever the locale, and numbers always have a point. */
	setlocale(LC_CTYPE, "C.UTF-8");
	cow_set_timeout(TIMEOUT_MS);
	status = dispatch(argc - 1, argv + 1);
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write to standard output");
		return running == &diff_command ? STATUS_USAGE : STATUS_FAILED;
	}
	/* Having cleaned up, let the shell see why the command ended. */
	if (status != STATUS_OK && stop_signal())
		raise(stop_signal());
	return status;
}
