/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm top: the report of stat, again and again, with rates. */
#include <curses.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "command.h"
#include "reports/report.h"

#define BAR_WIDTH 50
#define INTERVAL_LEAST 0.01
#define INTERVAL_MOST 86400

static const struct {
	int letter;
	const char *key;
} orders[] = { { 'h', "held" },
	       { 'e', "exclusive" },
	       { 's', "shared" },
	       { 'p', "private" },
	       { 'b', "buffers" } };

/* The parts of the usage bar: what is used, and the rest of what is committed. */
static const char bar_marks[] = "#+";

struct top {
	const char *region, *order;
	double interval, taken;
	long frames; /* still to show, or negative */
	bool json;
	SCREEN *screen; /* NULL unless on a terminal */
	json_t *report;
	char *warning; /* of a process stopped inside the lock, or NULL */
	int scroll;
};

static void set_rate(json_t *rates, const char *key, int64_t now, int64_t before, double seconds)
{
	json_object_set_new(rates, key, or_die(json_real((now - (double)before) / seconds)));
}

static int64_t sum_of(const json_t *report, const char *list, const char *key)
{
	const json_t *rows = json_object_get(report, list);
	uint64_t sum = 0;

	for (size_t i = 0; i < json_array_size(rows); i++)
		sum += number_at(json_array_get(rows, i), key);
	return sum & INT64_MAX;
}

/* Of a counter in all rows of a list, which may have lost some. */
static void set_list_rate(json_t *rates, const json_t *now, const json_t *before, const char *list,
			  const char *key, double seconds)
{
	int64_t sum = sum_of(now, list, key);

	set_rate(rates, key, sum, MIN(sum_of(before, list, key), sum), seconds);
}

/* The region is open only meanwhile: a descriptor would keep its memory after the job's end. */
static int measure(struct top *top)
{
	static const char *const keys[] = { "used", "private", "copied", "buffers" };
	json_t *before = top->report, *rates;
	double seconds = seconds_now() - top->taken;
	struct inspection inspection;
	int status = inspection_open(&inspection, top->region);

	if (!status && !before)
		status = status_of(region_damage(inspection.region));
	top->taken += seconds;
	top->report = status ? NULL : report_region(&inspection);
	free(top->warning);
	top->warning = lock_warning(&inspection);
	inspection_close(&inspection);
	if (top->report && before) {
		rates = or_die(json_object());
		for (size_t i = 0; i < COUNT(keys); i++)
			set_rate(rates, keys[i], number_at(top->report, keys[i]),
				 number_at(before, keys[i]), seconds);
		set_list_rate(rates, top->report, before, "queues", "pushed", seconds);
		if (json_array_size(json_object_get(top->report, "topics")))
			set_list_rate(rates, top->report, before, "topics", "published", seconds);
		json_object_set_new(top->report, "rates", rates);
	}
	json_decref(before);
	return status;
}

static void print_sizes(FILE *stream, const json_t *report, const char *const *keys)
{
	for (; *keys; keys++)
		fprintf(stream, "%s %s%s", *keys, size_text(number_at(report, *keys)).text,
			keys[1] ? "   " : "\n");
}

static void print_rates(FILE *stream, const json_t *rates)
{
	const json_t *value;
	const char *key;

	fputs(rates ? "per second:" : "per second: measuring", stream);
	json_object_foreach((json_t *)rates, key, value)
	{
		double rate = json_real_value(value);

		if (!strcmp(key, "buffers") || !strcmp(key, "pushed") || !strcmp(key, "published"))
			fprintf(stream, "   %s %+.1f", key, rate);
		else
			fprintf(stream, "   %s %c%s", key, rate < 0 ? '-' : '+',
				size_text(fmin(fabs(rate), 1e18)).text);
	}
	fputc('\n', stream);
}

static void print_frame(FILE *stream, const struct top *top)
{
	const json_t *report = top->report;
	double limit = number_at(report, "limit");
	double used = number_at(report, "used") / limit;
	double committed = number_at(report, "committed") / limit;
	char *name = printable(text_at(report, "region"));

	fprintf(stream,
		"%s: %lld processes, %lld buffers, %lld names, %lld tickets, %lld reaped\n[", name,
		(long long)number_at(report, "members"), (long long)number_at(report, "buffers"),
		(long long)number_at(report, "names"), (long long)number_at(report, "tickets"),
		(long long)number_at(report, "reaped"));
	for (int i = 0; i < BAR_WIDTH; i++)
		fputc(i < MAX(used, committed) * BAR_WIDTH ? bar_marks[i >= used * BAR_WIDTH] : ' ',
		      stream);
	fprintf(stream, "] %.0f%% of %s\n", 100 * used, size_text(limit).text);
	print_sizes(stream, report, (const char *[]){ "used", "shared", "private", "saved", NULL });
	print_sizes(stream, report,
		    (const char *[]){ "committed", "warm", "fragmented", "pinned", NULL });
	print_rates(stream, json_object_get(report, "rates"));
	if (top->warning)
		fprintf(stream, "\n%s\n", top->warning);
	sort_rows(json_object_get(report, "processes"), top->order, false);
	print_report_tables(stream, report);
	free(name);
}

