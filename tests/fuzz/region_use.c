/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Using a region in which any object may be damaged. Any call may fail, but none may mislead. */
#include <string.h>

#include "fuzz/region.h"

/* Of anything that an edit can make many. */
#define MOST 16

static int damage;

static bool ok(int err)
{
	if (err == -EUCLEAN)
		damage = err;
	return !err;
}

static void touch(const void *data, size_t size)
{
	const volatile char *bytes = data;

	for (size_t at = 0; at < MIN(size, MOST * CW_PAGE); at += CW_PAGE)
		(void)bytes[at];
	if (size)
		(void)bytes[size - 1];
}

static void touch_text(const char *text)
{
	if (text)
		touch(text, strlen(text) + 1);
}

static void expect_inside(const struct cow_layout *layout, size_t buffer_size)
{
	size_t first, size;

	OK(cow_layout_span(layout, &first, &size));
	CHECK(!size || (first <= buffer_size && size <= buffer_size - first));
}

static void consume(cow_buf *buf, unsigned depth);

static void read_tensor(cow_buf *buf, unsigned depth)
{
	struct cow_layout layout;
	struct cow_level level;
	cow_buf *part;

	if (!ok(cow_tensor_layout(buf, &layout)))
		return;
	expect_inside(&layout, cow_size(buf));
	if (cow_layout_count(&layout) <= CW_PAGE &&
	    ok(cow_tensor_convert(buf, layout.dtype, 1, 0, &part)))
		cow_release(part);
	ok(cow_ragged_check(buf));
	for (int i = 0; i < cow_ragged_levels(buf) && ok(cow_ragged_level(buf, i, &level)); i++) {
		touch(level.offsets, (level.sequences + 1) * sizeof(*level.offsets));
		if (!depth && ok(cow_ragged_sequence(buf, i, level.sequences - 1, &part)))
			consume(part, depth + 1);
	}
}

static void read_checkpoint(cow_buf *buf, unsigned depth)
{
	struct cow_metadata pair;
	struct cow_entry entry;
	cow_buf *part;

	for (size_t i = 0; i < MOST && ok(cow_checkpoint_entry(buf, i, &entry)); i++) {
		expect_inside(&entry.layout, cow_size(buf));
		if (ok(cow_checkpoint_get(buf, entry.name, &part)))
			consume(part, depth + 1);
	}
	for (size_t i = 0; i < MOST && ok(cow_checkpoint_metadata(buf, i, &pair)); i++) {
		touch_text(pair.key);
		touch_text(pair.value);
	}
}

/* Read all of @buf, write to it in both ways, share it again, and release it. */
static void consume(cow_buf *buf, unsigned depth)
{
	bool small = cow_size(buf) && cow_size(buf) <= MOST * CW_PAGE;
	cow_buf *part;
	void *data;

	touch(cow_data(buf), cow_size(buf));
	if (cow_kind_of(buf) == COW_KIND_TENSOR)
		read_tensor(buf, depth);
	if (cow_kind_of(buf) == COW_KIND_CHECKPOINT)
		read_checkpoint(buf, depth);
	for (size_t i = 0; i < MIN(cow_bundle_count(buf), MOST); i++)
		if (ok(cow_bundle_get(buf, i, &part)))
			consume(part, depth + 1);
	if (small && !depth && ok(cow_clone(buf, &part))) {
		if (ok(cow_map(part, &data)))
			++*(uint8_t *)data;
		if (ok(cow_publish(part, "again")))
			OK(cow_unpublish(cow_region_of(buf), "again"));
		cow_release(part);
	}
	if (small && !depth && ok(cow_mutable_data(buf, &data)))
		memset(data, 0xff, cow_size(buf));
	cow_release(buf);
}

static void use_buffer(cow_region *region, const char *name)
{
	cow_buf *buf, *sent;

	if (!ok(cow_lookup(region, name, &buf)))
		return;
	if (cow_size(buf) == sizeof(cow_ticket) && ok(cow_import(region, cow_data(buf), &sent)))
		consume(sent, 0);
	consume(buf, 0);
}

static void use_queue(cow_region *region, const char *name)
{
	struct cow_queue_info info;
	cow_queue *queue;
	cow_buf *item;

	if (!ok(cow_queue_open(region, name, 0, COW_PRODUCER | COW_CONSUMER, &queue)))
		return;
	ok(cow_queue_stat(queue, &info));
	if (ok(cow_alloc(region, 100, 0, &item)) && !ok(cow_queue_push(queue, item, 0, 0)))
		cow_release(item);
	for (int i = 0; i < MOST && ok(cow_queue_pop(queue, 0, &item, NULL)); i++)
		consume(item, 0);
	cow_queue_close(queue);
}

static void use_topic(cow_region *region, const char *name)
{
	cow_subscription *subscription = NULL;
	struct cow_topic_info info;
	cow_topic *topic;
	cow_buf *item;

	if (!ok(cow_topic_open(region, name, 0, COW_PUBLISHER, &topic)))
		return;
	if (ok(cow_topic_stat(topic, &info, NULL, 0)))
		ok(cow_subscribe(topic, info.capacity, COW_DROP_OLDEST, info.capacity,
				 &subscription));
	if (ok(cow_alloc(region, 100, 0, &item)) && !ok(cow_topic_publish(topic, item, 0, 0)))
		cow_release(item);
	for (int i = 0;
	     subscription && i < MOST && ok(cow_subscription_receive(subscription, 0, &item, NULL));
	     i++)
		consume(item, 0);
	cow_subscription_close(subscription);
	cow_topic_close(topic);
}

