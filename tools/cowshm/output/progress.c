/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Long loads and saves: a bar on the terminal, and a clean stop on a signal. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "output/output.h"

/* Work that is smaller, and ends sooner, shows no bar. */
#define QUIET_BYTES (256 << 20)
#define QUIET_SECONDS 0.1
#define REDRAW_SECONDS 0.05

static volatile sig_atomic_t caught;

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

static void note_signal(int signal)
{
	caught = signal;
}

void catch_stop_signals(void)
{
	/* A second one ends the tool at once, wherever it is. */
	struct sigaction action = { .sa_handler = note_signal, .sa_flags = SA_RESETHAND };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

int stop_signal(void)
{
	return caught;
}

static int draw(uint64_t done, uint64_t total, void *arg)
{
	static const char full[] = "########################";
	const int width = sizeof(full) - 1;
	struct progress *progress = arg;
	double now = seconds_now(), elapsed = now - progress->started;

	if (caught)
		return -EINTR;
	if (!total || (total < QUIET_BYTES && elapsed < QUIET_SECONDS) ||
	    now - progress->drawn < REDRAW_SECONDS || !isatty(STDERR_FILENO))
		return 0;
	progress->drawn = now;
	fprintf(stderr, "\r%s [%-*.*s] %3d%% of %s, %s/s\033[K", progress->verb, width,
		(int)(done * width / total), full, (int)(done * 100 / total), size_text(total).text,
		size_text(done ? done / elapsed : 0).text);
	return 0;
}

struct cow_file_options progress_start(struct progress *progress, const char *verb)
{
	*progress = (struct progress){ verb, seconds_now() };
	return (struct cow_file_options){ .progress = draw, .arg = progress };
}

void progress_end(struct progress *progress)
{
	if (progress->drawn)
		fputs("\r\033[K", stderr);
}
