/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Pending counts: for each node of a graph, how many inputs it still waits for, and how many came
 * dead. Include <cowshm.h>.
 *
 * Every operation on a node is atomic across threads and processes, and orders memory as a lock
 * does: whoever finds a node ready sees all that was written before its inputs were counted.
 * A forked child does not inherit a set's handle: it may close it, and any other call gives -EBADF.
 *
 * The calls on a node give -ERANGE if the set has no such node or input, or if a count would go
 * below 0 or past its maximum, and -EPERM if the node's state does not allow the call. Where they
 * take a struct cow_counts, it may be NULL.
 */
#ifndef COWSHM_PENDING_H
#define COWSHM_PENDING_H

#include <cowshm/base.h>

/* A list of nodes, private to the process, from which any number of sets can be made. */
typedef struct cow_pending_layout cow_pending_layout;

/* A handle on a set of counts in a region. */
typedef struct cow_pending cow_pending;

/* Nodes are numbered from 0, in the order in which they were added to the layout. */
typedef uint32_t cow_node;

#define COW_NODES_MAX (1 << 24)
#define COW_PENDING_MAX 0x7fffffff
#define COW_INPUTS_MAX 65536

enum cow_node_state {
	COW_NODE_NOT_READY, /* pending is above 0 */
	COW_NODE_READY,
	COW_NODE_STARTED,
	COW_NODE_COMPLETED,
};

/* A node at one instant. */
struct cow_counts {
	uint32_t pending, dead;
	enum cow_node_state state;
	bool became_ready; /* this very call counted the last input: true for one caller only */
};

/**
 * cow_pending_layout_new() - Make an empty layout, which the caller frees.
 */
COW_API int cow_pending_layout_new(cow_pending_layout **out);

/**
 * cow_pending_layout_free() - Free a layout. Its sets stay good. NULL is ignored.
 */
COW_API void cow_pending_layout_free(cow_pending_layout *layout);

/**
 * cow_pending_layout_add() - Add a node, given its largest counts. @out may be NULL.
 *
 * Its counter takes 1 byte if both are at most 7, else 8.
 *
 * Return: 0, -ENOMEM, or -ERANGE past COW_PENDING_MAX or COW_NODES_MAX.
 */
COW_API int cow_pending_layout_add(cow_pending_layout *layout, uint32_t max_pending,
				   uint32_t max_dead, cow_node *out);

/**
 * cow_pending_layout_add_claimable() - Add a node whose inputs are numbered and can be claimed.
 *
 * Its counts move through cow_pending_deliver() and its claimers' deaths. The calls that count
 * without naming an input give -ENOTSUP. It takes 24 bytes, and 8 for each input.
 *
 * Return: 0, -ENOMEM, or -ERANGE past COW_INPUTS_MAX or COW_NODES_MAX.
 */
COW_API int cow_pending_layout_add_claimable(cow_pending_layout *layout, uint32_t inputs,
					     cow_node *out);

/**
 * cow_pending_layout_size() - The bytes that its nodes take in each set.
 */
COW_API size_t cow_pending_layout_size(const cow_pending_layout *layout);

/**
 * cow_pending_create() - Make a set in which every node has its largest pending count, and no dead.
 * @name: by which others open it; it then lasts until it is unlinked. NULL for a set that only
 *        this handle reaches.
 *
 * Return: 0, -EEXIST, -EPROTOTYPE if the name is something else's, or as cow_alloc().
 */
COW_API int cow_pending_create(cow_region *region, const char *name,
			       const cow_pending_layout *layout, cow_pending **out);

/**
 * cow_pending_open() - Open a set by name. The handle keeps the set, and the region attached.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE if the name is not a set's, or -EUCLEAN if it is damaged.
 */
COW_API int cow_pending_open(cow_region *region, const char *name, cow_pending **out);

/**
 * cow_pending_clone() - Make an independent set with the same counts, and none of the claims.
 *
 * Each node is copied at one instant, but not all at the same. Otherwise as cow_pending_create().
 */
COW_API int cow_pending_clone(cow_pending *set, const char *name, cow_pending **out);

/**
 * cow_pending_close() - Give up a handle, which no thread is using. NULL is ignored.
 */
COW_API void cow_pending_close(cow_pending *set);

/**
 * cow_pending_unlink() - Take away a set's name. Open handles go on working.
 *
 * Return: 0, -ENOENT, or -EPROTOTYPE if the name is not a set's.
 */
