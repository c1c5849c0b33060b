/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A worker of cowshm demo: a program of its own, which knows only the names. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "command.h"
#include "commands/demo.h"

#define PIECE 4096     /* no page is smaller */
#define EDIT_EVERY 100 /* pages */
#define ODD_MIXER 0x9e3779b97f4a7c15

struct worker {
	const char *region;
	int number;
	cow_buf *model; /* NULL for a plain copy */
	char *view;
	size_t size;
};

/* Two workers edit the same pages, and the next two others, so both kinds of leak would show. */
static bool edits(int worker, size_t at, size_t size)
{
	size_t page = getpagesize(), every = MIN(EDIT_EVERY, howmany(size, page));

	return worker && at / page % every == (worker - 1) / 2 % every;
}

/* Doing it twice undoes it. */
static void flip(char *bytes, size_t size, int worker)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] ^= worker;
}

uint64_t demo_checksum(const void *data, size_t size, int worker)
{
	uint64_t words[PIECE / sizeof(uint64_t)], lanes[8] = { 0 }, sum = 0;

	for (size_t at = 0; at < size; at += PIECE) {
		size_t part = MIN(size - at, PIECE);

		memset(mempcpy(words, (const char *)data + at, part), 0, PIECE - part);
		if (edits(worker, at, size))
			flip((char *)words, part, worker);
		for (size_t i = 0; i < COUNT(words); i++) {
			uint64_t mixed = (lanes[i % COUNT(lanes)] ^ words[i]) * ODD_MIXER;

			lanes[i % COUNT(lanes)] = mixed ^ mixed >> 29;
		}
	}
	for (size_t i = 0; i < COUNT(lanes); i++)
		sum = (sum ^ lanes[i]) * ODD_MIXER;
	return sum;
}

static int get_view(struct worker *worker, bool copy)
{
	cow_region *region = NULL;
	void *view = NULL;
	int error = cow_region_open(worker->region, 0, COW_EXISTING, &region);

	if (!error)
		error = cow_lookup(region, DEMO_NAME, &worker->model);
	if (!error && !copy)
		error = cow_map(worker->model, &view);
	if (status_of(error))
		return STATUS_FAILED;
	worker->size = cow_size(worker->model);
	if (copy) {
		view = memcpy(or_die(malloc(worker->size)), cow_data(worker->model), worker->size);
		cow_release(worker->model);
		worker->model = NULL;
	}
	worker->view = view;
	cow_region_close(region);
	return STATUS_OK;
}

static size_t edit(const struct worker *worker)
{
	size_t changed = 0;

	for (size_t at = 0; at < worker->size; at += PIECE) {
		size_t part = MIN(worker->size - at, PIECE);

		if (edits(worker->number, at, worker->size)) {
			flip(worker->view + at, part, worker->number);
			changed += part;
		}
	}
	return changed;
}

int demo_worker(const char *region, int number)
{
	struct worker worker = { region, number };
	int status = STATUS_OK;
	unsigned char step;

	while (!status && read(STDIN_FILENO, &step, 1) == 1) {
		double start = seconds_now();
		struct demo_reply reply = { 0 };

		if ((step == DEMO_MAP || step == DEMO_COPY) && !worker.view)
			status = get_view(&worker, step == DEMO_COPY);
		else if (step == DEMO_EDIT)
			reply.value = edit(&worker);
		else if (step == DEMO_VERIFY)
			reply.value = demo_checksum(worker.view, worker.size, number);
		reply.seconds = seconds_now() - start;
		if (!status && write(STDIN_FILENO, &reply, sizeof(reply)) != sizeof(reply))
			status = STATUS_FAILED;
	}
	if (!worker.model)
		free(worker.view);
	cow_release(worker.model);
	return status;
}
