/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Changing a node's counts, and waiting for its state. Both counts and the state are in one word,
 * and every change is one compare-and-swap of it, so a death leaves nothing half done and no lock
 * is needed. Only claimable nodes have more to them: see claim.c.
 */
#include "sync/counts.h"

#include <string.h>

#include "os/memory.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))

static const char *const state_names[] = { "not ready", "ready", "started", "completed" };

/* Gives false if the change is not allowed. */
static ALWAYS_INLINE bool apply(const struct cw_stretch *limits, unsigned bits,
				enum cw_change change, uint32_t amount, uint64_t *word)
{
	const uint64_t one_dead = UINT64_C(1) << bits, one_state = one_dead << bits;
	const struct cow_counts now = cw_counts_in(*word, bits);

	switch (change) {
	case CW_SET:
		*word = amount;
		return amount <= limits->max_pending;
	case CW_DECREMENT:
		*word -= amount;
		return amount <= now.pending;
	case CW_INCREMENT_DEAD:
		*word += now.pending ? one_dead : 0;
		return !now.pending || now.dead < limits->max_dead;
	case CW_MARK_LIVE:
		*word &= ~UINT64_C(1);
		return true;
	case CW_ACTIVATE:
		*word += amount * one_dead - 1;
		return now.pending && (!amount || now.dead < limits->max_dead);
	default:
		*word += one_state;
		return now.state == (change == CW_START ? COW_NODE_READY : COW_NODE_STARTED);
	}
}

/* Say why apply() gave false. */
static __attribute__((cold, noinline)) int
refuse(const cow_pending *set, cow_node node, enum cw_change change, uint32_t amount, uint64_t word)
{
	const struct cw_stretch *limits = &cw_place_of(set, node)->stretch;
	const struct cow_counts now =
		cw_counts_in(word, limits->kind == CW_NODE_PACKED ? CW_PACKED_BITS : CW_LARGE_BITS);
	const struct cw_object *object = &set->object;

	if (change == CW_START || change == CW_COMPLETE)
		return cw_object_fail(object, EPERM, "node %u is %s, so it cannot be %s", node,
				      state_names[now.state],
				      change == CW_START ? "started" : "completed");
	if (change == CW_SET)
		return cw_object_fail(object, ERANGE, "node %u takes at most %u pending, not %u",
				      node, limits->max_pending, amount);
	if (change == CW_DECREMENT || !now.pending)
		return cw_object_fail(object, ERANGE, "node %u has %u pending, fewer than %u", node,
				      now.pending, change == CW_DECREMENT ? amount : 1);
	return cw_object_fail(object, ERANGE, "node %u takes at most %u dead", node,
			      limits->max_dead);
}

int cw_word_change(const cow_pending *set, cow_node node, enum cw_change change, uint32_t amount,
		   uint64_t *word)
{
	uint64_t old = *word;

	if (apply(&cw_place_of(set, node)->stretch, CW_LARGE_BITS, change, amount, word))
		return 0;
	return refuse(set, node, change, amount, old);
}

static __attribute__((cold, noinline)) int wake(cow_pending *set, cow_node node)
{
	cw_event_wake(&set->object.region->core, cw_node_event(set, node));
	return 0;
}

static ALWAYS_INLINE bool swap_word(void *counter, unsigned bits, uint64_t old, uint64_t word)
{
	if (bits == CW_PACKED_BITS)
		return cw_cas((uint8_t *)counter, &(uint8_t){ old }, word);
	return cw_cas((uint64_t *)counter, &old, word);
}

static ALWAYS_INLINE int change_counter(cow_pending *set, cow_node node,
					const struct cw_place *place, unsigned bits,
					enum cw_change change, uint32_t amount,
					struct cow_counts *out)
{
	/* As cw_counter_at(), with the stride as a constant. */
	void *counter =
		(void *)(place->origin + (uintptr_t)node * (bits == CW_PACKED_BITS ? 1 : 8));
	struct cow_counts counts;
	uint64_t old, word;