COW_API int cow_pending_unlink(cow_region *region, const char *name);

/**
 * cow_pending_nodes() - How many nodes the set has.
 */
COW_API uint32_t cow_pending_nodes(const cow_pending *set);

/**
 * cow_pending_set() - Start a node afresh, from any state: @pending inputs to come, none dead.
 *
 * Of a claimable node, inputs 0 to @pending - 1 are then open, and the others count as delivered.
 *
 * Return: 0, -ERANGE, or -EBUSY while a living process has a claim on the node.
 */
COW_API int cow_pending_set(cow_pending *set, cow_node node, uint32_t pending);

/**
 * cow_pending_get() - Read a node. The claims of processes that have died are counted first.
 */
COW_API int cow_pending_get(cow_pending *set, cow_node node, struct cow_counts *out);

/**
 * cow_pending_decrement() - Take @by from the pending count.
 */
COW_API int cow_pending_decrement(cow_pending *set, cow_node node, uint32_t by,
				  struct cow_counts *out);

/**
 * cow_pending_increment_dead() - Add one to the dead count, if the node is not ready yet.
 */
COW_API int cow_pending_increment_dead(cow_pending *set, cow_node node, struct cow_counts *out);

/**
 * cow_pending_mark_live() - Clear the lowest bit of the pending count, if it is above 0.
 */
COW_API int cow_pending_mark_live(cow_pending *set, cow_node node, struct cow_counts *out);

/**
 * cow_pending_activate() - In one step, add one to dead if @dead, and take one from pending.
 */
COW_API int cow_pending_activate(cow_pending *set, cow_node node, bool dead,
				 struct cow_counts *out);

/**
 * cow_pending_start() - Move a node from ready to started. Of many callers, exactly one succeeds.
 */
COW_API int cow_pending_start(cow_pending *set, cow_node node);

/**
 * cow_pending_complete() - Move a node from started to completed.
 */
COW_API int cow_pending_complete(cow_pending *set, cow_node node);

/**
 * cow_pending_wait() - Wait until a node is in @state or a later one.
 * @timeout_ms: 0 only checks; < 0 is for ever.
 *
 * A wait for COW_NODE_READY counts the input of a dead claimer within 100 ms. A wait for a later
 * state does not, so that became_ready goes to a caller that can start the node.
 *
 * Return: 0, -ETIMEDOUT, or -EINTR on a signal.
 */
COW_API int cow_pending_wait(cow_pending *set, cow_node node, enum cow_node_state state,
			     int timeout_ms, struct cow_counts *out);

enum cow_input_state {
	COW_INPUT_OPEN,
	COW_INPUT_CLAIMED,
	COW_INPUT_DELIVERED,
	COW_INPUT_DEAD,
};

/**
 * cow_pending_claim() - Promise that this process will deliver an input of a claimable node.
 *
 * If the process ends or leaves the region first, the input counts as dead, exactly once. Any of
 * its threads and handles may deliver. A forked child does not inherit the claim.
 *
 * Return: 0, -EBUSY if it is claimed, -EALREADY if it has been counted, or -ENOTSUP if the node is
 * not claimable.
 */
COW_API int cow_pending_claim(cow_pending *set, cow_node node, uint32_t input);

/**
 * cow_pending_deliver() - cow_pending_activate() for an input that is open or this process's claim.
 *
 * To give up a claim, deliver it @dead.
 *
 * Return: as cow_pending_claim().
 */
COW_API int cow_pending_deliver(cow_pending *set, cow_node node, uint32_t input, bool dead,
				struct cow_counts *out);

/**
 * cow_pending_input() - Read one input of a claimable node, to learn which parts to redo or skip.
 *
 * A dead process's claim becomes COW_INPUT_DEAD in cow_pending_get(), or in cow_pending_wait() for
 * COW_NODE_READY.
 */
COW_API int cow_pending_input(cow_pending *set, cow_node node, uint32_t input,
			      enum cow_input_state *out);

/**
 * cow_pending_inspect() - Call @each, in order, for the nodes of a named set.
 *
 * It changes nothing, and also works with COW_INSPECT. @each may call the library.
 *
 * Return: 0, as cow_pending_open(), or the first value other than 0 that @each returned.
 */
COW_API int cow_pending_inspect(cow_region *region, const char *name,
				int (*each)(cow_node node, const struct cow_counts *counts,
					    void *arg),
				void *arg);

#endif
