/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A region that was written in format version 1 opens whole. If one of these fails, the change
 * would break users' files too: mend the library, and leave region-v1.tar.gz as it is.
 */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "compat/sample.h"
#include "compat/scratch.h"
#include "region/format.h"

#ifndef SAMPLE
#define SAMPLE "region-v1"
#define MIGRATES 1
#endif
/* Format 1 has no topics. */
#define NAMES (MIGRATES ? 15 : 16)

static cow_region *region;

static void unpack(void)
{
	const char *srcdir = getenv("srcdir");
	struct t_path folder = t_scratch("");
	pid_t child;

	IN_CHILD (child) {
		OK(chdir(srcdir ? srcdir : "."));
		OK(execlp("tar", "tar", "-xzof", "tests/compat/" SAMPLE ".tar.gz", "-C",
			  folder.text, NULL));
	}
	t_join(child);
	if (PAGE == 4 * KIB)
		return;
	FAILS(cow_region_open(t_scratch(SAMPLE).text, 0, 0, &region), ENOTSUP, "size is 4 KiB");
	cr_skip_test("the sample is of another page size, and is refused");
}

static void open_copy(void)
{
	unpack();
	OK(cow_region_open(t_scratch(SAMPLE).text, 0, COW_EXISTING, &region));
	OK(cow_region_check(region));
}

static void finish(void)
{
	OK(cow_region_check(region));
	cow_region_close(region);
}

TestSuite(kept, .init = open_copy, .fini = finish, .timeout = 60);

/* @size bytes of the pattern, from its byte @from on. */
static void expect_bytes(const void *data, size_t from, size_t size, unsigned seed)
{
	for (size_t at = 0; at < size; at++)
		EQUAL(((const uint8_t *)data)[at], sample_byte(from + at, seed));
}

/* Each of the expect_ functions that takes a handle releases it. */
static void expect_buffer(cow_buf *buf, size_t size, unsigned flags, unsigned seed)
{
	EQUAL(cow_kind_of(buf), COW_KIND_BYTES);
	EQUAL(cow_size(buf), size);
	EQUAL(cow_flags(buf), flags);
	expect_bytes(cow_data(buf), 0, size, seed);
	cow_release(buf);
}

static void expect_layout(const cow_buf *buf, struct cow_layout expected)
{
	struct cow_layout layout;

	OK(cow_tensor_layout(buf, &layout));
	EQUAL(layout.dtype, expected.dtype);
	EQUAL(layout.ndim, expected.ndim);
	EQUAL(layout.offset, expected.offset);
	for (int axis = 0; axis < layout.ndim; axis++) {
		EQUAL(layout.shape[axis], expected.shape[axis]);
		EQUAL(layout.strides[axis], expected.strides[axis]);
	}
}

static void expect_tensor(cow_buf *buf)
{
	expect_layout(buf, (struct cow_layout){ COW_FLOAT32, 2, 8, { 4, 3 }, { 1, 4 } });
	expect_bytes(cow_tensor_data(buf), 8, 48, SEED_TENSOR);
	EQUAL(cow_ragged_levels(buf), 0);
	cow_release(buf);
}

static void expect_ragged(cow_buf *buf)
{
	static const int64_t outer[] = { 0, 2, 5 }, inner[] = { 0, 3, 4, 6, 9, 10 };
	struct cow_level level;

	expect_layout(buf, (struct cow_layout){ COW_INT16, 1, 0, { 10 }, { 1 } });
	expect_bytes(cow_tensor_data(buf), 0, 20, SEED_RAGGED);
	EQUAL(cow_ragged_levels(buf), 2);
	OK(cow_ragged_level(buf, 0, &level));
	CHECK(level.sequences == 2 && !memcmp(level.offsets, outer, sizeof(outer)));
	OK(cow_ragged_level(buf, 1, &level));
	CHECK(level.sequences == 5 && !memcmp(level.offsets, inner, sizeof(inner)));
	cow_release(buf);
}

