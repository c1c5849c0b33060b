/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm put: load a file and publish it. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "command.h"

#define HOLD_POLL_MS 100

struct put {
	const char *region_name, *file, *name;
	uint64_t limit;
	bool hold, json;
	cow_region *region;
	bool created;
};

static char *stem_of(const char *file)
{
	struct stat status;
	bool folder = !stat(file, &status) && S_ISDIR(status.st_mode);
	char *path = or_die(folder ? realpath(file, NULL) : strdup(file));
	char *stem = or_die(strdup(basename(path))),
	     *ending = strstr(stem, ".safetensors.index.json");

	free(path);
	if (!ending)
		ending = strrchr(stem, '.');
	if (!folder && ending && ending != stem)
		*ending = '\0';
	return stem;
}

static bool is_file_region(const struct put *put)
{
	return strchr(put->region_name, '/');
}

static int nobody_holds(const struct put *put)
{
	return complain("no other process holds region \"%s\", so the data would be gone when this "
			"command ends. Add --hold to stay and hold it, or use a path such as "
			"/dev/shm/%s, which stays until removed",
			put->region_name, put->region_name);
}

static int open_region(struct put *put)
{
	bool lasts = put->hold || is_file_region(put);
	int error = cow_region_open(put->region_name, put->limit, lasts ? COW_EXCL : COW_EXISTING,
				    &put->region);
	uint64_t limit;

	if (error == -ENOENT && !lasts)
		return nobody_holds(put);
	put->created = lasts && !error;
	if (error == -EEXIST)
		error = cow_region_open(put->region_name, put->limit, 0, &put->region);
	if (error)
		return status_of(error);
	limit = region_figure(put->region, COW_STAT_LIMIT);
	if (put->limit && !put->created && put->limit != limit)
		complain("region \"%s\" exists, and keeps its limit of %s", put->region_name,
			 size_text(limit).text);
	return STATUS_OK;
}

/* Whether its name has stopped leading to the region. Other failures to look prove nothing. */
static bool is_removed(cow_region *region)
{
	struct stat ours, named;
	cow_region *again;
	int error = cow_region_open(cow_region_name(region), 0, COW_INSPECT, &again);
	bool replaced;

	if (error)
		return error == -ENOENT || error == -EMEDIUMTYPE;
	replaced = !fstat(cow_region_fd(region), &ours) && !fstat(cow_region_fd(again), &named) &&
		   ours.st_ino != named.st_ino;
	cow_region_close(again);
	return replaced;
}

static bool is_alone(cow_region *region)
{
	return region_figure(region, COW_STAT_MEMBERS) == 1;
}

/* False also if a stopped member keeps the names from being counted. */
static bool has_no_names(cow_region *region)
{
	uint64_t names;

	return !cow_region_stat(region, COW_STAT_NAMES, &names) && !names;
}

static struct text describe(const cow_buf *buf)
{
	size_t count = cow_checkpoint_count(buf);
	struct cow_layout layout;
	struct text out;

	if (cow_tensor_layout(buf, &layout))
		snprintf(out.text, sizeof(out.text), "%zu tensor%s", count, count == 1 ? "" : "s");
	else
		snprintf(out.text, sizeof(out.text), "%s %.300s", cow_dtype_name(layout.dtype),
			 shape_text(&layout).text);
	return out;
}

static void announce(const struct put *put, const cow_buf *buf)
{
	struct cow_layout layout;
	json_t *json;

	if (!put->json) {
		say("%s:%s: %s, %s", put->region_name, put->name, describe(buf).text,
		    size_text(cow_size(buf)).text);
		return;
	}
	json = or_die(json_object());
	set_text(json, "region", put->region_name);
	set_text(json, "name", put->name);
	set_number(json, "size", cow_size(buf));
	if (cow_tensor_layout(buf, &layout))
		set_number(json, "tensors", cow_checkpoint_count(buf));
	else
		set_layout(json, &layout);
	print_json(json);
}

