/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm show: a tensor's corners and statistics, read without holding it. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "regions/values.h"

#define EDGE 3
/* The edge is narrowed until no more values than this are shown. */
#define VALUES_MOST 1500
/* Of a name that is published anew faster than it can be read. */
#define TRIES 20

struct show {
	struct source source;
	const char *tensor; /* in a checkpoint, or NULL */
	bool found;
	int64_t edge;
	struct statistics statistics;
	union cow_value *corners;
	size_t count;
};

static int match_tensor(const struct cow_entry *entry, void *arg)
{
	struct show *show = arg;

	if (show->tensor && !strcmp(entry->name, show->tensor)) {
		show->source.layout = entry->layout;
		show->found = true;
	}
	return 0;
}

static bool is_cut(const struct show *show, int axis)
{
	return show->source.layout.shape[axis] > 2 * show->edge;
}

static int64_t shown_of(const struct show *show, int axis)
{
	return MIN(show->source.layout.shape[axis], 2 * show->edge);
}

static size_t corner_count(const struct show *show)
{
	size_t count = 1;

	for (int axis = 0; axis < show->source.layout.ndim; axis++)
		count *= shown_of(show, axis);
	return count;
}

static int read_corners(struct show *show)
{
	const struct cow_layout *layout = &show->source.layout;
	int error = 0;

	while (show->edge > 1 && corner_count(show) > VALUES_MOST)
		show->edge--;
	show->count = corner_count(show);
	free(show->corners);
	show->corners = or_die(calloc(show->count + 1, sizeof(*show->corners)));
	for (size_t i = 0; i < show->count && !error; i++) {
		int64_t element = 0, rest = i;

		for (int axis = layout->ndim - 1; axis >= 0; axis--) {
			int64_t shown = shown_of(show, axis), index = rest % shown;

			if (index >= show->edge)
				index += layout->shape[axis] - shown;
			element += index * layout->strides[axis];
			rest /= shown;
		}
		error = read_value(&show->source, element, &show->corners[i]);
	}
	return error;
}

/* It gives an errno, or STATUS_FAILED once it has complained. */
static int read_once(struct show *show, char *path)
{
	struct source *source = &show->source;
	struct cow_summary summary;
	int error;

	source->name = path;
	source->stamp = 0;
	show->found = false;
	if ((error = cow_peek_bytes(source->region, path, &source->stamp, 0, 0, NULL)) ||
	    (error = cow_peek(source->region, path, &summary, match_tensor, show)) ||
	    (error = cow_peek_bytes(source->region, path, &source->stamp, 0, 0, NULL)))
		return error;
	if (show->tensor && !show->found)
		return complain("'%s' has no tensor \"%s\"", path, show->tensor);
	if (show->tensor && summary.kind == COW_KIND_BUNDLE)
		return complain(
			"'%s' is a bundle, whose tensors cannot be read without holding them: "
			"cowshm get saves one",
			path);
	if (!show->tensor && summary.kind == COW_KIND_CHECKPOINT)
		return complain("'%s' is a checkpoint: name one of its tensors, as '%s/TENSOR'; "
				"cowshm ls lists them",
				path, path);
	if (summary.kind == COW_KIND_TENSOR)
		source->layout = summary.layout;
	else if (summary.kind == COW_KIND_BYTES)
		error = cow_layout_init(&source->layout, COW_UINT8, (int64_t[]){ summary.size }, 1);
	else if (!show->found)
		return complain("'%s' is neither a tensor nor plain bytes", path);
	if (error || (error = read_corners(show)))
		return error;
	return read_statistics(source, &show->statistics);
}

/* As in lookup_path(), the longest name that is published wins. */
static void split_path(struct show *show, const char *name, char *path)
{
	struct cow_summary summary;

	while (cow_peek(show->source.region, path, &summary, NULL, NULL) == -ENOENT) {
		char *slash = strrchr(path, '/');

		if (!slash) {
			memcpy(path, name, strlen(name) + 1);
			show->tensor = NULL;
			return;
		}
		*slash = '\0';
		show->tensor = name + (slash - path) + 1;
	}
}

