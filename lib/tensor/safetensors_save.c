/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Writing one safetensors file. */
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/safetensors.h"

/* Tensors go in order of falling element size, so that each is aligned with no gap before it. */
#define WIDEST_ELEMENT 8

static int add_metadata(json_t *header, const cow_buf *buf)
{
	struct cow_metadata pair;
	json_t *metadata = NULL;

	if (cow_kind_of(buf) != COW_KIND_CHECKPOINT)
		return 0;
	for (size_t i = 0;; i++) {
		int error = cow_checkpoint_metadata(buf, i, &pair);

		if (error == -ERANGE)
			return 0;
		if (!error && !i) {
			metadata = json_object();
			error = cw_json_set(header, CW_SAFETENSORS_METADATA, metadata);
		}
		if (!error)
			error = cw_json_set(metadata, pair.key, cw_json_string(pair.value));
		if (error)
			return error;
	}
}

static int add_tensor(json_t *header, const struct cow_entry *entry, json_int_t *end)
{
	const struct cw_safetensors_type *type = cw_safetensors_type(entry->layout.dtype);
	json_t *shape = json_array();
	json_int_t begin = *end;

	*end += cw_layout_bytes(&entry->layout);
	for (int i = 0; i < entry->layout.ndim; i++) {
		int64_t extent = entry->layout.shape[i];

		if (type->numbers && i == entry->layout.ndim - 1)
			extent = extent / type->bytes * type->numbers;
		if (json_array_append_new(shape, json_integer(extent))) {
			json_decref(shape);
			return cw_fail(ENOMEM, "out of memory");
		}
	}
	return cw_json_set(header, entry->name,
			   json_pack("{s:s, s:o, s:[II]}", "dtype", type->name, "shape", shape,
				     "data_offsets", begin, *end));
}

static int check_entry(const struct cow_entry *entry)
{
	const struct cow_layout *layout = &entry->layout;
	const struct cw_safetensors_type *type = cw_safetensors_type(layout->dtype);
	int64_t row = layout->ndim ? layout->shape[layout->ndim - 1] : -1;

	if (!type)
		return cw_fail(ENOTSUP, "tensor \"%s\": safetensors has no %s; save it as .npy",
			       entry->name, cow_dtype_name(entry->layout.dtype));
	if (type->numbers && (row < 0 || row % type->bytes || row > INT64_MAX / type->numbers))
		return cw_fail(ENOTSUP, "tensor \"%s\": shape %s has no rows of whole %s numbers",
			       entry->name, cw_shape_text(layout).text, type->name);
	if (cw_check_name(entry->name, strlen(entry->name)))
		return cw_explain(-ENOTSUP, "tensor \"%s\"", entry->name);
	if (!strcmp(entry->name, CW_SAFETENSORS_METADATA))
		return cw_fail(ENOTSUP, "safetensors reserves the name \"%s\"", entry->name);
	return 0;
}

static int build_header(json_t *header, const struct cw_contents *contents)
{
	json_int_t end = 0;
	int error = add_metadata(header, contents->buf);

	for (size_t i = 0; i < contents->count && !error; i++)
		error = check_entry(&contents->entries[i]);
	for (size_t width = WIDEST_ELEMENT; width; width /= 2) {
		for (size_t i = 0; i < contents->count && !error; i++) {
			if (cow_dtype_size(contents->entries[i].layout.dtype) == width)
				error = add_tensor(header, &contents->entries[i], &end);
		}
	}
	return error;
}

static int write_header(struct cw_output *output, const json_t *header)
{
	char *text;
	size_t size;
	uint64_t length;
	int error = cw_json_text(header, JSON_COMPACT, &text);

	if (error)
		return error;
	size = strlen(text);
	length = cw_round_up(size, WIDEST_ELEMENT);
	if (length > CW_HEADER_MAX)
		error = cw_fail(ENOTSUP,
				"its header would have %zu bytes, over the limit of 100 MB", size);
	if (!error)
		error = cw_output_write(output, &length, sizeof(length));
	if (!error)
		error = cw_output_write(output, text, size);
	free(text);
	return error ? error : cw_output_write(output, "       ", length - size);
}

int cw_safetensors_write(struct cw_output *output, const struct cw_contents *contents,
			 struct cw_job *job)
{
	json_t *header = json_object();
	int error = build_header(header, contents);

	if (!error)
		error = write_header(output, header);
	json_decref(header);
	for (size_t width = WIDEST_ELEMENT; width; width /= 2) {
		for (size_t i = 0; i < contents->count && !error; i++) {
			const struct cow_layout *layout = &contents->entries[i].layout;

			if (cow_dtype_size(layout->dtype) == width)
				error = cw_output_write_tensor(output, cow_data(contents->buf),
							       layout, job);
		}
	}
	return error;
}
