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

static int read_header(const struct cw_input *input, struct cw_npy_header *header,
		       uint64_t *data_at)
{
	struct prefix prefix;
	uint32_t length = 0;
	size_t width, at;
	char *text;
	int error = cw_input_read(input, 0, &prefix, sizeof(prefix));

	if (error)
		return error;
	if (prefix.major < 1 || prefix.major > 3 || prefix.minor)
		return cw_fail(ENOTSUP, ".npy version %d.%d is not 1.0, 2.0 or 3.0", prefix.major,
			       prefix.minor);
	width = prefix.major == 1 ? 2 : 4;
	memcpy(&length, prefix.length, width);
	at = offsetof(struct prefix, length) + width;
	if (length > HEADER_MAX)
		return cw_fail(EBADMSG, "its header of %u bytes is over %d", length, HEADER_MAX);
	text = cw_os_calloc(1, length + 1);
	error = text ? cw_input_read(input, at, text, length) : -ENOMEM;
	if (!error)
		error = cw_npy_parse(text, length, header);
	free(text);
	*data_at = at + length;
	return error;
}

static void swap_bytes(void *data, size_t size, enum cow_dtype dtype)
{
	size_t width = cow_dtype_size(dtype) / (cw_npy_kind(dtype) == 'c' ? 2 : 1);

	for (size_t i = 0; width == 2 && i < size / 2; i++)
		((uint16_t *)data)[i] = __builtin_bswap16(((uint16_t *)data)[i]);
	for (size_t i = 0; width == 4 && i < size / 4; i++)
		((uint32_t *)data)[i] = __builtin_bswap32(((uint32_t *)data)[i]);
	for (size_t i = 0; width == 8 && i < size / 8; i++)
		((uint64_t *)data)[i] = __builtin_bswap64(((uint64_t *)data)[i]);
}

struct reading {
	const struct cw_input *input;
	const struct cw_npy_header *header;
	uint64_t at;
	void *data;
	const void *expected; /* instead, in a comparison */
	struct cw_job *job;
};

static int read_piece(const struct cow_layout *piece, const struct cow_layout *dense, void *staging,
		      void *arg)
{
	struct reading *reading = arg;
	size_t size = cw_layout_bytes(dense);
	int error = cw_input_read_data(reading->input, reading->at, staging, size, reading->job);

	reading->at += size;
	return error ? error : cw_layout_copy(reading->data, piece, staging, dense, 1);
}

/* The layout whose C order is the file's order: in Fortran order, that is the transpose. */
static struct cow_layout in_file_order(const struct cw_npy_header *header)
{
	const struct cow_layout *layout = &header->layout;
	struct cow_layout ordered = *layout;

	for (int i = 0; header->fortran_order && i < layout->ndim; i++) {
		ordered.shape[i] = layout->shape[layout->ndim - 1 - i];
		ordered.strides[i] = layout->strides[layout->ndim - 1 - i];
	}
	return ordered;
}

static int read_array(cow_region *region, struct reading *reading, cow_buf **out)
{
	const struct cw_npy_header *header = reading->header;
	const struct cow_layout *layout = &header->layout, ordered = in_file_order(header);
	struct cw_job *job = reading->job;
	int error = cow_tensor_alloc(region, layout->dtype, layout->shape, layout->ndim,
				     job->options.alloc_flags, out);

	if (!error)
		error = cow_mutable_data(*out, &reading->data);
	if (!error && header->fortran_order)
		error = cw_for_each_piece(&ordered, read_piece, reading);
	else if (!error)
		error = cw_input_read_data(reading->input, reading->at, reading->data, job->total,
					   job);
	if (!error && header->big_endian)
		swap_bytes(reading->data, job->total, layout->dtype);
	return error;
}

/* Put a piece of the expected tensor as the file would have it, and compare. */
static int match_piece(const struct cow_layout *piece, const struct cow_layout *dense,
		       void *staging, void *arg)
{
	struct reading *reading = arg;
	size_t size = cw_layout_bytes(dense);
	int error = cw_layout_copy(staging, dense, reading->expected, piece, 1);

	if (!error && reading->header->big_endian)
		swap_bytes(staging, size, dense->dtype);
	if (!error)
		error = cw_match_data(reading->input, reading->at, staging, size, reading->job);
	reading->at += size;
	return error;
}

static int match_array(struct reading *reading)
{
	const struct cw_npy_header *header = reading->header;
	const struct cow_layout ordered = in_file_order(header);
	struct cw_job *job = reading->job;
	int error = cw_match_tensor(job, &header->layout, &reading->expected);

	if (error)
		return error;
	if (header->fortran_order || header->big_endian)
		return cw_for_each_piece(&ordered, match_piece, reading);
	return cw_match_data(reading->input, reading->at, reading->expected, job->total, job);
}

int cw_npy_load(cow_region *region, const struct cw_input *input, struct cw_job *job, cow_buf **out)
{
	struct cw_npy_header header;
	struct reading reading = { .input = input, .header = &header, .job = job };
	cow_buf *buf = NULL;
	int error = read_header(input, &header, &reading.at);

	if (error)
		return error;
	error = cw_input_expect_size(input, reading.at + cw_layout_bytes(&header.layout));
	if (!error)
		error = cw_job_begin(job, &(struct cow_entry){ .layout = header.layout }, 1);
	if (!error)
		error = job->expected ? match_array(&reading) : read_array(region, &reading, &buf);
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
	uint16_t length;
	int error;

	if (!cw_npy_kind(layout->dtype))
		return cw_fail(ENOTSUP, ".npy has no %s: save it as .safetensors",
			       cow_dtype_name(layout->dtype));
	end = text_at + snprintf(header + text_at, sizeof(header) - text_at,
				 "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': %s, }",
				 item == 1 ? '|' : '<', cw_npy_kind(layout->dtype), item,
				 cw_shape_text(layout).text);
	size = cw_round_up(end + 1, DATA_ALIGNMENT);
	memset(header + end, ' ', size - end);
	header[size - 1] = '\n';
	length = size - text_at;
	memcpy(header + length_at, &length, sizeof(length));
	error = cw_output_write(output, header, size);
	return error ? error : cw_output_write_tensor(output, data, layout, job);
}