/* In nested brackets, as NumPy prints an array. */
static void print_corners(const struct show *show, int axis, int width,
			  const union cow_value **next)
{
	const struct cow_layout *layout = &show->source.layout;

	if (axis == layout->ndim) {
		printf("%*s", width, value_text(layout->dtype, *(*next)++).text);
		return;
	}
	putchar('[');
	for (int64_t i = 0; i < shown_of(show, axis); i++) {
		for (int gaps = i ? 1 + (i == show->edge && is_cut(show, axis)) : 0; gaps--;) {
			if (axis == layout->ndim - 1)
				putchar(' ');
			else
				printf("%s%*s", axis < layout->ndim - 2 ? "\n\n" : "\n", axis + 1,
				       "");
			fputs(gaps ? "..." : "", stdout);
		}
		print_corners(show, axis + 1, width, next);
	}
	putchar(']');
}

static void print_text(const struct show *show, const char *name)
{
	const struct statistics *found = &show->statistics;
	const struct cow_layout *layout = &show->source.layout;
	const union cow_value *next = show->corners;
	enum cow_dtype ordered = ordered_dtype(layout->dtype);
	size_t width = 0;

	say("%s: %s %s, %s", name, cow_dtype_name(layout->dtype), shape_text(layout).text,
	    size_text(cow_layout_count(layout) * cow_dtype_size(layout->dtype)).text);
	for (size_t i = 0; i < show->count; i++)
		width = MAX(width, strlen(value_text(layout->dtype, show->corners[i]).text));
	if (show->count)
		print_corners(show, 0, width, &next);
	puts(show->count ? "" : "[]");
	if (found->numbers)
		printf("%smin %s   max %s   mean %Lg   ",
		       ordered == layout->dtype ? "" : "magnitude: ",
		       value_text(ordered, found->least).text,
		       value_text(ordered, found->most).text,
		       isnan(found->mean) ? NAN : found->mean);
	printf("NaN %" PRIu64 "   infinite %" PRIu64 "\n", found->nans, found->infinities);
}

static json_t *json_corners(const struct show *show, int axis, const union cow_value **next)
{
	json_t *list;

	if (axis == show->source.layout.ndim)
		return json_value(show->source.layout.dtype, *(*next)++);
	list = or_die(json_array());
	for (int64_t i = 0; show->count && i < shown_of(show, axis); i++)
		json_array_append_new(list, json_corners(show, axis + 1, next));
	return list;
}

static void print_as_json(const struct show *show, const char *name)
{
	const struct statistics *found = &show->statistics;
	enum cow_dtype ordered = ordered_dtype(show->source.layout.dtype);
	const union cow_value *next = show->corners;
	json_t *json = or_die(json_object()), *none = json_null();

	set_text(json, "name", name);
	set_layout(json, &show->source.layout);
	set_number(json, "count", cow_layout_count(&show->source.layout));
	json_object_set_new(json, "min", found->numbers ? json_value(ordered, found->least) : none);
	json_object_set_new(json, "max", found->numbers ? json_value(ordered, found->most) : none);
	json_object_set_new(json, "mean", found->numbers ? json_double(found->mean) : none);
	set_number(json, "nans", found->nans);
	set_number(json, "infinities", found->infinities);
	set_number(json, "edge", show->edge);
	json_object_set_new(json, "corners", json_corners(show, 0, &next));
	print_json(json);
}

static int run(int argc, char **argv)
{
	struct show show = { .edge = EDGE };
	int error = -ESTALE, status;
	bool json = wants_json(argc, argv);
	char **args = operands(argc, argv, 2, 2), *path;

	if (status_of(cow_region_open(args[0], 0, COW_INSPECT, &show.source.region)))
		return STATUS_FAILED;
	path = or_die(strdup(args[1]));
	split_path(&show, args[1], path);
	if (region_damage(show.source.region))
		error = -EUCLEAN;
	for (int tries = 0; error == -ESTALE && tries < TRIES; tries++)
		error = read_once(&show, path);
	if (error == -ESTALE)
		status = complain("'%s' is published anew faster than it can be read; "
				  "cowshm get takes a snapshot of it",
				  path);
	else
		status = error > 0 ? error : status_of(error);
	if (!status)
		(json ? print_as_json : print_text)(&show, args[1]);
	free(show.corners);
	free(path);
	cow_region_close(show.source.region);
	return status;
}

const struct command show_command = {
	.name = "show",
	.usage = "REGION NAME[/TENSOR] [--json]",
	.summary = "Print a tensor's corners, minimum, maximum, mean and NaN count",
	.help = "All values are of one publication, though it holds nothing. NaN is left out of "
		"the\n"
		"minimum, maximum and mean. Plain bytes count as uint8.\n\n"
		"      --json  print JSON\n\n"
		"Examples:\n"
		"  cowshm show train weights\n"
		"  cowshm show /dev/shm/models gpt2/wte.weight\n",
	.options = (const struct option[]){ JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
