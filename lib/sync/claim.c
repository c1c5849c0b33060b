/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Nodes whose inputs can be claimed.
 *
 * The one store that marks an input delivered or dead is what counts it: the node's counts are
 * derived from its inputs, and whoever takes the node's lock over derives them again. So no death
 * can count an input twice, or not at all. A claim names a member, whose death is final and needs
 * no reaping to be seen. tests/model/claims.pml is a model of this file.
 */
#include "sync/counts.h"

/* Claimers that one scan remembers to be alive, by id modulo this. */
#define LIVING_MAX 64

struct node {
	cow_pending *set;
	cow_node number;
	struct cw_region *r;
	struct cw_claims *claims;
	uint32_t inputs;
	bool was_pending; /* when the lock was taken */
};

static struct node node_at(cow_pending *set, cow_node number)
{
	const struct cw_place *place = cw_place_of(set, number);

	return (struct node){ set, number, &set->object.region->core, cw_counter_at(place, number),
			      place->stretch.max_pending };
}

static enum cow_input_state state_of(uint64_t input)
{
	return input % (1 << CW_INPUT_BITS);
}

static uint64_t my_claim(const struct node *node)
{
	return node->r->self.id << CW_INPUT_BITS | COW_INPUT_CLAIMED;
}

static struct cow_counts counts_of(const struct node *node)
{
	return cw_counts_in(node->claims->word, CW_LARGE_BITS);
}

static void store_word(const struct node *node, uint64_t word)
{
	/* Pairs with the acquire in cw_node_read(). */
	cw_release(&node->claims->word, word);
	CW_POINT("claims.counted");
}

static void store_input(const struct node *node, uint32_t input, uint64_t value)
{
	cw_store(&node->claims->inputs[input], value);
	CW_POINT("claims.marked");
}

static void finish_restart(const struct node *node)
{
	uint64_t pending = MIN(node->claims->restart - 1, node->inputs);

	for (uint32_t input = 0; input < node->inputs; input++)
		store_input(node, input, input < pending ? COW_INPUT_OPEN : COW_INPUT_DELIVERED);
	store_word(node, pending);
	cw_store(&node->claims->restart, 0);
	CW_POINT("claims.restarted");
}

static void recount(const struct node *node)
{
	uint64_t pending = 0, dead = 0;

	/* At 0 the counts are final, and the state may have moved on. */
	if (!counts_of(node).pending)
		return;
	for (uint32_t input = 0; input < node->inputs; input++) {
		pending += state_of(node->claims->inputs[input]) <= COW_INPUT_CLAIMED;
		dead += state_of(node->claims->inputs[input]) == COW_INPUT_DEAD;
	}
	store_word(node, dead << CW_LARGE_BITS | pending);
}

static int lock(struct node *node, enum cw_patience patience)
{
	int orphaned = cw_mutex_lock(node->r, &node->claims->lock, patience);

	if (orphaned < 0)
		return cw_object_fail(&node->set->object, -orphaned, "node %u: %s", node->number,
				      patience == CW_PATIENTLY ? cow_last_error() : "it is locked");
	CW_POINT("claims.locked");
	if (node->claims->restart)
		finish_restart(node);
	/*
	 * If the dead owner had marked the last input, it is the recount that makes the node ready.
	 */
	node->was_pending = counts_of(node).pending;
	if (orphaned)
		recount(node);
	return 0;
}

/* Gives the node as it was left. */
static struct cow_counts unlock(const struct node *node)
{
	struct cow_counts counts = counts_of(node);

	counts.became_ready = node->was_pending && !counts.pending;
	cw_mutex_unlock(&node->claims->lock);
	CW_POINT("claims.unlocked");
	if (!counts.pending)
		cw_event_signal(node->r, cw_node_event(node->set, node->number));
	return counts;
}

/* Locked. */
static int count_input(const struct node *node, uint32_t input, bool dead)
{
	uint64_t word = node->claims->word;
	int err = cw_word_change(node->set, node->number, CW_ACTIVATE, dead, &word);

	if (err)
		return err;
	store_input(node, input, dead ? COW_INPUT_DEAD : COW_INPUT_DELIVERED);
	store_word(node, word);
	return 0;
}

/* Asking whether a member lives is a system call, so that is done without the lock. */
static bool is_dead_claim(const struct node *node, uint64_t claim, uint64_t living[LIVING_MAX])
{
	uint64_t id = claim >> CW_INPUT_BITS;

	if (state_of(claim) != COW_INPUT_CLAIMED || claim == my_claim(node) ||
	    (id && living[id % LIVING_MAX] == id))
		return false;
	if (!cw_member_alive(node->r, id))
		return true;
	living[id % LIVING_MAX] = id;
	return false;
}

bool cw_claims_abandoned(cow_pending *set, cow_node number)
{
	struct node node = node_at(set, number);
	uint64_t living[LIVING_MAX] = { 0 }, locker = cw_load(&node.claims->lock) >> 1;
	bool abandoned = locker && !cw_member_alive(node.r, locker);

	for (uint32_t input = 0; input < node.inputs && !abandoned; input++)
		abandoned = is_dead_claim(&node, cw_load(&node.claims->inputs[input]), living);
	return abandoned;
}

static bool count_dead_claims(struct node *node)
{
	uint64_t living[LIVING_MAX] = { 0 };
	bool became_ready = false;

	for (uint32_t input = 0; input < node->inputs; input++) {
		uint64_t claim = cw_load(&node->claims->inputs[input]);

		if (!is_dead_claim(node, claim, living))
			continue;
		if (lock(node, CW_BRIEFLY))
			break;
		if (node->claims->inputs[input] == claim)
			count_input(node, input, true);
		became_ready |= unlock(node).became_ready;
	}
	return became_ready;
}

