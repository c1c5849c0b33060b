/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An interval tree, balanced as a treap: a search tree by start, and a heap by a hash of the serial
 * number. The GIL guards it.
 */
#include "ranges.h"

#include <stdbool.h>
#include <stddef.h>

static uint64_t priority(const struct cw_range *range)
{
	uint64_t hash = range->serial * UINT64_C(0x9e3779b97f4a7c15);

	return (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static bool before(const struct cw_range *a, const struct cw_range *b)
{
	return a->start != b->start ? a->start < b->start : a->serial < b->serial;
}

static struct cw_range *measured(struct cw_range *tree)
{
	tree->reach = tree->end;
	if (tree->left && tree->left->reach > tree->reach)
		tree->reach = tree->left->reach;
	if (tree->right && tree->right->reach > tree->reach)
		tree->reach = tree->right->reach;
	return tree;
}

static void split(struct cw_range *tree, const struct cw_range *at, struct cw_range **low,
		  struct cw_range **high)
{
	if (!tree) {
		*low = *high = NULL;
	} else if (before(tree, at)) {
		split(tree->right, at, &tree->right, high);
		*low = measured(tree);
	} else {
		split(tree->left, at, low, &tree->left);
		*high = measured(tree);
	}
}

static struct cw_range *join(struct cw_range *low, struct cw_range *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high)) {
		low->right = join(low->right, high);
		return measured(low);
	}
	high->left = join(low, high->left);
	return measured(high);
}

void cw_ranges_add(struct cw_range **set, struct cw_range *range, uintptr_t start, uintptr_t end)
{
	static uint64_t serial;

	*range = (struct cw_range){ .start = start, .end = end, .serial = ++serial };
	while (*set && priority(*set) > priority(range)) {
		if ((*set)->reach < end)
			(*set)->reach = end;
		set = before(range, *set) ? &(*set)->left : &(*set)->right;
	}
	split(*set, range, &range->left, &range->right);
	*set = measured(range);
}

void cw_ranges_remove(struct cw_range **set, struct cw_range *range)
{
	struct cw_range *tree = *set;

	if (tree == range) {
		*set = join(range->left, range->right);
		return;
	}
	cw_ranges_remove(before(range, tree) ? &tree->left : &tree->right, range);
	if (tree->reach == range->end)
		measured(tree);
}

struct cw_range *cw_ranges_find(struct cw_range *set, uintptr_t start, uintptr_t end)
{
	for (; set && set->reach >= end; set = set->left) {
		struct cw_range *later;

		if (set->start > start)
			continue;
		later = cw_ranges_find(set->right, start, end);
		if (later || set->end >= end)
			return later ? later : set;
	}
	return NULL;
}

int cw_ranges_each(struct cw_range *set, int (*each)(struct cw_range *range, void *arg), void *arg)
{
	int result = 0;

	for (; set && !result; set = set->right) {
		result = cw_ranges_each(set->left, each, arg);
		if (!result)
			result = each(set, arg);
	}
	return result;
}