static int count_name(const struct cow_name_info *info, void *count)
{
	EQUAL(info->version, strcmp(info->name, "plain") ? 1 : 2);
	EQUAL(info->kind, !strcmp(info->name, "queue")	? COW_NAME_QUEUE :
			  !strcmp(info->name, "counts") ? COW_NAME_COUNTS :
			  !strcmp(info->name, "topic")	? COW_NAME_TOPIC :
							  COW_NAME_BUFFER);
	++*(int *)count;
	return 0;
}

Test(kept, inspector_sees_the_names_and_what_the_dead_member_left)
{
	struct cow_summary summary;
	cow_region *seen;
	int names = 0;

	OK(cow_region_open(cow_region_name(region), 0, COW_INSPECT, &seen));
	OK(cow_list(seen, count_name, &names));
	EQUAL(names, NAMES);
	EQUAL(t_stat(seen, COW_STAT_LIMIT), SAMPLE_LIMIT);
	EQUAL(t_stat(seen, COW_STAT_TICKETS), 2);
	EQUAL(t_stat(seen, COW_STAT_REAPED), 0);
	OK(cow_peek(seen, "checkpoint", &summary, NULL, NULL));
	CHECK(summary.kind == COW_KIND_CHECKPOINT && summary.count == 2);
	OK(cow_peek(seen, "layered", &summary, NULL, NULL));
	EQUAL(summary.size, SAMPLE_LARGE);
	cow_region_close(seen);
}

Test(kept, buffers_have_their_bytes_and_flags)
{
	cow_buf *shared = t_lookup(region, "shared"), *slice = t_lookup(region, "slice");

	expect_buffer(t_lookup(region, "plain"), 1000, 0, SEED_PLAIN);
	expect_buffer(t_lookup(region, "empty \xc3\xa9/\n"), 0, 0, SEED_PLAIN);
	expect_buffer(t_lookup(region, "pinned"), 300, COW_PINNED, SEED_PINNED);
	expect_buffer(t_lookup(region, "shared"), 500, COW_SHARED, SEED_SHARED);
	expect_buffer(t_lookup(region, "base"), SAMPLE_LARGE, 0, SEED_BASE);
	EQUAL(cow_size(slice), 30000);
	expect_bytes(cow_data(slice), 5000, 30000, SEED_BASE);
	cow_release(slice);

	*t_mutable(shared) = 'x';
	cow_release(shared);
	shared = t_lookup(region, "shared");
	EQUAL(*(const char *)cow_data(shared), 'x');
	cow_release(shared);
}

Test(kept, snapshot_has_its_pages_over_its_base)
{
	cow_buf *layered = t_lookup(region, "layered");

	EQUAL(cow_size(layered), SAMPLE_LARGE);
	for (size_t at = 0; at < SAMPLE_LARGE; at += SAMPLE_PAGE) {
		bool rewritten = at == 3 * SAMPLE_PAGE || at == 9 * SAMPLE_PAGE;

		expect_bytes((const char *)cow_data(layered) + at, rewritten ? 0 : at, SAMPLE_PAGE,
			     rewritten ? SEED_LAYER : SEED_BASE);
	}
	EQUAL(cw_context_of(layered->proxy)->kind, CW_VERSION);
	cow_release(layered);
}

Test(kept, tensors_have_their_layouts_and_offsets)
{
	expect_tensor(t_lookup(region, "tensor"));
	expect_ragged(t_lookup(region, "ragged"));
}

