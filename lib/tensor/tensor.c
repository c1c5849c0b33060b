/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Describing a buffer, and reading its description. */
#include "tensor/tensor.h"

#include <string.h>

#include "os/error.h"

struct cw_parsed cw_parsed(const void *description, size_t size, size_t buffer_size)
{
	struct cw_parsed out = { description, size, buffer_size };

	if (size >= sizeof(out.head))
		memcpy(&out.head, description, sizeof(out.head));
	if (out.head.kind < COW_KIND_TENSOR || out.head.kind > COW_KIND_BUNDLE)
		out.head = (struct cw_description_head){ size ? COW_KIND_UNKNOWN : COW_KIND_BYTES };
	return out;
}

struct cw_parsed cw_parsed_of(const cow_buf *buf)
{
	const struct cw_description *description = cw_buf_description(buf);

	return cw_parsed(description ? description->bytes : NULL,
			 description ? description->size : 0, cow_size(buf));
}

int cw_expect_kind(const struct cw_parsed *parsed, enum cow_kind kind)
{
	static const char *const names[] = {
		[COW_KIND_BYTES] = "plain bytes",
		[COW_KIND_TENSOR] = "a tensor",
		[COW_KIND_CHECKPOINT] = "a checkpoint",
		[COW_KIND_BUNDLE] = "a bundle",
		[COW_KIND_UNKNOWN] = "of a kind that this release does not know",
	};

	if (parsed->head.kind == kind)
		return 0;
	return cw_fail(EPROTOTYPE, "the buffer is %s, not %s", names[parsed->head.kind],
		       names[kind]);
}

enum cow_kind cow_kind_of(const cow_buf *buf)
{
	return cw_parsed_of(buf).head.kind;
}

int cw_hand_over(int error, cow_buf *buf, cow_buf **out)
{
	if (!error && !out)
		error = cw_null("the place for the new handle");
	if (error)
		cow_release(buf);
	else
		*out = buf;
	return error;
}

int cw_alloc_filled(cow_region *region, const void *bytes, size_t size, cow_buf **out)
{
	cow_buf *buf;
	void *data;
	int error = bytes || !size ? cow_alloc(region, size, 0, &buf) : cw_null("the data");

	if (error)
		return error;
	error = cow_mutable_data(buf, &data);
	if (!error && size)
		memcpy(data, bytes, size);
	return cw_hand_over(error, buf, out);
}

int cw_tensor_set(cow_buf *buf, const struct cow_layout *layout, cow_buf *const *levels,
		  size_t count)
{
	struct {
		struct cw_description_head head;
		char layout[sizeof(struct cw_stored_layout) + 2 * sizeof(layout->shape)];
	} description;

	description.head = (struct cw_description_head){ COW_KIND_TENSOR, count };
	cw_layout_store(description.layout, layout);
	return cw_buf_describe(buf, &description,
			       sizeof(description.head) + cw_stored_layout_size(layout->ndim),
			       levels, count);
}

int cow_tensor_alloc(cow_region *region, enum cow_dtype dtype, const int64_t *shape, int ndim,
		     unsigned flags, cow_buf **out)
{
	struct cow_layout layout;
	cow_buf *buf;
	int error = cow_layout_init(&layout, dtype, shape, ndim);

	if (error)
		return cw_explain(error, "allocate a tensor");
	error = cow_alloc(region, cw_layout_bytes(&layout), flags, &buf);
	return error ? error : cw_hand_over(cw_tensor_set(buf, &layout, NULL, 0), buf, out);
}

int cow_tensor_describe(cow_buf *buf, const struct cow_layout *layout)
{
	int error;

	if (!layout)
		return cw_buf_describe(buf, NULL, 0, NULL, 0);
	error = cw_layout_check(layout, cow_size(buf));
	if (error)
		return cw_explain(error, "describe a tensor");
	return cw_tensor_set(buf, layout, NULL, 0);
}

int cow_tensor_layout(const cow_buf *tensor, struct cow_layout *out)
{
	struct cw_parsed parsed = cw_parsed_of(tensor);
	int error = cw_expect_kind(&parsed, COW_KIND_TENSOR);

	if (!tensor || !out)
		return cw_null("the tensor, or the place for its layout,");
	if (error)
		return error;
	if (parsed.head.count != cw_buf_description(tensor)->count ||
	    parsed.head.count > COW_MAX_LEVELS)
		return cw_fail(EUCLEAN, "damaged description: %u levels of offsets, %zu attached",
			       parsed.head.count, cw_buf_description(tensor)->count);
	return cw_layout_load(&parsed, sizeof(parsed.head), out);
}

const void *cow_tensor_data(const cow_buf *tensor)
{
	struct cow_layout layout;

	if (cow_tensor_layout(tensor, &layout))
		return NULL;
	return (const char *)cow_data(tensor) + layout.offset;
}
