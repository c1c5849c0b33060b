/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <stdlib.h>
#include <string.h>

#include "buffer/buffer.h"
#include "os/memory.h"

struct cw_note *cw_note_new(const void *bytes, size_t size, size_t count)
{
	size_t head = sizeof(struct cw_note) + count * sizeof(void *);
	struct cw_note *note = cw_os_calloc(1, head + size);

	if (!note)
		return NULL;
	*note = (struct cw_note){
		.refs = 1, .depth = 1, .size = size, .bytes = (char *)note + head
	};
	if (size)
		memcpy(note->bytes, bytes, size);
	return note;
}

void cw_note_attach(struct cw_note *note, cow_buf *buf)
{
	note->attached[note->count++] = buf;
	if (buf->note)
		note->depth = MAX(note->depth, buf->note->depth + 1);
}

void cw_note_put(struct cw_note *note)
{
	if (!note || cw_sub(&note->refs, 1))
		return;
	for (size_t i = 0; i < note->count; i++)
		cow_release(note->attached[i]);
	free(note);
}

const struct cw_note *cw_buf_note(const cow_buf *buf)
{
	return buf ? buf->note : NULL;
}

static int attach_snapshot(struct cw_note *note, cow_buf *buf)
{
	cow_buf *snapshot;
	int err = buf && buf->borrowed ? cow_copy(buf, &snapshot) : cow_clone(buf, &snapshot);

	if (err)
		return err;
	cw_note_attach(note, snapshot);
	if (note->depth > CW_NOTE_DEPTH_MAX)
		return cw_fail(ELOOP, "buffers are attached to each other more than %d deep",
			       CW_NOTE_DEPTH_MAX);
	return 0;
}

int cw_buf_set_note(cow_buf *buf, const void *bytes, size_t size, cow_buf *const *attached,
		    size_t count)
{
	struct cw_note *note = NULL;
	int err = cw_handle_check(buf, buf, "describe");

	if (err)
		return err;
	if (size > UINT32_MAX || count > 1U << CW_CONTEXT_BITS)
		return cw_fail(E2BIG, "describe: over the limit of 4 GiB or %u attached buffers",
			       1U << CW_CONTEXT_BITS);
	cw_gate_enter();
	if ((size || count) && !(note = cw_note_new(bytes, size, count)))
		return cw_end(-ENOMEM);
	for (size_t i = 0; i < count && !err; i++)
		err = attach_snapshot(note, attached[i]);
	cw_note_put(err ? note : buf->note);
	if (!err)
		buf->note = note;
	return cw_end(err);
}

int cw_buf_attachment_mut(cow_buf *buf, size_t index, cow_buf **out)
{
	const struct cw_note *note = cw_buf_note(buf);
	int err = 0;

	if (!note || index >= note->count)
		return cw_fail(ERANGE, "the buffer has no attachment %zu", index);
	/* Pairs with the other handles' cw_note_put(). */
	if (cw_acquire(&note->refs) > 1)
		err = cw_buf_set_note(buf, note->bytes, note->size, note->attached, note->count);
	/* It has an attachment, so it has a note. */
	if (!err) /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference) */
		*out = buf->note->attached[index];
	return err;
}