Test(kept, checkpoint_has_its_tensors_and_metadata)
{
	cow_buf *checkpoint = t_lookup(region, "checkpoint"), *weight, *bias;
	struct cow_metadata pair;
	struct cow_entry entry;

	EQUAL(cow_checkpoint_count(checkpoint), 2);
	OK(cow_checkpoint_entry(checkpoint, 0, &entry));
	OK(strcmp(entry.name, "weight"));
	OK(cow_checkpoint_get(checkpoint, "weight", &weight));
	expect_layout(weight, (struct cow_layout){ COW_FLOAT32, 2, 0, { 4, 3 }, { 3, 1 } });
	for (size_t i = 0; i < 12; i++)
		expect_bytes((const float *)cow_tensor_data(weight) + i,
			     8 + 4 * (i / 3 + i % 3 * 4), 4, SEED_TENSOR);
	OK(cow_checkpoint_get(checkpoint, "bias", &bias));
	expect_layout(bias, (struct cow_layout){ COW_INT16, 1, 0, { 10 }, { 1 } });
	expect_bytes(cow_tensor_data(bias), 0, 20, SEED_RAGGED);
	OK(cow_checkpoint_metadata(checkpoint, 0, &pair));
	CHECK(!strcmp(pair.key, "step") && !strcmp(pair.value, "7"));
	EQUAL(cow_checkpoint_metadata(checkpoint, 1, &pair), -ERANGE);
	cow_release(weight);
	cow_release(bias);
	cow_release(checkpoint);
}

Test(kept, bundle_has_its_bytes_and_items)
{
	cow_buf *bundle = t_lookup(region, "bundle"), *item;

	EQUAL(cow_size(bundle), 10);
	expect_bytes(cow_data(bundle), 0, 10, SEED_BUNDLE);
	EQUAL(cow_bundle_count(bundle), 2);
	OK(cow_bundle_get(bundle, 0, &item));
	expect_tensor(item);
	OK(cow_bundle_get(bundle, 1, &item));
	expect_ragged(item);
	cow_release(bundle);
}

Test(kept, ticket_is_good_once_unless_its_scope_died)
{
	cow_buf *good = t_lookup(region, "ticket"), *lapsed = t_lookup(region, "lapsed ticket");
	cow_buf *none;

	expect_buffer(t_import(region, cow_data(good)), 700, 0, SEED_TICKET);
	EQUAL(cow_import(region, cow_data(good), &none), -ESTALE);
	EQUAL(cow_import(region, cow_data(lapsed), &none), -ESTALE);
	cow_release(good);
	cow_release(lapsed);
}

Test(kept, queue_has_its_items_and_its_producers_ends)
{
	struct cow_queue_info info;
	cow_queue *queue;
	cow_buf *item;
	uint64_t tag;

	OK(cow_queue_open(region, "queue", 0, COW_CONSUMER, &queue));
	OK(cow_queue_stat(queue, &info));
	CHECK(info.capacity == 4 && info.depth == 3 && info.pushed == 5);
	CHECK(!info.producers && info.consumers == 1 && info.finished == 1 && info.died == 1);
	for (unsigned expected = 2; expected < 5; expected++) {
		OK(cow_queue_pop(queue, 0, &item, &tag));
		EQUAL(tag, expected);
		if (tag < 4)
			expect_buffer(item, 400 + tag, 0, SEED_ITEM + tag);
		else
			expect_tensor(item);
	}
	EQUAL(cow_queue_pop(queue, 0, &item, &tag), -EPIPE);
	cow_queue_close(queue);
}

#if !MIGRATES
Test(kept, topic_has_its_history_and_none_of_its_dead_users)
{
	cow_subscription *subscription;
	struct cow_topic_info info;
	cow_topic *topic;
	cow_buf *item;
	uint64_t tag;

	OK(cow_topic_open(region, "topic", 0, 0, &topic));
	OK(cow_topic_stat(topic, &info, NULL, 0));
	CHECK(info.capacity == 4 && info.published == 5 && !info.publishers && !info.subscribers);
	OK(cow_subscribe(topic, 4, COW_WAIT, 4, &subscription));
	for (unsigned expected = 3; expected < 5; expected++) {
		OK(cow_subscription_receive(subscription, 0, &item, &tag));
		EQUAL(tag, expected);
		expect_buffer(item, 400 + tag, 0, SEED_ITEM + tag);
	}
	cow_subscription_close(subscription);
	cow_topic_close(topic);
}
#endif

