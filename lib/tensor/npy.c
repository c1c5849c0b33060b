/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loading and saving .npy files. */
#include "tensor/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"

/* Only structured arrays, which are refused anyway, have headers of more than a few hundred. */
#define HEADER_MAX (1 << 20)

/* NumPy pads its header so that the data starts at a multiple of this. */
#define DATA_ALIGNMENT 64

struct prefix {
	char magic[sizeof(CW_NPY_MAGIC) - 1];
	uint8_t major, minor;
	uint8_t length[4]; /* version 1 has only two of these */
};

int cw_npy_read_header(const struct cw_input *input, struct cw_file_tensor *out)
{
	size_t width, at = offsetof(struct prefix, length);
	struct prefix prefix;
	uint32_t length = 0;
	char *text;
	int error = cw_input_read(input, 0, &prefix, at);

	if (error)
		return error;
	if (memcmp(prefix.magic, CW_NPY_MAGIC, sizeof(prefix.magic)) != 0)
		return cw_fail(EBADMSG, "it is no .npy file");
	if (prefix.major < 1 || prefix.major > 3 || prefix.minor)
		return cw_fail(ENOTSUP, ".npy version %d.%d is not 1.0, 2.0 or 3.0", prefix.major,
			       prefix.minor);
	width = prefix.major == 1 ? 2 : 4;
	error = cw_input_read(input, at, &length, width);
	if (error)
		return error;
	at += width;
	if (length > HEADER_MAX)
		return cw_fail(EBADMSG, "its header of %u bytes is over %d", length, HEADER_MAX);
	text = cw_os_calloc(1, length + 1);
	error = text ? cw_input_read(input, at, text, length) : -ENOMEM;
	if (!error)
		error = cw_npy_parse(text, length, out);
	free(text);
	if (error)
		return error;
	out->layout.offset = at + length;
	return cw_input_need_size(input, out->layout.offset + cw_layout_bytes(&out->layout));
}

int cw_npy_load(cow_region *region, const struct cw_input *input, struct cw_job *job, cow_buf **out)
{
	struct cw_file_tensor tensor;
	cow_buf *buf = NULL;
	int error = cw_npy_read_header(input, &tensor);

	if (!error)
		error = cw_load_begin_tensor(region, &tensor.layout, job, &buf);
	if (!error)
		error = cw_load_fill(buf, 0, input, &tensor, job);
	if (!error)
		error = cw_input_unchanged(input, &input->status);
	return cw_hand_over(error, buf, out);
}

int cw_npy_write(struct cw_output *output, const void *data, const struct cow_layout *layout,
		 struct cw_job *job)
{
	char header[sizeof(struct cw_shape_text) + 3 * DATA_ALIGNMENT] = CW_NPY_MAGIC "\x01";
	const size_t length_at = offsetof(struct prefix, length), text_at = length_at + 2;
	size_t item = cow_dtype_size(layout->dtype), end, size;
	char kind = cow_dtype_kind(layout->dtype) == 'p' ? 'u' : cw_npy_kind(layout->dtype);
	uint16_t length;
	int error;

	if (!kind)
		return cw_fail(ENOTSUP, ".npy has no %s: save it as .safetensors",
			       cow_dtype_name(layout->dtype));
	end = text_at + snprintf(header + text_at, sizeof(header) - text_at,
				 "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': %s, }",
				 item == 1 ? '|' : '<', kind, item, cw_shape_text(layout).text);
	size = cw_round_up(end + 1, DATA_ALIGNMENT);
	memset(header + end, ' ', size - end);
	header[size - 1] = '\n';
	length = size - text_at;
	memcpy(header + length_at, &length, sizeof(length));
	error = cw_output_write(output, header, size);
	return error ? error : cw_output_write_tensor(output, data, layout, job);
}
