/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm watch: a line for each item of a topic, from a subscription that drops. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "command.h"
#include "regions/values.h"

/* Enough for a burst while a line is printed. Each item that waits takes memory. */
#define DEPTH 16
#define VALUES 8
/* A signal that comes just before a wait is noticed this much later. */
#define WAIT_MS 200

struct watch {
	long count; /* still to print, or negative */
	long last, depth;
	bool json;
	cow_subscription *subscription;
	uint64_t position; /* after the item before */
};

struct item {
	uint64_t number, tag, dropped, size;
	enum cow_kind kind;
	struct cow_layout layout; /* of a tensor, or of plain bytes */
	size_t count;
	union cow_value values[VALUES];
};

static const char *const kinds[] = { "unknown", "bytes", "tensor", "checkpoint", "bundle" };

static int read_values(const cow_buf *buf, struct item *item)
{
	const struct cow_layout *layout = &item->layout;
	const char *first = (const char *)cow_data(buf) + layout->offset;
	int error = 0;

	item->count = MIN(cow_layout_count(layout), VALUES);
	for (size_t i = 0; i < item->count && !error; i++) {
		int64_t element = 0, rest = i;

		for (int axis = layout->ndim - 1; axis >= 0; rest /= layout->shape[axis--])
			element += rest % layout->shape[axis] * layout->strides[axis];
		error = decode_value(layout->dtype,
				     first + element * (int64_t)cow_dtype_size(layout->dtype),
				     &item->values[i]);
	}
	return error;
}

static int read_item(const cow_buf *buf, struct item *item)
{
	int error = 0;

	item->kind = cow_kind_of(buf) < COUNT(kinds) ? cow_kind_of(buf) : COW_KIND_UNKNOWN;
	item->size = cow_size(buf);
	for (size_t i = 0; i < cow_bundle_count(buf) && !error; i++) {
		cow_buf *part = NULL;

		error = cow_bundle_get(buf, i, &part);
		item->size += cow_size(part);
		cow_release(part);
	}
	if (item->kind == COW_KIND_TENSOR)
		error = cow_tensor_layout(buf, &item->layout);
	else if (item->kind == COW_KIND_BYTES)
		error = cow_layout_init(&item->layout, COW_UINT8, (int64_t[]){ item->size }, 1);
	else
		return error;
	return error ? error : read_values(buf, item);
}

static void print_text(const struct item *item)
{
	if (item->dropped)
		printf("(%" PRIu64 " dropped)\n", item->dropped);
	printf("%" PRIu64 "  tag %" PRIu64 "  %s", item->number, item->tag, kinds[item->kind]);
	if (item->kind == COW_KIND_TENSOR)
		printf(" %s %s", cow_dtype_name(item->layout.dtype),
		       shape_text(&item->layout).text);
	printf("  %s%s", size_text(item->size).text, item->count ? " " : "");
	for (size_t i = 0; i < item->count; i++)
		printf(" %s", value_text(item->layout.dtype, item->values[i]).text);
	puts(item->count && item->count < cow_layout_count(&item->layout) ? " ..." : "");
}

static void print_as_json(const struct item *item)
{
	json_t *row = or_die(json_object()), *values = or_die(json_array());

	set_number(row, "number", item->number);
	json_object_set_new(row, "tag",
			    json_value(COW_UINT64, (union cow_value){ .u = item->tag }));
	set_text(row, "kind", kinds[item->kind]);
	if (item->kind == COW_KIND_TENSOR)
		set_layout(row, &item->layout);
	set_number(row, "size", item->size);
	for (size_t i = 0; i < item->count; i++)
		json_array_append_new(values, json_value(item->layout.dtype, item->values[i]));
	json_object_set_new(row, "values", values);
	set_number(row, "dropped", item->dropped);
	json_dumpf(row, stdout, JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(row);
}

/* The item is released first, since printing may block for long. */
static int print_next(struct watch *watch)
{
	struct cow_subscription_info info;
	struct item item = { 0 };
	cow_buf *buf;
	int error = cow_subscription_receive(watch->subscription, WAIT_MS, &buf, &item.tag);

	if (error == -EPIPE)
		complain("%s", cow_last_error());
	if (error)
		return error == -EPIPE || error == -ETIMEDOUT || error == -EINTR ? 0 : error;
	error = read_item(buf, &item);
	cow_release(buf);
	if (error || (error = cow_subscription_stat(watch->subscription, &info)))
		return error;
	item.number = info.position - 1;
	item.dropped = item.number - watch->position;
	watch->position = info.position;
	(watch->json ? print_as_json : print_text)(&item);
	watch->count -= watch->count > 0;
	return 0;
}

static int subscribe(struct watch *watch, cow_region *region, const char *name)
{
	struct cow_subscription_info start;
	struct cow_topic_info info;
	cow_topic *topic;
	int error = cow_topic_open(region, name, 0, 0, &topic);

	if (error)
		return error;
	error = cow_topic_stat(topic, &info, NULL, 0);
	if (!error) {
		size_t last = MIN((uint64_t)watch->last, info.history);
		size_t depth = MIN(MAX((size_t)watch->depth, last), info.capacity);

		error = cow_subscribe(topic, depth, COW_DROP_OLDEST, last, &watch->subscription);
	}
	cow_topic_close(topic);
	if (!error && !(error = cow_subscription_stat(watch->subscription, &start)))
		watch->position = start.position;
	return error;
}

static int run(int argc, char **argv)
{
	struct watch watch = { .count = -1, .depth = DEPTH };
	cow_region *region;
	int error, status;
	char **args;

	for (int option; (option = next_option(argc, argv)) != -1;) {
		if (option == 'n')
			watch.count = parse_integer("--count", optarg, 1, LONG_MAX);
		else if (option == 'l')
			watch.last = parse_integer("--last", optarg, 0, COW_TOPIC_MAX);
		else if (option == 'd')
			watch.depth = parse_integer("--depth", optarg, 1, COW_TOPIC_MAX);
		else
			watch.json = true;
	}
	args = operands(argc, argv, 2, 2);
	catch_stop_signals();
	if (status_of(cow_region_open(args[0], 0, COW_EXISTING, &region)))
		return STATUS_FAILED;
	error = subscribe(&watch, region, args[1]);
	while (!error && watch.count && !stop_signal() && !fflush(stdout))
		error = print_next(&watch);
	status = status_of(error);
	cow_subscription_close(watch.subscription);
	cow_region_close(region);
	return status;
}

const struct command watch_command = {
	.name = "watch",
	.usage = "REGION NAME [--count N] [--last N] [--depth N] [--json]",
	.summary = "Print a topic's items as they are published",
	.help = "A line has the item's number, tag, type, size and first values. It drops items\n"
		"rather than make a publisher wait, and says how many.\n\n"
		"  -n, --count N  end after N items\n"
		"  -l, --last N   begin with up to N items of the topic's history\n"
		"  -d, --depth N  how many items may wait to be printed; by default 16\n"
		"      --json     print each item as one line of JSON\n\n"
		"Examples:\n"
		"  cowshm watch robot frames\n"
		"  cowshm watch robot pose --last 1 --count 1 --json\n",
	.short_options = "n:l:d:",
	.options = (const struct option[]){ { "count", required_argument, NULL, 'n' },
					    { "last", required_argument, NULL, 'l' },
					    { "depth", required_argument, NULL, 'd' },
					    JSON_OPTION,
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
