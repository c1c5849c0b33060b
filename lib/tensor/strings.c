/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The builder of packed string lists. */
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/array.h"
#include "tensor/tensor.h"

struct cow_strings {
	struct cw_array bytes;
	struct cw_array offsets; /* of int64_t; always starts with a 0 */
};

int cow_strings_open(cow_strings **out)
{
	cow_strings *builder = cw_os_calloc(1, sizeof(*builder));
	const int64_t start = 0;

	if (!builder || cw_array_append(&builder->offsets, &start, sizeof(start))) {
		free(builder);
		return -ENOMEM;
	}
	*out = builder;
	return 0;
}

int cow_strings_append(cow_strings *builder, const void *bytes, size_t size)
{
	int64_t end = builder->bytes.size + size;

	if (cw_array_append(&builder->bytes, bytes, size))
		return -ENOMEM;
	if (!cw_array_append(&builder->offsets, &end, sizeof(end)))
		return 0;
	builder->bytes.size -= size;
	return -ENOMEM;
}

int cow_strings_pack(const cow_strings *builder, cow_region *region, cow_buf **out)
{
	struct cow_layout layout = { COW_UINT8, 1, 0, { builder->bytes.size }, { 1 } };
	cow_buf *list = NULL, *offsets = NULL;
	int error = cw_alloc_filled(region, builder->bytes.data, builder->bytes.size, &list);

	if (!error)
		error = cw_alloc_filled(region, builder->offsets.data, builder->offsets.size,
					&offsets);
	if (!error)
		error = cw_tensor_set(list, &layout, &offsets, 1);
	cow_release(offsets);
	return cw_hand_over(error, list, out);
}

void cow_strings_close(cow_strings *builder)
{
	if (!builder)
		return;
	free(builder->bytes.data);
	free(builder->offsets.data);
	free(builder);
}
