/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm demo: workers share a checkpoint, edit it, and are checked and measured. */
#include "commands/demo.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"

/* Each needs a byte of its own to edit with. */
#define MAX_WORKERS 255

/* The generated checkpoint: 256 MiB. */
#define LAYERS 16
#define WIDTH 2048

/* For the library's tables in each process and in the region, and for rounding to huge pages. */
#define PROCESS_SLACK (1 << 20)
#define REGION_SLACK (8 << 20)

struct worker {
	pid_t pid;
	int socket;
};

/* Summed over the workers. */
struct figures {
	double view, edit, verify; /* seconds */
	uint64_t edited, idle;	   /* bytes changed; memory before getting a view */
	uint64_t shared, private, tables;
};

struct demo {
	int count;
	cow_region *region;
	size_t size;
	uint64_t checksum;
	struct worker workers[MAX_WORKERS];
	struct figures cow, plain;
	int failed;
	json_t *checks; /* NULL without --json */
};

static void check(struct demo *demo, bool passed, const char *claim)
{
	if (demo->checks)
		json_array_append_new(demo->checks,
				      json_pack("{s:s, s:b}", "claim", claim, "passed", passed));
	else
		say("%s  %s", passed ? "ok    " : "FAILED", claim);
	demo->failed += !passed;
}

static int generate(cow_region *region, cow_buf **out)
{
	struct cow_entry entries[LAYERS];
	char names[LAYERS][32];
	uint32_t state = 1;
	float *weights;
	int error;

	for (int i = 0; i < LAYERS; i++) {
		snprintf(names[i], sizeof(names[i]), "layer.%d.weight", i);
		entries[i] =
			(struct cow_entry){ names[i], { COW_FLOAT32, 2, 0, { WIDTH, WIDTH } } };
	}
	error = cow_checkpoint_alloc(region, entries, LAYERS, NULL, 0, 0, out);
	if (!error)
		error = cow_mutable_data(*out, (void **)&weights);
	for (size_t i = 0; !error && i < (size_t)LAYERS * WIDTH * WIDTH; i++) {
		state = state * 1664525 + 1013904223;
		weights[i] = (int32_t)state * 0x1p-31F;
	}
	return error;
}

static int publish(struct demo *demo, const char *file)
{
	struct progress progress;
	struct cow_file_options options = progress_start(&progress, "loading");
	cow_buf *model = NULL;
	int error = file ? cow_file_load(demo->region, file, &options, &model) :
			   generate(demo->region, &model);
	double seconds = seconds_now() - progress.started;

	progress_end(&progress);
	if (!error) {
		demo->size = cow_size(model);
		demo->checksum = demo_checksum(cow_data(model), demo->size, 0);
		error = cow_publish(model, DEMO_NAME);
	}
	if (!error && !demo->checks)
		say("%s %s: %s in %.0f ms. Each worker opens it by name and edits 1%% of its "
		    "pages.",
		    file ? "Loaded" : "Generated", file ? file : "a checkpoint",
		    size_text(demo->size).text, seconds * 1e3);
	error = status_of(error);
	cow_release(model);
	return error || demo->size ? error : complain("%s has no data to edit", file);
}

/* A figure of the kernel's, which it gives in KiB. */
static int add_proc_figure(pid_t pid, const char *file, const char *field, uint64_t *sum)
{
	char path[64], line[256];
	bool found = false;
	FILE *stream;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	stream = fopen(path, "re");
	while (stream && !found && fgets(line, sizeof(line), stream))
		found = !strncmp(line, field, strlen(field));
	if (stream)
		fclose(stream);
	if (!found)
		return complain("cannot read %s from %s", field, path);
	*sum += strtoull(line + strlen(field), NULL, 10) * 1024;
	return STATUS_OK;
}

/* gVisor's does not. */
static bool kernel_counts_memory(void)
{
	return !access("/proc/self/smaps_rollup", F_OK);
}

static int add_memory(pid_t pid, uint64_t *private, uint64_t *tables)
{
	if (!kernel_counts_memory())
		return STATUS_OK;
	return add_proc_figure(pid, "smaps_rollup", "Anonymous:", private) ||
	       add_proc_figure(pid, "status", "VmPTE:", tables);
}

static int ask(struct demo *demo, int index, enum demo_step step, double *seconds, uint64_t *value)
{
	int socket = demo->workers[index].socket;
	struct demo_reply reply;
	unsigned char byte = step;

	if (send(socket, &byte, 1, MSG_NOSIGNAL) != 1 ||
	    recv(socket, &reply, sizeof(reply), MSG_WAITALL) != sizeof(reply))
		return complain("worker %d ended before its time", index + 1);
	if (seconds)
		*seconds += reply.seconds;
	if (value)
		*value += reply.value;
	return STATUS_OK;
}