/* As much of @text as fits the screen's width. */
static void draw_line(int y, const char *text, bool is_bar)
{
	wchar_t wide;

	move(y, 0);
	for (int x = 0, size; (size = mbtowc(&wide, text, MB_CUR_MAX)) > 0; text += size) {
		const char *mark = is_bar ? strchr(bar_marks, *text) : NULL;

		x += MAX(wcwidth(wide), 0);
		if (x > COLS)
			break;
		color_set(mark ? 1 + mark - bar_marks : 0, NULL);
		addnstr(text, size);
	}
}

static void draw(struct top *top)
{
	char *frame = NULL, *rest, *line;
	int y = 0, lines = 0;
	size_t size;
	FILE *stream = or_die(open_memstream(&frame, &size));

	print_frame(stream, top);
	fclose(stream);
	for (size_t i = 0; i < size; i++)
		lines += frame[i] == '\n';
	top->scroll = MAX(MIN(top->scroll, lines - (LINES - 1)), 0);
	erase();
	for (rest = frame; y - top->scroll < LINES - 1 && (line = strsep(&rest, "\n")); y++) {
		attrset(y ? A_NORMAL : A_BOLD);
		if (y >= top->scroll)
			draw_line(y - top->scroll, line, y == 1);
	}
	free(frame);
	line = formatted("q quit  arrows scroll  h e s p b sort (now by %s)", top->order);
	attrset(A_REVERSE);
	draw_line(LINES - 1, line, false);
	free(line);
	refresh();
}

static void show(struct top *top)
{
	if (top->screen) {
		draw(top);
		return;
	}
	if (top->json)
		json_dumpf(top->report, stdout, JSON_ENSURE_ASCII);
	else
		print_frame(stdout, top);
	putchar('\n');
	fflush(stdout);
}

/* False to quit. */
static bool take_key(struct top *top, int key)
{
	for (size_t i = 0; i < COUNT(orders); i++)
		if (key == orders[i].letter)
			top->order = orders[i].key;
	top->scroll += (key == KEY_DOWN) - (key == KEY_UP);
	top->scroll += ((key == KEY_NPAGE) - (key == KEY_PPAGE)) * (LINES - 1);
	draw(top);
	return key != 'q';
}

/* Until the next frame is due. False to quit. */
static bool pass_time(struct top *top)
{
	struct pollfd input = { top->screen ? STDIN_FILENO : -1, POLLIN };

	for (double left;
	     !stop_signal() && (left = top->taken + top->interval - seconds_now()) > 0;) {
		if (poll(&input, 1, ceil(left * 1000)) > 0 && input.revents & ~POLLIN)
			return false;
		for (int key; top->screen && (key = getch()) != ERR;)
			if (!take_key(top, key))
				return false;
	}
	return !stop_signal() && !ferror(stdout);
}

static void open_screen(struct top *top)
{
	const char *terminal = getenv("TERM");

	if (top->json || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !terminal ||
	    !strcmp(terminal, "dumb") || !(top->screen = newterm(NULL, stdout, stdin)))
		return;
	cbreak();
	noecho();
	nodelay(stdscr, true);
	keypad(stdscr, true);
	curs_set(0);
	if (use_colour() && start_color() == OK) {
		use_default_colors();
		init_pair(1, COLOR_GREEN, -1);
		init_pair(2, COLOR_YELLOW, -1);
	}
}

static int run(int argc, char **argv)
{
	struct top top = { .order = "held", .interval = 1, .frames = -1 };
	int status;

	for (int option; (option = next_option(argc, argv)) != -1;) {
		if (option == 'd')
			top.interval = parse_number("--interval", optarg);
		else if (option == 'n')
			top.frames = parse_integer("--count", optarg, 1, INT_MAX);
		else
			top.json = true;
	}
	if (top.interval < INTERVAL_LEAST || top.interval > INTERVAL_MOST)
		usage_error("--interval: it is from %g to %d seconds", INTERVAL_LEAST,
			    INTERVAL_MOST);
	top.region = *operands(argc, argv, 1, 1);
	catch_stop_signals();
	status = measure(&top);
	if (!status)
		open_screen(&top);
	while (!status) {
		show(&top);
		if (!--top.frames || !pass_time(&top))
			break;
		status = measure(&top);
	}
	if (top.screen) {
		endwin();
		delscreen(top.screen);
		/* The first complaint went with the screen. */
		if (status)
			complain("region '%s' has gone, or cannot be read any more", top.region);
	}
	json_decref(top.report);
	free(top.warning);
	return status;
}

const struct command top_command = {
	.name = "top",
	.usage = "REGION [--interval SECONDS] [--count N] [--json]",
	.summary = "Watch a region's memory, processes, queues and topics",
	.help = "In the bar, # is used and + is the rest of what is committed. Keys: q quits, the\n"
		"arrows scroll, and h, e, s, p and b sort the processes by a column. Without a\n"
		"terminal it prints one frame after the other. It fails when the region goes.\n\n"
		"  -d, --interval SECONDS  between frames; by default 1\n"
		"  -n, --count N           end after N frames\n"
		"      --json              print each frame as one line of JSON\n\n"
		"Examples:\n"
		"  cowshm top train\n"
		"  cowshm top train --interval 10 --json >> memory.jsonl\n",
	.short_options = "d:n:",
	.options = (const struct option[]){ { "interval", required_argument, NULL, 'd' },
					    { "count", required_argument, NULL, 'n' },
					    JSON_OPTION,
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