	do {
		word = old = bits == CW_PACKED_BITS ? cw_load((uint8_t *)counter) :
						      cw_load((uint64_t *)counter);
		if (cw_unlikely(!apply(&place->stretch, bits, change, amount, &word)))
			return refuse(set, node, change, amount, old);
	} while (cw_unlikely(!swap_word(counter, bits, old, word)));
	CW_POINT("counts.changed");
	counts = cw_counts_in(word, bits);
	counts.became_ready = !counts.pending && cw_counts_in(old, bits).pending;
	if (out)
		*out = counts;
	/* As cw_event_signal(), but as a tail call, which spares the usual path a stack frame. */
	if (cw_unlikely(!counts.pending) && cw_event_awaited(cw_node_event(set, node)))
		return wake(set, node);
	return 0;
}

static __attribute__((noinline)) int change_slowly(cow_pending *set, cow_node node,
						   enum cw_change change, uint32_t amount)
{
	int err = cw_node_check(set, node);

	return err ? err : cw_claims_change(set, node, change, amount);
}

static ALWAYS_INLINE int change_node(cow_pending *set, cow_node node, enum cw_change change,
				     uint32_t amount, struct cow_counts *out)
{
	if (cw_likely(set && cw_object_mine(&set->object) && node < set->nodes)) {
		const struct cw_place *place = cw_place_of(set, node);

		if (place->stretch.kind == CW_NODE_PACKED)
			return change_counter(set, node, place, CW_PACKED_BITS, change, amount,
					      out);
		if (place->stretch.kind == CW_NODE_LARGE)
			return change_counter(set, node, place, CW_LARGE_BITS, change, amount, out);
	}
	return change_slowly(set, node, change, amount);
}

int cow_pending_set(cow_pending *set, cow_node node, uint32_t pending)
{
	return change_node(set, node, CW_SET, pending, NULL);
}

int cow_pending_decrement(cow_pending *set, cow_node node, uint32_t by, struct cow_counts *out)
{
	return change_node(set, node, CW_DECREMENT, by, out);
}

int cow_pending_increment_dead(cow_pending *set, cow_node node, struct cow_counts *out)
{
	return change_node(set, node, CW_INCREMENT_DEAD, 0, out);
}

int cow_pending_mark_live(cow_pending *set, cow_node node, struct cow_counts *out)
{
	return change_node(set, node, CW_MARK_LIVE, 0, out);
}

static __attribute__((noinline)) int activate_dead(cow_pending *set, cow_node node,
						   struct cow_counts *out)
{
	return change_node(set, node, CW_ACTIVATE, 1, out);
}

/* The live case stands alone so that it saves no register: the swap waits for earlier stores. */
int cow_pending_activate(cow_pending *set, cow_node node, bool dead, struct cow_counts *out)
{
	return dead ? activate_dead(set, node, out) : change_node(set, node, CW_ACTIVATE, 0, out);
}

int cow_pending_start(cow_pending *set, cow_node node)
{
	return change_node(set, node, CW_START, 0, NULL);
}

int cow_pending_complete(cow_pending *set, cow_node node)
{
	return change_node(set, node, CW_COMPLETE, 0, NULL);
}

static struct cow_counts settled(cow_pending *set, cow_node node)
{
	if (cw_place_of(set, node)->stretch.kind == CW_NODE_CLAIMABLE)
		return cw_claims_settle(set, node);
	return cw_node_read(set, node);
}

int cow_pending_get(cow_pending *set, cow_node node, struct cow_counts *out)
{
	struct cow_counts counts;
	int err = cw_node_check(set, node);

	if (err)
		return err;
	counts = settled(set, node);
	if (out)
		*out = counts;
	return 0;
}

struct goal {
	cow_pending *set;
	cow_node node;
	enum cow_node_state state;
};

static bool reached(const void *arg)
{
	const struct goal *goal = arg;

	return cw_node_read(goal->set, goal->node).state >= goal->state;
}

