/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The descriptions of tensors, checkpoints and bundles. They are stored in regions, so
 * all this is permanent, and whatever is read from one is checked first. See docs/format.md.
 */
#ifndef CW_TENSOR_FORMAT_H
#define CW_TENSOR_FORMAT_H

#include <stdint.h>

/* Starts every description. A bundle's has nothing more, or a checkpoint's whole description as its
 * labels. */
struct cw_description_head {
	uint32_t kind;	/* enum cow_kind */
	uint32_t count; /* ragged levels, tensors or items; levels and items are the attachments */
};

/* Followed by @ndim extents and @ndim strides, each an int64_t. */
struct cw_stored_layout {
	uint32_t dtype;
	uint32_t ndim;
	uint64_t offset;
};

/*
 * A checkpoint's description is this, its entries, its metadata, the layouts and the text. Each
 * "at" counts bytes from the start of the description. The last byte is 0, so any text inside ends
 * inside.
 */
struct cw_directory_head {
	struct cw_description_head description;
	uint32_t metadata_count;
	uint32_t reserved;
};

struct cw_stored_entry {
	uint32_t name_at;
	uint32_t layout_at;
	uint32_t sorted; /* in entry i, the index of the entry whose name is i-th in byte order */
	uint32_t item;	 /* of a bundle, in which the layout lies; else 0 */
};

struct cw_stored_metadata {
	uint32_t key_at;
	uint32_t value_at;
};

#endif
