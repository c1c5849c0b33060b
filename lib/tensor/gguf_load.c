/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Loading GGUF. A split model is whole GGUF files, of which the first has the metadata, and whose
 * names count them. One is open at a time, and all headers are checked before any memory is taken.
 */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "tensor/gguf.h"

struct part {
	struct cw_gguf file;
	struct stat status;
};

struct loading {
	const char *path;
	const struct cw_input *input;
	struct cw_shard_name name;
	struct cw_array parts;	 /* of struct part */
	struct cw_array entries; /* of struct cow_entry, part after part */
};

static struct part *part_at(const struct loading *loading, unsigned index)
{
	return (struct part *)loading->parts.data + index;
}

static int in_part(unsigned index, int error)
{
	return error && index ? cw_explain(error, "part %u", index + 1) : error;
}

static int open_part(const struct loading *loading, unsigned index, struct cw_input *out)
{
	const struct cw_shard_name *name = &loading->name;
	char path[PATH_MAX];

	if (!index) {
		*out = *loading->input;
		return 0;
	}
	if (snprintf(path, sizeof(path), "%.*s-%05u-of-%05u%s", name->stem_length, loading->path,
		     index + 1, name->count, name->rest) >= PATH_MAX)
		return cw_fail(ENAMETOOLONG, "its path is too long");
	return cw_input_open(path, out);
}

static int add_part(struct loading *loading, unsigned index)
{
	enum cw_file_format format;
	struct cw_input input;
	struct part *part;
	int error = cw_array_append(&loading->parts, &(struct part){ 0 }, sizeof(*part));

	if (error || (error = open_part(loading, index, &input)))
		return error;
	part = part_at(loading, index);
	part->status = input.status;
	error = cw_recognize(&input, &format);
	if (!error)
		error = format == CW_FILE_GGUF ? cw_gguf_parse(&input, &part->file) :
						 cw_fail(EBADMSG, "it is no GGUF file");
	if (index)
		close(input.fd);
	if (!error && cw_gguf_number(&part->file, "split.no", 0) != index)
		return cw_fail(EBADMSG, "it is part %" PRIu64 " of a split model%s",
			       cw_gguf_number(&part->file, "split.no", 0) + 1,
			       index ? "" : ": name the first");
	return error ?:
		       cw_array_append(&loading->entries, part->file.entries.data,
				       part->file.entries.size);
}

static int add_other_parts(struct loading *loading)
{
	uint64_t count = cw_gguf_number(&part_at(loading, 0)->file, "split.count", 1);
	uint64_t tensors = cw_gguf_number(&part_at(loading, 0)->file, "split.tensors.count", 0);
	int error = 0;

	if (count <= 1)
		return 0;
	if (!cw_parse_shard_name(loading->path, &loading->name) || loading->name.count != count)
		return cw_fail(EBADMSG,
			       "it is the first of %" PRIu64 " parts, and to find the others "
			       "needs a name like model-00001-of-%05" PRIu64 ".gguf",
			       count, count);
	for (unsigned i = 1; i < count && !error; i++)
		error = in_part(i, add_part(loading, i));
	if (!error && tensors && tensors != loading->entries.size / sizeof(struct cow_entry))
		return cw_fail(EBADMSG,
			       "its parts do not have the %" PRIu64 " tensors that it names",
			       tensors);
	return error;
}

/* The part's tensors are those of @result from *@next on. */
static int read_part(const struct loading *loading, unsigned index, cow_buf *result, size_t *next,
		     struct cw_job *job)
{
	const struct part *part = part_at(loading, index);
	const struct cow_entry *entries = part->file.entries.data;
	struct cw_input input;
	int error = open_part(loading, index, &input);

	if (error)
		return error;
	for (size_t i = 0; i < part->file.entries.size / sizeof(*entries) && !error; i++) {
		struct cw_file_tensor tensor = { entries[i].layout,
						 .big_endian = part->file.big_endian };

		error = cw_load_fill(result, (*next)++, &input, &tensor, job);
	}
	if (!error)
		error = cw_input_unchanged(&input, &part->status);
	if (index)
		close(input.fd);
	return error;
}

int cw_gguf_load(cow_region *region, const char *path, const struct cw_input *input,
		 struct cw_job *job, cow_buf **out)
{
	struct loading loading = { path, input };
	cow_buf *buf = NULL;
	size_t next = 0;
	int error = add_part(&loading, 0) ?: add_other_parts(&loading);

	if (!error) {
		const struct cw_array *metadata = &part_at(&loading, 0)->file.metadata;

		error = cw_load_begin_checkpoint(
			region, loading.entries.data,
			loading.entries.size / sizeof(struct cow_entry), metadata->data,
			metadata->size / sizeof(struct cow_metadata), job, &buf);
	}
	for (unsigned i = 0; i < loading.parts.size / sizeof(struct part); i++) {
		if (!error)
			error = in_part(i, read_part(&loading, i, buf, &next, job));
		cw_gguf_free(&part_at(&loading, i)->file);
	}
	free(loading.parts.data);
	free(loading.entries.data);
	return cw_hand_over(error, buf, out);
}