struct cow_counts cw_claims_settle(cow_pending *set, cow_node number)
{
	struct node node = node_at(set, number);
	bool became_ready = cw_node_read(set, number).pending && count_dead_claims(&node);
	struct cow_counts counts;

	/* A living member that has the lock will do what there is to do. */
	counts = lock(&node, CW_BRIEFLY) ? cw_node_read(set, number) : unlock(&node);
	counts.became_ready |= became_ready;
	return counts;
}

static int restart(const struct node *node, uint32_t pending)
{
	for (uint32_t input = 0; input < node->inputs; input++) {
		uint64_t claim = node->claims->inputs[input];

		if (state_of(claim) == COW_INPUT_CLAIMED &&
		    cw_member_alive(node->r, claim >> CW_INPUT_BITS))
			return cw_object_fail(&node->set->object, EBUSY,
					      "input %u of node %u is claimed", input,
					      node->number);
	}
	cw_store(&node->claims->restart, pending + UINT64_C(1));
	CW_POINT("claims.restarting");
	finish_restart(node);
	return 0;
}

int cw_claims_change(cow_pending *set, cow_node number, enum cw_change change, uint32_t amount)
{
	struct node node = node_at(set, number);
	uint64_t word;
	int err;

	if (change != CW_SET && change != CW_START && change != CW_COMPLETE)
		return cw_object_fail(&set->object, ENOTSUP,
				      "node %u is claimable, so its inputs have to be delivered",
				      number);
	err = lock(&node, CW_PATIENTLY);
	if (err)
		return err;
	word = node.claims->word;
	err = cw_word_change(set, number, change, amount, &word);
	if (!err && change == CW_SET)
		err = restart(&node, amount);
	else if (!err)
		store_word(&node, word);
	unlock(&node);
	return err;
}

int cw_claims_copy(cow_pending *set, cow_node number, struct cw_claims *to)
{
	struct node node = node_at(set, number);
	int err = lock(&node, CW_PATIENTLY);

	if (err)
		return err;
	*to = (struct cw_claims){ .word = node.claims->word };
	for (uint32_t input = 0; input < node.inputs; input++) {
		enum cow_input_state state = state_of(node.claims->inputs[input]);

		to->inputs[input] = state == COW_INPUT_CLAIMED ? COW_INPUT_OPEN : state;
	}
	unlock(&node);
	return 0;
}

uint64_t cw_claims_awaited(cow_pending *set, cow_node number, const char **doing)
{
	struct node node = node_at(set, number);
	uint64_t id = cw_load(&node.claims->lock) >> 1;

	*doing = id ? "holds the lock" : "has claimed an input";
	for (uint32_t input = 0; input < node.inputs && !id; input++) {
		uint64_t claim = cw_load(&node.claims->inputs[input]);

		if (state_of(claim) == COW_INPUT_CLAIMED)
			id = claim >> CW_INPUT_BITS;
	}
	return id;
}

/* Locked, unless it fails. */
static int enter(cow_pending *set, cow_node number, uint32_t input, struct node *node)
{
	int err = cw_node_check(set, number);

	if (err)
		return err;
	if (cw_place_of(set, number)->stretch.kind != CW_NODE_CLAIMABLE)
		return cw_object_fail(&set->object, ENOTSUP, "node %u is not claimable", number);
	*node = node_at(set, number);
	if (input >= node->inputs)
		return cw_object_fail(&set->object, ERANGE,
				      "node %u has %u inputs, and no input %u", number,
				      node->inputs, input);
	return lock(node, CW_PATIENTLY);
}

static int check_open(const struct node *node, uint32_t input)
{
	static const char *const states[] = { "open", "claimed", "delivered already",
					      "dead already" };
	enum cow_input_state state = state_of(node->claims->inputs[input]);

	if (state == COW_INPUT_OPEN)
		return 0;
	return cw_object_fail(&node->set->object, state == COW_INPUT_CLAIMED ? EBUSY : EALREADY,
			      "input %u of node %u is %s", input, node->number, states[state]);
}

int cow_pending_claim(cow_pending *set, cow_node node, uint32_t input)
{
	struct node locked;
	int err = enter(set, node, input, &locked);

	if (err)
		return err;
	err = check_open(&locked, input);
	if (!err)
		store_input(&locked, input, my_claim(&locked));
	unlock(&locked);
	return err;
}

int cow_pending_deliver(cow_pending *set, cow_node node, uint32_t input, bool dead,
			struct cow_counts *out)
{
	struct cow_counts counts;
	struct node locked;
	int err = enter(set, node, input, &locked);

	if (err)
		return err;
	if (locked.claims->inputs[input] == my_claim(&locked) ||
	    !(err = check_open(&locked, input)))
		err = count_input(&locked, input, dead);
	counts = unlock(&locked);
	if (!err && out)
		*out = counts;
	return err;
}

int cow_pending_input(cow_pending *set, cow_node node, uint32_t input, enum cow_input_state *out)
{
	struct node locked;
	int err = out ? enter(set, node, input, &locked) :
			cw_fail(EINVAL, "read an input: nowhere to put it");

	if (err)
		return err;
	*out = state_of(locked.claims->inputs[input]);
	unlock(&locked);
	return 0;
}