/* By exec, so that it inherits nothing of the region. */
static int start(struct demo *demo, int index)
{
	char number[16];
	const char *args[] = {
		"cowshm", "demo", "--as-worker", number, cow_region_name(demo->region), NULL
	};
	struct worker *worker = &demo->workers[index];
	posix_spawn_file_actions_t actions;
	int ends[2], error;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return complain("cannot start a worker: %s", strerror(errno));
	snprintf(number, sizeof(number), "%d", index + 1);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
	error = posix_spawn(&worker->pid, "/proc/self/exe", &actions, NULL, (char **)args, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	worker->socket = ends[0];
	return error ? complain("cannot start a worker: %s", strerror(error)) : STATUS_OK;
}

/* Gives its wait status. */
static int stop(struct worker *worker)
{
	int status = 0;

	if (worker->pid > 0) {
		close(worker->socket);
		waitpid(worker->pid, &status, 0);
		worker->pid = 0;
	}
	return status;
}

static int start_and_edit(struct demo *demo, int index, enum demo_step view, struct figures *sum)
{
	return start(demo, index) || ask(demo, index, DEMO_START, NULL, NULL) ||
	       add_memory(demo->workers[index].pid, &sum->idle, &sum->idle) ||
	       ask(demo, index, view, &sum->view, NULL) ||
	       ask(demo, index, DEMO_EDIT, &sum->edit, &sum->edited);
}

static bool verifies(struct demo *demo, int index, double *seconds)
{
	uint64_t checksum = 0;

	return !ask(demo, index, DEMO_VERIFY, seconds, &checksum) && checksum == demo->checksum;
}

static bool all_verify(struct demo *demo, int first, double *seconds)
{
	bool all = true;

	for (int i = first; i < demo->count; i++)
		all &= verifies(demo, i, seconds);
	return all;
}

static bool original_is_intact(struct demo *demo)
{
	cow_buf *model;
	bool intact;

	if (status_of(cow_lookup(demo->region, DEMO_NAME, &model)))
		return false;
	intact = demo_checksum(cow_data(model), cow_size(model), 0) == demo->checksum;
	cow_release(model);
	return intact;
}

static uint64_t total(const struct figures *figures)
{
	return figures->shared + figures->private + figures->tables;
}

static int share(struct demo *demo)
{
	struct figures *cow = &demo->cow;
	uint64_t allowed;
	struct stat file;

	for (int i = 0; i < demo->count; i++) {
		if (start_and_edit(demo, i, DEMO_MAP, cow))
			return STATUS_FAILED;
	}
	check(demo, all_verify(demo, 0, &cow->verify),
	      "every worker sees its own edits, nobody else's, and every other byte as loaded");
	check(demo, original_is_intact(demo), "the published checkpoint is unchanged");
	if (fstat(cow_region_fd(demo->region), &file))
		return complain("cannot examine the region: %s", strerror(errno));
	cow->shared = file.st_blocks * S_BLKSIZE;
	for (int i = 0; i < demo->count; i++) {
		if (add_memory(demo->workers[i].pid, &cow->private, &cow->tables))
			return STATUS_FAILED;
	}
	/* A page table takes 1/512 of what it maps, and a worker may have two mappings. */
	allowed = demo->size + REGION_SLACK + cow->idle + cow->edited +
		  demo->count * (demo->size / 256 + PROCESS_SLACK);
	if (kernel_counts_memory())
		check(demo, total(cow) <= allowed,
		      "the machine holds one copy plus the edited pages");
	return STATUS_OK;
}

static void kill_one(struct demo *demo)
{
	bool clean = true;

	kill(demo->workers[0].pid, SIGKILL);
	stop(&demo->workers[0]);
	check(demo,
	      region_figure(demo->region, COW_STAT_MEMBERS) == (uint64_t)demo->count &&
		      all_verify(demo, 1, NULL) && original_is_intact(demo),
	      "after kill -9 of worker 1, it is gone and all other views are intact");
	for (int i = 1; i < demo->count; i++)
		clean &= !stop(&demo->workers[i]);
	check(demo, clean && !status_of(cow_region_check(demo->region)),
	      "the others end cleanly, and the region passes its checker");
}

/* One after the other, so that the machine needs room for one more copy only. */
static int copy_plainly(struct demo *demo)
{
	struct figures *plain = &demo->plain;

	if (2 * demo->size > region_figure(demo->region, COW_STAT_LIMIT))
		return STATUS_OK;
	for (int i = 0; i < demo->count; i++) {
		if (start_and_edit(demo, i, DEMO_COPY, plain) ||
		    add_memory(demo->workers[i].pid, &plain->private, &plain->tables))
			return STATUS_FAILED;
		if (!verifies(demo, i, &plain->verify))
			return complain("the plain copy of worker %d is wrong", i + 1);
		stop(&demo->workers[i]);
	}
	return STATUS_OK;
}

static void free_all(struct demo *demo)
{
	uint64_t used = 1;
	int error = cow_unpublish(demo->region, DEMO_NAME);

	if (!error)
		error = cow_region_stat(demo->region, COW_STAT_USED, &used);
	check(demo, !status_of(error) && !used,
	      "once the name is removed nothing is in use, not even by the killed worker");
}

static struct text number_text(double value, int decimals, const char *unit)
{
	struct text out;

	snprintf(out.text, sizeof(out.text), "%.*f%s", decimals, value, unit);
	return out;
}

#define TIMED_ROWS 3

static void print_figures(const struct demo *demo)
{
	static const char *const labels[] = {
		"get a writable view, per worker",
		"edit 1% of the pages",
		"read and verify all",
		"shared memory",
		"private memory of all workers",
		"their page tables",
		"total memory",
		"total memory / checkpoint",
	};
	struct libscols_table *table =
		table_new((const char *[]){ "", ">cowshm", ">plain copies", NULL });
	struct text cells[2][COUNT(labels)];

	for (int i = 0; i < 2; i++) {
		const struct figures *figures = i ? &demo->plain : &demo->cow;
		struct text *cell = cells[i];

		*cell++ = number_text(figures->view * 1e3 / demo->count, 2, " ms");
		*cell++ = number_text(figures->edit * 1e3 / demo->count, 2, " ms");
		*cell++ = number_text(figures->verify * 1e3 / demo->count, 2, " ms");
		*cell++ = size_text(figures->shared);
		*cell++ = size_text(figures->private);
		*cell++ = size_text(figures->tables);
		*cell++ = size_text(total(figures));
		*cell = number_text((double)total(figures) / demo->size, 3, "x");
	}
	for (size_t i = 0; i < (kernel_counts_memory() ? COUNT(labels) : TIMED_ROWS); i++)
		table_add(table,
			  (const char *[]){ labels[i], cells[0][i].text,
					    demo->plain.edited ? cells[1][i].text : "no room" });
	printf("\nWith %d worker%s; %s.\n", demo->count, demo->count == 1 ? "" : "s",
	       kernel_counts_memory() ?
		       "memory is as the kernel counts it" :
		       "this kernel does not count memory, so that is not checked");
	table_print(table);
}

static json_t *memory_json(uint64_t bytes)
{
	return kernel_counts_memory() ? json_integer((json_int_t)bytes) : json_null();
}

static json_t *figures_json(const struct figures *figures, int workers)
{
	if (!figures->edited)
		return json_null();
	return json_pack("{s:f, s:f, s:f, s:o, s:o, s:o, s:o}", "view_seconds",
			 figures->view / workers, "edit_seconds", figures->edit / workers,
			 "verify_seconds", figures->verify / workers, "shared",
			 memory_json(figures->shared), "private", memory_json(figures->private),
			 "page_tables", memory_json(figures->tables), "total",
			 memory_json(total(figures)));
}

static int run(int argc, char **argv)
{
	struct demo demo = { .count = 4 };
	int option, worker = 0, status;
	const char *file;

	while ((option = next_option(argc, argv)) != -1) {
		if (option == 'w')
			demo.count = parse_integer("--workers", optarg, 1, MAX_WORKERS);
		else if (option == 'j')
			demo.checks = demo.checks ? demo.checks : json_array();
		else
			worker = parse_integer("--as-worker", optarg, 1, MAX_WORKERS);
	}
	file = *operands(argc, argv, worker != 0, 1);
	if (worker)
		return demo_worker(file, worker);
	setvbuf(stdout, NULL, _IOLBF, 0);
	status = status_of(open_scratch_region("demo", &demo.region)) || publish(&demo, file) ||
		 share(&demo);
	if (!status) {
		kill_one(&demo);
		status = copy_plainly(&demo);
	}
	if (!status) {
		free_all(&demo);
		if (demo.checks)
			print_json(json_pack("{s:i, s:I, s:O, s:o, s:o}", "workers", demo.count,
					     "size", (json_int_t)demo.size, "checks", demo.checks,
					     "cowshm", figures_json(&demo.cow, demo.count), "plain",
					     figures_json(&demo.plain, demo.count)));
		else
			print_figures(&demo);
	}
	json_decref(demo.checks);
	for (int i = 0; i < demo.count; i++)
		stop(&demo.workers[i]);
	cow_region_close(demo.region);
	return demo.failed ? complain("%d of the checks failed", demo.failed) : status;
}

const struct command demo_command = {
	.name = "demo",
	.usage = "[FILE] [--workers N] [--json]",
	.summary = "Show and check workers sharing one checkpoint",
	.help = "Workers open the checkpoint by name; each edits 1% of its pages and verifies all "
		"of its\n"
		"view; one is killed. It prints times and memory beside those of plain copies, "
		"and\n"
		"fails if a check fails. Without FILE it generates a checkpoint of 256 MiB.\n\n"
		"  -w, --workers N  how many, up to 255; by default 4\n"
		"      --json       print JSON\n\n"
		"Example:\n"
		"  cowshm demo model.safetensors --workers 8\n",
	.short_options = "w:",
	.options = (const struct option[]){ { "workers", required_argument, NULL, 'w' },
					    { "as-worker", required_argument, NULL, 'A' },
					    JSON_OPTION,
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
