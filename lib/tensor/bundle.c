/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bundles: the caller's bytes are the buffer, and the items are attached to its note. */
#include "os/error.h"
#include "tensor/tensor.h"

int cow_bundle_create(cow_region *region, const void *bytes, size_t size, cow_buf *const *items,
		      size_t count, cow_buf **out)
{
	struct cw_note_head head = { COW_KIND_BUNDLE, count };
	cow_buf *bundle = NULL;
	int error;

	if (head.count != count)
		return cw_fail(EOVERFLOW, "make a bundle: %zu items is over 2^32 - 1", count);
	error = cw_alloc_filled(region, bytes, size, &bundle);
	if (!error)
		error = cw_buf_set_note(bundle, &head, sizeof(head), items, count);
	return cw_hand_over(error, bundle, out);
}

size_t cow_bundle_count(const cow_buf *bundle)
{
	return cow_kind_of(bundle) == COW_KIND_BUNDLE ? cw_buf_note(bundle)->count : 0;
}

int cow_bundle_get(const cow_buf *bundle, size_t index, cow_buf **out)
{
	struct cw_description description = cw_description_of(bundle);
	const struct cw_note *note = cw_buf_note(bundle);
	int error = cw_expect_kind(&description, COW_KIND_BUNDLE);

	if (error)
		return error;
	if (index >= note->count)
		return cw_fail(ERANGE, "there is no item %zu in a bundle of %zu", index,
			       note->count);
	return cow_clone(note->attached[index], out);
}
