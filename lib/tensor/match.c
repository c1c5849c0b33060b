/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Comparing a file with a buffer, for cow_file_matches(). The loaders parse and check the file as
 * always, and call these where they would allocate and read. A difference ends the job as an error
 * does, with cw_job.differs set.
 */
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

static bool same_elements(const struct cow_layout *a, const struct cow_layout *b)
{
	return a->dtype == b->dtype && a->ndim == b->ndim &&
	       !memcmp(a->shape, b->shape, a->ndim * sizeof(*a->shape));
}

int cw_match_tensor(struct cw_job *job, const struct cow_layout *layout, const void **data)
{
	struct cow_layout own;

	if (cow_tensor_layout(job->expected, &own) || cow_ragged_levels(job->expected) ||
	    !same_elements(&own, layout) || !cow_layout_is_contiguous(&own))
		return differ(job);
	*data = (const char *)cow_data(job->expected) + own.offset;
	return 0;
}

int cw_match_directory(struct cw_job *job, const struct cow_entry *entries, size_t count,
		       const struct cow_metadata *metadata, size_t metadata_count)
{
	const cow_buf *buf = job->expected;
	struct cow_metadata pair;
	struct cow_entry own;

	if (cow_kind_of(buf) != COW_KIND_CHECKPOINT || cow_checkpoint_count(buf) != count)
		return differ(job);
	for (size_t i = 0; i < count; i++) {
		if (cow_checkpoint_entry(buf, i, &own) || strcmp(own.name, entries[i].name) != 0 ||
		    !same_elements(&own.layout, &entries[i].layout))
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

int cw_match_data(const struct cw_input *input, uint64_t at, const void *data, size_t size,
		  struct cw_job *job)
{
	char *step = cw_os_calloc(1, MIN(size, STEP) + 1);
	int error = step ? 0 : -ENOMEM;

	for (size_t done = 0; done < size && !error; done += STEP) {
		size_t part = MIN(size - done, STEP);

		error = cw_input_read(input, at + done, step, part);
		if (!error && memcmp(step, (const char *)data + done, part) != 0)
			error = differ(job);
		if (!error)
			error = cw_job_advance(job, part);
	}
	free(step);
	return error;
}