static int wait_failed(const struct goal *goal, struct cow_counts counts, int err)
{
	cow_pending *set = goal->set;
	const char *doing, *why = err == -EINTR ? "interrupted" : "timed out";
	uint64_t id = cw_place_of(set, goal->node)->stretch.kind == CW_NODE_CLAIMABLE ?
			      cw_claims_awaited(set, goal->node, &doing) :
			      0;

	if (id) {
		cw_fork_block();
		cw_end(cw_blame(&set->object.region->core, err, id, doing));
	}
	return cw_object_fail(&set->object, -err,
			      "%s%s waiting for node %u to be %s: it is %s, with %u pending",
			      id ? cow_last_error() : why, id ? ";" : "", goal->node,
			      state_names[goal->state], state_names[counts.state], counts.pending);
}

static int await(const struct goal *goal, int timeout_ms, struct cow_counts *counts)
{
	cow_pending *set = goal->set;
	int err = 0;

	if (timeout_ms && !reached(goal))
		cw_object_spin(&set->object, reached, goal);
	while (!err) {
		struct cw_event *event = cw_node_event(set, goal->node);
		bool became_ready = counts->became_ready;
		uint32_t armed;

		/* One that waits on past ready would keep became_ready from all who act on it. */
		*counts = goal->state > COW_NODE_READY ? cw_node_read(set, goal->node) :
							 settled(set, goal->node);
		counts->became_ready |= became_ready;
		if (counts->state >= goal->state)
			return 0;
		armed = timeout_ms ? cw_event_arm(event) : 0;
		if (!reached(goal))
			err = cw_sleep(set->object.region, event, armed);
	}
	return wait_failed(goal, *counts, err);
}

static int check_goal(cow_pending *set, cow_node node, enum cow_node_state state)
{
	int err = cw_node_check(set, node);

	if (!err && (unsigned)state > COW_NODE_COMPLETED)
		return cw_object_fail(&set->object, EINVAL, "no state has the number %d", state);
	return err;
}

int cow_pending_wait(cow_pending *set, cow_node node, enum cow_node_state state, int timeout_ms,
		     struct cow_counts *out)
{
	struct cow_counts counts = { 0 };
	struct cw_timeout outer;
	int err = check_goal(set, node, state);

	if (err)
		return err;
	outer = cw_timeout_begin(timeout_ms);
	err = await(&(struct goal){ set, node, state }, timeout_ms, &counts);
	cw_timeout_end(outer);
	if (!err && out)
		*out = counts;
	return err;
}

struct node_watch {
	cow_watch watch;
	enum cow_node_state state;
	size_t count;
	cow_node nodes[];
};

/* Counting a dead claimer's input here would keep became_ready from the watch's user. */
static bool node_due(cow_watch *watch, enum cw_look look)
{
	const struct node_watch *self = (struct node_watch *)watch;
	bool for_dead = look == CW_LOOK_FOR_DEAD && self->state == COW_NODE_READY;
	cow_pending *set = watch->handle;

	for (const cow_node *node = self->nodes; node < self->nodes + self->count; node++)
		if (cw_node_read(set, *node).state >= self->state ||
		    (for_dead && cw_place_of(set, *node)->stretch.kind == CW_NODE_CLAIMABLE &&
		     cw_claims_abandoned(set, *node)))
			return true;
	return false;
}

int cow_pending_watch(cow_pending *set, const cow_node *nodes, size_t count,
		      enum cow_node_state state, cow_watch **out)
{
	struct node_watch *self;
	int err = nodes && count ? 0 : cw_fail(EINVAL, "watch pending counts: no node was given");

	for (size_t i = 0; i < count && !err; i++)
		err = check_goal(set, nodes[i], state);
	if (err)
		return err;
	self = cw_os_calloc(1, sizeof(*self) + count * sizeof(*nodes));
	if (!self)
		return -ENOMEM;
	self->watch = (cow_watch){ .events = cw_node_event(set, count == 1 ? nodes[0] : 0),
				   .event_count = count == 1 ? 1 : CW_NODE_EVENTS,
				   .due = node_due,
				   .handle = set };
	self->state = state;
	self->count = count;
	memcpy(self->nodes, nodes, count * sizeof(*nodes));
	return cw_watch_start(set->object.region, &self->watch, out);
}
