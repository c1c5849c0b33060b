/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Ragged offsets. Each level is a buffer of int64_t, attached to the tensor's description. */
#include <inttypes.h>
#include <string.h>

#include "os/error.h"
#include "tensor/tensor.h"

int cow_ragged_levels(const cow_buf *tensor)
{
	struct cw_description_head head = cw_parsed_of(tensor).head;

	if (head.kind != COW_KIND_TENSOR || head.count > COW_MAX_LEVELS)
		return 0;
	return head.count == cw_buf_description(tensor)->count ? (int)head.count : 0;
}

int cow_ragged_level(const cow_buf *tensor, int level, struct cow_level *out)
{
	struct cw_parsed parsed = cw_parsed_of(tensor);
	int error = cw_expect_kind(&parsed, COW_KIND_TENSOR);
	const cow_buf *offsets;

	if (error)
		return error;
	if (level < 0 || level >= cow_ragged_levels(tensor))
		return cw_fail(ERANGE, "there is no level %d in a tensor with %d levels of offsets",
			       level, cow_ragged_levels(tensor));
	offsets = cw_buf_description(tensor)->attached[level];
	if (!cow_size(offsets) ||
	    (cow_size(offsets) | (uintptr_t)cow_data(offsets)) % sizeof(int64_t))
		return cw_fail(EUCLEAN, "damaged description: level %d is not whole offsets",
			       level);
	*out = (struct cow_level){ cow_data(offsets), cow_size(offsets) / sizeof(int64_t) - 1 };
	return 0;
}

int cow_ragged_mutable_level(cow_buf *tensor, int level, int64_t **offsets)
{
	struct cow_level current;
	cow_buf *attached;
	void *data;
	int error = cow_ragged_level(tensor, level, &current);

	if (!error)
		error = cw_buf_attachment_mut(tensor, level, &attached);
	if (!error)
		error = cow_mutable_data(attached, &data);
	if (!error)
		*offsets = data;
	return error;
}

struct ragged {
	struct cow_layout layout;
	int count;
	struct cow_level levels[COW_MAX_LEVELS];
};

static int read_ragged(const cow_buf *tensor, struct ragged *out)
{
	int error = cow_tensor_layout(tensor, &out->layout);

	out->count = cow_ragged_levels(tensor);
	for (int i = 0; i < out->count && !error; i++)
		error = cow_ragged_level(tensor, i, &out->levels[i]);
	if (!error && out->count && !out->layout.ndim)
		return cw_fail(EUCLEAN, "damaged description: offsets on a tensor of rank 0");
	return error;
}

/* How many there are of what the offsets of @level count. */
static int64_t level_end(const struct ragged *ragged, int level)
{
	return level + 1 < ragged->count ? (int64_t)ragged->levels[level + 1].sequences :
					   ragged->layout.shape[0];
}

static int check_rising(const int64_t *offsets, size_t first, size_t last, int level)
{
	for (size_t i = first; i < last; i++) {
		if (offsets[i + 1] < offsets[i])
			return cw_fail(EINVAL,
				       "ragged level %d: offsets fall from %" PRId64 " to %" PRId64
				       " at index %zu",
				       level, offsets[i], offsets[i + 1], i + 1);
	}
	return 0;
}

static int check_levels(const struct ragged *ragged)
{
	for (int i = 0; i < ragged->count; i++) {
		const int64_t *offsets = ragged->levels[i].offsets;
		size_t last = ragged->levels[i].sequences;

		if (!offsets || offsets[0])
			return cw_fail(EINVAL, "ragged level %d: offsets must start at 0", i);
		if (check_rising(offsets, 0, last, i))
			return -EINVAL;
		if (offsets[last] != level_end(ragged, i))
			return cw_fail(EINVAL,
				       "ragged level %d: offsets end at %" PRId64
				       ", and there are %" PRId64 " %s",
				       i, offsets[last], level_end(ragged, i),
				       i + 1 < ragged->count ? "sequences under it" : "rows");
	}
	return 0;
}

int cow_ragged_check(const cow_buf *tensor)
{
	struct ragged ragged;
	int error = read_ragged(tensor, &ragged);

	return error ? error : check_levels(&ragged);
}

/* New offsets for a tensor, on their way to being attached. */
struct draft {
	int count;
	cow_buf *bufs[COW_MAX_LEVELS];
	int64_t *offsets[COW_MAX_LEVELS];
};

static int draft_level(struct draft *draft, cow_region *region, size_t sequences)
{
	int level = draft->count;
	void *data;
	int error = cow_alloc(region, (sequences + 1) * sizeof(int64_t), 0, &draft->bufs[level]);

	if (error)
		return error;
	draft->count++;
	error = cow_mutable_data(draft->bufs[level], &data);
	if (!error)
		draft->offsets[level] = data;
	return error;
}

/* Attach the draft unless there is an @error already, and let go of it either way. */
static int draft_finish(struct draft *draft, int error, cow_buf *tensor)
{
	struct cow_layout layout;

	if (!error)
		error = cow_tensor_layout(tensor, &layout);
	if (!error)
		error = cw_tensor_set(tensor, &layout, draft->bufs, draft->count);
	while (draft->count)
		cow_release(draft->bufs[--draft->count]);
	return error;
}

