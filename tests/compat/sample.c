/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "compat/sample.h"

#include "buffer/buffer.h"

static void fill(char *data, size_t size, unsigned seed)
{
	for (size_t at = 0; at < size; at++)
		data[at] = sample_byte(at, seed);
}

static cow_buf *buffer(cow_region *region, size_t size, unsigned flags, unsigned seed)
{
	cow_buf *buf;

	OK(cow_alloc(region, size, flags, &buf));
	fill(t_mutable(buf), size, seed);
	return buf;
}

static void publish(cow_buf *buf, const char *name)
{
	OK(cow_publish(buf, name));
	cow_release(buf);
}

static void publish_ticket(cow_buf *buf, uint64_t scope, const char *name)
{
	cow_buf *envelope;

	OK(cow_alloc(cow_region_of(buf), sizeof(cow_ticket), 0, &envelope));
	OK(cow_give(buf, scope, (cow_ticket *)t_mutable(envelope)));
	publish(envelope, name);
}

static void add_buffers(cow_region *region)
{
	cow_buf *large = buffer(region, SAMPLE_LARGE, 0, SEED_BASE), *slice;
	char *data = t_map(large);

	publish(buffer(region, 1, 0, SEED_LOST), "plain");
	publish(buffer(region, 1000, 0, SEED_PLAIN), "plain");
	publish(buffer(region, 0, 0, SEED_PLAIN), "empty \xc3\xa9/\n");
	publish(buffer(region, 300, COW_PINNED, SEED_PINNED), "pinned");
	publish(buffer(region, 500, COW_SHARED, SEED_SHARED), "shared");
	OK(cow_publish(large, "base"));
	fill(data + 3 * SAMPLE_PAGE, SAMPLE_PAGE, SEED_LAYER);
	fill(data + 9 * SAMPLE_PAGE, SAMPLE_PAGE, SEED_LAYER);
	publish(large, "layered");
	large = t_lookup(region, "base");
	OK(cow_slice(large, 5000, 30000, &slice));
	publish(slice, "slice");
	cow_release(large);
	publish_ticket(buffer(region, 700, 0, SEED_TICKET), 0, "ticket");
}

static void add_tensors(cow_region *region)
{
	const struct cow_level levels[] = { { (const int64_t[]){ 0, 2, 5 }, 2 },
					    { (const int64_t[]){ 0, 3, 4, 6, 9, 10 }, 5 } };
	cow_buf *parts[] = { buffer(region, 56, 0, SEED_TENSOR),
			     buffer(region, 20, 0, SEED_RAGGED) };
	cow_buf *made;
	char bytes[10];

	OK(cow_tensor_describe(parts[0],
			       &(struct cow_layout){ COW_FLOAT32, 2, 8, { 4, 3 }, { 1, 4 } }));
	OK(cow_tensor_describe(parts[1], &(struct cow_layout){ COW_INT16, 1, 0, { 10 }, { 1 } }));
	OK(cow_checkpoint_create(region, (const char *const[]){ "weight", "bias" }, parts, 2,
				 &(struct cow_metadata){ "step", "7" }, 1, 0, &made));
	publish(made, "checkpoint");
	OK(cow_ragged_set(parts[1], levels, 2));
	fill(bytes, sizeof(bytes), SEED_BUNDLE);
	OK(cow_bundle_create(region, bytes, sizeof(bytes), parts, 2, &made));
	publish(made, "bundle");
	publish(parts[0], "tensor");
	publish(parts[1], "ragged");
}

/* Of five items, the first two are popped, so that the ring has wrapped. The last is a tensor. */
static void add_queue(cow_region *region)
{
	cow_queue *queue;
	cow_buf *item;

	OK(cow_queue_open(region, "queue", 4, COW_PRODUCER | COW_CONSUMER, &queue));
	for (unsigned tag = 0; tag < 4; tag++) {
		OK(cow_queue_push(queue, buffer(region, 400 + tag, 0, SEED_ITEM + tag), tag, 0));
		if (tag < 2) {
			OK(cow_queue_pop(queue, 0, &item, NULL));
			cow_release(item);
		}
	}
	OK(cow_queue_push(queue, t_lookup(region, "tensor"), 4, 0));
	cow_queue_close(queue);
}

/* Of five items, the last two are its history. */
static void add_topic(cow_region *region)
{
	cow_topic *topic;

	OK(cow_topic_open(region, "topic", 4, COW_PUBLISHER, &topic));
	OK(cow_topic_set_history(topic, 2));
	for (unsigned tag = 0; tag < 5; tag++)
		OK(cow_topic_publish(topic, buffer(region, 400 + tag, 0, SEED_ITEM + tag), tag, 0));
	cow_topic_close(topic);
}

static void add_counts(cow_region *region)
{
	cow_pending_layout *layout;
	cow_pending *set;

	OK(cow_pending_layout_new(&layout));
	OK(cow_pending_layout_add(layout, 3, 3, NULL));
	OK(cow_pending_layout_add(layout, 1000, 1000, NULL));
	OK(cow_pending_layout_add_claimable(layout, 3, NULL));
	OK(cow_pending_layout_add(layout, 1, 0, NULL));
	OK(cow_pending_create(region, "counts", layout, &set));
	OK(cow_pending_activate(set, 0, true, NULL));
	OK(cow_pending_decrement(set, 1, 400, NULL));
	OK(cow_pending_deliver(set, 2, 0, false, NULL));
	OK(cow_pending_decrement(set, 3, 1, NULL));
	OK(cow_pending_start(set, 3));
	cow_pending_close(set);
	cow_pending_layout_free(layout);
}

/* Take one of everything that ends with its member. */
static void prepare_to_die(cow_region *region)
{
	struct cw_region *r = &region->core;
	cow_buf *pinned = t_lookup(region, "pinned"), *sparse;
	cow_pending *set;
	cow_queue *queue;
	cow_topic *topic;
	uint64_t scope;
	uint32_t pin;

	OK(cow_scope_open(region, &scope));
	publish_ticket(buffer(region, 800, 0, SEED_LOST), scope, "lapsed ticket");
	OK(cow_alloc(region, 4 * MIB, COW_SPARSE, &sparse));
	OK(cw_pin(r, cw_context_of(pinned->proxy)->offset, SAMPLE_PAGE, &pin));
	OK(cw_name_claim(r, "claimed", &(uint32_t){ 0 }, &(uint64_t){ 0 }));
	OK(cow_queue_open(region, "queue", 0, COW_PRODUCER, &queue));
	OK(cow_topic_open(region, "topic", 0, COW_PUBLISHER, &topic));
	OK(cow_subscribe(topic, 2, COW_WAIT, 2, &(cow_subscription *){ NULL }));
	OK(cow_pending_open(region, "counts", &set));
	OK(cow_pending_claim(set, 2, 1));
	cow_release(buffer(region, 900, 0, SEED_LOST));
}

void sample_make(const char *path)
{
	cow_region *region;
	pid_t child;

	OK(cow_region_open(path, SAMPLE_LIMIT, COW_EXCL, &region));
	OK(cow_region_set(region, COW_SET_WARM_MS, 5000));
	add_buffers(region);
	add_tensors(region);
	add_queue(region);
	add_topic(region);
	add_counts(region);
	cow_region_close(region);
	IN_CHILD (child) {
		OK(cow_region_open(path, 0, COW_EXISTING, &region));
		prepare_to_die(region);
	}
	t_join(child);
}
