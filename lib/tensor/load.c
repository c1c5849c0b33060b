/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What the loaders of all formats share: making the result, and taking each tensor from the file to
 * its place there. For cow_file_matches() the same calls compare instead, so a file is parsed and
 * checked as in a load. A difference ends the job as an error does, with cw_job.differs set.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "tensor/io.h"

/* Small enough to stay in the core's cache from the read to the comparison. */
#define STEP ((size_t)128 << 10)

static int differ(struct cw_job *job)
{
	job->differs = true;
	return cw_fail(ESTALE, "it differs from the buffer");
}

bool cw_is_convertible(enum cow_dtype dtype)
{
	return dtype >= COW_FLOAT16 && dtype <= COW_FLOAT64;
}

static enum cow_dtype loaded_dtype(enum cow_dtype stored, const struct cw_job *job)
{
	return job->options.float_dtype && cw_is_convertible(stored) ? job->options.float_dtype :
								       stored;
}

static bool is_loaded_as(const struct cow_layout *stored, const struct cow_layout *own,
			 const struct cw_job *job)
{
	return own->dtype == loaded_dtype(stored->dtype, job) && own->ndim == stored->ndim &&
	       !memcmp(own->shape, stored->shape, own->ndim * sizeof(*own->shape));
}

int cw_load_begin_tensor(cow_region *region, const struct cow_layout *layout, struct cw_job *job,
			 cow_buf **out)
{
	int error = cw_job_begin(job, &(struct cow_entry){ .layout = *layout }, 1);
	struct cow_layout own;

	if (error)
		return error;
	if (!job->expected)
		return cow_tensor_alloc(region, loaded_dtype(layout->dtype, job), layout->shape,
					layout->ndim, job->options.alloc_flags, out);
	if (cow_tensor_layout(job->expected, &own) || cow_ragged_levels(job->expected) ||
	    !is_loaded_as(layout, &own, job) || !cow_layout_is_contiguous(&own))
		return differ(job);
	return 0;
}

static int match_directory(const struct cow_entry *entries, size_t count,
			   const struct cow_metadata *metadata, size_t metadata_count,
			   struct cw_job *job)
{
	const cow_buf *buf = job->expected;
	struct cow_metadata pair;
	struct cow_entry own;

	if (cow_kind_of(buf) != COW_KIND_CHECKPOINT || cow_checkpoint_count(buf) != count)
		return differ(job);
	for (size_t i = 0; i < count; i++) {
		if (cow_checkpoint_entry(buf, i, &own) || strcmp(own.name, entries[i].name) != 0 ||
		    !is_loaded_as(&entries[i].layout, &own.layout, job))
			return differ(job);
	}
	for (size_t i = 0; i < metadata_count; i++) {
		if (cow_checkpoint_metadata(buf, i, &pair) ||
		    strcmp(pair.key, metadata[i].key) != 0 ||
		    strcmp(pair.value, metadata[i].value) != 0)
			return differ(job);
	}
	return cow_checkpoint_metadata(buf, metadata_count, &pair) == -ERANGE ? 0 : differ(job);
}

int cw_load_begin_checkpoint(cow_region *region, const struct cow_entry *entries, size_t count,
			     const struct cow_metadata *metadata, size_t metadata_count,
			     struct cw_job *job, cow_buf **out)
{
	struct cow_entry *loaded;
	int error = cw_job_begin(job, entries, count);

	if (error)
		return error;
	if (job->expected)
		return match_directory(entries, count, metadata, metadata_count, job);
	loaded = cw_os_calloc(count, sizeof(*loaded));
	if (!loaded)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		loaded[i] = entries[i];
		loaded[i].layout.dtype = loaded_dtype(entries[i].layout.dtype, job);
	}
	error = cow_checkpoint_alloc(region, loaded, count, metadata, metadata_count,
				     job->options.alloc_flags, out);
	free(loaded);
	/* It is the file that repeats a name. */
	return error == -EEXIST ? -EBADMSG : error;
}

void cw_swap_bytes(void *data, size_t size, size_t width)
{
	for (size_t i = 0; width == 2 && i < size / 2; i++)
		((uint16_t *)data)[i] = __builtin_bswap16(((uint16_t *)data)[i]);
	for (size_t i = 0; width == 4 && i < size / 4; i++)
		((uint32_t *)data)[i] = __builtin_bswap32(((uint32_t *)data)[i]);
	for (size_t i = 0; width == 8 && i < size / 8; i++)
		((uint64_t *)data)[i] = __builtin_bswap64(((uint64_t *)data)[i]);
}

struct filling {
	const struct cw_input *input;
	const struct cw_file_tensor *tensor;
	struct cw_job *job;
	uint64_t at;
	char *data;	      /* of the result */
	const char *expected; /* instead, in a comparison */
	char *raw, *gathered; /* room for a piece as the file has it, and as it is expected */
};

static int read_next(struct filling *filling, void *to, size_t size)
{
	int error = cw_input_read(filling->input, filling->at, to, size);

	filling->at += size;
	return error ? error : cw_job_advance(filling->job, size);
}

