/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Crash scenarios for queues and pending counts. */
#include "crash/crash.h"
#include "sync/watching.h"

#define ITEMS 4

static void create_queue(struct stage *stage)
{
	stage->extra = t_queue(stage->region, "queue", 2 * ITEMS, COW_CONSUMER);
}

static void push_items(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "queue", 2 * ITEMS, COW_PRODUCER);

	for (int tag = 0; tag < ITEMS; tag++) {
		OK(cow_queue_push(queue, t_item(stage->region, tag), tag, 0));
		stage->progress = tag + 1;
	}
	cow_queue_close(queue);
}

/* Pop what there is, which must be whole and in order from @tag. Gives the tag that comes next. */
static uint64_t drain(cow_queue *queue, uint64_t tag)
{
	for (uint64_t left = t_queue_info(queue).depth; left; left--)
		t_expect_item(queue, tag++);
	CHECK(t_try_pop(queue) < 0);
	return tag;
}

static void queue_still_works(cow_region *region)
{
	cow_queue *queue = t_queue(region, "queue", 2 * ITEMS, COW_PRODUCER | COW_CONSUMER);
	uint64_t capacity = t_queue_info(queue).capacity;

	for (uint64_t tag = 0; tag < capacity; tag++)
		OK(cow_queue_push(queue, t_item(region, tag), tag, 0));
	EQUAL(drain(queue, 0), capacity);
	cow_queue_close(queue);
}

static void returned_pushes_arrive(struct stage *stage)
{
	cow_queue *queue = stage->extra;
	int count = drain(queue, 0);
	struct cow_queue_info info = t_queue_info(queue);

	CHECK(count == stage->progress || count == stage->progress + 1);
	CHECK(!info.producers && info.finished + info.died <= 1);
	if (count)
		FAILS(t_try_pop(queue), EPIPE, "have gone");
	if (count && stage->progress < ITEMS)
		EQUAL(info.died, 1);
	queue_still_works(stage->region);
	cow_queue_close(queue);
}

SCENARIO(queue_producer, .setup = create_queue, .victim = push_items,
	 .verify = returned_pushes_arrive);

static void create_and_unlink(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "doomed", 2, COW_PRODUCER | COW_CONSUMER);

	OK(cow_queue_push(queue, t_item(stage->region, 0), 0, 0));
	OK(cow_queue_unlink(stage->region, "doomed"));
	cow_queue_close(queue);
}

SCENARIO(queue_lifetime, .victim = create_and_unlink);

static void fill_queue(struct stage *stage)
{
	create_queue(stage);
	push_items(stage);
	stage->progress = 0;
}

static void pop_items(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "queue", 0, COW_CONSUMER);

	cw_testing_fail(1);
	EQUAL(t_try_pop(queue), -ENOMEM);
	for (int tag = 0; tag < ITEMS; tag++) {
		t_expect_item(queue, tag);
		stage->progress = tag + 1;
	}
}

/* The victim may have taken one more than it counted. */
static void the_rest_is_there(struct stage *stage)
{
	int first = ITEMS - t_queue_info(stage->extra).depth;

	CHECK(first == stage->progress || first == stage->progress + 1);
	EQUAL(drain(stage->extra, first), ITEMS);
	queue_still_works(stage->region);
	cow_queue_close(stage->extra);
}

SCENARIO(queue_consumer, .setup = fill_queue, .victim = pop_items, .verify = the_rest_is_there);

static void finish_a_dead_push(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "queue", 0, COW_CONSUMER);

	crash_child_at("queue.pushed", 1, push_items, stage);
	stage->progress = 1;
	t_expect_item(queue, 0);
	stage->progress = 2;
}

static void the_dead_push_arrives_once(struct stage *stage)
{
	int count = drain(stage->extra, 0);

	CHECK(count <= (stage->progress < 2));
	queue_still_works(stage->region);
	cow_queue_close(stage->extra);
}

SCENARIO(queue_takeover, .setup = create_queue, .victim = finish_a_dead_push,
	 .verify = the_dead_push_arrives_once);

enum {
	CLAIMABLE,
	PLAIN
};

#define INPUTS 3

static void create_counts(struct stage *stage)
{
	cow_pending_layout *layout;
	cow_pending *set;

	OK(cow_pending_layout_new(&layout));
	OK(cow_pending_layout_add_claimable(layout, INPUTS, NULL));
	OK(cow_pending_layout_add(layout, INPUTS, 0, NULL));
	OK(cow_pending_create(stage->region, "counts", layout, &set));
	cow_pending_layout_free(layout);
	stage->extra = set;
}