static int load_and_publish(const struct put *put)
{
	struct progress progress;
	struct cow_file_options options = progress_start(&progress, "loading");
	cow_buf *buf = NULL;
	int error = cow_file_load(put->region, put->file, &options, &buf), status;

	progress_end(&progress);
	status = status_of(error ? error : cow_publish(buf, put->name));
	if (!status && is_removed(put->region))
		status = complain("region \"%s\" was removed meanwhile", put->region_name);
	if (!status && !put->hold && !is_file_region(put) && is_alone(put->region))
		status = nobody_holds(put);
	if (!status)
		announce(put, buf);
	cow_release(buf);
	return status;
}

static void hold(const struct put *put)
{
	struct cow_summary summary;
	int times_not_alone = 0;

	if (!put->json)
		say("Holding the region until Ctrl-C or cowshm rm.");
	fflush(stdout);
	while (!stop_signal() && !is_removed(put->region)) {
		if (cow_peek(put->region, put->name, &summary, NULL, NULL) == -ENOENT) {
			/*
			 * Names that others put here must not go with this one. Look several times,
			 * because the cowshm rm that removed it is a member for a moment.
			 */
			times_not_alone = is_alone(put->region) ? 0 : times_not_alone + 1;
			if (times_not_alone > 3 || is_file_region(put) || has_no_names(put->region))
				return;
		}
		poll(NULL, 0, HOLD_POLL_MS);
	}
}

static int put_file(struct put *put)
{
	int status = open_region(put);

	if (status)
		return status;
	catch_stop_signals();
	status = load_and_publish(put);
	/*
	 * With nobody there to reuse it, a replaced version's memory would stay warm for nothing.
	 */
	if (is_alone(put->region)) {
		cow_region_trim(put->region);
		if (status && put->created && has_no_names(put->region) && !is_removed(put->region))
			cow_region_remove(put->region_name);
	}
	if (!status && put->hold)
		hold(put);
	cow_region_close(put->region);
	return status;
}

static int run(int argc, char **argv)
{
	struct put put = { 0 };
	char **args, *stem;
	int option, status;

	while ((option = next_option(argc, argv)) != -1) {
		if (option == 'n')
			put.name = optarg;
		else if (option == 'l')
			put.limit = parse_size("--limit", optarg);
		else if (option == 'j')
			put.json = true;
		else
			put.hold = true;
	}
	args = operands(argc, argv, 2, 2);
	put.region_name = args[0];
	put.file = args[1];
	if (put.name && (!*put.name || strlen(put.name) > COW_NAME_MAX))
		usage_error("--name: a name has 1 to %d bytes", COW_NAME_MAX);
	stem = stem_of(put.file);
	if (!put.name)
		put.name = stem;
	status = put_file(&put);
	free(stem);
	return status;
}

const struct command put_command = {
	.name = "put",
	.usage = "REGION FILE [--name NAME] [--hold] [--limit SIZE] [--json]",
	.summary = "Load a tensor or a checkpoint, and publish it under a name",
	.help = "FILE is .npy, .npz, safetensors, GGUF, the JSON index of shards, or a model's "
		"folder.\n"
		"What the name held before is replaced atomically.\n\n"
		"  -n, --name NAME   the name; by default the file's, without its ending\n"
		"      --hold        stay, and keep the region alive until Ctrl-C or cowshm rm\n"
		"      --limit SIZE  the budget of a new region, such as 512M or 1.5GiB\n"
		"      --json        print JSON\n\n"
		"Examples:\n"
		"  cowshm put /dev/shm/models model.safetensors --name gpt2\n"
		"  cowshm put train weights.npy --hold &\n",
	.short_options = "n:",
	.options = (const struct option[]){ { "name", required_argument, NULL, 'n' },
					    { "hold", no_argument, NULL, 'H' },
					    { "limit", required_argument, NULL, 'l' },
					    JSON_OPTION,
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
