/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bundles: the caller's bytes are the buffer, and the items are attached to its description. */
#include "os/error.h"
#include "tensor/tensor.h"

int cow_bundle_create(cow_region *region, const void *bytes, size_t size, cow_buf *const *items,
		      size_t count, cow_buf **out)
{
	struct cw_description_head head = { COW_KIND_BUNDLE, count };
	cow_buf *bundle = NULL;
	int error;

	if (head.count != count)
		return cw_fail(EOVERFLOW, "make a bundle: %zu items is over 2^32 - 1", count);
	error = cw_alloc_filled(region, bytes, size, &bundle);
	if (!error)
		error = cw_buf_describe(bundle, &head, sizeof(head), items, count);
	return cw_hand_over(error, bundle, out);
}

size_t cow_bundle_count(const cow_buf *bundle)
{
	return cow_kind_of(bundle) == COW_KIND_BUNDLE ? cw_buf_description(bundle)->count : 0;
}

int cow_bundle_get(const cow_buf *bundle, size_t index, cow_buf **out)
{
	struct cw_parsed parsed = cw_parsed_of(bundle);
	const struct cw_description *description = cw_buf_description(bundle);
	int error = cw_expect_kind(&parsed, COW_KIND_BUNDLE);

	if (error)
		return error;
	if (index >= description->count)
		return cw_fail(ERANGE, "there is no item %zu in a bundle of %zu", index,
			       description->count);
	return cow_clone(description->attached[index], out);
}