static void claim_and_deliver(struct stage *stage)
{
	cow_pending *set = t_pending(stage->region, "counts"), *clone;

	for (int input = 0; input < INPUTS; input++) {
		OK(cow_pending_claim(set, CLAIMABLE, input));
		OK(cow_pending_deliver(set, CLAIMABLE, input, false, NULL));
		OK(cow_pending_activate(set, PLAIN, false, NULL));
		stage->progress = input + 1;
	}
	OK(cow_pending_start(set, CLAIMABLE));
	OK(cow_pending_clone(set, "clone", &clone));
	cow_pending_close(clone);
}

/* The counts are those of the inputs, none is claimed, and the open ones make the node ready. */
static struct cow_counts counts_match_inputs(cow_pending *set)
{
	struct cow_counts counts = t_counts(set, CLAIMABLE);
	uint32_t open = 0, dead = 0;

	for (int input = 0; input < INPUTS; input++) {
		enum cow_input_state state = t_input(set, CLAIMABLE, input);

		CHECK(state != COW_INPUT_CLAIMED);
		dead += state == COW_INPUT_DEAD;
		open += !cow_pending_deliver(set, CLAIMABLE, input, false, NULL);
	}
	EQUAL(counts.pending, open);
	EQUAL(counts.dead, dead);
	OK(cow_pending_wait(set, CLAIMABLE, COW_NODE_READY, 0, NULL));
	return counts;
}

static void each_input_counts_once(struct stage *stage)
{
	cow_pending *set = stage->extra;
	struct cow_counts counts = counts_match_inputs(set);
	int delivered = INPUTS - counts.pending - counts.dead;
	int activated = INPUTS - t_counts(set, PLAIN).pending;

	CHECK(delivered >= stage->progress && delivered + (int)counts.dead <= stage->progress + 1);
	CHECK(activated == stage->progress || activated == stage->progress + 1);
	cow_pending_close(set);
}

SCENARIO(claims, .setup = create_counts, .victim = claim_and_deliver,
	 .verify = each_input_counts_once);

static void claim_all(struct stage *stage)
{
	cow_pending *set = t_pending(stage->region, "counts");

	for (int input = 0; input < INPUTS; input++)
		OK(cow_pending_claim(set, CLAIMABLE, input));
}

static void leave_dead_claims(struct stage *stage)
{
	create_counts(stage);
	crash_child_at("claims.marked", INPUTS, claim_all, stage);
}

static void notice_and_restart(struct stage *stage)
{
	cow_pending *set = t_pending(stage->region, "counts");

	OK(cow_pending_wait(set, CLAIMABLE, COW_NODE_READY, 0, NULL));
	stage->progress = 1;
	OK(cow_pending_set(set, CLAIMABLE, INPUTS - 1));
	stage->progress = 2;
}

static void all_dead_or_restarted(struct stage *stage)
{
	struct cow_counts counts = counts_match_inputs(stage->extra);

	CHECK((stage->progress < 2 && !counts.pending && counts.dead == INPUTS) ||
	      (stage->progress && counts.pending == INPUTS - 1 && !counts.dead));
	cow_pending_close(stage->extra);
}

SCENARIO(dead_claims, .setup = leave_dead_claims, .victim = notice_and_restart,
	 .verify = all_dead_or_restarted);

static void abort_a_stream(struct stage *stage)
{
	create_queue(stage);
	cow_queue_abort(t_queue(stage->region, "queue", 0, COW_PRODUCER));
}

static void see_the_end(struct stage *stage)
{
	FAILS(t_try_pop(t_queue(stage->region, "queue", 0, COW_CONSUMER)), EPIPE, "1 without");
}

static void the_loss_is_still_reported(struct stage *stage)
{
	FAILS(t_try_pop(stage->extra), EPIPE, "1 without");
	cow_queue_close(stage->extra);
}

SCENARIO(queue_end, .setup = abort_a_stream, .victim = see_the_end,
	 .verify = the_loss_is_still_reported);

static void watch_and_wake(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "queue", 0, COW_PRODUCER | COW_CONSUMER);
	cow_watch *watch = t_watch(queue, COW_CONSUMER);

	t_push(queue, stage->region, 10, 1);
	cow_watch_close(watch);
}

static void a_new_watch_works(struct stage *stage)
{
	cow_queue *queue = t_queue(stage->region, "queue", 0, COW_PRODUCER);
	cow_watch *watch;

	drain(stage->extra, 1);
	watch = t_watch(stage->extra, COW_CONSUMER);
	QUIET(watch);
	t_push(queue, stage->region, 10, 2);
	HAS_FIRED(watch);
	cow_watch_close(watch);
	cow_queue_close(queue);
	cow_queue_close(stage->extra);
}

SCENARIO(watches, .setup = create_queue, .victim = watch_and_wake, .verify = a_new_watch_works);
