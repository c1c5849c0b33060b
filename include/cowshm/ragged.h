/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Ragged tensors: levels of offsets that cut a tensor's first axis into sequences. Include
 * <cowshm.h>.
 *
 * A level of n sequences has n + 1 offsets, which start at 0 and never fall. Those of the last
 * level count rows of the tensor; those of any other count sequences of the next level. {0, 2, 5}
 * over {0, 3, 4, 6, 9, 10} is 2 documents of 5 sentences of 10 words.
 *
 * Offsets are copy-on-write apart from the data. Cloning or sending a tensor costs the same
 * whatever their number. A @level that the tensor lacks gives -ERANGE.
 */
#ifndef COWSHM_RAGGED_H
#define COWSHM_RAGGED_H

#include <cowshm/tensor.h>

#define COW_MAX_LEVELS 16

/* One level: @sequences + 1 offsets. */
struct cow_level {
	const int64_t *offsets;
	size_t sequences;
};

/**
 * cow_ragged_set() - Give this handle a copy of @count levels, outermost first; 0 removes them.
 *
 * No other thread may use @tensor meanwhile.
 *
 * Return: 0, -EINVAL if the offsets break a rule, or as cow_alloc().
 */
COW_API int cow_ragged_set(cow_buf *tensor, const struct cow_level *levels, int count);

/**
 * cow_ragged_levels() - The number of levels; 0 for anything but a ragged tensor.
 */
COW_API int cow_ragged_levels(const cow_buf *tensor);

/**
 * cow_ragged_level() - Read one level, with no copy.
 *
 * The offsets are valid until this handle's are next set or mutably accessed, or its release.
 */
COW_API int cow_ragged_level(const cow_buf *tensor, int level, struct cow_level *out);

/**
 * cow_ragged_mutable_level() - One level's offsets, for writing. No other holder sees the writes.
 *
 * The level is copied if it is shared; the data and the other levels never are. Write only until
 * the tensor is next shared or forked. No other thread may use @tensor during the call.
 */
COW_API int cow_ragged_mutable_level(cow_buf *tensor, int level, int64_t **offsets);

/**
 * cow_ragged_check() - Verify all offsets again, as cow_ragged_set() does.
 *
 * Whatever is written to them, the calls here never reach outside the tensor: they give -EINVAL.
 */
COW_API int cow_ragged_check(const cow_buf *tensor);

/**
 * cow_ragged_sequence() - View the rows of sequence @index of @level, with the levels under it.
 *
 * Return: 0, -ERANGE, -EINVAL, or as cow_tensor_slice().
 */
COW_API int cow_ragged_sequence(cow_buf *tensor, int level, size_t index, cow_buf **out);

/* Builds a packed list of byte strings: a uint8 tensor with one level. For one thread at a time. */
typedef struct cow_strings cow_strings;

/**
 * cow_strings_open() - Start an empty list, in this process's own memory.
 */
COW_API int cow_strings_open(cow_strings **out);

/**
 * cow_strings_append() - Add a copy of @size bytes, of any value, as the last string.
 */
COW_API int cow_strings_append(cow_strings *builder, const void *bytes, size_t size);

/**
 * cow_strings_pack() - Make a list in @region of the strings so far, which the caller releases.
 *
 * Return: as cow_alloc().
 */
COW_API int cow_strings_pack(const cow_strings *builder, cow_region *region, cow_buf **out);

/**
 * cow_strings_close() - Free a builder. Lists made from it stay. NULL is ignored.
 */
COW_API void cow_strings_close(cow_strings *builder);

/**
 * cow_strings_get() - Point at string @index of a list, for as long as cow_data() is valid.
 *
 * It makes no handle and writes nothing. cow_ragged_level() tells how many there are.
 *
 * Return: 0, -ERANGE, -EINVAL for broken offsets, -EPROTOTYPE if @list is no packed list.
 */
COW_API int cow_strings_get(const cow_buf *list, size_t index, const void **bytes, size_t *size);

#endif