Test(kept, counts_are_as_left_and_the_dead_claim_counts)
{
	static const struct cow_counts expected[] = { { 2, 1, COW_NODE_NOT_READY },
						      { 600, 0, COW_NODE_NOT_READY },
						      { 1, 1, COW_NODE_NOT_READY },
						      { 0, 0, COW_NODE_STARTED } };
	static const enum cow_input_state inputs[] = { COW_INPUT_DELIVERED, COW_INPUT_DEAD,
						       COW_INPUT_OPEN };
	enum cow_input_state input;
	struct cow_counts counts;
	cow_pending *set;

	OK(cow_pending_open(region, "counts", &set));
	EQUAL(cow_pending_nodes(set), 4);
	for (cow_node node = 0; node < 4; node++) {
		OK(cow_pending_get(set, node, &counts));
		EQUAL(counts.pending, expected[node].pending);
		EQUAL(counts.dead, expected[node].dead);
		EQUAL(counts.state, expected[node].state);
	}
	for (uint32_t i = 0; i < 3; i++) {
		OK(cow_pending_input(set, 2, i, &input));
		EQUAL(input, inputs[i]);
	}
	cow_pending_close(set);
}

static int unpublish(const struct cow_name_info *info, void *arg)
{
	(void)arg;
	return cow_unpublish(region, info->name);
}

Test(kept, dead_member_is_reaped_and_all_memory_comes_back)
{
	cow_buf *ticket = t_lookup(region, "ticket");
	cow_region *again;

	EQUAL(t_stat(region, COW_STAT_MEMBERS), 1);
	EQUAL(t_stat(region, COW_STAT_REAPED), 1);
	EQUAL(region->core.header->settings[COW_SET_WARM_MS], 5000);
	t_publish(region, "claimed", 3 * MIB, 1);
	OK(cow_cancel(region, cow_data(ticket)));
	cow_release(ticket);
	OK(cow_list(region, unpublish, NULL));
	OK(cow_region_open(cow_region_name(region), 0, COW_EXISTING, &again));
	t_region_done(again);
}

#if MIGRATES
static struct cw_header header_of(int fd)
{
	struct cw_header header;

	EQUAL(pread(fd, &header, sizeof(header), 0), sizeof(header));
	return header;
}

Test(migration, waits_for_the_members_of_format_1_and_then_keeps_them_out, .timeout = 60)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };
	cow_region *seen;
	int fd;

	unpack();
	fd = open(t_scratch(SAMPLE).text, O_RDWR);
	/* The sample's dead member comes back to life. */
	lock.l_start = header_of(fd).last_member;
	OK(fcntl(fd, F_OFD_SETLK, &lock));
	FAILS(cow_region_open(t_scratch(SAMPLE).text, 0, 0, &region), EPROTONOSUPPORT,
	      "older library");
	OK(cow_region_open(t_scratch(SAMPLE).text, 0, COW_INSPECT, &seen));
	EQUAL(t_stat(seen, COW_STAT_NAMES), NAMES);
	cow_region_close(seen);
	CHECK(header_of(fd).identity.version == 1 &&
	      header_of(fd).last_member == (uint64_t)lock.l_start);

	lock.l_type = F_UNLCK;
	OK(fcntl(fd, F_OFD_SETLK, &lock));
	OK(cow_region_open(t_scratch(SAMPLE).text, 0, 0, &region));
	/* Format 1 refuses any later version, and one that has read it already draws this id. */
	EQUAL(header_of(fd).identity.version, CW_FORMAT_VERSION);
	lock = (struct flock){ .l_type = F_WRLCK,
			       .l_start = header_of(fd).last_member + 1,
			       .l_len = 1 };
	EQUAL(fcntl(fd, F_OFD_SETLK, &lock), -1);
	OK(close(fd));
	finish();
}
#endif