static void use_counts(cow_region *region, const char *name)
{
	cow_pending *set, *clone;

	if (!ok(cow_pending_open(region, name, &set)))
		return;
	if (ok(cow_pending_clone(set, NULL, &clone)))
		cow_pending_close(clone);
	for (cow_node node = 0; node < MIN(cow_pending_nodes(set), MOST); node++) {
		struct cow_counts counts;

		ok(cow_pending_get(set, node, &counts));
		ok(cow_pending_claim(set, node, 2));
		ok(cow_pending_deliver(set, node, 2, false, NULL));
		ok(cow_pending_activate(set, node, true, NULL));
		ok(cow_pending_wait(set, node, COW_NODE_READY, 0, NULL));
		ok(cow_pending_start(set, node));
		ok(cow_pending_set(set, node, 1));
	}
	cow_pending_close(set);
}

static int use_name(const struct cow_name_info *info, void *region)
{
	if (info->kind == COW_NAME_QUEUE)
		use_queue(region, info->name);
	else if (info->kind == COW_NAME_TOPIC)
		use_topic(region, info->name);
	else if (info->kind == COW_NAME_COUNTS)
		use_counts(region, info->name);
	else
		use_buffer(region, info->name);
	ok(cow_unpublish(region, info->name));
	return 0;
}

static int see_entry(const struct cow_entry *entry, void *arg)
{
	(void)arg;
	touch_text(entry->name);
	return 0;
}

static int see_node(cow_node node, const struct cow_counts *counts, void *arg)
{
	(void)node, (void)arg;
	CHECK(counts->state <= COW_NODE_COMPLETED);
	return 0;
}

static int inspect_name(const struct cow_name_info *info, void *region)
{
	struct cow_queue_info queue;
	struct cow_summary summary;
	char bytes[100];

	if (info->kind == COW_NAME_QUEUE)
		ok(cow_queue_inspect(region, info->name, &queue));
	else if (info->kind == COW_NAME_TOPIC)
		ok(cow_topic_inspect(region, info->name, &(struct cow_topic_info){ 0 },
				     &(struct cow_subscription_info){ 0 }, 1));
	else if (info->kind == COW_NAME_COUNTS)
		ok(cow_pending_inspect(region, info->name, see_node, NULL));
	if (!ok(cow_peek(region, info->name, &summary, see_entry, NULL)))
		return 0;
	if (summary.kind == COW_KIND_TENSOR)
		expect_inside(&summary.layout, summary.size);
	ok(cow_peek_bytes(region, info->name, &(uint64_t){ 0 },
			  summary.size - MIN(summary.size, sizeof(bytes)),
			  MIN(summary.size, sizeof(bytes)), bytes));
	return 0;
}

static int see_change(size_t offset, size_t size, void *object)
{
	CHECK(offset + size <= ((const struct cow_object *)object)->size);
	return 0;
}

static int see_extent(const struct cow_extent *extent, void *arg)
{
	(void)arg;
	CHECK(extent->use <= COW_EXTENT_RECORDS);
	return 0;
}

static void read_survey(cow_survey *survey)
{
	const struct cow_binding *binding;
	const struct cow_object *object;
	const struct cow_member *member;
	const struct cow_holder *holder;
	struct cow_summary summary;

	for (size_t i = 0; (member = cow_survey_member(survey, i)); i++)
		touch_text(member->command);
	for (size_t i = 0; (object = cow_survey_object(survey, i)); i++) {
		touch_text(object->name);
		for (size_t k = 0; (holder = cow_survey_holder(survey, object, k)); k++) {
			CHECK(holder->kind != COW_HOLDER_MEMBER || holder->member);
			CHECK(holder->kind != COW_HOLDER_NAME || holder->name);
			CHECK(holder->kind < COW_HOLDER_QUEUE || holder->object);
		}
		ok(cow_survey_describe(survey, object, NULL, &summary));
		ok(cow_survey_changes(survey, object, see_change, (void *)object));
	}
	for (size_t i = 0; (binding = cow_survey_binding(survey, i)); i++)
		ok(cow_survey_describe(survey, binding->object, binding, &summary));
	OK(cow_survey_extents(survey, see_extent, NULL));
}

void fuzz_inspect(cow_region *region)
{
	cow_survey *survey;

	if (ok(cow_survey_take(region, &survey))) {
		read_survey(survey);
		cow_survey_free(survey);
	}
	for (int which = 0; which <= COW_STAT_LARGEST_FREE; which++)
		t_stat(region, which);
	OK(cow_list(region, inspect_name, region));
}

int fuzz_use(cow_region *region)
{
	cow_buf *fresh;

	damage = 0;
	OK(cow_region_check(region));
	fuzz_inspect(region);
	OK(cow_list(region, use_name, region));
	if (ok(cow_alloc(region, 5 * CW_PAGE, COW_ZERO, &fresh)))
		consume(fresh, 0);
	OK(cow_region_trim(region));
	OK(cow_region_check(region));
	return damage;
}