/* The file has the very bytes of @place. */
static int fill_directly(struct filling *filling, const struct cow_layout *place)
{
	bool compares = filling->job->expected;
	size_t size = cw_layout_bytes(place), step = compares ? STEP : CW_CHUNK;
	int error = 0;

	if (compares && !(filling->raw = cw_os_calloc(1, MIN(size, step))))
		return -ENOMEM;
	for (size_t done = 0; done < size && !error; done += step) {
		size_t part = MIN(size - done, step), at = place->offset + done;

		error = read_next(filling, compares ? filling->raw : filling->data + at, part);
		if (!error && compares && memcmp(filling->raw, filling->expected + at, part) != 0)
			error = differ(filling->job);
	}
	return error;
}

static int fill_piece(const struct cow_layout *piece, const struct cow_layout *dense, void *staging,
		      void *arg)
{
	struct filling *filling = arg;
	const char *expected = filling->gathered;
	struct cow_layout stored = *dense;
	size_t size, width;
	int error;

	stored.dtype = filling->tensor->layout.dtype;
	size = cw_layout_bytes(&stored);
	width = cow_dtype_size(stored.dtype) / (cow_dtype_kind(stored.dtype) == 'c' ? 2 : 1);
	error = read_next(filling, filling->raw, size);
	if (error)
		return error;
	if (filling->tensor->big_endian)
		cw_swap_bytes(filling->raw, size, width);
	if (!filling->job->expected)
		return cw_layout_copy(filling->data, piece, filling->raw, &stored, 1);
	if (cow_layout_is_contiguous(piece))
		expected = filling->expected + piece->offset;
	else
		error = cw_layout_copy(filling->gathered, dense, filling->expected, piece, 1);
	if (!error)
		error = cw_layout_copy(staging, dense, filling->raw, &stored, 1);
	if (!error && memcmp(staging, expected, cw_layout_bytes(dense)) != 0)
		error = differ(filling->job);
	return error;
}

static int fill_in_pieces(struct filling *filling, const struct cow_layout *place)
{
	const struct cw_file_tensor *tensor = filling->tensor;
	size_t item = cow_dtype_size(place->dtype),
	       count = MIN(cow_layout_count(place), CW_CHUNK / item);
	bool gathers = tensor->fortran_order && filling->job->expected;
	struct cow_layout ordered = *place;

	/* In Fortran order, the file has the transpose in C order. */
	for (int i = 0; tensor->fortran_order && i < place->ndim; i++) {
		ordered.shape[i] = place->shape[place->ndim - 1 - i];
		ordered.strides[i] = place->strides[place->ndim - 1 - i];
	}
	if (!(filling->raw = cw_os_calloc(count, cow_dtype_size(tensor->layout.dtype))) ||
	    (gathers && !(filling->gathered = cw_os_calloc(count, item))))
		return -ENOMEM;
	return cw_for_each_piece(&ordered, fill_piece, filling);
}

int cw_load_fill(cow_buf *result, size_t index, const struct cw_input *input,
		 const struct cw_file_tensor *tensor, struct cw_job *job)
{
	struct filling filling = { input, tensor, job, tensor->layout.offset };
	const cow_buf *buf = job->expected ? job->expected : result;
	struct cow_entry place;
	void *data = NULL;
	int error = cow_kind_of(buf) == COW_KIND_TENSOR ? cow_tensor_layout(buf, &place.layout) :
							  cow_checkpoint_entry(buf, index, &place);

	if (!error && !job->expected)
		error = cow_mutable_data(result, &data);
	if (error || !cow_layout_count(&place.layout))
		return error;
	filling.data = data;
	filling.expected = job->expected ? cow_data(buf) : NULL;
	if (tensor->fortran_order || tensor->big_endian ||
	    tensor->layout.dtype != place.layout.dtype)
		error = fill_in_pieces(&filling, &place.layout);
	else
		error = fill_directly(&filling, &place.layout);
	free(filling.raw);
	free(filling.gathered);
	return error;
}

int cw_count_packed_bytes(struct cow_layout *layout, int numbers, int bytes)
{
	int64_t row = layout->ndim ? layout->shape[layout->ndim - 1] : 1;

	if (row % numbers)
		return cw_fail(ENOTSUP,
			       "its rows have %" PRId64 " numbers, and %s packs %d at a time", row,
			       cow_dtype_name(layout->dtype), numbers);
	if (__builtin_mul_overflow(row / numbers, bytes, &layout->shape[layout->ndim - 1]))
		return cw_fail(EBADMSG, "its rows are over 2^63 - 1 bytes");
	return cow_layout_init(layout, layout->dtype, layout->shape, layout->ndim) ? -EBADMSG : 0;
}

int cw_by_place(const void *left, const void *right)
{
	const struct cow_entry *a = left, *b = right;
	int order = (a->layout.offset > b->layout.offset) - (a->layout.offset < b->layout.offset);

	if (!order)
		order = !!cow_layout_count(&a->layout) - !!cow_layout_count(&b->layout);
	return order ? order : strcmp(a->name, b->name);
}
