/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "share/share.h"

struct cw_description *cw_description_new(const void *bytes, size_t size, size_t count)
{
	size_t head = sizeof(struct cw_description) + count * sizeof(void *);
	struct cw_description *description = cw_os_malloc(head + size);

	if (!description)
		return NULL;
	*description = (struct cw_description){
		.refs = 1, .depth = 1, .size = size, .bytes = (char *)description + head
	};
	if (size)
		memcpy(description->bytes, bytes, size);
	return description;
}

void cw_description_attach(struct cw_description *description, cow_buf *buf)
{
	description->attached[description->count++] = buf;
	if (buf->description)
		description->depth = MAX(description->depth, buf->description->depth + 1);
}

void cw_description_put(struct cw_description *description)
{
	if (!description || cw_sub(&description->refs, 1))
		return;
	for (size_t i = 0; i < description->count; i++)
		cow_release(description->attached[i]);
	free(description);
}

const struct cw_description *cw_buf_description(const cow_buf *buf)
{
	return buf ? buf->description : NULL;
}

static int attach_snapshot(struct cw_description *description, cow_buf *buf)
{
	cow_buf *snapshot;
	int err = buf && buf->borrowed ? cow_copy(buf, &snapshot) : cow_clone(buf, &snapshot);

	if (err)
		return err;
	cw_description_attach(description, snapshot);
	if (description->depth > CW_DESCRIPTION_DEPTH_MAX)
		return cw_fail(ELOOP, "buffers are attached to each other more than %d deep",
			       CW_DESCRIPTION_DEPTH_MAX);
	return 0;
}

int cw_buf_describe(cow_buf *buf, const void *bytes, size_t size, cow_buf *const *attached,
		    size_t count)
{
	struct cw_description *description = NULL;
	int err = cw_handle_check(buf, buf, "describe");

	if (err)
		return err;
	if (size > UINT32_MAX || count > 1U << CW_CONTEXT_BITS)
		return cw_fail(E2BIG, "describe: over the limit of 4 GiB or %u attached buffers",
			       1U << CW_CONTEXT_BITS);
	cw_fork_block();
	if ((size || count) && !(description = cw_description_new(bytes, size, count)))
		return cw_end(-ENOMEM);
	for (size_t i = 0; i < count && !err; i++)
		err = attach_snapshot(description, attached[i]);
	cw_description_put(err ? description : buf->description);
	if (!err)
		buf->description = description;
	return cw_end(err);
}

int cw_buf_attachment_mut(cow_buf *buf, size_t index, cow_buf **out)
{
	const struct cw_description *description = cw_buf_description(buf);
	int err = 0;

	if (!description || index >= description->count)
		return cw_fail(ERANGE, "the buffer has no attachment %zu", index);
	/* Pairs with the other handles' cw_description_put(). */
	if (cw_acquire(&description->refs) > 1)
		err = cw_buf_describe(buf, description->bytes, description->size,
				      description->attached, description->count);
	/* It has an attachment, so it has a description. */
	if (!err) /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference) */
		*out = buf->description->attached[index];
	return err;
}
