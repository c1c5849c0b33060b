/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Checkpoints: sets of named tensors, with metadata. Include <cowshm.h>.
 *
 * A checkpoint is one buffer, in which each tensor is dense, in C order and aligned to 64 bytes.
 * Clone, send and publish it like any other; its version is that of the name it is published under.
 * After one cow_map(), a tensor is at that pointer plus its entry's layout.offset.
 *
 * Wherever a checkpoint is wanted, anything else gives -EPROTOTYPE, and a damaged directory
 * -EUCLEAN. Text that these calls give is valid until the handle is released or described anew.
 */
#ifndef COWSHM_CHECKPOINT_H
#define COWSHM_CHECKPOINT_H

#include <cowshm/tensor.h>

struct cow_entry {
	const char *name;
	struct cow_layout layout; /* its offset counts from the start of the checkpoint */
};

/* From and to a file, U+0000 is the two bytes C0 80 in these. */
struct cow_metadata {
	const char *key;
	const char *value;
};

/**
 * cow_checkpoint_alloc() - Allocate a checkpoint for the caller to fill.
 * @entries: the name, dtype and shape of each tensor. Offsets and strides are ignored.
 * @flags: those of cow_alloc().
 *
 * Return: 0, -EEXIST if a name or key occurs twice, -EOVERFLOW if names, shapes and metadata take
 * more than 4 GiB, or as cow_tensor_alloc().
 */
COW_API int cow_checkpoint_alloc(cow_region *region, const struct cow_entry *entries, size_t count,
				 const struct cow_metadata *metadata, size_t metadata_count,
				 unsigned flags, cow_buf **out);

/**
 * cow_checkpoint_create() - Make a checkpoint of copies of @count tensors, of any strides.
 *
 * Return: as cow_checkpoint_alloc(), or -ENOTSUP for a ragged tensor, which a bundle can carry.
 */
COW_API int cow_checkpoint_create(cow_region *region, const char *const *names,
				  cow_buf *const *tensors, size_t count,
				  const struct cow_metadata *metadata, size_t metadata_count,
				  unsigned flags, cow_buf **out);

/**
 * cow_checkpoint_describe() - Make @buf a checkpoint of the tensors that it has, with no copy.
 * @entries: each dense and aligned. They may overlap, as tied weights do.
 * @extra: NULL, or a buffer of which a snapshot travels with the checkpoint. Files do not get it.
 *
 * This replaces any description of this handle, as cow_tensor_describe() does.
 *
 * Return: as cow_tensor_describe(), -EEXIST if a name occurs twice, -EINVAL if a tensor is not
 * dense and aligned.
 */
COW_API int cow_checkpoint_describe(cow_buf *buf, const struct cow_entry *entries, size_t count,
				    cow_buf *extra);

/**
 * cow_checkpoint_extra() - Clone the @extra of cow_checkpoint_describe(). The caller releases it.
 *
 * Return: 0, -ENOENT if there is none, or as cow_clone().
 */
COW_API int cow_checkpoint_extra(const cow_buf *checkpoint, cow_buf **out);

/**
 * cow_bundle_label() - Name the tensors in a bundle, so that it can stand for a checkpoint.
 * @entries: of any strides. The layout of entry i lies in the item whose index is @items[i].
 *
 * cow_checkpoint_get(), cow_checkpoint_gather() and cow_peek() then take the bundle. No other
 * thread may use @bundle meanwhile.
 *
 * Return: 0, -EEXIST if a name occurs twice, -ERANGE if a tensor is outside its item or there is
 * no such item, -EPROTOTYPE if @bundle is none.
 */
COW_API int cow_bundle_label(cow_buf *bundle, const struct cow_entry *entries, const size_t *items,
			     size_t count);

/**
 * cow_checkpoint_gather() - Clone a checkpoint, or copy a labelled bundle's tensors into a new one.
 * @region: where a new one goes. The caller releases the result.
 *
 * Return: as cow_checkpoint_create().
 */
COW_API int cow_checkpoint_gather(cow_region *region, cow_buf *buf, cow_buf **out);

/**
 * cow_checkpoint_count() - The number of tensors; 0 for anything but a checkpoint.
 */
COW_API size_t cow_checkpoint_count(const cow_buf *checkpoint);

/**
 * cow_checkpoint_entry() - Describe tensor @index, in the order given.
 *
 * That is the order of memory too, unless cow_checkpoint_describe() made the checkpoint.
 *
 * Return: 0, or -ERANGE past the last.
 */
COW_API int cow_checkpoint_entry(const cow_buf *checkpoint, size_t index, struct cow_entry *out);

/**
 * cow_checkpoint_find() - Describe the tensor called @name, in logarithmic time.
 *
 * Return: 0 or -ENOENT.
 */
COW_API int cow_checkpoint_find(const cow_buf *checkpoint, const char *name, struct cow_entry *out);

/**
 * cow_checkpoint_get() - View the tensor called @name as a handle, which the caller releases.
 * @checkpoint: may be a labelled bundle, whose tensors may have any strides.
 *
 * Return: 0, -ENOENT, or as cow_slice().
 */
COW_API int cow_checkpoint_get(cow_buf *checkpoint, const char *name, cow_buf **out);

/**
 * cow_checkpoint_metadata() - Read pair @index of the metadata, in the order given.
 *
 * Return: 0, or -ERANGE past the last.
 */
COW_API int cow_checkpoint_metadata(const cow_buf *checkpoint, size_t index,
				    struct cow_metadata *out);

/* What a name holds. */
struct cow_summary {
	enum cow_kind kind;
	size_t size;		  /* as cow_size() */
	size_t count;		  /* ragged levels, tensors of a checkpoint, or items of a bundle */
	struct cow_layout layout; /* of a tensor */
};

/**
 * cow_peek() - Describe what @name holds without holding it, so also with COW_INSPECT.
 * @each: if not NULL, is called for every tensor of a checkpoint or a labelled bundle. The
 *        latter's are not in the name's own bytes, and have the offset INT64_MAX.
 *
 * Return: as cow_lookup(), -EUCLEAN, or the first value other than 0 that @each returned.
 */
COW_API int cow_peek(cow_region *region, const char *name, struct cow_summary *out,
		     int (*each)(const struct cow_entry *entry, void *arg), void *arg);

#endif