/* Attach copies of rising @levels, each moved to start at 0. */
static int attach_levels(cow_buf *tensor, const struct cow_level *levels, int count)
{
	struct draft draft = { 0 };
	int error = 0;

	for (int i = 0; i < count && !error; i++) {
		const int64_t *from = levels[i].offsets, base = from[0];
		size_t sequences = levels[i].sequences;

		error = draft_level(&draft, cow_region_of(tensor), sequences);
		for (size_t j = 0; j <= sequences && !error; j++)
			draft.offsets[i][j] = from[j] - base;
	}
	return draft_finish(&draft, error, tensor);
}

int cow_ragged_set(cow_buf *tensor, const struct cow_level *levels, int count)
{
	struct ragged ragged = { .count = count };
	int error = cow_tensor_layout(tensor, &ragged.layout);

	if (error)
		return error;
	if (count < 0 || count > COW_MAX_LEVELS)
		return cw_fail(EINVAL, "set ragged offsets: %d levels is outside 0 to %d", count,
			       COW_MAX_LEVELS);
	if (count && !ragged.layout.ndim)
		return cw_fail(EINVAL, "set ragged offsets: a tensor of rank 0 has no rows");
	for (int i = 0; i < count; i++)
		ragged.levels[i] = levels[i];
	error = check_levels(&ragged);
	return error ? error : attach_levels(tensor, levels, count);
}

/* Follow sequences *@first to *@last of @level down to what they cover in the next. */
static int descend(const struct ragged *ragged, int level, int64_t *first, int64_t *last)
{
	const int64_t *offsets = ragged->levels[level].offsets;

	if (check_rising(offsets, *first, *last, level))
		return -EINVAL;
	*first = offsets[*first];
	*last = offsets[*last];
	if (*first < 0 || *last > level_end(ragged, level))
		return cw_fail(EINVAL,
			       "ragged level %d: offsets %" PRId64 " to %" PRId64
			       " are outside 0 to %" PRId64,
			       level, *first, *last, level_end(ragged, level));
	return 0;
}

static int read_sequence(const cow_buf *tensor, int level, size_t index, struct ragged *ragged)
{
	struct cow_level wanted;
	int error = cow_ragged_level(tensor, level, &wanted);

	if (!error && index >= wanted.sequences)
		return cw_fail(ERANGE, "ragged level %d: there is no sequence %zu of %zu", level,
			       index, wanted.sequences);
	return error ? error : read_ragged(tensor, ragged);
}

int cow_ragged_sequence(cow_buf *tensor, int level, size_t index, cow_buf **out)
{
	struct cow_level parts[COW_MAX_LEVELS] = { 0 };
	int64_t first = index, last = index + 1;
	struct ragged ragged;
	cow_buf *view = NULL;
	int error = read_sequence(tensor, level, index, &ragged);

	if (error)
		return error;
	for (int i = level; i < ragged.count; i++) {
		parts[i] = (struct cow_level){ ragged.levels[i].offsets + first, last - first };
		if (descend(&ragged, i, &first, &last))
			return -EINVAL;
	}
	cw_layout_narrow(&ragged.layout, 0, first, last - first, 1);
	error = cw_tensor_view(tensor, &ragged.layout, false, &view);
	if (!error && level + 1 < ragged.count)
		error = attach_levels(view, parts + level + 1, ragged.count - level - 1);
	return cw_hand_over(error, view, out);
}

int cow_strings_get(const cow_buf *list, size_t index, const void **bytes, size_t *size)
{
	int64_t first = index, last = index + 1;
	struct ragged ragged;
	int error;

	if (cow_ragged_levels(list) != 1)
		return cw_fail(EPROTOTYPE, "get a string: the buffer has not one level of offsets");
	error = read_sequence(list, 0, index, &ragged);
	if (error)
		return error;
	if (ragged.layout.dtype != COW_UINT8 || ragged.layout.ndim != 1 ||
	    !cow_layout_is_contiguous(&ragged.layout))
		return cw_fail(EPROTOTYPE,
			       "get a string: the tensor is not one dense row of uint8");
	if (descend(&ragged, 0, &first, &last))
		return -EINVAL;
	*bytes = (const char *)cow_data(list) + ragged.layout.offset + first;
	*size = last - first;
	return 0;
}

static int join_level(struct draft *draft, cow_region *region, cow_buf *const *tensors,
		      size_t count)
{
	int level = draft->count, error = 0;
	struct cow_level part = { 0 };
	size_t total = 0;
	int64_t *to;

	for (size_t i = 0; i < count && !error; i++) {
		error = cow_ragged_level(tensors[i], level, &part);
		total += part.sequences;
	}
	if (!error)
		error = draft_level(draft, region, total);
	if (error)
		return error;
	to = draft->offsets[level];
	to[0] = 0;
	for (size_t i = 0; i < count; i++) {
		cow_ragged_level(tensors[i], level, &part);
		for (size_t j = 1; j <= part.sequences; j++)
			to[j] = to[0] + part.offsets[j];
		to += part.sequences;
	}
	return 0;
}

int cw_ragged_join(cow_buf *joined, cow_buf *const *tensors, size_t count)
{
	int levels = cow_ragged_levels(tensors[0]), error = 0;
	struct draft draft = { 0 };

	for (size_t i = 0; i < count && !error; i++) {
		if (cow_ragged_levels(tensors[i]) != levels)
			return cw_fail(EINVAL,
				       "concatenate tensors: %d levels of offsets against %d",
				       levels, cow_ragged_levels(tensors[i]));
		if (levels)
			error = cow_ragged_check(tensors[i]);
	}
	if (!levels)
		return 0;
	while (draft.count < levels && !error)
		error = join_level(&draft, cow_region_of(joined), tensors, count);
	return draft_finish(&draft, error, joined);
}
