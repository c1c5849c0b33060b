/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bytes in private memory that grow at the end. Start with all zeros, and free() the data. */
#ifndef CW_TENSOR_ARRAY_H
#define CW_TENSOR_ARRAY_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/testing.h"

struct cw_array {
	void *data;
	size_t size, room;
};

static inline int cw_array_append(struct cw_array *array, const void *bytes, size_t size)
{
	if (size > array->room - array->size) {
		size_t room = 2 * array->size + size;
		void *data = size > PTRDIFF_MAX / 2 || cw_fault(ENOMEM) ?
				     NULL :
				     realloc(array->data, room);

		if (!data)
			return cw_fail(ENOMEM, "append %zu bytes to %zu: out of memory", size,
				       array->size);
		array->data = data;
		array->room = room;
	}
	if (size)
		memcpy((char *)array->data + array->size, bytes, size);
	array->size += size;
	return 0;
}

#endif
