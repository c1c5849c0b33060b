/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The header of a safetensors file, checked against itself and the file's size. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/safetensors.h"

static const struct cw_safetensors_type types[] = {
	[COW_BOOL] = { "BOOL" },
	[COW_INT8] = { "I8" },
	[COW_INT16] = { "I16" },
	[COW_INT32] = { "I32" },
	[COW_INT64] = { "I64" },
	[COW_UINT8] = { "U8" },
	[COW_UINT16] = { "U16" },
	[COW_UINT32] = { "U32" },
	[COW_UINT64] = { "U64" },
	[COW_FLOAT16] = { "F16" },
	[COW_BFLOAT16] = { "BF16" },
	[COW_FLOAT32] = { "F32" },
	[COW_FLOAT64] = { "F64" },
	[COW_FLOAT8_E4M3FN] = { "F8_E4M3" },
	[COW_FLOAT8_E5M2] = { "F8_E5M2" },
	[COW_COMPLEX64] = { "C64" },
	[COW_FLOAT8_E4M3FNUZ] = { "F8_E4M3FNUZ" },
	[COW_FLOAT8_E5M2FNUZ] = { "F8_E5M2FNUZ" },
	[COW_FLOAT8_E8M0FNU] = { "F8_E8M0" },
	[COW_FLOAT4_E2M1FN_X2] = { "F4", 2, 1 },
	[COW_FLOAT6_E2M3FN_X4] = { "F6_E2M3", 4, 3 },
	[COW_FLOAT6_E3M2FN_X4] = { "F6_E3M2", 4, 3 },
};

const struct cw_safetensors_type *cw_safetensors_type(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(types) && types[dtype].name ? &types[dtype] : NULL;
}

static int parse_shape(const json_t *shape, struct cow_layout *layout)
{
	if (!json_is_array(shape))
		return cw_fail(EBADMSG, "its shape is not a list");
	if (json_array_size(shape) > COW_MAX_DIMS)
		return cw_fail(ENOTSUP, "its rank is over %d", COW_MAX_DIMS);
	layout->ndim = json_array_size(shape);
	for (int i = 0; i < layout->ndim; i++) {
		if (!json_is_integer(json_array_get(shape, i)))
			return cw_fail(EBADMSG, "its shape is not a list of integers");
		layout->shape[i] = json_integer_value(json_array_get(shape, i));
	}
	return cow_layout_init(layout, layout->dtype, layout->shape, layout->ndim) ? -EBADMSG : 0;
}

static int parse_tensor(json_t *json, uint64_t data_at, struct cow_layout *layout)
{
	json_int_t begin, end;
	json_error_t cause;
	const char *dtype;
	json_t *shape;
	int error;

	if (json_unpack_ex(json, &cause, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
			   "data_offsets", &begin, &end))
		return cw_fail(EBADMSG, "it needs a dtype, a shape and two data_offsets: %s",
			       cause.text);
	for (size_t i = 0; i < CW_COUNT(types); i++) {
		if (types[i].name && !strcmp(dtype, types[i].name))
			layout->dtype = i;
	}
	if (!layout->dtype)
		return cw_fail(ENOTSUP, "dtype \"%s\" is none that a tensor can have", dtype);
	error = parse_shape(shape, layout);
	if (!error && types[layout->dtype].numbers)
		error = cw_count_packed_bytes(layout, types[layout->dtype].numbers,
					      types[layout->dtype].bytes);
	if (error)
		return error;
	if (begin < 0 || end < begin || (uint64_t)(end - begin) != cw_layout_bytes(layout))
		return cw_fail(
			EBADMSG,
			"shape %s of %s takes %zu bytes, and its data_offsets are %lld to %lld",
			cw_shape_text(layout).text, dtype, cw_layout_bytes(layout), begin, end);
	layout->offset = data_at + begin;
	return 0;
}

static int check_metadata(json_t *metadata)
{
	const char *key;
	json_t *value;

	if (!json_is_object(metadata) && !json_is_null(metadata))
		return cw_fail(EBADMSG, "its metadata is not a JSON object");
	json_object_foreach(metadata, key, value)
	{
		if (!json_is_string(value))
			return cw_fail(EBADMSG, "its metadata \"%s\" is not a string", key);
	}
	return 0;
}

static int check_coverage(const struct cw_input *input, const struct cw_safetensors *file,
			  uint64_t end)
{
	for (size_t i = 0; i < file->count; i++) {
		const struct cow_entry *entry = &file->entries[i];

		if (entry->layout.offset < end)
			return cw_fail(EBADMSG, "tensors \"%s\" and \"%s\" overlap", entry[-1].name,
				       entry->name);
		if (entry->layout.offset > end)
			return cw_fail(EBADMSG,
				       "%" PRIu64 " bytes before \"%s\" belong to no tensor",
				       entry->layout.offset - end, entry->name);
		end += cw_layout_bytes(&entry->layout);
	}
	if ((uint64_t)input->status.st_size > end)
		return cw_fail(EBADMSG,
			       "%" PRIu64 " bytes follow the data that its header describes",
			       input->status.st_size - end);
	return cw_input_need_size(input, end);
}

int cw_safetensors_parse(const struct cw_input *input, struct cw_safetensors *out)
{
	uint64_t length, data_at;
	const char *name;
	json_t *value;
	int error = cw_input_read(input, 0, &length, sizeof(length));

	*out = (struct cw_safetensors){ 0 };
	if (!error)
		error = cw_json_read(input, sizeof(length), length, "its header", &out->header);
	if (error)
		return error;
	data_at = sizeof(length) + length;
	out->entries = cw_os_calloc(json_object_size(out->header), sizeof(*out->entries));
	if (!out->entries)
		return -ENOMEM;
	json_object_foreach(out->header, name, value)
	{
		if (!strcmp(name, CW_SAFETENSORS_METADATA)) {
			if (check_metadata(value))
				return -EBADMSG;
			continue;
		}
		out->entries[out->count].name = name;
		error = cw_check_name(name, strlen(name));
		if (!error)
			error = parse_tensor(value, data_at, &out->entries[out->count++].layout);
		if (error)
			return cw_explain(error, "tensor \"%s\"", name);
	}
	qsort(out->entries, out->count, sizeof(*out->entries), cw_by_place);
	return check_coverage(input, out, data_at);
}

void cw_safetensors_free(struct cw_safetensors *file)
{
	json_decref(file->header);
	free(file->entries);
}
