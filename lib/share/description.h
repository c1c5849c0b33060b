/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Descriptions: how upper layers describe a buffer. A description is immutable bytes that this
 * layer does not read, and any number of attached buffers. It travels with clones, tickets, names
 * and queue items; slices drop it. Cloning a handle costs the same whatever its description holds;
 * sending or looking it up copies the description's bytes and takes one hold for each attachment.
 */
#ifndef CW_SHARE_DESCRIPTION_H
#define CW_SHARE_DESCRIPTION_H

#include <cowshm.h>

#define CW_DESCRIPTION_DEPTH_MAX 32

struct cw_description {
	uint32_t refs;
	uint32_t depth; /* of descriptions within descriptions, this one included */
	size_t count;
	size_t size;
	void *bytes; /* aligned to 8 */
	/* Never mapped. Use only cow_data(), cow_clone(), cow_slice() and the like on them. */
	cow_buf *attached[];
};

/*
 * Give @buf a new description, in place of any it has: a copy of @size bytes, and a snapshot of
 * each of @count buffers, which stay the caller's. They may be described themselves, and those of
 * another region are copied when @buf is sent. With neither bytes nor buffers, the description is
 * removed. Needs @buf exclusively.
 */
int cw_buf_describe(cow_buf *buf, const void *bytes, size_t size, cow_buf *const *attached,
		    size_t count);

/*
 * The description, or NULL. It is valid until it is replaced or @buf is released. Its bytes may
 * have come from a damaged region, so check them against the description's and the buffer's sizes.
 */
const struct cw_description *cw_buf_description(const cow_buf *buf);

/*
 * Attachment @index, for cow_mutable_data(): a description that other handles share is copied
 * first, so that they see nothing. It is borrowed until @buf is next shared, given a description or
 * released.
 */
int cw_buf_attachment_mut(cow_buf *buf, size_t index, cow_buf **out);

#endif
